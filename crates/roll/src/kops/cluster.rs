//! A kops cluster on AWS, as plain data that is the same for every API version.

use crate::api::{Role, RollingUpdate};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub name: String,
    pub region: String,
    /// The API's public DNS name.
    pub api_host: String,
    /// The name that every API server's certificate has, whatever address it is reached at.
    pub api_internal_host: String,
    /// Where client certificates get through, which is not 443 if a load balancer ends TLS there.
    pub api_port: u16,
    /// Whether kops publishes `api_host`, with a placeholder address until the control plane has come up.
    pub uses_placeholder_dns: bool,
    pub rolling_update: RollingUpdate,
    pub etcd_clusters: Vec<EtcdCluster>,
    /// Sorted by name, and never empty.
    pub groups: Vec<InstanceGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdCluster {
    /// Usually `main` or `events`.
    pub name: String,
    pub members: Vec<EtcdMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub name: String,
    pub instance_group: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceGroup {
    pub name: String,
    pub role: Role,
    pub manager: Manager,
    pub min_size: Option<usize>,
    pub max_size: Option<usize>,
    /// Empty if unset.
    pub machine_type: String,
    pub subnets: Vec<String>,
    /// Only the group's own settings: fill in the rest from the cluster's.
    pub rolling_update: RollingUpdate,
    /// The name that kops gives the group's launch template, and its Auto Scaling group if it has one.
    pub auto_scaling_group: String,
}

/// What launches a group's instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    CloudGroup,
    Karpenter,
    /// Known by a label. A cluster that is wholly on Spotinst says so only in `KOPS_FEATURE_FLAGS`, not in its store.
    Spotinst,
}

impl Manager {
    /// Why a roll leaves its groups out, if it does.
    pub fn why_left_out(self) -> Option<&'static str> {
        match self {
            Self::CloudGroup | Self::Karpenter => None,
            Self::Spotinst => Some("it is managed by Spotinst; use --replace-with"),
        }
    }
}
