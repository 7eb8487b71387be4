//! Pods.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stanchion_input::go::parse_duration;

use super::{Decode, Interner, condition, flag, is_true, list, strings, text, time, tolerations};
use crate::api::keys;
use crate::picture::{Container, Labels, Minor, Phase, Pod, Priority, Protection, Taint, Uid, Workload};

/// So much of a container's ID tells it from the others that have run on its node.
const ID_LENGTH: usize = 12;

impl Decode for Pod {
    fn decode(object: &Value) -> Self {
        let namespace = text(object, "/metadata/namespace");
        let (labels, annotations) = (strings(object, "/metadata/labels"), strings(object, "/metadata/annotations"));
        let owners = || list(object, "/metadata/ownerReferences");
        let controller = owners().find(|owner| flag(owner, "/controller"));
        let surged = controller.is_none() && annotations.contains_key(keys::SURGED);
        let controller = controller.or_else(|| owners().find(|owner| surged && text(owner, "/kind") == "ReplicaSet"));
        let controller = controller.map(|owner| Workload {
            api_version: text(owner, "/apiVersion"),
            kind: text(owner, "/kind"),
            namespace: namespace.clone(),
            name: text(owner, "/name"),
        });
        let tolerations = tolerations(object, "/spec/tolerations");
        let tolerates = |key: &str| {
            let taint = Taint { key: key.to_owned(), value: String::new(), effect: "NoSchedule".into() };
            tolerations.iter().any(|toleration| toleration.tolerates(&taint))
        };
        let container_id = text(object, "/status/containerStatuses/0/containerID");
        let grace = object.pointer("/metadata/deletionGracePeriodSeconds").and_then(Value::as_u64).unwrap_or(0);
        let claim = |volume: &Value| match volume.pointer("/ephemeral") {
            Some(_) => Some(format!("{}-{}", text(object, "/metadata/name"), text(volume, "/name"))),
            None => Some(text(volume, "/persistentVolumeClaim/claimName")).filter(|claim| !claim.is_empty()),
        };
        let mut pod = Self {
            namespace,
            name: text(object, "/metadata/name"),
            uid: Uid::new(text(object, "/metadata/uid")),
            node: text(object, "/spec/nodeName"),
            surged: surged && controller.is_some(),
            // cluster-autoscaler's annotation is how a pod without a controller has long said the same.
            disposable: is_true(&annotations, keys::DISPOSABLE)
                || controller.is_none() && is_true(&annotations, keys::SAFE_TO_EVICT),
            protection: protection(object, &labels, &annotations),
            labels: Arc::new(labels),
            controller: controller.map(Arc::new),
            mirror: annotations.contains_key("kubernetes.io/config.mirror"),
            priority: match text(object, "/spec/priorityClassName").as_str() {
                "system-node-critical" => Priority::NodeCritical,
                "system-cluster-critical" => Priority::ClusterCritical,
                _ => Priority::Ordinary,
            },
            phase: match text(object, "/status/phase").as_str() {
                "Pending" => Phase::Pending,
                "Running" => Phase::Running,
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                _ => Phase::Unknown,
            },
            ready: condition(object, "Ready") == "True",
            unready_containers: list(object, "/status/containerStatuses")
                .filter(|status| !flag(status, "/ready"))
                .map(|status| text(status, "/name"))
                .collect(),
            deleting: (!text(object, "/metadata/deletionTimestamp").is_empty()).then(|| Duration::from_secs(grace)),
            tolerates_cordon: tolerates("node.kubernetes.io/unschedulable"),
            tolerates_no_schedule: tolerates(keys::NO_SCHEDULE_TAINT),
            has_empty_dir: list(object, "/spec/volumes").any(|volume| volume.get("emptyDir").is_some()),
            container_id: container_id.get(container_id.len().saturating_sub(ID_LENGTH)..).unwrap_or("").to_owned(),
            claims: list(object, "/spec/volumes").filter_map(claim).collect(),
            container: None,
        };
        if pod.is_api_server() {
            pod.container = Some(container(object, &["--secure-port="]));
        } else if pod.etcd_cluster().is_some() {
            pod.container = Some(container(object, &["--listen-client-urls=", "--client-urls="]));
        }
        pod
    }

    fn intern(&mut self, interner: &mut Interner) {
        fn intern<T: Eq + std::hash::Hash>(value: &mut Arc<T>, known: &mut HashSet<Arc<T>>) {
            match known.get(value) {
                Some(equal) => *value = Arc::clone(equal),
                None => drop(known.insert(Arc::clone(value))),
            }
        }
        intern(&mut self.labels, &mut interner.labels);
        self.controller.iter_mut().for_each(|controller| intern(controller, &mut interner.workloads));
    }
}

fn protection(pod: &Value, labels: &Labels, annotations: &Labels) -> Option<Protection> {
    if labels.get(keys::DRAIN_BEHAVIOUR).is_some_and(|behaviour| behaviour == "wait-completed") {
        return Some(Protection::WaitCompleted);
    }
    if is_true(annotations, keys::DO_NOT_DISRUPT) {
        return Some(Protection::DoNotDisrupt { until: None });
    }
    let duration = parse_duration(annotations.get(keys::DO_NOT_DISRUPT)?).ok()?;
    let until = time(pod, "/status/startTime").and_then(|start| start.checked_add(duration).ok());
    Some(Protection::DoNotDisrupt { until })
}

