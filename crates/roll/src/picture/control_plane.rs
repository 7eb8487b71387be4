//! The control plane's shape, and what its members say when asked one by one.

use std::collections::BTreeMap;

use super::pod::Pod;

/// An etcd cluster of the state store, with the group that runs each member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdLayout {
    pub name: String,
    pub groups: Vec<String>,
}

/// The etcd cluster that holds the API server's objects.
pub const MAIN_ETCD: &str = "main";

#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// By node.
    pub api_servers: BTreeMap<String, ProbeResult<()>>,
    /// By etcd cluster and node. An endpoint that the user gave, and that is on no node, stands in for one.
    pub etcd: BTreeMap<(String, String), ProbeResult<EtcdStatus>>,
}

impl Probes {
    pub fn reports_unhealthy(&self, node: &str) -> bool {
        let mut members = self.etcd.iter().filter(|((_, host), _)| host == node);
        matches!(self.api_servers.get(node), Some(ProbeResult::Unhealthy(_)))
            || members.any(|(_, answer)| matches!(answer, ProbeResult::Unhealthy(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult<T> {
    Healthy(T),
    /// It reported a problem, or did not answer.
    Unhealthy(String),
    /// We lack the certificates or the permission, so only the pod's readiness counts.
    NotAsked(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdStatus {
    pub id: u64,
    pub leader: u64,
    /// Before etcd 3.3 a leader cannot transfer its leadership.
    pub can_hand_over: bool,
    /// Every voting member that this one knows of, with its name.
    pub voters: BTreeMap<u64, String>,
}

impl Pod {
    pub fn is_api_server(&self) -> bool {
        self.component() == Some("kube-apiserver")
    }

    /// The etcd cluster that this pod is a member of, by the labels of kops (etcd-manager and before) and kubeadm.
    pub fn etcd_cluster(&self) -> Option<&str> {
        match self.component().filter(|_| self.mirror)? {
            "etcd" | "etcd-server" => Some(MAIN_ETCD),
            other => other.strip_prefix("etcd-manager-").or_else(|| other.strip_prefix("etcd-server-")),
        }
    }
}
