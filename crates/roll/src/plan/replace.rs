//! Replaces one instance: cordon, holds, balancers, evictions, volumes, the control plane's health, termination.
//!
//! Each part either lets the next one run or breaks off, having planned a step, a wait or a stop.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::eviction::{self, Headroom};
use super::queue::{self, Rank};
use super::timers::Timer;
use super::view::{GroupView, InstanceView};
use super::{Deadline, InGroup, Planner, control_plane, recovery};
use crate::api::Role;
use crate::picture::{InstanceId, InstanceState, Node, Pod, Registration, Source};
use crate::reason::Reason;
use crate::record::{Availability, Stage};
use crate::step::{NodeChange, Step};

/// How long a drain may be held up by budgets alone before other nodes go first.
const DEFER_AFTER: Duration = Duration::from_mins(2);
/// How long a drained master waits for a broken one before it lets that one go first.
const YIELD_AFTER: Duration = Duration::from_mins(1);
/// Terminating detaches volumes too, only slowly, so this wait ends in a warning.
const VOLUME_WAIT: Duration = Duration::from_mins(2);
const REBOOT_WAIT: Duration = Duration::from_mins(5);

impl<'a> Planner<'_, 'a> {
    pub(super) fn advance_replacements(&mut self, view: &GroupView<'a>) {
        let mut headroom = Headroom::default();
        for member in view.in_progress() {
            let _ = self.leave(view, member, &mut headroom);
        }
        for member in view.targets().filter(|member| member.is_at(Stage::Returning)) {
            self.return_to_service(view, member);
        }
    }

    fn leave(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        headroom: &mut Headroom<'a>,
    ) -> ControlFlow<()> {
        if self.run_state.terminated.contains(member.id) {
            self.end(view, member);
            return Break(());
        }
        self.await_restart(view, member)?;
        let mut cordoned_for = Duration::ZERO;
        if let Some(node) = member.node {
            self.cordon(view, member, node)?;
            cordoned_for = self.run_state.elapsed(Timer::Cordoned(member.id.clone()));
            self.await_holds(view, member, node)?;
        }
        self.deregister(view, member)?;
        if let Some(node) = member.node {
            self.drain(view, member, node, headroom)?;
            self.await_volumes(view, member, node)?;
            self.pause_after_drain(view, member, node)?;
            self.await_service_balancers(view, node, cordoned_for)?;
        }
        if view.role.is_control_plane() {
            self.check_control_plane(view, member)?;
        }
        self.end(view, member);
        Break(())
    }

    /// After the user's command. One that was cut short runs again, but not while the node may be rebooting.
    fn await_restart(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
        let options = self.cluster_view.options;
        let succeeded = member.is_at(Stage::Replaced) || self.run_state.commanded.contains(member.id.as_str());
        let started = member.target.is_some_and(|target| target.incarnation.is_some());
        if !(succeeded || started && !member.is_up()) {
            return Continue(());
        }
        let elapsed = self.run_state.elapsed(Timer::Restart(member.id.clone()));
        if succeeded {
            self.set_stage(view, member.id, Stage::Replaced);
        } else if elapsed >= options.soft_timeout(REBOOT_WAIT) {
            return Continue(());
        }
        self.wait_or_stop(
            view,
            vec![Reason::NotRestarted { node: member.id.to_string() }],
            Deadline::validation(options, elapsed),
        );
        Break(())
    }

    fn cordon(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, node: &Node) -> ControlFlow<()> {
        if node.cordoned && node.draining {
            return Continue(());
        }
        self.change_node(view, node, NodeChange::Cordon);
        // The gate's probe results are still valid, so etcd can change leaders while the node drains.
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

    /// A balancer's last healthy target stays in it to the end. For the API's balancer, it is how we reach the API.
    fn deregister(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
        let cluster_view = self.cluster_view;
        let ahead: Vec<&InstanceId> = view.in_progress().map(|other| other.id).filter(|id| *id < member.id).collect();
        let mut pending = Vec::new();
        for balancer in &view.group.balancers {
            let Some(registration) = cluster_view.picture.registration(balancer, member.id) else { continue };
            let (instance, balancer) = (member.id.clone(), balancer.clone());
            if registration != Registration::Draining {
                let others_serve =
                    cluster_view.picture.healthy_targets(&balancer).any(|id| id != member.id && !ahead.contains(&id));
                if !others_serve {
                    continue;
                }
                self.step(view, Step::Deregister { instance: instance.clone(), balancer: balancer.clone() });
            }
            pending.push(Reason::Deregistering { instance, balancer });
        }
        if pending.is_empty() {
            return Continue(());
        }
        let elapsed = self.run_state.elapsed(Timer::Deregistration(member.id.clone()));
        let deadline =
            Deadline { flag: "--deregister-timeout", limit: Some(cluster_view.options.deregister_timeout), elapsed };
        self.wait_or_stop(view, pending, deadline);
        Break(())
    }

    fn drain(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
        headroom: &mut Headroom<'a>,
    ) -> ControlFlow<()> {
        let cluster_view = self.cluster_view;
        let pods = self.pods_to_evict(node);
        if pods.is_empty() {
            return Continue(());
        }
        self.record_availability(view, member, &pods);
        let stays = |pod: &Pod| Reason::PodStays { node: node.name.clone(), pod: pod.path() };
        let (mut evictions, mut reasons, mut blocked) = (Vec::new(), Vec::new(), true);
        for pod in pods {
            let refusal = headroom.claim(cluster_view, pod).err();
            if refusal.is_none() && pod.deleting.is_none() {
                evictions.push(Step::Evict {
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    uid: pod.uid.clone(),
                });
            }
            blocked &= refusal.is_some();
            reasons.push(refusal.unwrap_or_else(|| stays(pod)));
        }

        let deadline = Deadline::drain(cluster_view.options, self.run_state.elapsed(Timer::Drain(member.id.clone())));
        if deadline.has_passed() && !cluster_view.options.fail_on_drain_error {
            reasons.into_iter().for_each(|reason| self.warn(view, reason));
            return Continue(());
        }
        let defer_after = deadline.limit.map_or(DEFER_AFTER, |limit| DEFER_AFTER.min(limit / 3));
        let stuck = blocked && self.run_state.elapsed(Timer::Blocked(member.id.clone())) >= defer_after;
        if (stuck || deadline.has_passed()) && view.role == Role::Node && self.others_can_go() {
            self.run_state.deferred.insert(member.id.clone());
            self.defer(view, member, reasons);
        } else {
            evictions.into_iter().for_each(|eviction| self.step(view, eviction));
            self.wait_or_stop(view, reasons, deadline);
        }
        Break(())
    }

    fn pods_to_evict(&mut self, node: &Node) -> Vec<&'a Pod> {
        let cluster_view = self.cluster_view;
        let mut pods: Vec<_> =
            cluster_view.pods_on(node).filter(|pod| eviction::must_leave(cluster_view, pod)).collect();
        // A pod that tolerates the cordon can be scheduled straight back. It is evicted once, not for ever.
        let initial_pods = self.run_state.initial_pods.entry(node.name.clone());
        let initial_pods = initial_pods.or_insert_with(|| pods.iter().map(|pod| pod.uid.clone()).collect());
        pods.retain(|pod| !pod.tolerates_cordon || initial_pods.contains(&pod.uid));
        // A dead kubelet never confirms a deletion. Terminating the machine is what stops these.
        pods.retain(|pod| {
            node.is_ready()
                || pod.deleting.is_none_or(|grace| self.run_state.elapsed(Timer::Deleting(pod.uid.clone())) < grace)
        });
        pods
    }

    /// Records how many ready pods each workload has, in the plan whose evictions will lower that.
    fn record_availability(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, pods: &[&Pod]) {
        let Some(entry) = self.plan.record.groups.get_mut(view.name) else { return };
        let workloads = pods.iter().filter(|pod| pod.is_available()).filter_map(|pod| pod.controller.as_deref());
        for workload in workloads.filter(|workload| !matches!(workload.kind.as_str(), "Job" | "DaemonSet")) {
            let noted = entry.baseline.evicted.entry(member.id.clone()).or_default();
            if !noted.iter().any(|noted| noted.workload == *workload) {
                let ready = recovery::pods_of(self.cluster_view, workload).filter(|pod| pod.is_available()).count();
                noted.push(Availability { workload: workload.clone(), ready });
            }
        }
    }

    fn others_can_go(&self) -> bool {
        let group_queues = queue::group_queues(self.cluster_view, &self.run_state.deferred);
        group_queues.iter().any(|group_queue| {
            group_queue.view.limits.drain_and_terminate
                && group_queue.entries.iter().any(|(rank, _)| *rank < Rank::Blocked)
        })
    }

    fn defer(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, reasons: Vec<Reason>) {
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
        let limit = Deadline::drain(self.cluster_view.options, Duration::ZERO)
            .limit
            .map_or(VOLUME_WAIT, |limit| limit.min(VOLUME_WAIT));
        let time_left = limit.saturating_sub(self.run_state.elapsed(Timer::Volumes(member.id.clone())));
        if time_left.is_zero() {
            volumes.into_iter().for_each(|volume| self.warn(view, volume));
            return Continue(());
        }
        volumes.into_iter().for_each(|volume| self.wait(view.name, volume, Some(time_left)));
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

    /// The cordon's label asks their controller to take the node out, and nothing in the cluster says when it has.
    fn await_service_balancers(
        &mut self,
        view: &GroupView<'a>,
        node: &Node,
        cordoned_for: Duration,
    ) -> ControlFlow<()> {
        let time_left = self.cluster_view.options.service_balancer_delay.saturating_sub(cordoned_for);
        let service = self.cluster_view.balanced_service(view).filter(|_| node.is_ready() && !time_left.is_zero());
        let Some(service) = service.cloned() else { return Continue(()) };
        self.wait(view.name, Reason::ServiceBalancer { node: node.name.clone(), service }, Some(time_left));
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
        if self.cluster_view.picture.source != Source::Command {
            return self.step(view, Step::Terminate { instance: member.id.clone() });
        }
        if let Some(target) = self.plan.record.target_mut(view.name, member.id) {
            target.incarnation = member.node.map(Node::incarnation);
        }
        self.step(view, Step::RunCommand { group: view.name.to_owned(), node: member.id.to_string() });
    }

    /// The uncordon comes from [`super::node_changes`].
    fn return_to_service(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        if !self.register(view, member) && !member.node.is_some_and(|node| node.draining) {
            self.run_state.initial_pods.remove(member.node.map_or("", |node| &node.name));
            self.set_stage(view, member.id, Stage::Queued);
        }
    }

    /// Puts an instance back into its group's balancers, and says whether any lacked it.
    pub(super) fn register(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> bool {
        let steps = self.plan.steps.len();
        for balancer in view.group.balancers.iter().filter(|_| member.is(InstanceState::InService)) {
            let registration = self.cluster_view.picture.registration(balancer, member.id);
            if self.cluster_view.picture.balancers.contains_key(balancer)
                && registration.is_none_or(|state| state == Registration::Draining)
            {
                self.step(view, Step::Register { instance: member.id.clone(), balancer: balancer.clone() });
            }
        }
        self.plan.steps.len() > steps
    }
}
