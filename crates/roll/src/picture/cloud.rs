//! Groups, their instances and their load balancers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ids::{CloudGroupName, InstanceId};
use crate::api::{Role, RollingUpdate};

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub cloud_name: CloudGroupName,
    /// False for an InstanceGroup that the cloud does not have.
    pub exists: bool,
    pub role: Role,
    pub launcher: Launcher,
    pub settings: RollingUpdate,
    pub manifest: Manifest,
    /// Sizes count capacity units: one an instance, unless the group gives weights.
    pub min: usize,
    pub desired: usize,
    pub max: usize,
    /// Changes exactly when what the group would launch changes.
    pub configuration: String,
    pub instances: Vec<Instance>,
    pub balancers: Vec<Balancer>,
    /// Whether it terminates an instance that has left its balancers.
    pub ends_deregistered: bool,
    /// Why it would not replace an instance, however long we waited.
    pub cannot_launch: Option<String>,
    /// Why the latest launch failed, while the group is short of instances.
    pub launch_failure: Option<String>,
}

impl Group {
    pub fn new(name: &str, role: Role) -> Self {
        Self {
            name: name.to_owned(),
            cloud_name: CloudGroupName::new(name),
            exists: true,
            role,
            launcher: Launcher::default(),
            settings: RollingUpdate::default(),
            manifest: Manifest::default(),
            min: 0,
            desired: 0,
            max: 0,
            configuration: String::new(),
            instances: Vec::new(),
            balancers: Vec::new(),
            ends_deregistered: false,
            cannot_launch: None,
            launch_failure: None,
        }
    }
}

/// What launches a group's instances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Launcher {
    /// It keeps a desired capacity, so the group can surge.
    #[default]
    ScalingGroup,
    /// It launches instances only for pods that have no node, so the group has no size to keep.
    Karpenter,
    /// Nothing that the roll knows of, so the roll itself records the size to get back to.
    Unknown,
}

/// What `validate` prints about a group, under an InstanceGroup's field names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub machine_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<String>,
}

/// An instance that still exists. Terminated ones are not in the picture.
#[derive(Clone, Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub state: InstanceState,
    pub weight: usize,
    /// How it differs from what its group would launch now.
    pub drift: Option<Outdated>,
    /// Whether it has the tag by which it is found once detached.
    pub detach_tag: bool,
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    InService,
    Standby,
    Detached,
    Warm,
    Terminating,
}

impl InstanceState {
    /// Whether the group counts it towards its desired capacity.
    pub fn is_attached(self) -> bool {
        matches!(self, Self::Pending | Self::InService)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outdated {
    pub cause: Cause,
    pub detail: String,
}

/// Why an instance is to be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    LaunchConfiguration,
    TemplateVersion,
    PolicyOverride,
    Detached,
    Annotation,
    Force,
    Selector,
    Maintenance,
}

impl Cause {
    /// Whether the instance was launched from something other than what the group names now.
    pub fn is_launch_drift(self) -> bool {
        matches!(self, Self::LaunchConfiguration | Self::TemplateVersion | Self::PolicyOverride)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Balancer {
    Classic(String),
    /// By ARN.
    TargetGroup(String),
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => write!(f, "load balancer {name}"),
            Self::TargetGroup(arn) => write!(f, "target group {}", arn.split('/').nth(1).unwrap_or(arn)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Registration {
    Draining,
    /// Failing its health check, or not yet checked.
    Unhealthy,
    Healthy,
}
