//! What each of the roll's writes does, and whether it was safe to make.

use stanchion_roll::Error;
use stanchion_roll::api::Role;
use stanchion_roll::api::keys::{NO_SCHEDULE_TAINT, UPDATE_TAINT};
use stanchion_roll::picture::{Node, Source, Taint};
use stanchion_roll::reason::Reason;
use stanchion_roll::step::{NodeChange, Step};

use crate::cluster::{Cluster, Command, Machine, Place};
use crate::tick::IN_SERVICE;

impl Cluster {
    pub(crate) fn apply(&mut self, step: &Step) -> Result<(), Error> {
        let refused = |why: &str| Err(Error::transient(why));
        let now = self.now;
        match step {
            Step::ChangeNode { .. }
            | Step::Evict { .. }
            | Step::SurgePod { .. }
            | Step::ReturnPod { .. }
            | Step::MarkRevision { .. }
            | Step::DeleteNode { .. }
            | Step::Maintain { .. }
                if !self.api_answers() =>
            {
                return refused("connection refused");
            }
            Step::ChangeNode { node, change, .. } => self.change_node(node, *change),
            Step::Evict { pod, .. } => self.evict(pod)?,
            Step::SurgePod { pod, .. } => self.set_surged(pod, true),
            Step::ReturnPod { pod, .. } => self.set_surged(pod, false),
            Step::MarkRevision { node, revision, .. } => {
                self.nodes.get_mut(node).into_iter().for_each(|node| node.revision = Some(revision.clone()));
            }
            Step::DeleteNode { node, .. } => {
                self.harm_if(
                    self.machine(node).is_some_and(Machine::is_on),
                    format!("{node} lost its Node while it ran"),
                );
                self.nodes.remove(node);
            }
            Step::MoveEtcdLeader { cluster, to, .. } => {
                let etcd_slot = self.machine(to).and_then(|machine| machine.etcd_slot);
                self.leaders
                    .iter_mut()
                    .filter(|(name, _)| *name == cluster)
                    .zip(etcd_slot)
                    .for_each(|((_, led), etcd_slot)| *led = etcd_slot);
            }
            Step::Grow { cloud_group, desired } => {
                self.pools
                    .iter_mut()
                    .filter(|pool| pool.name == cloud_group.as_str())
                    .for_each(|pool| pool.desired = *desired);
            }
            Step::Detach { instance, shrink, .. } => self.detach(instance.as_str(), *shrink)?,
            Step::Attach { instance, .. } => {
                let Some(machine) =
                    self.machine_mut(instance.as_str()).filter(|machine| machine.place == Place::Detached)
                else {
                    return refused("the instance is already part of a group");
                };
                (machine.place, machine.deregistered) = (Place::Attached, None);
                let pool = machine.pool;
                self.pools.get_mut(pool).into_iter().for_each(|pool| pool.desired += 1);
            }
            Step::RemoveDetachTag { instance } => self.edit(instance.as_str(), |machine| machine.detach_tag = false),
            Step::Deregister { instance, .. } => {
                let pool = self.machine(instance.as_str()).and_then(|machine| self.pools.get(machine.pool));
                let loses_pods =
                    pool.is_some_and(|pool| pool.ends_deregistered) && self.pods_on(instance.as_str()).next().is_some();
                self.harm_if(loses_pods, format!("{instance} was left to its group with pods on it"));
                self.edit(instance.as_str(), |machine| _ = machine.deregistered.get_or_insert(now))
            }
            Step::Register { instance, .. } => self.edit(instance.as_str(), |machine| machine.deregistered = None),
            Step::Terminate { instance } => {
                self.check_termination(instance.as_str());
                self.power_off(instance.as_str());
            }
            Step::RunCommand { node, .. } => self.run_command(step, node)?,
            Step::Maintain { change } => self.make(change),
        }
        self.log.push((now, step.clone()));
        Ok(())
    }

    fn edit(&mut self, id: &str, edit: impl FnOnce(&mut Machine)) {
        self.machine_mut(id).map(edit);
    }

    fn harm_if(&mut self, harmful: bool, harm: String) {
        self.harm.extend(harmful.then_some(harm));
    }

    fn change_node(&mut self, name: &str, change: NodeChange) {
        if change == NodeChange::Cordon {
            self.check_capacity(name);
        }
        let Some(node) = self.nodes.get_mut(name) else { return };
        match change {
            NodeChange::Taint => set_taint(node, UPDATE_TAINT, Some("PreferNoSchedule")),
            NodeChange::Untaint => set_taint(node, UPDATE_TAINT, None),
            NodeChange::TaintNoSchedule => set_taint(node, NO_SCHEDULE_TAINT, Some("NoSchedule")),
            NodeChange::UntaintNoSchedule => set_taint(node, NO_SCHEDULE_TAINT, None),
            NodeChange::Cordon => (node.cordoned, node.draining) = (true, true),
            NodeChange::Uncordon | NodeChange::Unmark => {
                (node.cordoned, node.draining) = (node.cordoned_by_others, false)
            }
            NodeChange::Shield => (node.scale_down_disabled, node.shielded) = (true, true),
            NodeChange::Unshield => (node.scale_down_disabled, node.shielded) = (false, false),
        }
    }

