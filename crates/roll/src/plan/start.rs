//! Once the checks pass, starts the next surges and drains in a group, within the group's limits.

use std::time::Duration;

use super::policy::Budgets;
use super::queue::{GroupQueue, Rank};
use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use super::{InGroup, Planner, Stop, in_group, targets};
use crate::api::options::Action;
use crate::picture::{InstanceId, InstanceState, Launcher, Registration};
use crate::reason::Reason;
use crate::record::{Header, Stage};
use crate::step::Step;

/// A node that is not ready for this long serves nothing, so it may go without using up `maxUnavailable`.
const DOWN_TIMEOUT: Duration = Duration::from_mins(1);

impl<'a> Planner<'_, 'a> {
    /// Returns why nothing could be started, if so. `overruled` lets one instance go whatever the capacity.
    pub(super) fn start_next(
        &mut self,
        group_queue: &GroupQueue<'_, 'a>,
        unsettled: &[&str],
        overruled: bool,
    ) -> Vec<InGroup<Reason>> {
        let view = group_queue.view;
        let group_queue = &match self.allowed_by_policies(group_queue, unsettled) {
            Ok(allowed) => allowed,
            Err(reason) => return vec![in_group(view, reason)],
        };
        let mut others = self.cluster_view.selected().filter(|other| other.name != view.name);
        let refusal = if let Some(reason) = cannot_launch(view) {
            Some(reason)
        } else if self.cluster_view.options.action == Action::Maintain
            && others.any(|it| it.in_progress().next().is_some())
        {
            // A node can fall due at any time, also while one of a later role is out.
            None
        } else if !view.has_begun() {
            self.begin(view);
            None
        } else if self.clear_warm_pool(group_queue) {
            None
        } else if self.cluster_view.is_cloud_only() {
            self.start_terminations(group_queue);
            None
        } else if let Some(reason) = balancer_at_risk(self.cluster_view, group_queue).filter(|_| !overruled) {
            Some(reason)
        } else {
            // A node that is down goes without a surge, where nodes go at all.
            let down_first =
                view.limits.drain_and_terminate && group_queue.entries.iter().any(|(_, member)| !member.is_up());
            let surging = !down_first && self.surge(group_queue);
            if view.limits.drain_and_terminate && !surging {
                self.start_replacements(group_queue, overruled)
            } else {
                None
            }
        };
        refusal.map(|reason| in_group(view, reason)).into_iter().collect()
    }

    /// The entries that may go now, or why none may. Where only a pause or a window is left to wait for, it stops.
    fn allowed_by_policies<'s>(
        &mut self,
        group_queue: &GroupQueue<'s, 'a>,
        unsettled: &[&str],
    ) -> Result<GroupQueue<'s, 'a>, Reason> {
        let GroupQueue { view, entries } = group_queue;
        let obstacle = |(_, member): &(Rank, InstanceView<'a>)| self.policy_obstacle(*member, unsettled);
        let allowed: Vec<_> = entries.iter().filter(|entry| obstacle(entry).is_none()).copied().collect();
        // In the control plane only the first was checked against the others.
        let first = entries.first().filter(|_| allowed.is_empty() || view.role.is_control_plane());
        let Some((rank, reason)) = first.and_then(|entry| Some((entry.0, obstacle(entry)?))) else {
            return Ok(GroupQueue { view, entries: allowed });
        };
        if rank == Rank::Refused && self.cluster_view.selected().all(|view| view.in_progress().next().is_none()) {
            self.stop(Stop::at_once(reason.clone()));
        }
        Err(reason)
    }

    fn begin(&mut self, view: &GroupView<'a>) {
        if let Some(entry) = self.plan.record.groups.get_mut(view.name) {
            entry.header.begun = true;
            entry.baseline = targets::baseline(self.cluster_view, view);
        }
    }

    /// Under `--cloudonly`, whatever the capacity. The next ones go when the interval after these has passed.
    fn start_terminations(&mut self, group_queue: &GroupQueue<'_, 'a>) {
        let view = group_queue.view;
        let one_at_a_time = needs_canary(view) || self.cluster_view.options.interactive || view.role.is_control_plane();
        let slots = if one_at_a_time { 1 } else { view.limits.window() }.saturating_sub(view.in_progress().count());
        for (_, member) in group_queue.entries.iter().take(slots).filter(|_| view.limits.drain_and_terminate) {
            self.set_stage(view, member.id, Stage::Leaving);
        }
    }

    fn header(&mut self, view: &GroupView<'a>) -> Option<&mut Header> {
        self.plan.record.groups.get_mut(view.name).map(|entry| &mut entry.header)
    }

    /// Warm instances run nothing, so they go undrained and all at once.
    fn clear_warm_pool(&mut self, group_queue: &GroupQueue<'_, 'a>) -> bool {
        let warm: Vec<_> = group_queue.entries.iter().filter(|(rank, _)| *rank == Rank::Warm).collect();
        for (_, member) in &warm {
            self.step(group_queue.view, Step::Terminate { instance: member.id.clone() });
        }
        !warm.is_empty()
    }

    /// Starts replacements ahead of time by detaching the targets that will go last. Returns whether drains must wait.
    fn surge(&mut self, group_queue: &GroupQueue<'_, 'a>) -> bool {
        let (cluster_view, view) = (self.cluster_view, group_queue.view);
        let canary = needs_canary(view);
        let grown = view.entry.and_then(|entry| entry.header.grown_from);
        let attached = || {
            group_queue
                .entries
                .iter()
                .rev()
                .map(|(_, member)| *member)
                .filter(|member| member.is(InstanceState::InService))
        };

        let mut chosen: Vec<&InstanceId> = Vec::new();
        for member in attached().filter(|member| member.is_extra()) {
            if self.run_state.undetachable.contains(member.id) && grown.is_none() {
                self.set_surged(view, member, false);
            } else {
                self.detach(view, member, grown);
            }
            chosen.push(member.id);
        }
        if let Some(from) = grown {
            // Once the instance is detached or gone, the extra capacity is dealt with one way or the other.
            if chosen.is_empty() {
                if view.desired > from {
                    self.warn(view, Reason::StaysGrown { from });
                }
                self.header(view).into_iter().for_each(|header| header.grown_from = None);
            }
            return true;
        }

        let allowed = if view.desired == 0 {
            0
        } else if canary {
            view.limits.surge.min(1)
        } else {
            view.limits.surge
        };
        let mut room = allowed.saturating_sub(view.targets().filter(|member| member.is_extra()).count());
        let mut candidates: Vec<_> = attached().filter(|member| !member.is_extra()).collect();
        candidates.sort_by_key(|member| {
            (self.run_state.undetachable.contains(member.id), cluster_view.left_empty_by(view, *member, &[]).is_some())
        });
        let (pending, idle) = (chosen.len(), room == allowed && view.in_progress().next().is_none());
        for member in candidates {
            // An instance that the cloud would not detach is tried again only if there is no other way on.
            let refused = self.run_state.undetachable.contains(member.id);
            if room == 0 || (refused && !(idle && chosen.is_empty() && view.limits.unavailable == 0)) {
                break;
            }
            let leaving: Vec<_> = view.in_progress().map(|member| member.id).chain(chosen.iter().copied()).collect();
            if cluster_view.left_empty_by(view, member, &leaving).is_some() {
                if !(idle && chosen.is_empty()) {
                    continue;
                }
                if can_grow(view) {
                    self.header(view).into_iter().for_each(|header| header.grown_from = Some(view.desired));
                    room = 1;
                }
            }
            self.run_state.undetachable.remove(member.id);
            self.set_surged(view, member, true);
            chosen.push(member.id);
            room -= 1;
        }
        chosen.len() > pending || (canary && pending > 0)
    }

    /// Detaching also takes an instance out of its balancers. For a balancer's only target the group grows first, and
    /// shrinks again by the detachment once the checks have seen the replacement serve.
    fn detach(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, grown_from: Option<usize>) {
        let cloud_group = view.group.cloud_name.clone();
        let step = match grown_from {
            Some(from) if view.desired <= from && can_grow(view) => {
                Step::Grow { cloud_group, desired: view.desired + 1 }
            }
            _ => Step::Detach {
                cloud_group,
                instance: member.id.clone(),
                shrink: grown_from.is_some_and(|from| view.desired > from),
            },
        };
        self.step(view, step);
    }

    fn set_surged(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, surged: bool) {
        if let Some(target) = self.plan.record.target_mut(view.name, member.id) {
            target.surged = surged;
        }
    }

    fn start_replacements(&mut self, group_queue: &GroupQueue<'_, 'a>, overruled: bool) -> Option<Reason> {
        let (cluster_view, view) = (self.cluster_view, group_queue.view);
        let one_at_a_time =
            needs_canary(view) || cluster_view.options.interactive || overruled || view.role.is_control_plane();
        let in_progress = view.in_progress().count();
        let mut slots = if one_at_a_time { 1 } else { view.limits.window() }.saturating_sub(in_progress);
        if in_progress == 0 && self.record_size(view) {
            return None;
        }
        let desired = view.desired;
        let largest = view.members.iter().map(|member| member.instance.weight).max().unwrap_or(1);
        let floor = desired.saturating_sub(view.limits.unavailable.saturating_mul(largest));
        let mut serving = view.serving_capacity();

        // Blocked nodes wait for the rest. In the control plane only the first was checked against the others.
        let first_rank = group_queue.entries.first().map(|(rank, _)| *rank);
        let candidates = group_queue
            .entries
            .iter()
            .filter(|(rank, _)| *rank < Rank::Blocked || (in_progress == 0 && first_rank >= Some(Rank::Blocked)));
        let candidates = candidates.take(if view.role.is_control_plane() { 1 } else { usize::MAX });
        // An instance that the cloud turns out not to detach will need the surge of those that it did.
        let detaching =
            group_queue.entries.iter().any(|(_, member)| member.is_extra() && member.is(InstanceState::InService));
        let leaving = view.targets().filter(|member| member.is_in_progress() || member.is_extra());
        let mut leaving: Vec<_> = leaving.map(|member| member.id).collect();
        let (mut budgets, mut refusal) = (Budgets::new(cluster_view), None);
        for &(_, member) in candidates.filter(|(_, member)| !(detaching && member.is_extra())) {
            if slots == 0 {
                break;
            }
            let remaining = serving - if member.is_serving() { member.instance.weight } else { 0 };
            let obstacle = if self.has_been_down_long(member) {
                None
            } else if remaining < floor || !member.is_up() {
                Some(Reason::NoHeadroom { serving, desired })
            } else {
                last_healthy_target(cluster_view, view, member, &leaving)
            };
            let obstacle = obstacle.filter(|_| !overruled).or_else(|| budgets.claim(member.node).err());
            if obstacle.is_some() {
                refusal = refusal.or(obstacle);
                continue;
            }
            self.set_stage(view, member.id, Stage::Leaving);
            leaving.push(member.id);
            (serving, slots) = (remaining, slots - 1);
        }
        refusal.filter(|_| self.plan.record.groups.get(view.name) == view.entry)
    }

    /// Without a cloud, the size to keep is the number of nodes whenever no replacement is in progress. Returns whether
    /// it has changed: it is stored by itself, since a kill can come between it and a node's own mark.
    fn record_size(&mut self, view: &GroupView<'a>) -> bool {
        let (size, is_ours) = (view.members.len(), view.group.launcher == Launcher::Unknown);
        let is_ours = is_ours && self.cluster_view.options.action != Action::Maintain;
        self.header(view).filter(|_| is_ours).is_some_and(|header| header.size.replace(size) != Some(size))
    }

    fn has_been_down_long(&mut self, member: InstanceView<'a>) -> bool {
        !member.is_up()
            && self.run_state.elapsed(Timer::Down(member.id.clone()))
                >= self.cluster_view.options.soft_timeout(DOWN_TIMEOUT)
    }
}

