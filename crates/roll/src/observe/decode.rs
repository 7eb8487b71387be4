//! Picks a picture's fields out of Kubernetes objects. It cannot fail: an absent or mistyped field reads as its
//! default, so one odd object never hides the others, nor itself from a drain.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;
use stanchion_control::hold::Hold;

use crate::api::keys;
use crate::picture::{
    Attachment, Budget, Container, DaemonSet, Labels, Minor, Node, NodeTerm, Phase, Pod, Priority, Readiness,
    Requirement, Service, Taint, Toleration, Uid, Workload,
};

pub trait Decode: PartialEq + Clone + std::fmt::Debug + Send + Sync + 'static {
    fn decode(object: &Value) -> Self;

    /// Swaps its parts for equal ones that are in memory already.
    fn intern(&mut self, _interner: &mut Interner) {}
}

#[derive(Default)]
pub struct Interner {
    labels: HashSet<Arc<Labels>>,
    workloads: HashSet<Arc<Workload>>,
}

pub fn text(value: &Value, path: &str) -> String {
    value.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned()
}

pub fn count(value: &Value, path: &str) -> Option<usize> {
    value.pointer(path)?.as_u64()?.try_into().ok()
}

fn flag(value: &Value, path: &str) -> bool {
    value.pointer(path) == Some(&Value::Bool(true))
}

pub fn list<'a>(value: &'a Value, path: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(path).and_then(Value::as_array).into_iter().flatten()
}

fn strings(value: &Value, path: &str) -> Labels {
    let entries = value.pointer(path).and_then(Value::as_object).into_iter().flatten();
    entries.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
}

/// The field `wanted` of the list's entry with that `type`.
fn of_type(object: &Value, path: &str, kind: &str, wanted: &str) -> String {
    list(object, path).find(|entry| text(entry, "/type") == kind).map(|entry| text(entry, wanted)).unwrap_or_default()
}

fn condition(object: &Value, kind: &str) -> String {
    of_type(object, "/status/conditions", kind, "/status")
}

fn tolerations(pod_spec: &Value, path: &str) -> Vec<Toleration> {
    let toleration = |entry| Toleration {
        key: text(entry, "/key"),
        value: (text(entry, "/operator") != "Exists").then(|| text(entry, "/value")),
        effect: text(entry, "/effect"),
    };
    list(pod_spec, path).map(toleration).collect()
}

/// An object's name alone.
impl Decode for String {
    fn decode(object: &Value) -> Self {
        text(object, "/metadata/name")
    }
}

impl Decode for Node {
    fn decode(node: &Value) -> Self {
        let annotations = strings(node, "/metadata/annotations");
        let taint =
            |entry| Taint { key: text(entry, "/key"), value: text(entry, "/value"), effect: text(entry, "/effect") };
        Self {
            name: text(node, "/metadata/name"),
            uid: Uid::new(text(node, "/metadata/uid")),
            labels: strings(node, "/metadata/labels"),
            taints: list(node, "/spec/taints").map(taint).collect(),
            provider_id: text(node, "/spec/providerID"),
            internal_ip: of_type(node, "/status/addresses", "InternalIP", "/address"),
            external_ip: of_type(node, "/status/addresses", "ExternalIP", "/address"),
            kubelet_version: text(node, "/status/nodeInfo/kubeletVersion"),
            boot_id: text(node, "/status/nodeInfo/bootID"),
            readiness: match condition(node, "Ready").as_str() {
                "True" => Readiness::True,
                "False" => Readiness::False,
                _ => Readiness::Unknown,
            },
            network_unavailable: condition(node, "NetworkUnavailable") == "True",
            cordoned: flag(node, "/spec/unschedulable"),
            scale_down_disabled: annotations.contains_key(keys::SCALE_DOWN_DISABLED),
            needs_update: annotations.contains_key(keys::NEEDS_UPDATE),
            holds: annotations.iter().filter_map(|(key, value)| Hold::from_annotation(key, value)).collect(),
            in_tree_volumes: list(node, "/status/volumesAttached")
                .map(|volume| text(volume, "/name"))
                .filter(|name| !name.starts_with("kubernetes.io/csi/"))
                .map(|name| (name.clone(), list(node, "/status/volumesInUse").any(|mounted| *mounted == name)))
                .collect(),
            draining: annotations.contains_key(keys::DRAINING),
            shielded: annotations.contains_key(keys::SHIELDED),
        }
    }
}

