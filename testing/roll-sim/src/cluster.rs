//! What the simulated cluster is made of. Times are whole seconds since its start.

use std::collections::{BTreeMap, BTreeSet};

use stanchion_roll::api::{Role, RollingUpdate};
use stanchion_roll::picture::{Node, PolicyState, Source};
use stanchion_roll::step::Step;

use crate::maintenance::Maintenance;

pub(crate) const ETCD_CLUSTERS: [&str; 2] = ["main", "events"];

#[derive(Default)]
pub struct Cluster {
    pub source: Source,
    pub cloud_only: bool,
    pub now: u64,
    pub pools: Vec<Pool>,
    pub machines: Vec<Machine>,
    /// Each is named after its machine, and outlives it for a while.
    pub nodes: BTreeMap<String, Node>,
    pub deployments: Vec<Deployment>,
    pub pods: Vec<Pod>,
    /// Each volume's node, and when it detaches once its pod is gone.
    pub attachments: BTreeMap<String, (String, Option<u64>)>,
    /// The slot of each etcd cluster's leader.
    pub leaders: BTreeMap<&'static str, usize>,
    /// A member that is in etcd's list and runs nowhere.
    pub stale_etcd_member: bool,
    /// As in k3s, etcd runs in no pod and is not asked, and its nodes have a label.
    pub etcd_outside_pods: bool,
    /// An etcd cluster of the state store that only machines of a later version than the first run.
    pub new_etcd_cluster: Option<&'static str>,
    /// A Service whose load balancer sends to nodes.
    pub balanced_service: Option<String>,
    pub command: Command,
    pub daemon: Daemon,
    pub policies: Vec<PolicyState>,
    pub maintenance: Maintenance,
    /// Until when every read fails.
    pub unreadable_until: u64,
    /// Instances that the cloud refuses to detach.
    pub undetachable: BTreeSet<String>,
    /// The machines that a roll is meant to replace.
    pub old: BTreeSet<String>,
    /// Every write that took effect.
    pub log: Vec<(u64, Step)>,
    pub harm: BTreeSet<String>,
    /// The most nodes that were cordoned at once.
    pub most_cordoned: usize,
    /// Numbers the machines and the pods.
    pub serial: usize,
}

/// An instance group.
#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub role: Role,
    pub desired: usize,
    pub max: usize,
    /// What the roll is told.
    pub settings: RollingUpdate,
    /// What it is held to.
    pub may_surge: usize,
    pub may_be_unavailable: usize,
    /// Of its launch template.
    pub version: u32,
    pub balancer: Option<String>,
    /// Seconds for which a deregistered target drains.
    pub deregistration: u64,
    /// Its health check is the balancer's, so it terminates a machine that is deregistered.
    pub ends_deregistered: bool,
    /// Of the machines that it launches from now on.
    pub defect: Option<Defect>,
    pub out_of_capacity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    NeverJoins,
    NotReady,
    DaemonFails,
    /// As above, and the pod is critical to the whole cluster.
    CriticalPodFails,
    /// Its pods look ready, and only the member itself can tell.
    EtcdNeverRejoins,
    ApiServerFails,
    /// The controller manager's pod appears long after the node is Ready, and is Pending for as long again.
    LateStaticPod,
    OutdatedAtLaunch,
    KubeletTooNew,
    FailsHealthCheck,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub id: String,
    pub pool: usize,
    pub version: u32,
    pub place: Place,
    pub booted: u64,
    pub reboots: u32,
    pub defect: Option<Defect>,
    pub detach_tag: bool,
    /// Which etcd member it runs.
    pub etcd_slot: Option<usize>,
    /// When it was taken out of its pool's balancer.
    pub deregistered: Option<u64>,
    /// When the reboot that the command has asked for begins.
    pub reboot_at: Option<u64>,
    /// When the command restarted its kubelet.
    pub kubelet_restarted: Option<u64>,
    /// When its kubelet sent its last heartbeat, though the node still looks Ready.
    pub silent_since: Option<u64>,
    pub daemon_evicted: bool,
    /// When its DaemonSet's pod was last created.
    pub daemon_created: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Attached,
    Detached,
    Warm,
    ShuttingDown { since: u64 },
}

/// The DaemonSet that runs on every node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Daemon {
    pub has_service: bool,
    pub is_node_critical: bool,
    /// Seconds that its pod needs beyond the node's other pods.
    pub startup: u64,
    /// Seconds after a reboot for which its pod's status is still that of the old boot.
    pub stale_status: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Recreate,
    Surging {
        max_surge: usize,
    },
    /// Its pod finishes after so many seconds. With `repeats`, another starts just before.
    Job {
        runs_for: u64,
        repeats: bool,
    },
    /// Its pods belong to a custom resource.
    Operated,
    /// Nothing creates it again.
    BarePod,
}