/// The first replacement is a canary: the others wait until it serves.
fn needs_canary(view: &GroupView<'_>) -> bool {
    view.desired > 0 && !view.retained().any(InstanceView::is_serving)
}

pub fn cannot_launch(view: &GroupView<'_>) -> Option<Reason> {
    let why = view.group.cannot_launch.clone().filter(|_| view.desired > 0)?;
    Some(Reason::CannotLaunch { group: view.name.to_owned(), why })
}

pub fn can_grow(view: &GroupView<'_>) -> bool {
    view.limits.surge > 0 && view.desired < view.group.max
}

fn balancer_at_risk(cluster_view: &ClusterView<'_>, group_queue: &GroupQueue<'_, '_>) -> Option<Reason> {
    group_queue.entries.iter().find_map(|(_, member)| last_healthy_target(cluster_view, group_queue.view, *member, &[]))
}

/// The checks only warn of replacements that stay unhealthy in a balancer, so this keeps its last healthy target.
fn last_healthy_target(
    cluster_view: &ClusterView<'_>,
    view: &GroupView<'_>,
    member: InstanceView<'_>,
    leaving: &[&InstanceId],
) -> Option<Reason> {
    let balancer = view.baseline()?.balancers.iter().find(|balancer| {
        // Each of kops's masters is a group of its own, behind one balancer.
        let mut retained = cluster_view.groups.iter().filter(|view| view.has_begun()).flat_map(GroupView::retained);
        cluster_view.is_last_target(balancer, member.id, leaving)
            && retained.any(|retained| {
                cluster_view.picture.registration(balancer, retained.id) == Some(Registration::Unhealthy)
            })
    })?;
    Some(Reason::LastHealthyTarget { instance: member.id.clone(), balancer: balancer.clone() })
}
