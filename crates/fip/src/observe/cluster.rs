//! The nodes, and which of them run the pods that choose the candidates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::{Api, ResourceExt};
use stanchion_control::hold;
use stanchion_control::nodes::Nodes;
use stanchion_control::task::Task;
use stanchion_control::watch::ListWatcher;
use stanchion_control::write::{RequestError, with_timeout};
use tokio::sync::{Notify, watch};

use super::access::Access;
use crate::api::config::Config;
use crate::picture::{Node, PodNodes};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Each of these would leave out the pods of other revisions, or all other pods.
const REVISION_LABELS: [&str; 5] = [
    "pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];
/// A recent API server copies these from a pod's node.
const TOPOLOGY_LABEL_PREFIX: &str = "topology.kubernetes.io/";
const CONDITION_TAINTS: [&str; 3] =
    ["node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
const NETWORK_UNAVAILABLE_TAINT: &str = "node.kubernetes.io/network-unavailable";
/// An administrator sets the first, and a cloud controller the second.
const OUT_OF_SERVICE_TAINTS: [&str; 2] =
    ["node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown"];
const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The nodes and the pods as they are now, or why that is not known.
pub type ClusterState = Result<(Arc<[Node]>, PodNodes), ClusterError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot list nodes: {0}")]
    Nodes(RequestError),
    #[error("cannot list pods: {0}")]
    Pods(RequestError),
}

/// `None` until the first answer.
type Latest<T> = watch::Sender<Option<Result<T, ClusterError>>>;

/// Watches the cluster until it is dropped.
pub struct Cluster {
    nodes: Latest<Arc<[Node]>>,
    pod_nodes: Latest<PodNodes>,
    _tasks: [Task; 2],
}

impl Cluster {
    pub fn follow(
        client: &kube::Client,
        cache: &Nodes,
        namespace: &str,
        config: &Config,
        access: &watch::Receiver<Access>,
        changed: &Arc<Notify>,
    ) -> Self {
        let (nodes, pod_nodes) = (Latest::default(), Latest::default());
        let pods = Pods {
            api: Api::namespaced(client.clone(), namespace),
            selector: config.pod_selector.clone(),
            own: config.pod_name.clone(),
            pod_nodes: pod_nodes.clone(),
            changed: Arc::clone(changed),
        };
        let tasks = [
            Task::spawn(follow_nodes(cache.clone(), access.clone(), nodes.clone(), Arc::clone(changed))),
            Task::spawn(pods.follow(access.clone())),
        ];
        Self { nodes, pod_nodes, _tasks: tasks }
    }

    pub fn state(&self) -> Option<ClusterState> {
        let (nodes, pod_nodes) = (self.nodes.borrow().clone()?, self.pod_nodes.borrow().clone()?);
        Some(nodes.and_then(|nodes| Ok((nodes, pod_nodes?))))
    }
}

async fn follow_nodes(cache: Nodes, access: watch::Receiver<Access>, nodes: Latest<Arc<[Node]>>, changed: Arc<Notify>) {
    let mut subscription = cache.subscribe(move || access.borrow().watch_nodes);
    loop {
        let listed = subscription.next().await.map(|all| all.values().map(|it| node(it)).collect());
        nodes.send_replace(Some(listed.map_err(ClusterError::Nodes)));
        changed.notify_one();
    }
}

pub fn node(node: &core::Node) -> Node {
    let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
    let listed = status.and_then(|status| status.addresses.as_deref()).unwrap_or_default();
    let of_type = |wanted| listed.iter().filter(move |address| address.type_ == wanted);
    let conditions = status.and_then(|status| status.conditions.as_deref()).unwrap_or_default();
    let taints = spec.and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
    let port = status.and_then(|status| Some(status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref()?.port));
    let is_true = |name| conditions.iter().any(|condition| condition.type_ == name && condition.status == "True");
    let has_taint = |key: &str| taints.iter().any(|taint| taint.key == key);
    let is_state = |key: &str| {
        CONDITION_TAINTS.contains(&key) || OUT_OF_SERVICE_TAINTS.contains(&key) || key == NETWORK_UNAVAILABLE_TAINT
    };
    Node {
        name: node.name_any(),
        uid: node.uid().unwrap_or_default(),
        resource_version: node.resource_version().unwrap_or_default(),
        provider_id: spec.and_then(|spec| spec.provider_id.clone()),
        addresses: of_type("InternalIP")
            .chain(of_type("ExternalIP"))
            .filter_map(|it| it.address.parse().ok())
            .collect(),
        kubelet_port: port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port > 0),
        is_ready: is_true("Ready"),
        is_network_unavailable: is_true("NetworkUnavailable") || has_taint(NETWORK_UNAVAILABLE_TAINT),
        is_out_of_service: OUT_OF_SERVICE_TAINTS.into_iter().any(has_taint),
        is_excluded: node.labels().contains_key(EXCLUDED_LABEL),
        is_leaving: hold::is_leaving(node),
        is_tainted: taints.iter().any(|taint| taint.effect != "PreferNoSchedule" && !is_state(&taint.key)),
        labels: node.labels().clone(),
        holds: hold::holds(node),
    }
}

