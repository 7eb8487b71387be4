//! Everything the planner knows, as plain data. A picture is whole or it is not made: a failed read is an error, never
//! an empty list.

mod cloud;
mod cluster;
mod control_plane;
mod ids;
mod node;
mod pod;
mod policy;
mod scheduling;
mod service;
mod storage;
mod version;
mod work;

use std::collections::{BTreeMap, BTreeSet};

pub use cloud::{Balancer, Cause, Group, Instance, InstanceState, Launcher, Manifest, Outdated, Registration};
pub use cluster::{Budget, Cluster, DaemonSet, Deployment, Program, Strategy};
pub use control_plane::{EtcdLayout, EtcdStatus, MAIN_ETCD, ProbeResult, Probes};
pub use ids::{CloudGroupName, InstanceId, Uid};
pub use node::{Kubelet, Labels, Node, Readiness, Taint};
pub use pod::{Container, Phase, Pod, Priority, Protection, Workload};
pub use policy::{GateResult, GateVerdict, PolicyState};
pub use scheduling::{NodeTerm, Placement, Requirement, Toleration};
pub use service::{Ingress, NodeBalancer, Service};
pub use storage::{Attachment, Claim, Volume};
pub use version::Minor;
pub use work::{Depth, DrainRules, Eviction, Task, TaskState, Work};

#[derive(Clone, Debug, Default)]
pub struct Picture {
    pub source: Source,
    pub groups: Vec<Group>,
    /// Groups that belong to the cluster but are not ours to roll, each with the reason.
    pub left_out: BTreeMap<String, String>,
    pub balancers: BTreeMap<Balancer, BTreeMap<InstanceId, Registration>>,
    /// Where the load balancers of Services and Ingresses register instances, by address, if the cloud has told us.
    pub balancers_by_address: BTreeMap<String, Vec<Balancer>>,
    /// `None` under `--cloudonly`.
    pub cluster: Option<Cluster>,
    /// The etcd clusters that the state store declares.
    pub etcd: Vec<EtcdLayout>,
    /// Taken only when the last plan asked for them: each costs a tunnel.
    pub probes: Option<Probes>,
    pub policies: Vec<PolicyState>,
    /// For a roll: the nodes that the maintenance controller has taken out of service.
    pub in_maintenance: BTreeSet<String>,
    /// For the maintenance controller: its work by node, and the workload that it runs as.
    pub work: BTreeMap<String, Work>,
    pub own_workload: Option<Workload>,
}

/// Where the groups come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Kops,
    /// Auto Scaling groups that carry the cluster's tag.
    Tags,
    /// The cluster's own list of nodes. A node's name stands in for an instance ID.
    Nodes,
}

impl Picture {
    pub fn registration(&self, balancer: &Balancer, instance: &InstanceId) -> Option<Registration> {
        self.balancers.get(balancer)?.get(instance).copied()
    }

    /// The instances to which `balancer` sends traffic.
    pub fn healthy_targets(&self, balancer: &Balancer) -> impl Iterator<Item = &InstanceId> + use<'_> {
        let targets = self.balancers.get(balancer).into_iter().flatten();
        targets.filter(|(_, state)| **state == Registration::Healthy).map(|(id, _)| id)
    }
}
