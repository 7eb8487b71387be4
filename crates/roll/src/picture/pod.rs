//! The few fields of a Pod that a roll decides by. There may be 150,000 pods, so they share what they can.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ids::Uid;
use super::node::Labels;
use super::version::Minor;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    /// Empty until scheduled.
    pub node: String,
    pub labels: Arc<Labels>,
    /// For a surged pod, the ReplicaSet that it was taken out of.
    pub controller: Option<Arc<Workload>>,
    /// A roll has taken it out of its ReplicaSet, so that a successor starts while it still serves.
    pub surged: bool,
    /// Its owner lets a drain destroy it.
    pub disposable: bool,
    pub protection: Option<Protection>,
    /// The API's copy of a static pod.
    pub mirror: bool,
    pub priority: Priority,
    pub phase: Phase,
    pub ready: bool,
    pub unready_containers: Vec<String>,
    /// Its grace period, once its deletion has begun.
    pub deleting: Option<Duration>,
    pub tolerates_cordon: bool,
    pub tolerates_no_schedule: bool,
    pub claims: Vec<String>,
    pub has_empty_dir: bool,
    /// The end of its first container's ID. No container outlives a boot, so this says which boot the status is of.
    pub container_id: String,
    /// Kept only for API servers and etcd members.
    pub container: Option<Box<Container>>,
}

/// A pod's request not to be evicted before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// Karpenter's annotation, which may give a duration.
    DoNotDisrupt { until: Option<Timestamp> },
    /// Cluster API's label.
    WaitCompleted,
}

/// Where a control-plane program listens, and which version it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub port: Option<u16>,
    /// It listens without TLS.
    pub is_plain_text: bool,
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

    /// Whether it is neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && self.deleting.is_none()
    }

    /// Each as `NAMESPACE/NAME`.
    pub fn claim_paths(&self) -> impl Iterator<Item = String> {
        self.claims.iter().map(|claim| format!("{}/{claim}", self.namespace))
    }

    pub fn controller_of_kind(&self, kind: &str) -> Option<&Workload> {
        self.controller.as_deref().filter(|controller| controller.kind == kind)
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
