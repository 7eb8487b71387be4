//! Takes a leaving instance out of its load balancers, and puts one that stays back in.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use super::{Deadline, Planner};
use crate::api::Role;
use crate::picture::{InstanceId, InstanceState, Node, Registration};
use crate::reason::Reason;
use crate::step::Step;

/// A Service whose load balancer sends to the group's nodes. Such balancers belong to no group, so we cannot ask them.
pub fn balanced_service(cluster_view: &ClusterView<'_>, view: &GroupView<'_>) -> Option<String> {
    let cluster = cluster_view.picture.cluster.as_ref().filter(|_| view.role == Role::Node)?;
    cluster.services.iter().find(|service| service.balanced_to_nodes).map(|service| service.path())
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
        if pending.is_empty() {
            return Continue(());
        }
        let elapsed = self.run_state.elapsed(Timer::Deregistration(member.id.clone()));
        let deadline =
            Deadline { flag: "--deregister-timeout", limit: Some(cluster_view.options.deregister_timeout), elapsed };
        self.wait_or_stop(view, pending, deadline);
        Break(())
    }

    /// The cordon's label asks their controller to take the node out, and nothing in the cluster says when it has.
    pub(super) fn await_service_balancers(
        &mut self,
        view: &GroupView<'a>,
        node: &Node,
        cordoned_for: Duration,
    ) -> ControlFlow<()> {
        let time_left = self.cluster_view.options.service_balancer_delay.saturating_sub(cordoned_for);
        let service = balanced_service(self.cluster_view, view).filter(|_| node.is_ready() && !time_left.is_zero());
        let Some(service) = service else { return Continue(()) };
        self.wait(view.name, Reason::ServiceBalancer { node: node.name.clone(), service }, Some(time_left));
        Break(())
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
