//! The simulated workloads: their controllers, the scheduler, evictions, and what would harm them.

use stanchion_roll::Error;
use stanchion_roll::api::keys::{NO_SCHEDULE_TAINT, UPDATE_TAINT};
use stanchion_roll::picture::Node;

use crate::cluster::{Cluster, Deployment, Kind, Machine, Pod};
use crate::tick::PODS_READY;

impl Cluster {
    pub(crate) fn run_pods(&mut self) {
        let (gone, kept): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.pods).into_iter().partition(|pod| self.is_gone(pod));
        self.pods = kept;
        for pod in gone {
            let runs_once = |it: &&mut Deployment| matches!(it.kind, Kind::BarePod | Kind::Job { repeats: false, .. });
            self.deployments.get_mut(pod.deployment).filter(runs_once).into_iter().for_each(|it| it.replicas -= 1);
            let delay = self.deployments.get(pod.deployment).and_then(|deployment| deployment.detach);
            if let Some((_, until)) = self.attachments.get_mut(&pod.name) {
                *until = delay.map(|delay| self.now.saturating_add(delay));
            }
        }
        self.attachments
            .retain(|_, (node, until)| self.nodes.contains_key(node) && until.is_none_or(|at| at > self.now));

        for (index, deployment) in self.deployments.iter().enumerate() {
            let is_live = |pod: &&mut Pod| pod.deployment == index && pod.deleted.is_none() && !pod.surged;
            let mut live: Vec<_> = self.pods.iter_mut().filter(is_live).collect();
            // A ReplicaSet with too many pods keeps those that have run longest.
            live.sort_by_key(|pod| pod.placed.as_ref().map_or(u64::MAX, |(_, since)| *since));
            let mut have = live.len();
            match deployment.kind {
                Kind::Job { runs_for, repeats: true } => {
                    let is_ending =
                        |pod: &&&mut Pod| pod.placed.as_ref().is_some_and(|it| self.now + 2 >= it.1 + runs_for);
                    have -= live.iter().filter(is_ending).count();
                }
                _ => live.iter_mut().skip(deployment.replicas).for_each(|pod| pod.deleted = Some(self.now)),
            }
            for _ in have..deployment.replicas {
                self.serial += 1;
                let name = format!("{}-{}", deployment.name, self.serial);
                self.pods.push(Pod { name, deployment: index, placed: None, deleted: None, surged: false });
            }
        }
        for machine in self.machines.iter_mut().filter(|machine| machine.daemon_evicted) {
            if self.nodes.get(&machine.id).is_some_and(|node| !node.has_taint(NO_SCHEDULE_TAINT)) {
                (machine.daemon_evicted, machine.daemon_created) = (false, self.now);
            }
        }
        for index in 0..self.pods.len() {
            self.schedule(index);
        }
    }

    fn is_gone(&self, pod: &Pod) -> bool {
        let Some((node, since)) = &pod.placed else { return pod.deleted.is_some() };
        if matches!(self.kind(pod), Kind::Job { runs_for, .. } if self.now >= since.saturating_add(runs_for)) {
            return true;
        }
        let shutdown = self.deployments.get(pod.deployment).map_or(0, |deployment| deployment.shutdown);
        let stopped = pod.deleted.is_some_and(|at| self.now >= at.saturating_add(shutdown));
        !self.nodes.contains_key(node) || (stopped && self.machine(node).is_some_and(|machine| self.is_ready(machine)))
    }

    fn schedule(&mut self, index: usize) {
        let waiting = self.pods.get(index).filter(|pod| pod.placed.is_none());
        let Some(deployment) = waiting.and_then(|pod| self.deployments.get(pod.deployment)) else { return };
        let running = |pod: &&Pod| pod.placed.is_some() && waiting.is_some_and(|it| it.deployment == pod.deployment);
        let has_room = !deployment.has_no_room || self.pods.iter().filter(running).count() < deployment.replicas;
        let fits = |node: &&Node| {
            let pinned_elsewhere = deployment.pinned_to.as_ref().is_some_and(|only| *only != node.name);
            node.is_ready()
                && !node.cordoned
                && !node.has_taint(NO_SCHEDULE_TAINT)
                && has_room
                && !node.role().is_control_plane()
                && !pinned_elsewhere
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

    pub(crate) fn evict(&mut self, name: &str) -> Result<(), Error> {
        if let Some(id) = name.strip_prefix("agent-") {
            self.harm.extend(self.daemon.is_node_critical.then(|| format!("{name} was evicted though it is critical")));
            self.machine_mut(id).into_iter().for_each(|machine| machine.daemon_evicted = true);
            return Ok(());
        }
        let Some(pod) = self.pods.iter().find(|pod| pod.name == name && pod.deleted.is_none()) else { return Ok(()) };
        if self.is_pod_ready(pod) && self.disruptions_allowed(pod.deployment) == Some(0) {
            return Err(Error::transient("Cannot evict pod as it would violate the pod's disruption budget"));
        }
        let destroys =
            |it: &&Deployment| !it.disposable && (it.protected || matches!(it.kind, Kind::Job { .. } | Kind::BarePod));
        self.harm
            .extend(self.deployments.get(pod.deployment).filter(destroys).map(|it| format!("{} was killed", it.name)));
        if let Some(node) = pod.placed.as_ref().and_then(|(node, _)| self.nodes.get(node)) {
            let harms = [(!node.cordoned, "before its cordon"), (!node.holds.is_empty(), "under a hold")];
            let harms = harms.into_iter().filter(|(happened, _)| *happened);
            self.harm.extend(harms.map(|(_, how)| format!("{} was drained {how}", node.name)));
        }
        self.pods.iter_mut().filter(|pod| pod.name == name).for_each(|pod| pod.deleted = Some(self.now));
        Ok(())
    }

    pub(crate) fn disruptions_allowed(&self, deployment: usize) -> Option<usize> {
        Some(self.available(deployment).saturating_sub(self.deployments.get(deployment)?.min_available?))
    }

    pub(crate) fn set_surged(&mut self, name: &str, surged: bool) {
        self.pods.iter_mut().filter(|pod| pod.name == name).for_each(|pod| pod.surged = surged);
    }

    pub(crate) fn harm_to_workloads(&self) -> Vec<String> {
        let mut harm = Vec::new();
        for (index, deployment) in self.deployments.iter().enumerate() {
            let Deployment { name, replicas, never_below, .. } = deployment;
            if deployment.min_available.is_some_and(|least| self.available(index) < least.min(*replicas)) {
                harm.push(format!("{name} is below its budget"));
            }
            if self.available(index) < *never_below {
                harm.push(format!("{name} has fewer than {never_below} ready pods"));
            }
            let surged = self.pods.iter().filter(|pod| pod.deployment == index && pod.surged && pod.deleted.is_none());
            if surged.count() > if let Kind::Surging { max_surge } = deployment.kind { max_surge } else { 0 } {
                harm.push(format!("{name} runs more pods than its strategy allows"));
            }
        }
        harm
    }

    pub(crate) fn kind(&self, pod: &Pod) -> Kind {
        self.deployments.get(pod.deployment).map(|deployment| deployment.kind).unwrap_or_default()
    }

    pub(crate) fn is_daemon_ready(&self, machine: &Machine) -> bool {
        let started = machine.daemon_created.max(machine.booted + PODS_READY);
        self.is_ready(machine) && !machine.daemon_evicted && self.now >= started + self.daemon.startup
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| pod.placed.as_ref().is_some_and(|(host, _)| host == node))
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
}
