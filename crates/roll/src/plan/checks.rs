//! The checks that must pass before the roll disturbs anything more. If they time out, the roll stops.

use std::time::Duration;

use super::queue::{self, GroupQueue};
use super::timers::Timer;
use super::view::{ClusterView, GroupView};
use super::{Deadline, InGroup, Planner, Stop, control_plane, in_group};
use crate::api::Role;
use crate::picture::{InstanceId, InstanceState};
use crate::reason::Reason;
use crate::record::Stage;
use crate::validate::Failure;

/// The failures that must be gone before the roll disturbs the groups in `scope`.
///
/// As in kops, other worker groups do not matter. Nor does a fault in a machine that is about to be replaced, or no
/// roll could ever fix one. In the control plane that excuses only `next`: with two members down, none may go.
pub fn blocking_failures<'s, 'a>(
    cluster_view: &'s ClusterView<'a>,
    scope: &'s [&GroupView<'a>],
    next: Option<&'s InstanceId>,
) -> impl Iterator<Item = &'s Failure<'a>> {
    let only_bastions = scope.iter().all(|view| view.role == Role::Bastion);
    cluster_view.validation.failures.iter().filter(move |failure| {
        let Some(view) =
            failure.group.and_then(|group| cluster_view.groups.iter().find(|view| view.name == group.name))
        else {
            return failure.cluster_wide && !only_bastions;
        };
        let member = failure.instance.and_then(|instance| view.members.iter().find(|member| *member.id == instance.id));
        let excused = member.is_some_and(|member| {
            let will_be_replaced =
                member.target.is_some() && view.selected && (view.role == Role::Node || Some(member.id) == next);
            member.is_in_progress()
                || (will_be_replaced && (!failure.cluster_wide || !member.is_up() || Some(member.id) == next))
        });
        let in_scope = scope.iter().any(|other| other.name == view.name);
        !excused && !only_bastions && (in_scope || failure.cluster_wide || view.role.is_control_plane())
    })
}

