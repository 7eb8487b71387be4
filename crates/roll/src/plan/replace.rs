//! Replaces one instance: cordon, holds, balancers, the drain, volumes, the control plane's health, and its end.
//!
//! Each part either lets the next one run or breaks off, having planned a step, a wait or a stop.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::drain::Drains;
use super::timers::Timer;
use super::view::{GroupView, InstanceView};
use super::{Deadline, InGroup, Planner, control_plane, eviction};
use crate::api::keys::NO_SCHEDULE_TAINT;
use crate::api::options::Action;
use crate::picture::{Depth, Node};
use crate::reason::Reason;
use crate::record::Stage;
use crate::step::{NodeChange, Step};

/// How long a drained master waits for a broken one before it lets that one go first.
const YIELD_AFTER: Duration = Duration::from_mins(1);
/// Terminating detaches volumes too, only slowly, so this wait ends in a warning.
const VOLUME_WAIT: Duration = Duration::from_mins(2);

impl<'a> Planner<'_, 'a> {
    pub(super) fn advance_replacements(&mut self, view: &GroupView<'a>) {
        let mut drains = Drains::default();
        for member in view.in_progress() {
            let _ = self.leave(view, member, &mut drains);
        }
        for member in view.targets().filter(|member| member.is_at(Stage::Returning)) {
            self.return_to_service(view, member);
        }
    }

    fn leave(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, drains: &mut Drains<'a>) -> ControlFlow<()> {
        if self.run_state.terminated.contains(member.id) {
            self.end(view, member);
            return Break(());
        }
        match self.cluster_view.options.action {
            Action::Maintain => self.await_tasks(view, member)?,
            Action::Terminate | Action::RunCommand => self.await_restart(view, member)?,
        }
        let depth = self.cluster_view.drain_rules(member.id.as_str()).depth;
        if let Some(node) = member.node.filter(|_| depth >= Depth::Cordoned) {
            self.cordon(view, member, node)?;
        }
        if depth == Depth::Drained {
            self.empty(view, member, drains)?;
        }
        if view.role.is_control_plane() && !self.cluster_view.is_cloud_only() {
            self.check_control_plane(view, member)?;
        }
        self.end(view, member);
        Break(())
    }

    /// Takes the pods and the traffic off a cordoned node.
    fn empty(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, drains: &mut Drains<'a>) -> ControlFlow<()> {
        if self.cluster_view.is_cloud_only() {
            return Continue(());
        }
        let mut cordoned_for = Duration::ZERO;
        if let Some(node) = member.node {
            cordoned_for = self.run_state.elapsed(Timer::Cordoned(member.id.clone()));
            self.pause_before_drain(view, node, cordoned_for)?;
            self.await_holds(view, member, node)?;
            self.await_work_and_data(view, member, node)?;
        }
        // Once it is deregistered, such a group may terminate the instance with its pods still on it.
        if !view.group.ends_deregistered {
            self.deregister(view, member)?;
        }
        if let Some(node) = member.node {
            self.drain(view, member, node, drains)?;
            self.await_volumes(view, member, node)?;
            self.pause_after_drain(view, member, node)?;
            self.await_node_balancers(view, member, node, cordoned_for)?;
        }
        if view.group.ends_deregistered {
            if view.role.is_control_plane() {
                self.check_control_plane(view, member)?;
            }
            self.deregister(view, member)?;
        }
        if let Some(node) = member.node {
            self.drain_daemons(view, member, node, drains)?;
        }
        Continue(())
    }

    fn cordon(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) -> ControlFlow<()> {
        if node.cordoned && node.draining {
            return Continue(());
        }
        self.change_node(view, node, NodeChange::Cordon);
        // The probe results are still valid, so etcd can change leaders while the node drains.
        if view.role.is_control_plane() && control_plane::problems(self.cluster_view, Some(member.id)).is_empty() {
            control_plane::leader_moves(self.cluster_view, member).into_iter().for_each(|step| self.step(view, step));
        }
        Break(())
    }

    /// Holds count only on a cordoned node: controllers add none to a node that is leaving.
    fn await_holds(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) -> ControlFlow<()> {
        let holds = eviction::holds(self.cluster_view, node);
        if holds.is_empty() {
            return Continue(());
        }
        let deadline =
            Deadline::drain(self.cluster_view.options, self.run_state.elapsed(Timer::Hold(member.id.clone())));
        self.wait_or_stop(view, holds, deadline);
        Break(())
    }

    pub(super) fn defer(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, reasons: Vec<Reason>) {
        self.set_stage(view, member.id, Stage::Returning);
        let first = reasons.into_iter().next().map(|reason| (member.id.clone(), reason));
        self.plan.deferred.extend(first.map(|what| InGroup { group: view.name.to_owned(), what }));
    }

    fn await_volumes(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) -> ControlFlow<()> {
        let volumes = eviction::volumes_still_attached(self.cluster_view, node);
        // Only a live kubelet can unmount them.
        if volumes.is_empty() || !node.is_ready() {
            return Continue(());
        }
        let limit = self.cluster_view.options.drain_limit().map_or(VOLUME_WAIT, |limit| limit.min(VOLUME_WAIT));
        let time_left = limit.saturating_sub(self.run_state.elapsed(Timer::Volumes(member.id.clone())));
        if time_left.is_zero() {
            volumes.into_iter().for_each(|volume| self.warn(view, volume));
            return Continue(());
        }
        volumes.into_iter().for_each(|volume| self.wait(view.name, volume, Some(time_left)));
        Break(())
    }

    fn pause_before_drain(&mut self, view: &GroupView<'a>, node: &Node, cordoned_for: Duration) -> ControlFlow<()> {
        let time_left = self.cluster_view.options.pre_drain_delay.saturating_sub(cordoned_for);
        if time_left.is_zero() {
            return Continue(());
        }
        self.wait(view.name, Reason::PreDrainDelay { node: node.name.clone() }, Some(time_left));
        Break(())
    }

    fn pause_after_drain(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) -> ControlFlow<()> {
        let time_left = self
            .cluster_view
            .options
            .post_drain_delay
            .saturating_sub(self.run_state.elapsed(Timer::Drained(member.id.clone())));
        if time_left.is_zero() {
            return Continue(());
        }
        self.wait(view.name, Reason::PostDrainDelay { node: node.name.clone() }, Some(time_left));
        Break(())
    }

    /// Asked again here, because a drain can take long enough for another member to fail.
    fn check_control_plane(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
        self.plan.wants_probes = true;
        let problems = control_plane::problems(self.cluster_view, Some(member.id));
        if !problems.is_empty() {
            let elapsed = self.run_state.elapsed(Timer::ControlPlane(member.id.clone()));
            if elapsed >= self.cluster_view.options.soft_timeout(YIELD_AFTER)
                && !member.is_unhealthy
                && self.has_unhealthy_control_plane_target()
            {
                self.defer(view, member, problems);
            } else {
                self.wait_or_stop(view, problems, Deadline::validation(self.cluster_view.options, elapsed));
            }
            return Break(());
        }
        let moves = control_plane::leader_moves(self.cluster_view, member);
        if moves.is_empty() {
            // Asking a machine that is going down would only cost a timeout.
            self.plan.wants_probes = false;
            return Continue(());
        }
        moves.into_iter().for_each(|step| self.step(view, step));
        Break(())
    }

    fn has_unhealthy_control_plane_target(&self) -> bool {
        let groups = self.cluster_view.selected().filter(|view| view.role.is_control_plane());
        groups.flat_map(GroupView::targets).any(|member| member.is_unhealthy && member.is_at(Stage::Queued))
    }

    fn end(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        match self.cluster_view.options.action {
            Action::Terminate => self.step(view, Step::Terminate { instance: member.id.clone() }),
            Action::RunCommand => self.run_command(view, member),
            Action::Maintain => self.begin_task(view, member),
        }
    }

    /// The uncordon comes from [`super::node_changes`].
    fn return_to_service(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        let is_marked = member.node.is_some_and(|node| node.draining || node.has_taint(NO_SCHEDULE_TAINT));
        if !self.register(view, member) && !is_marked {
            self.run_state.initial_pods.remove(member.node.map_or("", |node| &node.name));
            self.set_stage(view, member.id, Stage::Queued);
        }
    }
}
