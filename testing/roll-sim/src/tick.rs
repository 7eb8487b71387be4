//! One second of the cluster: groups launch, machines boot, controllers schedule, and the invariants are checked.

use stanchion_roll::api::Role;
use stanchion_roll::maintenance::api::keys::HOSTNAME;
use stanchion_roll::picture::{Node, Readiness, Registration, Source, Uid};

use crate::cluster::{Cluster, Defect, ETCD_CLUSTERS, Machine, Place, Pool};

/// Seconds from a boot. Each piece of evidence comes at a time of its own, so that a roll which skips one shows.
pub(crate) const IN_SERVICE: u64 = 1;
const JOINED: u64 = 2;
const READY: u64 = 3;
pub(crate) const PODS_READY: u64 = 4;
const HEALTHY_TARGET: u64 = 5;
const ETCD_REJOINED: u64 = 8;
const SHUTDOWN: u64 = 2;
/// For how long a Node outlives its machine unless somebody deletes it.
const NODE_DELETION_DELAY: u64 = 40;

impl Cluster {
    pub(crate) fn tick(&mut self) {
        self.now += 1;
        let now = self.now;
        self.machines
            .retain(|machine| !matches!(machine.place, Place::ShuttingDown { since } if now >= since + SHUTDOWN));
        for machine in self.machines.iter_mut().filter(|machine| machine.reboot_at == Some(now)) {
            (machine.booted, machine.reboots) = (now, machine.reboots + 1);
        }
        for pool in 0..self.pools.len() {
            self.fill(pool);
        }
        self.run_kubelets();
        self.run_pods();
        self.run_agents_and_jobs();
        for name in ETCD_CLUSTERS {
            let healthy = self.healthy_etcd_slots();
            let leader =
                self.leaders.get(name).filter(|etcd_slot| healthy.contains(etcd_slot)).or(healthy.first()).copied();
            self.leaders.extend(leader.map(|etcd_slot| (name, etcd_slot)));
        }
        self.check_invariants();
    }

    /// Also for a scenario that wants a warm instance, say.
    pub fn launch(&mut self, pool: usize, place: Place) -> String {
        let Some(Pool { role, version, defect, .. }) = self.pools.get(pool).cloned() else { return String::new() };
        let taken =
            |etcd_slot: &usize| self.machines.iter().any(|other| other.is_on() && other.etcd_slot == Some(*etcd_slot));
        let etcd_slot = (0..).find(|etcd_slot| !taken(etcd_slot)).filter(|_| role.hosts_etcd());
        self.serial += 1;
        let id = format!("i-{:02}", self.serial);
        self.machines.push(Machine {
            id: id.clone(),
            pool,
            version: if defect == Some(Defect::OutdatedAtLaunch) { 0 } else { version },
            place,
            booted: self.now,
            reboots: 0,
            defect,
            detach_tag: false,
            etcd_slot,
            deregistered: None,
            reboot_at: None,
            kubelet_restarted: None,
            silent_since: None,
            daemon_evicted: false,
            daemon_created: self.now,
        });
        id
    }

    /// Terminates a machine without warning, as the loss of a spot instance does.
    pub fn power_off(&mut self, id: &str) {
        let since = self.now;
        self.machine_mut(id).filter(|machine| machine.is_on()).into_iter().for_each(|machine| {
            machine.place = Place::ShuttingDown { since };
        });
    }

    fn fill(&mut self, index: usize) {
        let Some(pool) = self.pools.get(index).filter(|pool| !pool.out_of_capacity) else { return };
        let attached = self.members(index).filter(|machine| machine.place == Place::Attached).count();
        for _ in attached..pool.desired {
            self.launch(index, Place::Attached);
        }
    }

