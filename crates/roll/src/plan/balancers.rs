//! Takes a leaving instance out of its load balancers, and puts one that stays back in.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use super::{Deadline, Planner};
use crate::api::Role;
use crate::picture::{Cluster, InstanceId, InstanceState, Node, NodeBalancer, Registration};
use crate::reason::Reason;
use crate::step::Step;

/// The load balancers of Services and Ingresses that the group's nodes must leave.
pub fn of_nodes<'a>(cluster_view: &ClusterView<'a>, view: &GroupView<'_>) -> Vec<NodeBalancer<'a>> {
    let matters = view.role == Role::Node && !cluster_view.options.service_balancer_delay.is_zero();
    cluster_view.picture.cluster.as_ref().filter(|_| matters).map(Cluster::node_balancers).unwrap_or_default()
}

impl<'a> Planner<'_, 'a> {
    /// A balancer's last healthy target stays in it to the end. For the API's balancer, it is how we reach the API.
    pub(super) fn deregister(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) -> ControlFlow<()> {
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
        self.await_deregistration(view, pending, Timer::Deregistration(member.id.clone()))
    }

    fn await_deregistration(&mut self, view: &GroupView<'a>, pending: Vec<Reason>, timer: Timer) -> ControlFlow<()> {
        if pending.is_empty() {
            return Continue(());
        }
        let limit = Some(self.cluster_view.options.deregister_timeout);
        let deadline = Deadline { flag: "--deregister-timeout", limit, elapsed: self.run_state.elapsed(timer) };
        self.wait_or_stop(view, pending, deadline);
        Break(())
    }

    /// The cordon's label asks their controllers to take the node out, and only the cloud can say when they have.
    pub(super) fn await_node_balancers(
        &mut self,
        view: &GroupView<'a>,
        member: InstanceView<'a>,
        node: &Node,
        cordoned_for: Duration,
    ) -> ControlFlow<()> {
        let (picture, options) = (self.cluster_view.picture, self.cluster_view.options);
        let time_left = options.service_balancer_delay.saturating_sub(cordoned_for);
        let (mut draining, mut is_delayed) = (Vec::new(), false);
        for NodeBalancer { is_of_ingress, owner, addresses } in
            of_nodes(self.cluster_view, view).into_iter().filter(|_| node.is_ready())
        {
            let known: Option<Vec<_>> =
                addresses.iter().map(|address| picture.balancers_by_address.get(address)).collect();
            let mut is_registered = false;
            for balancer in known.iter().flatten().copied().flatten() {
                match picture.registration(balancer, member.id) {
                    Some(Registration::Draining) => {
                        draining
                            .push(Reason::Deregistering { instance: member.id.clone(), balancer: balancer.clone() });
                    }
                    registration => is_registered |= registration == Some(Registration::Healthy),
                }
            }
            let node = node.name.clone();
            let reason = if is_of_ingress {
                Reason::IngressBalancer { node, ingress: owner }
            } else {
                Reason::ServiceBalancer { node, service: owner }
            };
            if !time_left.is_zero() && (is_registered || known.is_none()) {
                self.wait(view.name, reason, Some(time_left));
                is_delayed = true;
            } else if is_registered {
                // Its controller does not follow the label, or does not run.
                self.warn(view, reason);
            }
        }
        self.await_deregistration(view, draining, Timer::NodeBalancers(member.id.clone()))?;
        if is_delayed { Break(()) } else { Continue(()) }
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