    fn detach(&mut self, id: &str, shrink: bool) -> Result<(), Error> {
        let (now, refuses) = (self.now, self.undetachable.contains(id));
        self.edit(id, |machine| machine.detach_tag = true);
        let Some(machine) = self.machine_mut(id).filter(|machine| machine.place == Place::Attached && !refuses) else {
            return Err(Error::transient("ValidationError: the instance is not in InService"));
        };
        (machine.place, machine.deregistered) = (Place::Detached, Some(now));
        let index = machine.pool;
        let detached = self.members(index).filter(|machine| machine.place == Place::Detached).count();
        if let Some(pool) = self.pools.get_mut(index) {
            pool.desired -= usize::from(shrink);
            let (over, harm) = (detached > pool.may_surge, format!("{} surged by {detached}", pool.name));
            self.harm_if(over, harm);
        }
        Ok(())
    }

    fn run_command(&mut self, step: &Step, id: &str) -> Result<(), Error> {
        self.check_termination(id);
        let now = self.now;
        let failure =
            |code| Reason::Failed { what: step.to_string(), error: format!("it ended with exit status: {code}") };
        match self.command {
            Command::Reboots => self.edit(id, |machine| (machine.booted, machine.reboots) = (now, machine.reboots + 1)),
            Command::Replaces => {
                self.power_off(id);
                self.nodes.remove(id);
            }
            Command::RestartsKubelet { then_reboots } => self.edit(id, |machine| {
                machine.kubelet_restarted = Some(now);
                machine.reboot_at = machine.reboot_at.or(then_reboots.map(|delay| now + delay));
            }),
            Command::Disconnects { reboots } => {
                self.edit(id, |machine| machine.reboot_at = machine.reboot_at.or(reboots.then_some(now + 5)));
                self.log.push((now, step.clone()));
                return Err(Error::Disconnected(failure(255)));
            }
            Command::DoesNothing => {}
            Command::Fails => return Err(Error::Fatal(failure(1))),
        }
        Ok(())
    }

    fn is_serving(&self, machine: &Machine) -> bool {
        // The cloud's word is all that a roll has of a bastion.
        if self.pools.get(machine.pool).is_some_and(|pool| pool.role == Role::Bastion) {
            return self.has_run(machine, IN_SERVICE);
        }
        let schedulable = self.nodes.get(&machine.id).is_some_and(|node| !node.cordoned);
        schedulable && self.is_daemon_ready(machine)
    }

    fn check_capacity(&mut self, id: &str) {
        let Some(machine) = self.machine(id).filter(|machine| !self.cloud_only && self.is_serving(machine)) else {
            return;
        };
        let left = self.members(machine.pool).filter(|machine| self.is_serving(machine)).count() - 1;
        if let Some(pool) = self.pools.get(machine.pool).filter(|pool| left + pool.may_be_unavailable < pool.desired) {
            self.harm.insert(format!("{} was left with {left} of {} machines", pool.name, pool.desired));
        }
    }

    pub(crate) fn check_termination(&mut self, id: &str) {
        self.check_capacity(id);
        // A command may be repeated while its node shows no sign of it.
        let just_rebooted = |machine: &Machine| {
            machine.reboots > 0 && machine.booted + 1 >= self.now
                || machine.reboots == 0 && machine.kubelet_restarted.is_some()
        };
        let Some(machine) = self.machine(id).filter(|machine| machine.is_on() && !just_rebooted(machine)) else {
            return;
        };
        let is_watched = !self.cloud_only && self.is_ready(machine);
        let balancer = self.pools.get(machine.pool).and_then(|pool| pool.balancer.as_deref());
        let others_serve = balancer.is_some_and(|name| self.healthy_targets(name).any(|other| other.id != id));
        let leads =
            self.etcd_size() > 1 && self.leaders.values().any(|etcd_slot| machine.etcd_slot == Some(*etcd_slot));
        let daemon_serves = self.daemon.has_service && !self.daemon.is_node_critical && self.is_daemon_ready(machine);
        let erases = self.source != Source::Nodes || self.command == Command::Replaces;
        let has_data = self
            .deployments
            .iter()
            .any(|it| it.has_local_volume && !it.disposable && it.pinned_to.as_deref() == Some(id));
        let harms = [
            (is_watched && daemon_serves, "with a DaemonSet's pod in a Service"),
            (erases && has_data, "with a local volume"),
            (!self.is_old(machine), "though it was new"),
            (is_watched && self.pods_on(id).next().is_some(), "with pods on it"),
            (is_watched && self.attachments.values().any(|(node, _)| node == id), "with a volume attached"),
            (is_watched && leads && !self.etcd_outside_pods, "as etcd's leader"),
            (others_serve && self.registration(machine).is_some(), "while in a balancer"),
            (self.source == Source::Nodes && !self.nodes.get(id).is_some_and(|node| node.cordoned), "uncordoned"),
        ];
        let harms = harms.into_iter().filter(|(happened, _)| *happened);
        self.harm.extend(harms.map(|(_, how)| format!("{id} was ended {how}")));
    }
}

pub(crate) fn set_taint(node: &mut Node, key: &str, effect: Option<&str>) {
    node.taints.retain(|taint| taint.key != key);
    node.taints.extend(effect.map(|effect| Taint { key: key.into(), value: String::new(), effect: effect.into() }));
}