    fn run_kubelets(&mut self) {
        for machine in &self.machines {
            let role = self.pools.get(machine.pool).map_or(Role::Bastion, |pool| pool.role);
            if role == Role::Bastion || machine.has(Defect::NeverJoins) || !machine.is_on() {
                continue;
            }
            let (joined, ready) = (self.has_run(machine, JOINED), self.is_ready(machine));
            if joined {
                let node = self.nodes.entry(machine.id.clone()).or_insert_with(|| new_node(machine, role));
                node.boot_id = machine.reboots.to_string();
            }
            if let Some(node) = self.nodes.get_mut(&machine.id) {
                node.readiness = if ready { Readiness::True } else { Readiness::False };
            }
        }
        if self.now.is_multiple_of(NODE_DELETION_DELAY) {
            self.nodes.retain(|name, _| self.machines.iter().any(|machine| machine.id == *name));
        }
        self.most_cordoned = self.most_cordoned.max(self.nodes.values().filter(|node| node.cordoned).count());
    }

    fn check_invariants(&mut self) {
        let mut harm = self.harm_to_workloads();
        for pool in self.pools.iter().filter(|pool| pool.desired > 0) {
            if let Some(balancer) = pool.balancer.as_ref().filter(|name| self.healthy_targets(name).next().is_none()) {
                harm.push(format!("balancer {balancer} has no healthy target"));
            }
        }
        if !self.has_quorum() {
            harm.push("etcd has no quorum".to_owned());
        }
        self.harm.extend(harm);
    }

    pub(crate) fn members(&self, pool: usize) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.pool == pool)
    }

    pub(crate) fn has_run(&self, machine: &Machine, seconds: u64) -> bool {
        matches!(machine.place, Place::Attached | Place::Detached) && self.now >= machine.booted + seconds
    }

    pub(crate) fn is_ready(&self, machine: &Machine) -> bool {
        self.has_run(machine, READY) && !machine.has(Defect::NotReady) && !machine.has(Defect::NeverJoins)
    }

    pub(crate) fn registration(&self, machine: &Machine) -> Option<Registration> {
        let pool = self.pools.get(machine.pool).filter(|pool| pool.balancer.is_some())?;
        let healthy = self.has_run(machine, HEALTHY_TARGET) && !machine.has(Defect::FailsHealthCheck);
        match machine.deregistered {
            Some(at) => (self.now < at.saturating_add(pool.deregistration)).then_some(Registration::Draining),
            None if healthy => Some(Registration::Healthy),
            None => (machine.place != Place::Warm).then_some(Registration::Unhealthy),
        }
    }

    pub(crate) fn healthy_targets<'a>(&'a self, balancer: &'a str) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().filter(move |machine| {
            self.pools.get(machine.pool).is_some_and(|pool| pool.balancer.as_deref() == Some(balancer))
                && self.registration(machine) == Some(Registration::Healthy)
        })
    }

    pub(crate) fn etcd_size(&self) -> usize {
        self.pools.iter().filter(|pool| pool.role.hosts_etcd()).map(|pool| pool.desired).sum()
    }

    pub(crate) fn healthy_etcd_slots(&self) -> Vec<usize> {
        let healthy =
            |machine: &&Machine| self.has_run(machine, ETCD_REJOINED) && !machine.has(Defect::EtcdNeverRejoins);
        self.machines.iter().filter(healthy).filter_map(|machine| machine.etcd_slot).collect()
    }

    fn has_quorum(&self) -> bool {
        self.etcd_size() == 0 || self.healthy_etcd_slots().len() > self.etcd_size() / 2
    }

    pub(crate) fn api_answers(&self) -> bool {
        let direct = self.etcd_size() == 0 || self.source == Source::Nodes;
        self.has_quorum() && (direct || self.healthy_targets("api").next().is_some())
    }
}

fn new_node(machine: &Machine, role: Role) -> Node {
    let name = if role == Role::Etcd { "etcd" } else { "control-plane" };
    let label = role.hosts_etcd().then(|| (format!("node-role.kubernetes.io/{name}"), String::new()));
    Node {
        name: machine.id.clone(),
        uid: Uid::new(format!("uid-{}", machine.id)),
        labels: label.into_iter().chain([(HOSTNAME.to_owned(), machine.id.clone())]).collect(),
        provider_id: format!("aws:///zone/{}", machine.id),
        kubelet_version: if machine.has(Defect::KubeletTooNew) { "v1.34.0" } else { "v1.33.4" }.to_owned(),
        ..Node::default()
    }
}
