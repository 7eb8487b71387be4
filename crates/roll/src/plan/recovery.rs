//! The evidence that a group has recovered: old instances gone, replacements at work, evicted workloads back.

use std::time::Duration;

use super::Planner;
use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use crate::api::keys::NO_SCHEDULE_TAINT;
use crate::picture::{InstanceState, Node, Pod, Registration};
use crate::reason::Reason;
use crate::record::Availability;
use crate::validate::attached_capacity;

/// An upgrade may drop a static pod on purpose, so one that never appears ends in a warning.
const STATIC_POD_WAIT: Duration = Duration::from_mins(1);
/// The node is to be replaced anyway, so a pod that stays unready on it ends in a warning.
const TARGET_POD_WAIT: Duration = Duration::from_mins(1);
/// Under `externalTrafficPolicy: Local` a node is healthy only once the right pod lands on it, which may be never.
const BALANCER_WAIT: Duration = Duration::from_mins(5);

impl<'a> Planner<'_, 'a> {
    /// What is still missing; empty once the group has recovered.
    pub(super) fn missing_evidence(&mut self, view: &GroupView<'a>) -> Vec<Reason> {
        let cluster_view = self.cluster_view;
        if cluster_view.is_cloud_only() {
            return Vec::new();
        }
        let going = view.targets().filter(|member| member.is(InstanceState::Terminating));
        // A lifecycle hook can keep an instance for hours. Unless we ended it, its replacement is evidence enough.
        let ours = going.filter(|member| member.is_in_progress());
        let mut missing: Vec<_> = ours.map(|member| Reason::ShuttingDown { instance: member.id.clone() }).collect();

        let have = attached_capacity(view.group);
        if have < view.desired {
            missing.push(Reason::GroupShort {
                have,
                desired: view.desired,
                launch_failure: view.group.launch_failure.clone(),
            });
        }
        for member in view.retained() {
            missing.extend(self.missing_from_replacement(view, member));
        }
        // A replacement that a second change has made a target counts as capacity too, and may still be starting.
        // One that takes no new pods cannot start them.
        let takes_pods = |member: &InstanceView<'_>| !member.node.is_some_and(|it| it.has_taint(NO_SCHEDULE_TAINT));
        for member in view.targets().filter(|member| member.is_serving() && !member.is_unhealthy).filter(takes_pods) {
            for reason in member.node.map(|node| starting_pods(cluster_view, view, node)).unwrap_or_default() {
                missing.extend(self.wait_then_warn(view, member, reason, TARGET_POD_WAIT));
            }
        }
        let evicted = view.baseline().into_iter().flat_map(|baseline| &baseline.evicted);
        // Also of a node that was put back: its drain may have got halfway.
        let drains_over = evicted.filter(|(id, _)| view.in_progress().all(|member| member.id != *id));
        for (id, workloads) in drains_over {
            let short = || workloads.iter().filter_map(|it| Some((&it.workload, still_unavailable(cluster_view, it)?)));
            missing.extend(short().map(|(_, reason)| reason));
            let is_unplaced = |workload: &&_| {
                let counts = cluster_view.index().counts(workload);
                counts.placed < counts.active
            };
            let unplaced: Vec<_> = short().map(|(it, _)| it).filter(is_unplaced).map(ToString::to_string).collect();
            let node = view.members.iter().find(|member| member.id == id).and_then(|member| member.node);
            if let Some(node) = node.filter(|node| node.cordoned_by_others && !unplaced.is_empty()) {
                missing.push(Reason::CordonStays { node: node.name.clone(), workloads: unplaced });
            }
        }
        missing
    }

    /// What is left of the interval that the user asked for after each instance.
    pub(super) fn interval_left(&mut self, view: &GroupView<'a>) -> Option<(Reason, Duration)> {
        let interval = self.cluster_view.options.intervals.of(view.role);
        let ended = view.gone.iter().filter(|(_, target)| target.is_in_progress()).map(|(id, _)| (*id).clone());
        let is_ending = |member: &InstanceView<'_>| member.is_in_progress() && member.is(InstanceState::Terminating);
        let ending = view.targets().filter(is_ending).filter(|_| self.cluster_view.is_cloud_only());
        let ended = ended.chain(ending.map(|member| member.id.clone()));
        let left = ended.map(|id| (interval.saturating_sub(self.run_state.elapsed(Timer::Gone(id.clone()))), id));
        left.max().filter(|(left, _)| !left.is_zero()).map(|(left, instance)| (Reason::Interval { instance }, left))
    }

    fn missing_from_replacement(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> Vec<Reason> {
        let cluster_view = self.cluster_view;
        let instance = member.id.clone();
        match member.node {
            _ if member.is(InstanceState::Pending) => return vec![Reason::Starting { instance }],
            None if member.needs_node => return vec![Reason::NotJoined { instance }],
            Some(node) if !node.is_ready() => return vec![Reason::NodeNotReady { node: node.name.clone() }],
            _ => {}
        }
        if let Some(drift) = member.instance.drift.as_ref().filter(|drift| drift.cause.is_launch_drift()) {
            return vec![Reason::OutdatedAtLaunch { instance, detail: drift.detail.clone() }];
        }
        let Some(baseline) = view.baseline() else { return Vec::new() };

        let mut missing = Vec::new();
        if let Some(node) = member.node {
            missing.extend(starting_pods(cluster_view, view, node));
            let present: Vec<_> = cluster_view.pods_on(node).filter_map(Pod::static_name).collect();
            for pod in baseline.static_pods.iter().filter(|pod| !present.contains(pod)) {
                let reason = Reason::StaticPodNotReady { node: node.name.clone(), pod: pod.clone() };
                missing.extend(self.wait_then_warn(view, member, reason, STATIC_POD_WAIT));
            }
        }
        for balancer in baseline.balancers.iter().filter(|balancer| view.group.balancers.contains(balancer)) {
            if cluster_view.picture.registration(balancer, member.id) != Some(Registration::Healthy) {
                let reason = Reason::UnhealthyInBalancer { instance: instance.clone(), balancer: balancer.clone() };
                missing.extend(self.wait_then_warn(view, member, reason, BALANCER_WAIT));
            }
        }
        missing
    }

    /// `reason` until its time is up, and a warning from then on.
    fn wait_then_warn(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        reason: Reason,
        time: Duration,
    ) -> Option<Reason> {
        if self.run_state.elapsed(Timer::Missing(member.id.clone(), reason.to_string()))
            < self.cluster_view.options.soft_timeout(time)
        {
            return Some(reason);
        }
        self.warn(view, reason);
        None
    }
}