/// Any workload.
#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub name: String,
    pub kind: Kind,
    pub replicas: usize,
    /// The ready pods that it must keep, though nothing tells the roll so.
    pub never_below: usize,
    /// Its pods carry `karpenter.sh/do-not-disrupt`.
    pub protected: bool,
    /// Its pods say so, though they are placed as any others are.
    pub tolerates_cordon: bool,
    /// It has a claim on the node that it is pinned to.
    pub has_local_volume: bool,
    pub disposable: bool,
    /// No node has room for a further pod, though its template does not show it.
    pub has_no_room: bool,
    /// Its budget refuses to let an unready pod go.
    pub keeps_unready: bool,
    /// Of its PodDisruptionBudget.
    pub min_available: Option<usize>,
    /// Seconds that a pod takes to get ready, to stop, and to let go of its volume if it has one.
    pub startup: u64,
    pub shutdown: u64,
    pub detach: Option<u64>,
    /// The only node that it fits on.
    pub pinned_to: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub deployment: usize,
    /// Its node, and since when.
    pub placed: Option<(String, u64)>,
    pub deleted: Option<u64>,
    /// It is out of its ReplicaSet.
    pub surged: bool,
}

/// What `--replace-with` does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Reboots,
    Replaces,
    /// Restarts the kubelet, and so many seconds later the machine, if at all.
    RestartsKubelet {
        then_reboots: Option<u64>,
    },
    /// Exits as ssh does when its connection breaks, or could not be made.
    Disconnects {
        reboots: bool,
    },
    DoesNothing,
    Fails,
}

impl Cluster {
    pub fn new(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    /// Behind the API's balancer. kops gives each master a group of its own.
    #[must_use]
    pub fn masters(mut self, count: usize) -> Self {
        let (groups, size) = if self.source == Source::Kops { (count, 1) } else { (1, count) };
        for zone in ('a'..='z').take(groups) {
            self = self.pool(&format!("master-{zone}"), Role::ControlPlane, size, |pool| {
                (pool.may_surge, pool.may_be_unavailable, pool.max, pool.balancer) = (0, 1, size, Some("api".into()));
            });
        }
        self
    }

    #[must_use]
    pub fn workers(self, name: &str, size: usize) -> Self {
        self.pool(name, Role::Node, size, |_| {})
    }

    #[must_use]
    pub fn pool(mut self, name: &str, role: Role, size: usize, adjust: impl FnOnce(&mut Pool)) -> Self {
        let surges = self.source != Source::Nodes;
        let mut pool = Pool {
            name: name.to_owned(),
            role,
            desired: size,
            max: size + 3,
            settings: RollingUpdate::default(),
            may_surge: surges.into(),
            may_be_unavailable: (!surges).into(),
            version: 1,
            balancer: None,
            deregistration: 2,
            ends_deregistered: false,
            defect: None,
            out_of_capacity: false,
        };
        adjust(&mut pool);
        pool.balancer = pool.balancer.filter(|_| surges);
        self.pools.push(pool);
        self
    }

    #[must_use]
    pub fn deployment(mut self, name: &str, replicas: usize, adjust: impl FnOnce(&mut Deployment)) -> Self {
        let name = name.to_owned();
        let mut deployment = Deployment { name, replicas, startup: 2, shutdown: 1, ..Deployment::default() };
        adjust(&mut deployment);
        self.deployments.push(deployment);
        self
    }

    /// Lets everything start, and counts it all as old.
    #[must_use]
    pub fn running(mut self) -> Self {
        // Pods first would all land on the first node.
        let deployments = std::mem::take(&mut self.deployments);
        (0..15).for_each(|_| self.tick());
        self.deployments = deployments;
        (0..self.deployments.iter().map(|deployment| deployment.startup + 2).max().unwrap_or(0))
            .for_each(|_| self.tick());
        self.old = self.machines.iter().map(|machine| machine.id.clone()).collect();
        self.harm.clear();
        self
    }

    /// The same, and then gives every group a new template version.
    #[must_use]
    pub fn outdated(self) -> Self {
        let mut cluster = self.running();
        cluster.pools.iter_mut().for_each(|pool| pool.version += 1);
        cluster
    }

    pub fn machine(&self, id: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.id == id)
    }

    pub fn machine_mut(&mut self, id: &str) -> Option<&mut Machine> {
        self.machines.iter_mut().find(|machine| machine.id == id)
    }

    /// The old machines that still run as they were.
    pub fn survivors(&self) -> Vec<&str> {
        let survivors = self.machines.iter().filter(|machine| self.is_old(machine) && machine.is_on());
        survivors.map(|machine| machine.id.as_str()).collect()
    }

    pub(crate) fn is_old(&self, machine: &Machine) -> bool {
        self.old.contains(&machine.id) && machine.reboots == 0 && machine.kubelet_restarted.is_none()
    }
}

impl Pool {
    /// Tells the roll these limits, and holds it to them.
    pub fn limit(&mut self, surge: usize, unavailable: usize) {
        use stanchion_roll::api::Amount::Count;
        (self.settings.max_surge, self.settings.max_unavailable) = (Some(Count(surge)), Some(Count(unavailable)));
        (self.may_surge, self.may_be_unavailable) = (surge, unavailable);
    }
}

impl Machine {
    pub fn is_on(&self) -> bool {
        !matches!(self.place, Place::ShuttingDown { .. })
    }

    pub(crate) fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }
}
