//! What Kubernetes says: the cluster as a whole, and the objects that select or make its pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};

use super::node::{Kubelet, Node};
use super::pod::{Pod, Workload};
use super::scheduling::Placement;
use super::service::{Ingress, Service};
use super::storage::{Attachment, Claim, Volume};
use super::version::Minor;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// When it was read.
    pub time: Timestamp,
    /// Of the API server that answered.
    pub version: Option<Minor>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<Arc<Budget>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub deployments: Vec<Arc<Deployment>>,
    pub services: Vec<Arc<Service>>,
    pub ingresses: Vec<Arc<Ingress>>,
    /// By `NAMESPACE/NAME`.
    pub claims: BTreeMap<String, Arc<Claim>>,
    pub volumes: Vec<Arc<Volume>>,
    pub attachments: Vec<Arc<Attachment>>,
    /// `spec.replicas` of the evicted workloads whose kind has one; 0 once deleted.
    pub replicas: BTreeMap<Workload, usize>,
    /// By node, for those that the user's command is to restart.
    pub kubelets: BTreeMap<String, Kubelet>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub namespace: String,
    pub name: String,
    pub strategy: Strategy,
    /// For how long a new pod must be ready before it counts.
    pub min_ready: Duration,
    pub placement: Placement,
    /// A host port, or an anti-affinity to its own pods, keeps two of them off one node.
    pub one_per_node: bool,
    pub program: Program,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Recreate,
    /// In pods.
    RollingUpdate { max_surge: usize },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub namespace: String,
    pub name: String,
    pub placement: Placement,
    pub program: Program,
}

/// What a workload runs, by which the maintenance controller knows the tools that it replaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// Of its first image, without the registry and the tag. Stanchion's maintenance job has none.
    pub name: Option<String>,
    /// Whether it has pods, or is meant to.
    pub is_running: bool,
}

impl DaemonSet {
    /// `NAMESPACE/NAME`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn controls(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace && pod.controller_of_kind("DaemonSet").is_some_and(|set| set.name == self.name)
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    /// `None` covers no pod.
    pub selector: Option<Selector>,
    pub disruptions_allowed: usize,
    /// Whether a pod that is not ready may go without using up a disruption.
    pub allows_unready: bool,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
