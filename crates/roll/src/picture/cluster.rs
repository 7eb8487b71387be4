//! The few fields of Kubernetes objects that a roll decides by. There may be 150,000 pods, so they share what they can.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::ids::Uid;
use super::node::{Labels, Node};
use super::scheduling::DaemonSet;
use super::version::Minor;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// Of the API server that answered.
    pub version: Option<Minor>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<Arc<Budget>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub attachments: Vec<Arc<Attachment>>,
    pub services: Vec<Arc<Service>>,
    /// The volume behind each `NAMESPACE/CLAIM` that a pod on a leaving node uses.
    pub claims: BTreeMap<String, String>,
    /// `spec.replicas` of the evicted workloads whose kind has one; 0 once deleted.
    pub replicas: BTreeMap<Workload, usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    /// Empty until scheduled.
    pub node: String,
    pub labels: Arc<Labels>,
    pub controller: Option<Arc<Workload>>,
    /// The API's copy of a static pod.
    pub mirror: bool,
    pub priority: Priority,
    pub phase: Phase,
    pub ready: bool,
    pub unready_containers: Vec<String>,
    /// Its grace period, once its deletion has begun.
    pub deleting: Option<Duration>,
    pub tolerates_cordon: bool,
    pub claims: Vec<String>,
    /// Kept only for API servers and etcd members.
    pub container: Option<Box<Container>>,
}

/// Where a control-plane program listens, and which version it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub port: Option<u16>,
    pub version: Option<Minor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    #[default]
    Ordinary,
    NodeCritical,
    ClusterCritical,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    Unknown,
}

impl Pod {
    /// `NAMESPACE/NAME`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_available(&self) -> bool {
        self.ready && self.deleting.is_none()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// `NAMESPACE/NAME` of a static pod, without the node name that the kubelet appends.
    pub fn static_name(&self) -> Option<String> {
        let name = self.name.strip_suffix(&self.node).and_then(|name| name.strip_suffix('-')).unwrap_or(&self.name);
        self.mirror.then(|| format!("{}/{name}", self.namespace))
    }

    /// Which system component it is, by kops's label or kubeadm's.
    pub fn component(&self) -> Option<&str> {
        let label = self.labels.get("k8s-app").or_else(|| self.labels.get("component"));
        label.filter(|_| self.namespace == "kube-system").map(String::as_str)
    }
}

/// A pod's controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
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
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// `NAMESPACE/NAME` if it has a load balancer that sends to nodes. Nothing is kept of the others.
    pub balanced_to_nodes: Option<String>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: String,
}