impl Decode for Pod {
    fn decode(object: &Value) -> Self {
        let namespace = text(object, "/metadata/namespace");
        let controller =
            list(object, "/metadata/ownerReferences").find(|owner| flag(owner, "/controller")).map(|owner| Workload {
                api_version: text(owner, "/apiVersion"),
                kind: text(owner, "/kind"),
                namespace: namespace.clone(),
                name: text(owner, "/name"),
            });
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), value: String::new(), effect: "NoSchedule".into() };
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
            labels: Arc::new(strings(object, "/metadata/labels")),
            controller: controller.map(Arc::new),
            mirror: object.pointer("/metadata/annotations/kubernetes.io~1config.mirror").is_some(),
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
            tolerates_cordon: tolerations(object, "/spec/tolerations")
                .iter()
                .any(|toleration| toleration.tolerates(&cordon)),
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

/// The port is in one of `flags`, which kops often wraps in a shell line.
fn container(pod: &Value, flags: &[&str]) -> Box<Container> {
    let first = pod.pointer("/spec/containers/0").unwrap_or(&Value::Null);
    let words =
        list(first, "/command").chain(list(first, "/args")).filter_map(Value::as_str).flat_map(str::split_whitespace);
    let mut values = words.filter_map(|word| flags.iter().find_map(|flag| word.strip_prefix(flag)));
    let port = values.find_map(|value| value.split(',').next()?.rsplit(':').next()?.parse().ok());
    let image = text(first, "/image");
    let tag = image.split('@').next().and_then(|name| name.rsplit(':').next());
    Box::new(Container { port, version: tag.and_then(Minor::parse) })
}

impl Decode for Budget {
    fn decode(budget: &Value) -> Self {
        let selector = budget.pointer("/spec/selector").filter(|selector| selector.is_object());
        let selector = selector.and_then(|selector| LabelSelector::deserialize(selector).ok());
        // An empty selector covers no pod in the old API, and every pod in the new.
        let old = text(budget, "/apiVersion") == "policy/v1beta1";
        let selector = selector.filter(|selector| !(old && *selector == LabelSelector::default()));
        Self {
            namespace: text(budget, "/metadata/namespace"),
            name: text(budget, "/metadata/name"),
            selector: selector.and_then(|selector| selector.try_into().ok()),
            disruptions_allowed: count(budget, "/status/disruptionsAllowed").unwrap_or(0),
        }
    }
}

impl Decode for DaemonSet {
    fn decode(set: &Value) -> Self {
        let pod = set.pointer("/spec/template/spec").unwrap_or(&Value::Null);
        let requirement = |entry| Requirement {
            key: text(entry, "/key"),
            operator: text(entry, "/operator"),
            values: list(entry, "/values").filter_map(Value::as_str).map(str::to_owned).collect(),
        };
        let term = |entry| NodeTerm {
            labels: list(entry, "/matchExpressions").map(requirement).collect(),
            names: list(entry, "/matchFields").map(requirement).collect(),
        };
        Self {
            namespace: text(set, "/metadata/namespace"),
            name: text(set, "/metadata/name"),
            node_selector: strings(pod, "/nodeSelector"),
            affinity: list(
                pod,
                "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms",
            )
            .map(term)
            .collect(),
            tolerations: tolerations(pod, "/tolerations"),
        }
    }
}