struct Pods {
    api: Api<core::Pod>,
    selector: Option<String>,
    own: Option<String>,
    pod_nodes: Latest<PodNodes>,
    changed: Arc<Notify>,
}

impl Pods {
    async fn follow(self, access: watch::Receiver<Access>) {
        let labels = loop {
            match self.labels().await {
                Ok(None) => return self.report(Ok(&BTreeMap::new())),
                Ok(labels) => break labels,
                Err(error) => {
                    let pause = if error.code() == Some(403) { TIMEOUT * 3 } else { TIMEOUT / 5 };
                    self.report(Err(error));
                    tokio::time::sleep(pause).await;
                }
            }
        };
        let watcher = ListWatcher { api: self.api.clone(), labels, keep: running_on };
        watcher.run(|| access.borrow().watch_pods, |pods| self.report(pods)).await;
    }

    /// `None` where there is nothing to select by, as outside a cluster.
    async fn labels(&self) -> Result<Option<String>, RequestError> {
        let (None, Some(name)) = (&self.selector, &self.own) else { return Ok(self.selector.clone()) };
        let Some(pod) = with_timeout(TIMEOUT, self.api.get_opt(name)).await? else { return Ok(None) };
        let is_shared = |key: &str| !REVISION_LABELS.contains(&key) && !key.starts_with(TOPOLOGY_LABEL_PREFIX);
        let shared = pod.labels().iter().filter(|(key, _)| is_shared(key));
        let terms: Vec<_> = shared.map(|(key, value)| format!("{key}={value}")).collect();
        Ok((!terms.is_empty()).then(|| terms.join(",")))
    }

    fn report(&self, pods: Result<&BTreeMap<String, Option<RunningPod>>, RequestError>) {
        let pod_nodes = match pods {
            Ok(pods) => Ok(PodNodes {
                running: pods.values().flatten().map(|pod| pod.node.clone()).collect(),
                ready: pods.values().flatten().filter(|pod| pod.is_ready).map(|pod| pod.node.clone()).collect(),
                are_followed: self.selector.is_some() && !self.own.as_ref().is_some_and(|own| pods.contains_key(own)),
            }),
            Err(error) if error.code() == Some(403) => Ok(PodNodes::default()),
            // The last list serves better than none, which would make candidates of all nodes.
            Err(_) if matches!(*self.pod_nodes.borrow(), Some(Ok(_))) => return,
            Err(error) => Err(ClusterError::Pods(error)),
        };
        self.pod_nodes.send_replace(Some(pod_nodes));
        self.changed.notify_one();
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunningPod {
    pub node: String,
    pub is_ready: bool,
}

pub(crate) fn running_on(pod: &core::Pod) -> Option<RunningPod> {
    let status = pod.status.as_ref()?;
    let is_running = status.phase.as_deref() == Some("Running") && pod.metadata.deletion_timestamp.is_none();
    let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    Some(RunningPod { node: pod.spec.as_ref()?.node_name.clone().filter(|_| is_running)?, is_ready })
}

/// The node of this replica's pod, for a deployment that does not set `node_name`. A pod's host name is its name.
pub async fn own_node(client: &kube::Client, namespace: &str, pod_name: Option<&str>) -> Option<String> {
    let name = pod_name.map(str::to_owned).or_else(|| std::env::var("HOSTNAME").ok())?;
    let pods = Api::<core::Pod>::namespaced(client.clone(), namespace);
    with_timeout(TIMEOUT, pods.get(&name)).await.ok()?.spec?.node_name
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ready_node(taint: &str, network_unavailable: &str, labels: Value) -> Node {
        let conditions =
            json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": network_unavailable}]);
        let spec = json!({"taints": [{"key": taint, "effect": "NoSchedule"}]});
        let object = json!({"metadata": {"labels": labels}, "spec": spec, "status": {"conditions": conditions}});
        node(&serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_ready_node_may_still_be_unable_to_carry_traffic() {
        let plain = ready_node("dedicated", "False", json!({}));
        assert!(plain.can_carry_traffic() && !plain.is_excluded);
        assert!(!ready_node("dedicated", "True", json!({})).can_carry_traffic());
        for taint in [
            "node.kubernetes.io/network-unavailable",
            "node.kubernetes.io/out-of-service",
            "node.cloudprovider.kubernetes.io/shutdown",
        ] {
            let node = ready_node(taint, "False", json!({}));
            assert!(!node.can_carry_traffic() && !node.is_tainted, "{taint}");
        }
        let label = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
        assert!(ready_node("dedicated", "False", label).is_excluded);
    }

    #[test]
    fn a_running_pod_is_ready_only_by_its_condition() {
        let readiness = ["True", "False"].map(|ready| {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
            let pod = json!({"spec": {"nodeName": "a", "containers": []}, "status": status});
            running_on(&serde_json::from_value(pod).unwrap()).unwrap().is_ready
        });
        assert_eq!(readiness, [true, false]);
    }
}