impl<'a> Planner<'_, 'a> {
    /// Returns whether the roll has nothing left to do. With `look_only` it keeps its timers and begins nothing.
    pub(super) fn pass_checks(&mut self, look_only: bool) -> bool {
        let cluster_view = self.cluster_view;
        let group_queues = queue::current(cluster_view, &self.run_state.deferred);
        let under_way: Vec<_> = cluster_view.groups.iter().filter(|view| view.is_under_way()).collect();
        if group_queues.is_empty() && under_way.is_empty() {
            return true;
        }

        let unsettled = self.unsettled_policies();
        let mut unmet = Vec::new();
        let mut pausing = false;
        for view in &under_way {
            unmet.extend(self.missing_evidence(view).into_iter().map(|reason| in_group(view, reason)));
            if let Some((reason, time_left)) = self.interval_left(view) {
                self.wait(view.name, reason, Some(time_left));
                pausing = true;
            }
        }
        self.validate(&group_queues, &under_way, &mut unmet);

        // A drain has deadlines of its own, and may be the very reason why a check fails.
        let draining = cluster_view.selected().any(|view| view.in_progress().next().is_some());
        let elapsed = if draining || pausing { Duration::ZERO } else { self.run_state.elapsed(Timer::Stalled) };
        let deadline = Deadline::validation(cluster_view.options, elapsed);
        let overruled = deadline.has_passed() && !draining && !cluster_view.options.fail_on_validate_error;
        if overruled {
            self.plan.warnings.append(&mut unmet);
        }
        // No flag overrules these: they stand between the roll and the loss of etcd's quorum.
        if !draining && unmet.iter().all(|unmet| matches!(unmet.what, Reason::Confirming { .. })) {
            unmet.extend(self.control_plane_problems(&group_queues, &under_way));
        }

        let mut advanced = false;
        if unmet.is_empty() && !pausing && !look_only {
            let before = self.plan.record.clone();
            // What was replaced is stored and reported first, which is also where `--interactive` asks.
            let marking = under_way.iter().filter(|view| self.mark_revision(view)).count() > 0;
            if !marking && !self.forget_gone_targets(&under_way) {
                unmet = group_queues
                    .iter()
                    .flat_map(|group_queue| self.start_next(group_queue, &unsettled, overruled))
                    .collect();
            }
            advanced = self.plan.record != before;
            if advanced && !overruled {
                self.run_state.restart(&Timer::Stalled);
            }
            if group_queues.is_empty() {
                let returning =
                    cluster_view.selected().flat_map(GroupView::targets).any(|member| member.is_at(Stage::Returning));
                return !returning;
            }
        }
        // A roll that has no step and no reason to wait must still end at its deadline.
        let idle = unmet.is_empty() && self.plan.steps.is_empty() && !look_only && !advanced;
        if idle && deadline.has_passed() {
            unmet.extend(group_queues.first().map(|group_queue| in_group(group_queue.view, Reason::Stalled)));
        }
        self.wait_for_checks(unmet, deadline, draining);
        false
    }

    /// Adds validation's failures, or else the passes that are still due.
    fn validate(
        &mut self,
        group_queues: &[GroupQueue<'_, 'a>],
        under_way: &[&GroupView<'a>],
        unmet: &mut Vec<InGroup<Reason>>,
    ) {
        let cluster_view = self.cluster_view;
        let needed = cluster_view.options.validate_count;
        let scope: Vec<_> =
            group_queues.iter().map(|group_queue| group_queue.view).chain(under_way.iter().copied()).collect();
        let Some(first) = scope.first().filter(|_| needed > 0 && cluster_view.picture.cluster.is_some()) else {
            return;
        };
        let failures: Vec<_> = blocking_failures(cluster_view, &scope, next(group_queues)).collect();
        if failures.is_empty() {
            let passed = self.run_state.pass();
            if passed < needed {
                unmet.push(in_group(under_way.first().unwrap_or(first), Reason::Confirming { passed, needed }));
                self.look_again_in(self.run_state.until_next_check());
            }
            return;
        }
        self.run_state.reset_passes();
        // Missing evidence says the same more plainly.
        if unmet.is_empty() {
            unmet.extend(
                failures
                    .into_iter()
                    .map(|failure| in_group(first, Reason::Validation { failure: failure.message.clone() })),
            );
        }
    }

    /// Checked before a control-plane instance starts to leave, and after one was replaced.
    fn control_plane_problems(
        &mut self,
        group_queues: &[GroupQueue<'_, 'a>],
        under_way: &[&GroupView<'a>],
    ) -> Vec<InGroup<Reason>> {
        let up_next =
            group_queues.first().map(|group_queue| group_queue.view).filter(|view| view.role.is_control_plane());
        let Some(view) = under_way.iter().copied().find(|view| view.role.is_control_plane()).or(up_next) else {
            return Vec::new();
        };
        self.plan.wants_probes = self.cluster_view.picture.cluster.is_some();
        let problems = control_plane::problems(self.cluster_view, up_next.and(next(group_queues)));
        problems.into_iter().map(|reason| in_group(view, reason)).collect()
    }

    fn forget_gone_targets(&mut self, under_way: &[&GroupView<'a>]) -> bool {
        for view in under_way {
            let Some(entry) = self.plan.record.groups.get_mut(view.name) else { continue };
            let ending_anyway =
                view.targets().filter(|member| member.is(InstanceState::Terminating)).map(|member| member.id);
            for id in view.gone.keys().copied().chain(ending_anyway) {
                entry.remove_target(id);
                // Maintenance may take the same node out again.
                self.run_state.initial_pods.remove(id.as_str());
                self.run_state.heartbeats.remove(id);
                self.plan.replaced.push(in_group(view, id.clone()));
            }
        }
        self.run_state.replaced += self.plan.replaced.len();
        !self.plan.replaced.is_empty()
    }

    fn wait_for_checks(&mut self, unmet: Vec<InGroup<Reason>>, deadline: Deadline, draining: bool) {
        // A further validation or a probe takes only seconds, so the timeout does not cut it short.
        let is_expected_soon = |unmet: &InGroup<Reason>| match unmet.what {
            Reason::Confirming { .. } => deadline.limit.is_some_and(|limit| deadline.elapsed < limit.saturating_mul(2)),
            Reason::GatesSettling { seconds, .. } => deadline.limit.is_some_and(|limit| {
                deadline.elapsed < limit.saturating_mul(2).saturating_add(Duration::from_secs(seconds))
            }),
            Reason::AskingControlPlane => true,
            _ => false,
        };
        if deadline.has_passed() && !draining && !unmet.iter().all(is_expected_soon) {
            let reasons = unmet.into_iter().map(|unmet| unmet.what).collect();
            return self.stop(Stop { timeout: Some(deadline.flag), reasons });
        }
        // During a drain the checks are expected to fail, so their reasons are not shown.
        for InGroup { group, what } in unmet.into_iter().filter(|_| !draining) {
            self.wait(&group, what, deadline.time_left());
        }
    }
}

fn next<'a>(group_queues: &[GroupQueue<'_, 'a>]) -> Option<&'a InstanceId> {
    group_queues.first()?.entries.first().map(|(_, member)| member.id)
}
