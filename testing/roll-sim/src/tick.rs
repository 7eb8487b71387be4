//! One second of the cluster: groups launch, machines boot, controllers schedule, and the invariants are checked.

use stanchion_roll::api::Role;
use stanchion_roll::api::keys::UPDATE_TAINT;
use stanchion_roll::picture::{Node, Readiness, Registration, Source, Uid};

use crate::cluster::{Cluster, Defect, ETCD_CLUSTERS, Machine, Place, Pod, Pool};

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
        for pool in 0..self.pools.len() {
            self.fill(pool);
        }
        self.run_kubelets();
        self.run_pods();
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

    fn run_pods(&mut self) {
        let (gone, kept): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.pods).into_iter().partition(|pod| self.is_gone(pod));
        self.pods = kept;
        for pod in gone {
            let delay = self.deployments.get(pod.deployment).and_then(|deployment| deployment.detach);
            if let Some((_, until)) = self.attachments.get_mut(&pod.name) {
                *until = delay.map(|delay| self.now.saturating_add(delay));
            }
        }
        self.attachments
            .retain(|_, (node, until)| self.nodes.contains_key(node) && until.is_none_or(|at| at > self.now));

        for (index, deployment) in self.deployments.iter().enumerate() {
            let mut live: Vec<_> =
                self.pods.iter_mut().filter(|pod| pod.deployment == index && pod.deleted.is_none()).collect();
            live.iter_mut().skip(deployment.replicas).for_each(|pod| pod.deleted = Some(self.now));
            for _ in live.len()..deployment.replicas {
                self.serial += 1;
                let name = format!("{}-{}", deployment.name, self.serial);
                self.pods.push(Pod { name, deployment: index, placed: None, deleted: None });
            }
        }
        for index in 0..self.pods.len() {
            self.schedule(index);
        }
    }

    fn is_gone(&self, pod: &Pod) -> bool {
        let Some((node, _)) = &pod.placed else { return pod.deleted.is_some() };
        let shutdown = self.deployments.get(pod.deployment).map_or(0, |deployment| deployment.shutdown);
        let stopped = pod.deleted.is_some_and(|at| self.now >= at.saturating_add(shutdown));
        !self.nodes.contains_key(node) || (stopped && self.machine(node).is_some_and(|machine| self.is_ready(machine)))
    }

    fn schedule(&mut self, index: usize) {
        let waiting = self.pods.get(index).filter(|pod| pod.placed.is_none());
        let Some(deployment) = waiting.and_then(|pod| self.deployments.get(pod.deployment)) else { return };
        let fits = |node: &&Node| {
            let pinned_elsewhere = deployment.pinned_to.as_ref().is_some_and(|only| *only != node.name);
            node.is_ready() && !node.cordoned && !node.is_control_plane() && !pinned_elsewhere
        };
        let load = |node: &&Node| (node.has_taint(UPDATE_TAINT), self.pods_on(&node.name).count());
        let Some(node) = self.nodes.values().filter(fits).min_by_key(load).map(|node| node.name.clone()) else {
            return;
        };
        if let Some(pod) = self.pods.get_mut(index) {
            self.attachments.extend(deployment.detach.map(|_| (pod.name.clone(), (node.clone(), None))));
            pod.placed = Some((node, self.now));
        }
    }

    fn check_invariants(&mut self) {
        let mut harm = Vec::new();
        for (index, deployment) in self.deployments.iter().enumerate() {
            if deployment.min_available.is_some_and(|least| self.available(index) < least.min(deployment.replicas)) {
                harm.push(format!("{} is below its budget", deployment.name));
            }
        }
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

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| pod.placed.as_ref().is_some_and(|(host, _)| host == node))
    }

    pub(crate) fn has_run(&self, machine: &Machine, seconds: u64) -> bool {
        matches!(machine.place, Place::Attached | Place::Detached) && self.now >= machine.booted + seconds
    }

    pub(crate) fn is_ready(&self, machine: &Machine) -> bool {
        self.has_run(machine, READY) && !machine.has(Defect::NotReady) && !machine.has(Defect::NeverJoins)
    }

    pub(crate) fn is_pod_ready(&self, pod: &Pod) -> bool {
        let startup = self.deployments.get(pod.deployment).map_or(0, |deployment| deployment.startup);
        pod.placed.as_ref().is_some_and(|(node, since)| {
            self.now >= since.saturating_add(startup)
                && self.machine(node).is_some_and(|machine| self.is_ready(machine))
        })
    }

    pub fn available(&self, deployment: usize) -> usize {
        let live = self.pods.iter().filter(|pod| pod.deployment == deployment && pod.deleted.is_none());
        live.filter(|pod| self.is_pod_ready(pod)).count()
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
        let direct = self.etcd_size() == 0 || self.source == Source::Command;
        self.has_quorum() && (direct || self.healthy_targets("api").next().is_some())
    }
}

fn new_node(machine: &Machine, role: Role) -> Node {
    let label = role.hosts_etcd().then(|| ("node-role.kubernetes.io/control-plane".to_owned(), String::new()));
    Node {
        name: machine.id.clone(),
        uid: Uid::new(format!("uid-{}", machine.id)),
        labels: label.into_iter().collect(),
        provider_id: format!("aws:///zone/{}", machine.id),
        kubelet_version: if machine.has(Defect::KubeletTooNew) { "v1.34.0" } else { "v1.33.4" }.to_owned(),
        ..Node::default()
    }
}
