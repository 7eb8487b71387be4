//! Carries out the maintenance controller's tasks on a drained node, one after another, and finds when all are done.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::Planner;
use super::timers::Timer;
use super::view::{GroupView, InstanceView};
use crate::picture::{Depth, TaskState};
use crate::reason::Reason;
use crate::record::BegunTask;
use crate::step::Step;

impl<'a> Planner<'_, 'a> {
    /// Notes the tasks of each node that is out of service, so that they are finished though their window closes.
    pub(super) fn record_tasks(&mut self) {
        let targets = self.plan.record.groups.values_mut().flat_map(|group| &mut group.targets);
        for (id, target) in targets {
            if !target.is_in_progress() {
                target.tasks.clear();
                target.drained = false;
            } else if let Some(work) = self.cluster_view.picture.work.get(id.as_str()) {
                target.tasks.extend(work.tasks.iter().map(|task| (task.name.clone(), task.revision.clone())));
                target.drained |= work.drain.depth == Depth::Drained;
            }
        }
    }

    /// Goes on to the drain only while a task is left to begin. So each write of a task follows a full check.
    pub(super) fn await_tasks(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
        let tasks = self.cluster_view.tasks(member.id);
        let running = tasks.iter().find_map(|task| match &task.state {
            TaskState::Running(reason) => Some(reason.clone()),
            TaskState::Ready(_) | TaskState::Waiting(_) => None,
        });
        let has_begun = member.target.is_some_and(|target| target.task.is_some());
        let down = (has_begun && !member.is_up()).then(|| Reason::NodeNotReady { node: member.id.to_string() });
        if down.is_some() || !tasks.is_empty() {
            self.run_state.heartbeats.remove(member.id);
        }
        if let Some(reason) = running.or(down) {
            // The time since the cordon also counts for the next task.
            self.run_state.elapsed(Timer::Cordoned(member.id.clone()));
            self.wait(view.name, reason, None);
        } else if !tasks.is_empty() {
            return Continue(());
        } else if self.may_be_rebooting(member) {
            self.wait(view.name, Reason::MayReboot { node: member.id.to_string() }, None);
        } else if let Some(target) = self.plan.record.target_mut(view.name, member.id).filter(|_| has_begun) {
            target.finished = true;
        }
        Break(())
    }

    /// Many upgrades end by asking for a reboot, and their Jobs succeed just before the node goes down.
    fn may_be_rebooting(&mut self, member: InstanceView<'a>) -> bool {
        let (Some(target), Some(node)) = (member.target, member.node) else { return false };
        target.has_begun_upgrade() && !target.has_rebooted(node) && !self.stays_up(member, node, Duration::ZERO)
    }

    pub(super) fn begin_task(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        let cluster_view = self.cluster_view;
        let (Some(task), Some(node), Some(cluster)) =
            (cluster_view.tasks(member.id).first(), member.node, &cluster_view.picture.cluster)
        else {
            return;
        };
        let change = match &task.state {
            TaskState::Ready(change) => change.clone(),
            TaskState::Waiting(reason) | TaskState::Running(reason) => {
                return self.wait(view.name, reason.clone(), None);
            }
        };
        self.record_containers(view, member, node);
        if let Some(target) = self.plan.record.target_mut(view.name, member.id) {
            target.incarnation = Some(node.incarnation());
            if target.task.as_ref().is_none_or(|begun| begun.name != task.name) {
                target.task = Some(BegunTask { name: task.name.clone(), at: cluster.time });
            }
        }
        self.step(view, Step::Maintain { change });
    }
}
