//! The plan of a ReplicaSchedulingPreference: which clusters take part in the division, and what the others keep.

use std::time::Duration;

use jiff::Timestamp;

use super::replicas::{Allocation, ClusterCapacity, divide};
use crate::api::config::Delays;
use crate::api::preference::{PreferenceSpec, Share, ShareState};

/// A cluster that placement allows.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    /// `None` if the cluster cannot be seen. A cluster without a copy has a workload of zeros.
    pub workload: Option<Workload>,
    /// Since when it could, or could not, be seen.
    pub since: Timestamp,
    pub is_draining: bool,
    pub previous: Option<Share>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Workload {
    pub replicas: u64,
    pub ready: u64,
    /// Ready or not. These stay where they are, unless the preference says to rebalance.
    pub running: u64,
    /// Pods that have found no node for a while. `None` if they could not be listed.
    pub unschedulable: Option<u64>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub shares: Vec<Share>,
    /// Replicas that no cluster may or can take.
    pub unplaced: u64,
    /// When the plan will differ even if nothing else changes.
    pub requeue_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Eligible,
    /// It cannot be seen, but keeps its share for this much longer.
    InGracePeriod(Duration),
    /// It is back, and gets replicas after this much longer.
    Recovering(Duration),
    Draining,
    Unavailable,
}

/// `None` if no cluster can be seen, which is more likely our fault than theirs. The last plan then stands.
pub fn schedule(
    spec: &PreferenceSpec,
    key: &str,
    candidates: &[Candidate],
    delays: Delays,
    now: Timestamp,
) -> Option<Schedule> {
    candidates.iter().find_map(|candidate| candidate.workload)?;
    let mut roles: Vec<_> = candidates.iter().map(|candidate| (candidate, role(candidate, delays, now))).collect();
    if roles.iter().all(|(_, role)| *role != Role::Eligible) {
        for (_, role) in roles.iter_mut().filter(|(_, role)| matches!(role, Role::Recovering(_))) {
            *role = Role::Eligible;
        }
    }

    let total = u64::from(spec.total_replicas);
    let ready = |candidate: &Candidate| candidate.workload.map_or(0, |workload| workload.ready);
    let is_moving = !spec.rebalance && candidates.iter().map(ready).sum::<u64>() < total;
    let clusters = roles.iter().filter(|(_, role)| matches!(role, Role::Eligible | Role::InGracePeriod(_)));
    let clusters: Vec<_> = clusters.map(|(candidate, _)| capacity_of(candidate, is_moving)).collect();
    let allocations = divide(spec, key, &clusters);

    // What a draining cluster keeps is what the others do not serve yet.
    let served = |candidate: &Candidate| Some(allocations.get(candidate.name)?.replicas.min(ready(candidate)));
    let mut unserved = total.saturating_sub(candidates.iter().filter_map(served).sum());
    let mut schedule = Schedule {
        unplaced: total.saturating_sub(allocations.values().map(|allocation| allocation.replicas).sum()),
        ..Schedule::default()
    };
    for (candidate, role) in roles {
        let capacity =
            clusters.iter().find(|cluster| cluster.name == candidate.name).and_then(|cluster| cluster.capacity);
        let (replicas, state, explanation) = match (role, allocations.get(candidate.name)) {
            (_, Some(allocation)) => (
                allocation.replicas + allocation.overflow,
                ShareState::Scheduled,
                explain(spec, candidate.name, *allocation),
            ),
            (Role::Draining, _) => {
                let present = candidate.workload.map_or(0, |workload| workload.replicas);
                let kept = present.min(unserved);
                unserved -= kept.min(ready(candidate));
                match present {
                    0 => (0, ShareState::Drained, "it is drained".into()),
                    _ => (kept, ShareState::Draining, "replicas leave as their replacements become ready".into()),
                }
            }
            (Role::Unavailable, _) if candidate.is_draining && unserved == 0 => {
                (0, ShareState::Drained, "it cannot be seen, and all replicas are ready elsewhere".into())
            }
            (Role::Recovering(_), _) => (0, ShareState::Unavailable, "it is back, and waits out availableDelay".into()),
            _ => (0, ShareState::Unavailable, "it is not ready, or its copies cannot be watched".into()),
        };
        if let Role::InGracePeriod(left) | Role::Recovering(left) = role {
            schedule.requeue_after = Some(schedule.requeue_after.map_or(left, |sooner| sooner.min(left)));
        }
        schedule.shares.push(Share { name: candidate.name.to_owned(), replicas, state, capacity, explanation });
    }
    Some(schedule)
}

fn role(candidate: &Candidate, delays: Delays, now: Timestamp) -> Role {
    let elapsed = Duration::try_from(now.duration_since(candidate.since)).unwrap_or_default();
    let left = |delay: Duration| delay.checked_sub(elapsed).filter(|left| !left.is_zero());
    let previous = candidate.previous.as_ref().map(|share| (share.state, share.replicas));
    match (candidate.workload, previous) {
        (Some(_), _) if candidate.is_draining => Role::Draining,
        (Some(_), Some((ShareState::Unavailable, _))) => {
            left(delays.available).map_or(Role::Eligible, Role::Recovering)
        }
        (Some(_), _) => Role::Eligible,
        (None, Some((ShareState::Scheduled, 1..))) if !candidate.is_draining => {
            left(delays.unavailable).map_or(Role::Unavailable, Role::InGracePeriod)
        }
        (None, _) => Role::Unavailable,
    }
}

fn capacity_of<'a>(candidate: &Candidate<'a>, is_moving: bool) -> ClusterCapacity<'a> {
    let known = candidate.previous.as_ref().and_then(|share| share.capacity);
    let Some(Workload { replicas, ready, running, unschedulable }) = candidate.workload else {
        let running = candidate.previous.as_ref().map_or(0, |share| share.replicas);
        return ClusterCapacity { name: candidate.name, running, capacity: known };
    };
    let capacity = match unschedulable {
        Some(count @ 1..) => Some(replicas.saturating_sub(count)),
        // Without rebalancing the stuck pods are withdrawn, and the evidence with them. Forgetting it before their
        // replacements run would send them straight back.
        Some(0) if !is_moving => None,
        _ => known.map(|known| known.max(ready)),
    };
    ClusterCapacity { name: candidate.name, running, capacity }
}

fn explain(spec: &PreferenceSpec, cluster: &str, allocation: Allocation) -> String {
    let Some(preference) = spec.for_cluster(cluster) else {
        return "spec.clusters has no entry for it, and no \"*\"".into();
    };
    let minimum = preference.min_replicas.min(allocation.replicas);
    let mut parts = Vec::new();
    if minimum > 0 {
        parts.push(format!("{minimum} as its minimum"));
    }
    let rest = if spec.clusters.values().any(|preference| preference.min_replicas > 0) {
        " of what the minimums leave"
    } else {
        ""
    };
    let running = if spec.rebalance { "" } else { " (running replicas stay)" };
    parts.push(format!("{}{rest} by weight {}{running}", allocation.replicas - minimum, preference.weight));
    if preference.max_replicas == Some(allocation.replicas) {
        parts.push("which reaches its maximum".into());
    }
    if allocation.overflow > 0 {
        parts.push(format!("{} more in case it finds room", allocation.overflow));
    }
    parts.join(", ")
}