impl Decode for Service {
    fn decode(service: &Value) -> Self {
        let annotation = |name: &str| {
            text(service, &format!("/metadata/annotations/service.beta.kubernetes.io~1aws-load-balancer-{name}"))
        };
        let to_pods = annotation("nlb-target-type") == "ip" || annotation("type") == "nlb-ip";
        let has_node_port = list(service, "/spec/ports").any(|port| count(port, "/nodePort").is_some());
        // Only a Service of type LoadBalancer has this, and only once its balancer exists.
        let has_balancer = list(service, "/status/loadBalancer/ingress").next().is_some();
        let path = || format!("{}/{}", text(service, "/metadata/namespace"), text(service, "/metadata/name"));
        Self { balanced_to_nodes: (has_balancer && has_node_port && !to_pods).then(path) }
    }
}

impl Decode for Attachment {
    fn decode(attachment: &Value) -> Self {
        let volume = Some(text(attachment, "/spec/source/persistentVolumeName")).filter(|volume| !volume.is_empty());
        Self {
            node: text(attachment, "/spec/nodeName"),
            volume: volume.unwrap_or_else(|| text(attachment, "/metadata/name")),
        }
    }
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
        assert_eq!(pod.container.as_deref(), Some(&Container { port: Some(8443), version: Some(Minor(1, 33)) }));
        assert_eq!((pod.deleting, pod.tolerates_cordon, pod.ready), (Some(Duration::from_secs(7)), true, false));
        assert_eq!(pod.claims, ["kube-apiserver-a-tmp", "data"]);
        assert_eq!(pod.unready_containers, ["main"]);
        assert_eq!(pod.controller.unwrap().kind, "Node");
    }

    #[test]
    fn damage_to_any_other_field_leaves_a_pod_on_its_node() {
        stanchion_fault_injection::mutation::every_field(&api_server(), |damaged| {
            assert_eq!(Pod::decode(&damaged.value).node == "a", !damaged.touches("/spec/nodeName"));
        });
    }

    #[test]
    fn what_is_absent_never_reads_as_healthy() {
        for object in [json!({}), json!({"spec": null, "status": {"conditions": [null, {"type": "Ready"}]}})] {
            assert!(!Node::decode(&object).is_ready() && !Pod::decode(&object).ready);
            assert_eq!(Budget::decode(&object).disruptions_allowed, 0);
        }
    }

    #[test]
    fn only_a_balancer_that_exists_and_sends_to_nodes_counts() {
        let balanced = |target_type, ingress| {
            let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": target_type});
            let metadata = json!({"namespace": "a", "name": "b", "annotations": annotations});
            let (spec, status) =
                (json!({"ports": [{"nodePort": 30000}]}), json!({"loadBalancer": {"ingress": ingress}}));
            Service::decode(&json!({"metadata": metadata, "spec": spec, "status": status})).balanced_to_nodes
        };
        assert_eq!(balanced("instance", json!([{"hostname": "x"}])).as_deref(), Some("a/b"));
        assert_eq!((balanced("ip", json!([{"hostname": "x"}])), balanced("instance", json!(null))), (None, None));
    }

    #[test]
    fn a_nodes_csi_volumes_are_left_to_their_attachments() {
        let attached = ["kubernetes.io/csi/a", "kubernetes.io/aws-ebs/b", "kubernetes.io/aws-ebs/c"];
        let status =
            json!({"volumesAttached": attached.map(|name| json!({"name": name})), "volumesInUse": [attached[2]]});
        let expected = [(attached[1].to_owned(), false), (attached[2].to_owned(), true)];
        assert_eq!(Node::decode(&json!({"status": status})).in_tree_volumes, expected);
    }

    #[test]
    fn an_empty_selector_covers_every_pod_only_in_the_new_api() {
        let covers = |version, selector| {
            Budget::decode(&json!({"apiVersion": version, "spec": {"selector": selector}})).covers(&Pod::default())
        };
        assert!(covers("policy/v1", json!({})));
        assert!(!covers("policy/v1beta1", json!({})) && !covers("policy/v1", json!(null)));
    }
}
