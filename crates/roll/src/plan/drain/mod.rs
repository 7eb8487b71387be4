//! Empties a node: which of its pods surge, which are evicted now, and which wait for their turn.

mod availability;

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use availability::Move;

use super::eviction::{self, Headroom};
use super::queue::{self, Rank};
use super::timers::Timer;
use super::view::{GroupView, InstanceView};
use super::{Deadline, Planner, data, postponed};
use crate::api::Role;
use crate::api::keys::NO_SCHEDULE_TAINT;
use crate::picture::{Node, Pod, Workload};
use crate::reason::Reason;
use crate::step::{NodeChange, Step};

/// How long a drain may be held up by budgets, work or data before its node goes back into service.
const DEFER_AFTER: Duration = Duration::from_mins(2);

/// What this plan has decided so far, for all the nodes that drain at once.
#[derive(Default)]
pub struct Drains<'a> {
    headroom: Headroom<'a>,
    /// Of available pods.
    evicted: HashMap<&'a Workload, usize>,
    surged: HashMap<&'a Workload, usize>,
}

impl<'a> Planner<'_, 'a> {
    /// Work may have arrived before the cordon, and the owner of a hold may need a moment to give its data up. This is
    /// asked in every plan up to the one that ends the node, and no flag but `--allow-data-loss` overrules it.
    pub(super) fn await_work_and_data(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
    ) -> ControlFlow<()> {
        let mut reasons = data::at_risk(self.cluster_view, node).blockers;
        let has_data = !reasons.is_empty();
        reasons.extend(postponed::unfinished_work(self.cluster_view, node));
        if reasons.is_empty() {
            return Continue(());
        }
        let time_left = self.defer_after().saturating_sub(self.run_state.elapsed(Timer::Postponed(member.id.clone())));
        if time_left.is_zero() {
            self.run_state.deferred.extend(has_data.then(|| member.id.clone()));
            self.defer(view, member, reasons);
        } else {
            reasons.into_iter().for_each(|reason| self.wait(view.name, reason, Some(time_left)));
        }
        Break(())
    }

    pub(super) fn drain(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
        drains: &mut Drains<'a>,
    ) -> ControlFlow<()> {
        let pods = self.pods_to_evict(node);
        // Our own pods tolerate the cordon, so their successors would come back to this node.
        if pods.iter().any(|pod| self.cluster_view.is_own(pod)) && !node.has_taint(NO_SCHEDULE_TAINT) {
            self.change_node(view, node, NodeChange::TaintNoSchedule);
            return Break(());
        }
        self.record_availability(view, member, &pods);
        self.remove_pods(view, member, node, &pods, drains)
    }

    /// These go last, since the other pods and their volumes may need them. A cordon would not keep them away.
    pub(super) fn drain_daemons(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
        drains: &mut Drains<'a>,
    ) -> ControlFlow<()> {
        let cluster_view = self.cluster_view;
        // The taint would keep our own pod from being created again after the reboot.
        if cluster_view.pods_on(node).any(|pod| pod.is_active() && cluster_view.is_own(pod)) {
            return Continue(());
        }
        let pods = cluster_view.pods_on(node).filter(|pod| eviction::is_serving_daemon(cluster_view, pod));
        let pods: Vec<_> = pods.filter(|pod| node.is_ready() && eviction::why_it_stays(pod).is_none()).collect();
        if !pods.is_empty() && !node.has_taint(NO_SCHEDULE_TAINT) {
            self.change_node(view, node, NodeChange::TaintNoSchedule);
            return Break(());
        }
        self.remove_pods(view, member, node, &pods, drains)
    }

    fn remove_pods(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
        pods: &[&'a Pod],
        drains: &mut Drains<'a>,
    ) -> ControlFlow<()> {
        if pods.is_empty() {
            return Continue(());
        }
        let cluster_view = self.cluster_view;
        let rules = cluster_view.drain_rules(&node.name);
        let (mut steps, mut reasons, mut blocked) = (Vec::new(), Vec::new(), true);
        for pod in pods {
            let stays = || Reason::PodStays { node: node.name.clone(), pod: pod.path() };
            let (step, reason) = match self.next_move(view, member, pod, drains) {
                Move::Evict => match drains.headroom.claim(cluster_view, pod) {
                    Ok(()) => {
                        self.count_eviction(view, pod, drains);
                        (Some(Step::evict(pod, rules.eviction)), stays())
                    }
                    Err(refusal) => {
                        reasons.push(refusal);
                        continue;
                    }
                },
                Move::Surge => (Some(Step::surge(pod)), Reason::Successor { pod: pod.path(), placed: false }),
                Move::Return => (Some(Step::return_pod(pod)), stays()),
                Move::Wait(reason) => (None, reason.unwrap_or_else(stays)),
            };
            // A pod that only waits for another of its workload is as blocked as that one.
            blocked &= matches!(reason, Reason::Turn { .. }) && !reasons.is_empty();
            steps.extend(step);
            reasons.push(reason);
        }

        // Pods go one after another, so the time runs anew whenever one has left.
        let elapsed = self.run_state.elapsed(Timer::Drain(member.id.clone(), pods.len()));
        let mut deadline = Deadline::drain(cluster_view.options, elapsed);
        if let Some(timeout) = rules.timeout {
            (deadline.flag, deadline.limit) = ("the Plan's drain.timeout", Some(timeout).filter(|it| !it.is_zero()));
        }
        if deadline.has_passed() && (rules.ignores_timeout || !cluster_view.options.fail_on_drain_error) {
            reasons.into_iter().for_each(|reason| self.warn(view, reason));
            return Continue(());
        }
        let stuck = blocked && self.run_state.elapsed(Timer::Blocked(member.id.clone())) >= self.defer_after();
        if (stuck || deadline.has_passed()) && view.role == Role::Node && self.others_can_go() {
            self.run_state.deferred.insert(member.id.clone());
            self.defer(view, member, reasons);
        } else {
            steps.into_iter().for_each(|step| self.step(view, step));
            self.wait_or_stop(view, reasons, deadline);
        }
        Break(())
    }

    fn defer_after(&self) -> Duration {
        self.cluster_view.options.drain_limit().map_or(DEFER_AFTER, |limit| DEFER_AFTER.min(limit / 3))
    }

    fn pods_to_evict(&mut self, node: &Node) -> Vec<&'a Pod> {
        let cluster_view = self.cluster_view;
        let mut pods: Vec<_> =
            cluster_view.pods_on(node).filter(|pod| eviction::must_leave(cluster_view, pod)).collect();
        // A pod that tolerates the cordon can be scheduled straight back. It is evicted once, not for ever.
        let initial_pods = self.run_state.initial_pods.entry(node.name.clone());
        let initial_pods =
            initial_pods.or_insert_with(|| cluster_view.pods_on(node).map(|pod| pod.uid.clone()).collect());
        pods.retain(|pod| !pod.tolerates_cordon || initial_pods.contains(&pod.uid));
        // A dead kubelet never confirms a deletion. Terminating the machine is what stops these.
        let skips_after = cluster_view.drain_rules(&node.name).skips_stopping_after;
        pods.retain(|pod| {
            let limit = pod.deleting.and_then(|grace| skips_after.or((!node.is_ready()).then_some(grace)));
            limit.is_none_or(|limit| self.run_state.elapsed(Timer::Deleting(pod.uid.clone())) < limit)
        });
        pods
    }

    fn others_can_go(&self) -> bool {
        let group_queues = queue::group_queues(self.cluster_view, &self.run_state.deferred);
        group_queues.iter().any(|group_queue| {
            group_queue.view.limits.drain_and_terminate
                && group_queue.entries.iter().any(|(rank, _)| *rank < Rank::Blocked)
        })
    }
}
