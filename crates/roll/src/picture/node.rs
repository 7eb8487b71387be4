//! The few fields of a Node that a roll decides by.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use stanchion_control::hold::Hold;

use super::ids::Uid;
use crate::api::Role;
use crate::api::keys::NO_SCHEDULE_TAINT;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: Uid,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub provider_id: String,
    pub internal_ip: String,
    pub external_ip: String,
    pub kubelet_version: String,
    pub boot_id: String,
    pub readiness: Readiness,
    pub network_unavailable: bool,
    pub cordoned: bool,
    /// It has a cordon that no roll set, and that no roll removes.
    pub cordoned_by_others: bool,
    pub scale_down_disabled: bool,
    pub needs_update: bool,
    pub holds: Vec<Hold>,
    /// Those of in-tree drivers, which have no VolumeAttachment, each with whether it is mounted.
    pub in_tree_volumes: Vec<(String, bool)>,
    /// A roll has taken it out of service, and noted on it what to undo.
    pub draining: bool,
    /// A roll has disabled its scale-down.
    pub shielded: bool,
    /// The `--revision` that it has had.
    pub revision: Option<String>,
    /// It has the labels and annotations that kured's flags ask for during a reboot.
    pub has_reboot_marks: bool,
}

/// Signs of life of a node's kubelet, as times on the node's own clock. `None` where we cannot or may not read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kubelet {
    /// From its latest `Starting` Event. Events expire, so its absence says nothing.
    pub started: Option<Timestamp>,
    /// From its Lease.
    pub heartbeat: Option<Timestamp>,
}

/// The status of a node's Ready condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Readiness {
    True,
    False,
    #[default]
    Unknown,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::True && !self.network_unavailable
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// By the labels of kubeadm, k3s, RKE and RKE2.
    pub fn role(&self) -> Role {
        if ["control-plane", "master", "controlplane"].iter().any(|role| self.has_role(role)) {
            Role::ControlPlane
        } else if self.has_role("etcd") {
            Role::Etcd
        } else {
            Role::Node
        }
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.labels.get(&format!("node-role.kubernetes.io/{role}")).is_some_and(|value| value != "false")
    }

    /// The last segment of the provider ID.
    pub fn instance_id(&self) -> Option<&str> {
        self.provider_id.rsplit('/').next().filter(|id| !id.is_empty())
    }

    pub fn zone(&self) -> &str {
        let zone = self.labels.get("topology.kubernetes.io/zone");
        zone.or_else(|| self.labels.get("failure-domain.beta.kubernetes.io/zone")).map_or("", String::as_str)
    }

    /// Changes when the machine behind this name is rebooted or replaced. A new kubelet version would not do: it may
    /// show just before the reboot that follows the upgrade.
    pub fn incarnation(&self) -> String {
        format!("{}/{}", self.uid, self.boot_id)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    /// Kubernetes' own taints and the roll's come and go with the node's state, so the pod will be wanted in a moment.
    pub(super) fn is_temporary(&self) -> bool {
        self.key.starts_with("node.kubernetes.io/")
            || ["node.cloudprovider.kubernetes.io/uninitialized", NO_SCHEDULE_TAINT].contains(&self.key.as_str())
    }
}