/// Without those that were failing before the roll.
fn starting_pods(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, node: &Node) -> Vec<Reason> {
    let excused = |name: &String| view.baseline().is_some_and(|baseline| baseline.excused.contains(name));
    unready_node_pods(cluster_view, node)
        .into_iter()
        .filter(|(name, _)| !excused(name))
        .map(|(_, reason)| reason)
        .collect()
}

/// The DaemonSets and static pods that belong on the node and are not ready there, each by name.
pub fn unready_node_pods(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<(String, Reason)> {
    let daemon_sets = cluster_view.picture.cluster.iter().flat_map(|cluster| &cluster.daemon_sets);
    let daemons = daemon_sets
        .filter(|set| set.placement.allows(node))
        .filter(|set| !cluster_view.pods_on(node).any(|pod| pod.is_available() && set.controls(pod)))
        .map(|set| (set.path(), Reason::DaemonNotReady { node: node.name.clone(), daemon_set: set.path() }));
    let statics = cluster_view
        .pods_on(node)
        .filter(|pod| !pod.ready && !pod.is_finished())
        .filter_map(Pod::static_name)
        .map(|pod| (pod.clone(), Reason::StaticPodNotReady { node: node.name.clone(), pod }));
    daemons.chain(statics).collect()
}

/// A workload that was scaled down meanwhile owes only what it wants now. For a kind without `spec.replicas` that is
/// the pods it has.
fn still_unavailable(cluster_view: &ClusterView<'_>, before: &Availability) -> Option<Reason> {
    let workload = &before.workload;
    let counts = cluster_view.index().counts(workload);
    let wanted = cluster_view.picture.cluster.as_ref()?.replicas.get(workload).copied().unwrap_or(counts.active);
    let (ready, needed) = (counts.available, before.ready.min(wanted));
    (ready < needed).then(|| Reason::WorkloadUnavailable { workload: workload.clone(), ready, needed })
}
