//! KubeFed's division of replicas among clusters, to the last rounding, so that a take-over moves no pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::api::preference::{ClusterPreference, PreferenceSpec};

/// A round may use up only one running replica, so this bounds the rounds. No cluster runs more pods.
const MOST_RUNNING: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct ClusterCapacity<'a> {
    pub name: &'a str,
    pub running: u64,
    pub capacity: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub replicas: u64,
    /// Beyond its capacity. They are asked for too, so that we notice when there is room again.
    pub overflow: u64,
}

struct Tally<'a> {
    cluster: ClusterCapacity<'a>,
    preference: ClusterPreference,
    allocation: Allocation,
    /// Replicas that it keeps because they run, and that count towards its weighted share.
    credit: u64,
    is_full: bool,
}

/// `key` breaks ties, so that single replicas of different workloads do not all land in one cluster.
pub fn divide<'a>(spec: &PreferenceSpec, key: &str, clusters: &[ClusterCapacity<'a>]) -> BTreeMap<&'a str, Allocation> {
    let tally = |&cluster: &ClusterCapacity<'a>| {
        Some(Tally {
            cluster,
            preference: spec.for_cluster(cluster.name)?,
            allocation: Allocation::default(),
            credit: 0,
            is_full: false,
        })
    };
    let mut tallies: Vec<_> = clusters.iter().filter_map(tally).collect();
    tallies.sort_by_key(|tally| (Reverse(tally.preference.weight), fnv1(tally.cluster.name, key)));

    let mut left = u64::from(spec.total_replicas);
    for Tally { cluster, preference, allocation, .. } in &mut tallies {
        allocation.replicas = at_most(preference.min_replicas.min(left), cluster.capacity);
        left -= allocation.replicas;
    }
    for Tally { cluster, preference, allocation, credit, .. } in tallies.iter_mut().filter(|_| !spec.rebalance) {
        let kept = at_most(at_most(cluster.running.min(MOST_RUNNING), preference.max_replicas), cluster.capacity);
        *credit = kept.saturating_sub(allocation.replicas).min(left);
        allocation.replicas += *credit;
        left -= *credit;
    }
    while left > 0 && distribute(&mut tallies, &mut left) {}

    let mut allocations: BTreeMap<_, _> =
        clusters.iter().map(|cluster| (cluster.name, Allocation::default())).collect();
    for Tally { cluster, allocation, .. } in tallies {
        let overflow = if spec.rebalance { allocation.overflow } else { allocation.overflow.min(left) };
        allocations.insert(cluster.name, Allocation { overflow, ..allocation });
    }
    allocations
}

/// One round of handing out what is left by weight. Returns whether it got anywhere.
fn distribute(tallies: &mut [Tally], left: &mut u64) -> bool {
    let weights: u128 =
        tallies.iter().filter(|tally| !tally.is_full).map(|tally| u128::from(tally.preference.weight)).sum();
    let (pool, mut progressed) = (u128::from(*left), false);
    for tally in tallies.iter_mut().filter(|tally| !tally.is_full && weights > 0) {
        let due = (pool * u128::from(tally.preference.weight)).div_ceil(weights);
        let due = u64::try_from(due).unwrap_or(u64::MAX).min(*left);
        let credited = due.min(tally.credit);
        tally.credit -= credited;

        let before = tally.allocation.replicas;
        let offered = before + due - credited;
        let allowed = at_most(offered, tally.preference.max_replicas);
        let after = at_most(allowed, tally.cluster.capacity);
        tally.allocation = Allocation { replicas: after, overflow: allowed - after };
        tally.is_full = after < offered;
        *left = *left + before - after;
        progressed |= credited > 0 || after > before;
    }
    progressed
}

fn at_most(count: u64, limit: Option<u64>) -> u64 {
    limit.map_or(count, |limit| count.min(limit))
}

fn fnv1(cluster: &str, key: &str) -> u32 {
    cluster.bytes().chain(key.bytes()).fold(0x811c_9dc5, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte))
}
