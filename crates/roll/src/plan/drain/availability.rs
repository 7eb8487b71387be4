//! Keeps each workload as available during a drain as its own rollout would.

use std::time::Duration;

use super::Drains;
use crate::picture::{InstanceId, Launcher, Pod, Workload};
use crate::plan::index::PodCounts;
use crate::plan::surge::{self, NoSurge};
use crate::plan::timers::Timer;
use crate::plan::view::{GroupView, InstanceView};
use crate::plan::{Deadline, Planner};
use crate::reason::Reason;
use crate::record::Availability;

/// What happens to one pod in this plan.
pub enum Move {
    /// If its budget allows.
    Evict,
    Surge,
    /// Its successor got no node, so it goes back into its ReplicaSet.
    Return,
    /// Without a reason, it is stopping.
    Wait(Option<Reason>),
}

/// The pod's workload, if its pods replace each other. A DaemonSet's do not, and a Job's are not meant to last.
fn replicated(pod: &Pod) -> Option<&Workload> {
    pod.controller.as_deref().filter(|workload| !matches!(workload.kind.as_str(), "Job" | "DaemonSet"))
}

impl<'a> Planner<'_, 'a> {
    /// Records how many ready pods each workload has, in the plan whose steps will change that.
    pub(super) fn record_availability(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, pods: &[&Pod]) {
        let Some(entry) = self.plan.record.groups.get_mut(view.name) else { return };
        for workload in pods.iter().filter(|pod| pod.is_available()).filter_map(|pod| replicated(pod)) {
            let noted = entry.baseline.evicted.entry(member.id.clone()).or_default();
            if !noted.iter().any(|noted| noted.workload == *workload) {
                let ready = self.cluster_view.index().counts(workload).available;
                noted.push(Availability { workload: workload.clone(), ready });
            }
        }
    }

    pub(super) fn next_move(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        pod: &'a Pod,
        drains: &mut Drains<'a>,
    ) -> Move {
        let cluster_view = self.cluster_view;
        if pod.deleting.is_some() {
            return Move::Wait(None);
        }
        let Some(workload) = replicated(pod).filter(|_| pod.ready) else { return Move::Evict };
        let (counts, needed) = (cluster_view.index().counts(workload), self.needed(workload));
        let evicted = drains.evicted.get(workload).copied().unwrap_or(0);
        let available = counts.available.saturating_sub(evicted);
        if pod.surged {
            return self.after_surge(view, member, pod, workload, available > needed, counts.placed >= needed);
        }

        let turn = || {
            let workload = surge::workload_of(cluster_view, pod).unwrap_or_else(|| workload.clone());
            Move::Wait(Some(Reason::Turn { pod: pod.path(), workload: Box::new(workload) }))
        };
        let has_failed = self.run_state.without_room.contains(&(member.id.clone(), workload.clone()));
        // The last ready pod is worth a try even where no node fits now, since an autoscaler may add one.
        let allowance = surge::allowance(cluster_view, pod).ok().filter(|(deployment, _)| {
            let launches_for_pods = view.group.launcher == Launcher::Karpenter;
            !has_failed
                && (available <= 1 || launches_for_pods || cluster_view.index().has_other_node_for(pod, deployment))
        });
        if let Some((_, max_surge)) = allowance {
            let surged = drains.surged.entry(workload).or_default();
            if counts.surged + *surged >= max_surge {
                return turn();
            }
            *surged += 1;
            return Move::Surge;
        }
        let is_whole = available >= needed;
        if evicted == 0 && (is_whole || self.has_no_room(view, member, workload, counts, needed)) {
            Move::Evict
        } else {
            turn()
        }
    }

    fn after_surge(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        pod: &'a Pod,
        workload: &Workload,
        is_spare: bool,
        placed: bool,
    ) -> Move {
        if is_spare {
            let min_ready = self.cluster_view.index().deployment_of(pod).map(|it| it.min_ready).unwrap_or_default();
            let time_left = min_ready.saturating_sub(self.run_state.elapsed(Timer::Spare(pod.uid.clone())));
            if time_left.is_zero() {
                return Move::Evict;
            }
            self.look_again_in(time_left);
        } else if !placed && self.has_waited_for_room(member.id, workload) {
            self.run_state.without_room.insert((member.id.clone(), workload.clone()));
            self.warn(view, Reason::NoSuccessor { pod: pod.path() });
            return Move::Return;
        }
        // A successor that has a node and never gets ready must not cost the pod that works.
        Move::Wait(Some(Reason::Successor { pod: pod.path(), placed }))
    }

    /// Whether the workload's missing pod will not come back before this node has gone.
    fn has_no_room(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        workload: &Workload,
        counts: PodCounts,
        needed: usize,
    ) -> bool {
        // The return of a node that is further along may be the room that it lacks.
        let is_ahead = |id: &InstanceId| {
            let draining = view.in_progress().find(|other| other.id == id);
            let has_pod = |node| self.cluster_view.pods_on(node).any(|pod| pod.controller.as_deref() == Some(workload));
            view.gone.contains_key(id) || draining.is_some_and(|other| !other.node.is_some_and(has_pod))
        };
        let mut notes = view.baseline().into_iter().flat_map(|baseline| &baseline.evicted);
        let waits_for_other = notes.any(|(id, noted)| noted.iter().any(|it| it.workload == *workload) && is_ahead(id));
        !waits_for_other
            && counts.stopping == 0
            && counts.placed < needed
            && self.has_waited_for_room(member.id, workload)
    }

    fn has_waited_for_room(&mut self, instance: &InstanceId, workload: &Workload) -> bool {
        let options = self.cluster_view.options;
        // The drain must have time left to go on without the successor.
        let limit = Deadline::drain(options, Duration::ZERO).limit;
        let limit = limit.map_or(options.surge_timeout, |limit| options.surge_timeout.min(limit / 2));
        let time_left = limit.saturating_sub(self.run_state.elapsed(Timer::Room(instance.clone(), workload.clone())));
        if !time_left.is_zero() {
            self.look_again_in(time_left);
        }
        time_left.is_zero()
    }

    /// As many ready pods as before any of the drains under way, unless the workload wants fewer now.
    fn needed(&self, workload: &Workload) -> usize {
        let notes = self.plan.record.groups.values().flat_map(|group| group.baseline.evicted.values()).flatten();
        let before = notes.filter(|noted| noted.workload == *workload).map(|noted| noted.ready).max().unwrap_or(0);
        let wanted = self.cluster_view.picture.cluster.as_ref().and_then(|cluster| cluster.replicas.get(workload));
        wanted.map_or(before, |wanted| before.min(*wanted))
    }

    /// Also names the downtime, if this is the workload's last ready pod.
    pub(super) fn count_eviction(&mut self, view: &GroupView<'a>, pod: &'a Pod, drains: &mut Drains<'a>) {
        let cluster_view = self.cluster_view;
        let Some(controller) = replicated(pod).filter(|_| pod.ready) else { return };
        let evicted = drains.evicted.entry(controller).or_default();
        *evicted += 1;
        let is_last = cluster_view.index().counts(controller).available <= *evicted && self.needed(controller) > 0;
        if let Some(workload) = surge::workload_of(cluster_view, pod).filter(|_| is_last) {
            let why = surge::allowance(cluster_view, pod).err().unwrap_or(NoSurge::NoRoom).to_string();
            self.warn(view, Reason::Downtime { workload: Box::new(workload), why });
        }
    }
}
