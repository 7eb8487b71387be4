//! Runs the user's command for a drained node, and decides by the node whether it has done its work.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::timers::Timer;
use super::view::{GroupView, InstanceView};
use super::{Deadline, Planner, Stop};
use crate::api::options::DoneWhen;
use crate::picture::{Kubelet, Node, Picture, Pod};
use crate::reason::Reason;
use crate::record::{KubeletBefore, Record, Stage, Target};
use crate::step::Step;

/// How long a command that was cut short is not run again while its node is down.
const REBOOT_WAIT: Duration = Duration::from_mins(5);
/// A reboot may follow the command's end. `shutdown -r` waits a minute.
const REBOOT_DELAY: Duration = Duration::from_secs(70);
/// A command that outlasts its node's return by this long is an ssh that has not noticed the reboot.
const HUNG_AFTER: Duration = Duration::from_mins(1);

/// A kubelet reports its new boot before its pods, which look ready until then. This takes that readiness away.
pub fn without_old_boots<'p>(picture: &'p Picture, record: &Record) -> Cow<'p, Picture> {
    let Some(cluster) = &picture.cluster else { return Cow::Borrowed(picture) };
    let rebooted: HashMap<&str, &Target> = record
        .targets()
        .filter(|(id, target)| cluster.nodes.get(id.as_str()).is_some_and(|node| target.has_rebooted(node)))
        .map(|(id, target)| (id.as_str(), target))
        .collect();
    let is_stale = |pod: &Pod| {
        pod.ready && rebooted.get(pod.node.as_str()).is_some_and(|it| it.containers.contains(&pod.container_id))
    };
    if rebooted.is_empty() || !cluster.pods.iter().any(|pod| is_stale(pod)) {
        return Cow::Borrowed(picture);
    }
    let mut corrected = picture.clone();
    for pod in corrected.cluster.iter_mut().flat_map(|cluster| &mut cluster.pods).filter(|pod| is_stale(pod)) {
        Arc::make_mut(pod).ready = false;
    }
    Cow::Owned(corrected)
}

impl<'a> Planner<'_, 'a> {
    pub(super) fn run_command(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        if let Some(node) = member.node {
            self.record_containers(view, member, node);
            let started = self.kubelet(node).started.map(|time| time.as_second());
            if let Some(target) = self.plan.record.target_mut(view.name, member.id) {
                target.incarnation = Some(node.incarnation());
                // An earlier attempt may have made the upgrade already.
                target.kubelet.get_or_insert(KubeletBefore { version: node.kubelet_version.clone(), started });
            }
        }
        let options = self.cluster_view.options;
        let after_reboot =
            matches!(options.done_when, DoneWhen::Auto | DoneWhen::Kubelet).then(|| options.soft_timeout(HUNG_AFTER));
        self.step(view, Step::RunCommand { group: view.name.to_owned(), node: member.id.to_string(), after_reboot });
    }

    /// After the command. A node that has rebooted does not come here, as it is no longer a target.
    pub(super) fn await_restart(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
        let options = self.cluster_view.options;
        let succeeded = member.is_at(Stage::Replaced) || self.run_state.commanded.contains(member.id.as_str());
        let failure = self.run_state.disconnected.get(member.id.as_str()).cloned();
        let started = member.target.is_some_and(|target| target.incarnation.is_some());
        if !(succeeded || failure.is_some() || started && !member.is_up()) {
            return Continue(());
        }
        let elapsed = self.run_state.elapsed(Timer::Restart(member.id.clone()));
        if !succeeded && failure.is_none() && elapsed >= options.soft_timeout(REBOOT_WAIT) {
            return Continue(());
        }
        if succeeded && !member.is_at(Stage::Replaced) {
            // The command may have restarted containers before the reboot that it has asked for.
            member.node.into_iter().for_each(|node| self.record_containers(view, member, node));
            self.set_stage(view, member.id, Stage::Replaced);
        }

        let mut reason = Reason::NotRestarted { node: member.id.to_string() };
        if let Some(node) = member.node.filter(|node| node.is_ready()) {
            let reboot_delay = options.soft_timeout(REBOOT_DELAY);
            let delay = match options.done_when {
                _ if !succeeded => Some(reboot_delay),
                DoneWhen::Command => Some(Duration::ZERO),
                DoneWhen::Kubelet => self.has_restarted_kubelet(member, node).then_some(Duration::ZERO),
                DoneWhen::Auto => self.has_restarted_kubelet(member, node).then_some(reboot_delay),
                DoneWhen::Reboot => None,
            };
            match (delay.map(|delay| self.stays_up(member, node, delay)), failure) {
                (Some(true), Some(failure)) => self.stop(Stop::at_once(failure)),
                (Some(true), None) => {
                    self.plan.record.target_mut(view.name, member.id).into_iter().for_each(|it| it.finished = true);
                    return Break(());
                }
                (Some(false), None) => reason = Reason::MayReboot { node: node.name.clone() },
                (Some(false), Some(_)) | (None, _) => {}
            }
        }
        self.wait_or_stop(view, vec![reason], Deadline::validation(options, elapsed));
        Break(())
    }

    pub(super) fn record_containers(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) {
        let ready = self.cluster_view.pods_on(node).filter(|pod| pod.ready && !pod.container_id.is_empty());
        if let Some(target) = self.plan.record.target_mut(view.name, member.id) {
            target.containers.extend(ready.map(|pod| pod.container_id.clone()));
        }
    }

    fn kubelet(&self, node: &Node) -> Kubelet {
        let cluster = self.cluster_view.picture.cluster.as_ref();
        cluster.and_then(|cluster| cluster.kubelets.get(&node.name)).copied().unwrap_or_default()
    }

    fn has_restarted_kubelet(&self, member: InstanceView<'a>, node: &Node) -> bool {
        let started = self.kubelet(node).started.map(|time| time.as_second());
        let before = member.target.and_then(|target| target.kubelet.as_ref());
        before.is_some_and(|before| before.version != node.kubelet_version || started > before.started)
    }

    /// A node looks Ready for most of a minute after it has gone down, so this needs a heartbeat from after `delay`.
    pub(super) fn stays_up(&mut self, member: InstanceView<'a>, node: &Node, delay: Duration) -> bool {
        if self.run_state.elapsed(Timer::StaysUp(member.id.clone())) < delay {
            self.run_state.heartbeats.remove(member.id);
            return false;
        }
        let Some(heartbeat) = self.kubelet(node).heartbeat else { return true };
        *self.run_state.heartbeats.entry(member.id.clone()).or_insert(heartbeat) != heartbeat
    }
}