/// The port is in one of `flags`, which kops often wraps in a shell line.
fn container(pod: &Value, flags: &[&str]) -> Box<Container> {
    let first = pod.pointer("/spec/containers/0").unwrap_or(&Value::Null);
    let words =
        list(first, "/command").chain(list(first, "/args")).filter_map(Value::as_str).flat_map(str::split_whitespace);
    let mut values = words.filter_map(|word| flags.iter().find_map(|flag| word.strip_prefix(flag)));
    let address = values.next().and_then(|value| value.split(',').next()).unwrap_or_default();
    let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
    let image = text(first, "/image");
    let tag = image.split('@').next().and_then(|name| name.rsplit(':').next());
    Box::new(Container { port, is_plain_text: address.starts_with("http://"), version: tag.and_then(Minor::parse) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn api_server() -> Value {
        json!({
            "metadata": {
                "namespace": "kube-system", "name": "kube-apiserver-a", "uid": "u", "labels": {"k8s-app": "kube-apiserver"},
                "annotations": {"kubernetes.io/config.mirror": "x"},
                "ownerReferences": [{"kind": "Other"}, {"apiVersion": "v1", "kind": "Node", "name": "a", "controller": true}],
                "deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 7,
            },
            "spec": {
                "nodeName": "a", "priorityClassName": "system-cluster-critical", "tolerations": [{"operator": "Exists"}],
                "containers": [{"image": "registry:5000/kube-apiserver:v1.33.2@sha256:00", "command": ["sh", "-c", "run --secure-port=8443 2>&1"]}],
                "volumes": [{"name": "tmp", "ephemeral": {}}, {"persistentVolumeClaim": {"claimName": "data"}}, {"emptyDir": {}}],
            },
            "status": {
                "phase": "Running", "conditions": [{"type": "Ready", "status": "False"}],
                "containerStatuses": [{"name": "main", "ready": false}, {"name": "helper", "ready": true}],
            },
        })
    }

    #[test]
    fn a_pod_keeps_what_a_drain_and_a_probe_need() {
        let pod = Pod::decode(&api_server());
        assert_eq!(pod.static_name().as_deref(), Some("kube-system/kube-apiserver"));
        assert_eq!(
            pod.container.as_deref(),
            Some(&Container { port: Some(8443), is_plain_text: false, version: Some(Minor(1, 33)) })
        );
        assert_eq!((pod.deleting, pod.tolerates_cordon, pod.ready), (Some(Duration::from_secs(7)), true, false));
        assert_eq!(pod.claims, ["kube-apiserver-a-tmp", "data"]);
        assert_eq!(pod.unready_containers, ["main"]);
        assert_eq!(pod.controller.unwrap().kind, "Node");
    }

    #[test]
    fn an_etcd_member_says_whether_it_listens_without_tls() {
        let member = |url: &str| {
            let line = format!("mkfifo /tmp/pipe; exec /etcd-manager --client-urls={url} --cluster-name=etcd-events");
            container(&json!({"spec": {"containers": [{"command": ["sh", "-c", line]}]}}), &["--client-urls="])
        };
        assert_eq!(*member("http://__name__:4002"), Container { port: Some(4002), is_plain_text: true, version: None });
        assert!(!member("https://__name__:4002").is_plain_text);
    }

    #[test]
    fn damage_to_any_other_field_leaves_a_pod_on_its_node() {
        stanchion_fault_injection::mutation::every_field(&api_server(), |damaged| {
            assert_eq!(Pod::decode(&damaged.value).node == "a", !damaged.touches("/spec/nodeName"));
        });
    }

    #[test]
    fn a_pod_is_protected_by_the_marks_of_karpenter_and_cluster_api() {
        let protection = |metadata| {
            Pod::decode(&json!({"metadata": metadata, "status": {"startTime": "2026-01-01T00:00:00Z"}})).protection
        };
        let annotated = |value| protection(json!({"annotations": {keys::DO_NOT_DISRUPT: value}}));
        assert_eq!(annotated("true"), Some(Protection::DoNotDisrupt { until: None }));
        assert_eq!(annotated("90m"), Some(Protection::DoNotDisrupt { until: "2026-01-01T01:30:00Z".parse().ok() }));
        assert_eq!(annotated("false"), None);
        let labelled = protection(json!({"labels": {keys::DRAIN_BEHAVIOUR: "wait-completed"}}));
        assert_eq!(labelled, Some(Protection::WaitCompleted));
    }

    #[test]
    fn safe_to_evict_gives_up_a_bare_pod_but_not_a_job() {
        let disposable = |owners| {
            let metadata = json!({"annotations": {keys::SAFE_TO_EVICT: "true"}, "ownerReferences": owners});
            Pod::decode(&json!({"metadata": metadata})).disposable
        };
        assert!(disposable(json!([])) && !disposable(json!([{"kind": "Job", "controller": true}])));
    }
}
