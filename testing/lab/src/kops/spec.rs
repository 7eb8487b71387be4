//! What a test can ask the cluster to be.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::aws::{self, BalancerKind};

#[derive(Clone, Debug)]
pub struct ClusterSpec {
    pub name: String,
    /// Without a control-plane group, the control plane runs outside the nodes.
    pub groups: Vec<InstanceGroup>,
    /// The Cluster's `rollingUpdate`, in YAML.
    pub rolling_update: Option<String>,
    pub installer: Installer,
    pub api_balancer: BalancerKind,
    /// Replaces that balancer's short deregistration delay, which cuts a request that a busy machine answers slowly.
    pub api_deregistration_delay: Option<Duration>,
    pub cloud: aws::Options,
    /// As in [`crate::NodeSpec`], for every node.
    pub images: Vec<PathBuf>,
}

/// Whose names, tags and labels the cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    Kops,
    /// Self-managed groups: only the `kubernetes.io/cluster/NAME` tag, and no state store.
    Eks,
}

#[derive(Clone, Debug)]
pub struct InstanceGroup {
    pub name: String,
    pub role: Role,
    pub size: u32,
    pub min: u32,
    pub max: u32,
    pub zones: Vec<String>,
    /// In YAML, such as `maxSurge: 2`.
    pub rolling_update: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Node,
    /// Its instances are only records.
    Bastion,
}

impl InstanceGroup {
    pub fn workers(name: &str, size: u32) -> Self {
        let zones = vec!["us-east-1a".to_owned()];
        Self { name: name.to_owned(), role: Role::Node, size, min: size, max: size, zones, rolling_update: None }
    }

    /// `master-ZONE`: one instance, with one member of each etcd cluster.
    pub fn master(zone: &str) -> Self {
        Self { role: Role::ControlPlane, ..Self::workers(&format!("master-{zone}"), 1).in_zones(&[zone]) }
    }

    pub fn in_zones(self, zones: &[&str]) -> Self {
        Self { zones: zones.iter().map(|&zone| zone.to_owned()).collect(), ..self }
    }

    pub fn between(self, min: u32, max: u32) -> Self {
        Self { min, max, ..self }
    }

    pub fn rolling_update(self, yaml: &str) -> Self {
        Self { rolling_update: Some(yaml.to_owned()), ..self }
    }
}

impl ClusterSpec {
    pub fn new(name: &str, groups: impl IntoIterator<Item = InstanceGroup>) -> Self {
        Self {
            name: name.to_owned(),
            groups: groups.into_iter().collect(),
            rolling_update: None,
            installer: Installer::Kops,
            api_balancer: BalancerKind::TargetGroup,
            api_deregistration_delay: None,
            cloud: aws::Options::default(),
            images: Vec::new(),
        }
    }

    /// Three masters and nine workers in eight groups.
    pub fn twelve_nodes(name: &str) -> Self {
        let zones = ["us-east-1a", "us-east-1b", "us-east-1c"];
        let shared = [
            InstanceGroup::workers("monitoring-nodes", 1).between(1, 2).in_zones(&zones),
            InstanceGroup::workers("nodes", 5).between(1, 6).in_zones(&zones),
        ];
        let stateful =
            |zone| InstanceGroup::workers(&format!("stateful-nodes-{zone}"), 1).between(1, 2).in_zones(&[zone]);
        Self::new(name, zones.map(InstanceGroup::master).into_iter().chain(shared).chain(zones.map(stateful)))
    }

    pub(super) fn masters(&self) -> impl Iterator<Item = &InstanceGroup> {
        self.groups.iter().filter(|group| group.role == Role::ControlPlane)
    }

    /// The name of the group's Auto Scaling group, and of its launch template.
    pub(super) fn cloud_name(&self, group: &InstanceGroup) -> String {
        match (self.installer, group.role) {
            (Installer::Eks, _) => group.name.clone(),
            (Installer::Kops, Role::ControlPlane) => format!("{}.masters.{}", group.name, self.name),
            (Installer::Kops, _) => format!("{}.{}", group.name, self.name),
        }
    }

    pub(super) fn tags(&self, group: &InstanceGroup) -> BTreeMap<String, String> {
        let mut tags = BTreeMap::from([(format!("kubernetes.io/cluster/{}", self.name), "owned".to_owned())]);
        if self.installer == Installer::Kops {
            let roles: &[&str] = match group.role {
                Role::ControlPlane => &["control-plane", "master"],
                Role::Node => &["node"],
                Role::Bastion => &["bastion"],
            };
            tags.extend(roles.iter().map(|role| (format!("k8s.io/role/{role}"), "1".to_owned())));
            tags.insert("KubernetesCluster".into(), self.name.clone());
            tags.insert("Name".into(), self.cloud_name(group));
            tags.insert("kops.k8s.io/instancegroup".into(), group.name.clone());
        }
        tags
    }

    pub(super) fn node_labels(&self, group: &InstanceGroup, launch: &aws::Launch) -> BTreeMap<&'static str, String> {
        let mut labels = BTreeMap::from([
            ("node.kubernetes.io/instance-type", launch.instance_type.clone()),
            ("topology.kubernetes.io/region", self.cloud.region.clone()),
            ("topology.kubernetes.io/zone", launch.zone.clone()),
        ]);
        if group.role == Role::ControlPlane {
            labels.insert("node-role.kubernetes.io/control-plane", String::new());
            labels.insert("node.kubernetes.io/exclude-from-external-load-balancers", String::new());
        }
        if self.installer == Installer::Kops {
            labels.insert("kops.k8s.io/instancegroup", group.name.clone());
            if group.role == Role::Node {
                labels.insert("node-role.kubernetes.io/node", String::new());
            }
        }
        labels
    }
}
