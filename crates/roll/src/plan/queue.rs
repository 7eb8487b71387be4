//! The order in which targets go.

use std::collections::BTreeSet;

use super::view::{ClusterView, GroupView, InstanceView};
use super::{eviction, postponed};
use crate::api::Role;
use crate::picture::{InstanceId, InstanceState};
use crate::reason::Reason;
use crate::record::Stage;

/// Earlier ranks go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A stale warm instance would come back as the next replacement.
    Warm,
    /// Validation cannot pass until it is replaced.
    Unhealthy,
    Ordinary,
    /// It is the surge that the others use.
    Extra,
    /// A budget or a hold would stall its drain. It is tried all the same when nothing else is left, since a cordon
    /// is what asks their owners to make room.
    Blocked,
    Deferred,
    /// A policy is paused, or outside its windows.
    Refused,
}

/// The group's targets that can start leaving, first to last.
pub fn of<'a>(
    cluster_view: &ClusterView<'a>,
    view: &GroupView<'a>,
    deferred: &BTreeSet<InstanceId>,
) -> Vec<(Rank, InstanceView<'a>)> {
    let rank = |member: InstanceView<'a>| match member {
        _ if cluster_view.policies.refusal(member.node).is_some() => Rank::Refused,
        _ if member.is(InstanceState::Warm) => Rank::Warm,
        _ if deferred.contains(member.id) => Rank::Deferred,
        _ if member.is_unhealthy => Rank::Unhealthy,
        _ if !obstacles(cluster_view, view, member).iter().all(eviction::is_answered_by_cordon) => Rank::Blocked,
        _ if member.is_extra() => Rank::Extra,
        _ => Rank::Ordinary,
    };
    let waiting = view.targets().filter(|member| member.is_at(Stage::Queued) && !member.is(InstanceState::Terminating));
    let waiting = waiting.filter(|member| postponed::reasons(cluster_view, view, *member, deferred).is_empty());
    let mut queue: Vec<_> = waiting.map(|member| (rank(member), member)).collect();
    queue.sort_by_key(|(rank, member)| (*rank, member.id));
    queue
}

/// What a drain of this member would have to wait for.
pub fn obstacles(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, member: InstanceView<'_>) -> Vec<Reason> {
    let of_node = |node| {
        eviction::holds(cluster_view, node).into_iter().chain(eviction::budgets_without_headroom(
            cluster_view,
            view,
            node,
        ))
    };
    member.node.into_iter().flat_map(of_node).collect()
}

/// Groups sort by this: by role, then those that can move before those that cannot, then the one that is under way.
/// In the control plane an unhealthy instance is the only one that can safely go, so its group is first.
pub fn precedence<'a>(view: &GroupView<'a>, queue: &[(Rank, InstanceView<'_>)]) -> impl Ord + use<'a> {
    let rank = match queue.first().map(|(rank, _)| *rank) {
        Some(Rank::Unhealthy) if view.role.is_control_plane() => Rank::Unhealthy,
        Some(rank @ (Rank::Blocked | Rank::Deferred | Rank::Refused)) => rank,
        _ => Rank::Ordinary,
    };
    (view.role, view.in_progress().next().is_none(), rank, !view.has_begun(), view.name)
}

/// Whether the roll has anything left to start in this group.
pub fn has_work(view: &GroupView<'_>, queue: &[(Rank, InstanceView<'_>)]) -> bool {
    if view.limits.drain_and_terminate {
        return !queue.is_empty() || view.in_progress().next().is_some();
    }
    let surge_missing =
        view.targets().filter(|member| member.is_extra()).count() < view.limits.surge && view.desired > 0;
    queue.iter().any(|(rank, member)| {
        !view.has_begun()
            || *rank == Rank::Warm
            || (member.is(InstanceState::InService) && view.limits.surge > 0 && (surge_missing || member.is_extra()))
    })
}

pub struct GroupQueue<'s, 'a> {
    pub view: &'s GroupView<'a>,
    pub entries: Vec<(Rank, InstanceView<'a>)>,
}

/// Every selected group that has work left, first to last.
pub fn group_queues<'s, 'a>(
    cluster_view: &'s ClusterView<'a>,
    deferred: &BTreeSet<InstanceId>,
) -> Vec<GroupQueue<'s, 'a>> {
    let group_queues =
        cluster_view.selected().map(|view| GroupQueue { view, entries: of(cluster_view, view, deferred) });
    let mut group_queues: Vec<_> =
        group_queues.filter(|group_queue| has_work(group_queue.view, &group_queue.entries)).collect();
    group_queues.sort_by_cached_key(|group_queue| precedence(group_queue.view, &group_queue.entries));
    group_queues
}

/// The groups to work on now: all bastions together, or else one group. No role goes before an earlier one is done.
pub fn current<'s, 'a>(cluster_view: &'s ClusterView<'a>, deferred: &BTreeSet<InstanceId>) -> Vec<GroupQueue<'s, 'a>> {
    let mut group_queues = group_queues(cluster_view, deferred);
    if let Some(role) = postponed::all(cluster_view, deferred).first().map(|first| first.view.role) {
        group_queues.retain(|it| it.view.role <= role || it.view.in_progress().next().is_some());
    }
    let bastions = group_queues.iter().filter(|group_queue| group_queue.view.role == Role::Bastion).count();
    group_queues.truncate(bastions.max(1));
    group_queues
}
