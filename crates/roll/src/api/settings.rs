//! The settings that kops users already write: roles and `rollingUpdate` limits.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a group's instances do. Groups roll in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Role {
    Bastion,
    Etcd,
    ControlPlane,
    KubeControllerManager,
    Scheduler,
    #[serde(rename = "APIServer")]
    ApiServer,
    Node,
}

impl Role {
    /// Whether a failure in a group of this role endangers every other group.
    pub fn is_control_plane(self) -> bool {
        !matches!(self, Self::Bastion | Self::Node)
    }

    pub fn serves_api(self) -> bool {
        matches!(self, Self::ControlPlane | Self::ApiServer)
    }

    /// An etcd member's volume attaches to one instance at a time, so such a group cannot surge.
    pub fn hosts_etcd(self) -> bool {
        matches!(self, Self::ControlPlane | Self::Etcd)
    }

    /// The spelling in `validate`'s list of nodes.
    pub fn node_label(self) -> String {
        if self == Self::ControlPlane { "control-plane".to_owned() } else { self.to_string().to_lowercase() }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bastion => "Bastion",
            Self::Etcd => "Etcd",
            Self::ControlPlane => "ControlPlane",
            Self::KubeControllerManager => "KubeControllerManager",
            Self::Scheduler => "Scheduler",
            Self::ApiServer => "APIServer",
            Self::Node => "Node",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown role {0:?}: use ControlPlane (or Master), APIServer, Node or Bastion")]
pub struct UnknownRole(String);

impl FromStr for Role {
    type Err = UnknownRole;

    /// Ignores case, hyphens and a plural s, as kops does.
    fn from_str(text: &str) -> Result<Self, UnknownRole> {
        let word = text.trim().to_lowercase().replace('-', "");
        match word.strip_suffix('s').unwrap_or(&word) {
            "bastion" => Ok(Self::Bastion),
            "etcd" => Ok(Self::Etcd),
            "master" | "controlplane" => Ok(Self::ControlPlane),
            "kubecontrollermanager" => Ok(Self::KubeControllerManager),
            "scheduler" => Ok(Self::Scheduler),
            "apiserver" => Ok(Self::ApiServer),
            "node" => Ok(Self::Node),
            _ => Err(UnknownRole(text.to_owned())),
        }
    }
}

/// A number of instances, or a share of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(usize),
    Percent(usize),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an amount: write a whole number such as 2, or a percentage such as 25%")]
pub struct InvalidAmount(String);

impl FromStr for Amount {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(Self::Percent),
            None => text.trim().parse().map(Self::Count),
        }
        .map_err(|_| InvalidAmount(text.to_owned()))
    }
}

/// The `rollingUpdate` block of a Cluster or an InstanceGroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RollingUpdate {
    pub max_surge: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    pub drain_and_terminate: Option<bool>,
}

impl RollingUpdate {
    /// Fills each unset field from `fallback`.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self {
            max_surge: self.max_surge.or(fallback.max_surge),
            max_unavailable: self.max_unavailable.or(fallback.max_unavailable),
            drain_and_terminate: self.drain_and_terminate.or(fallback.drain_and_terminate),
        }
    }
}
