//! A ReplicaSchedulingPreference and its target: whether it applies, what to wait for, and its status.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use stanchion_control::condition::{Condition, READY};

use super::copy::ObservedCopy;
use super::schedule::{Schedule, Workload};
use crate::api::config::HealthCheck;
use crate::api::federated::{Federated, FederatedSpec, Target};
use crate::api::preference::{Preference, PreferenceSpec, PreferenceStatus, Share};
use crate::api::status::{Problem, UnreadyReason};

/// What a probe may take beyond its timeout, to read the member's Secret.
const PROBE_ALLOWANCE: Duration = Duration::from_secs(2);

pub enum Outcome {
    Planned(Schedule),
    /// The last plan stands.
    Stuck(Problem<UnreadyReason>),
    /// There is nothing to plan for.
    Ignored(Problem<UnreadyReason>),
}

/// The pods of a workload in one member.
#[derive(Clone, Copy, Default)]
pub struct PodCounts {
    pub running: u64,
    /// Those that have found no node for a while.
    pub unschedulable: u64,
}

/// `Some` if the preference divides that object of `kind`, with whether it keeps to the object's selector.
pub fn applies_within_selector(preference: &Preference, kind: &str, target: &Federated) -> Option<bool> {
    match &preference.spec {
        Ok(spec) if spec.target_kind == kind && !lacks_selector(spec, target) => {
            Some(spec.intersect_with_cluster_selector)
        }
        Err(_) if preference.status.target_kind == kind => Some(false),
        _ => None,
    }
}

pub fn lacks_selector(spec: &PreferenceSpec, target: &Federated) -> bool {
    spec.intersect_with_cluster_selector && target.spec.as_ref().is_ok_and(|target| target.placement.selector.is_none())
}

/// Whether a plan waits for a cluster whose copies have not been listed yet, rather than take it for unavailable.
///
/// The list of a member that passes its probes is waited for until it ends, which its deadline bounds. Any other
/// member gets the time of one probe.
pub fn awaits_first_list(is_up: bool, since: Timestamp, check: HealthCheck, now: Timestamp) -> bool {
    let one_probe = SignedDuration::try_from(check.timeout.saturating_add(PROBE_ALLOWANCE));
    is_up || now.duration_since(since) < one_probe.unwrap_or(SignedDuration::MAX)
}

/// `pods` is `None` if they could not be listed, or need not be because all replicas are ready.
pub fn workload(copy: Option<&ObservedCopy>, pods: Option<PodCounts>) -> Workload {
    let (replicas, ready) = copy.map_or((0, 0), |copy| (copy.replicas.unwrap_or(0), copy.ready_replicas));
    let pods = if ready < replicas { pods } else { Some(PodCounts { running: ready, unschedulable: 0 }) };
    let running = pods.map_or(replicas, |pods| pods.running.clamp(ready.min(replicas), replicas));
    Workload { replicas, ready, running, unschedulable: pods.map(|pods| pods.unschedulable) }
}

/// KubeFed kept its plan in the target's overrides, which count until we have made one.
pub fn previous_share(previous: &PreferenceStatus, target: &FederatedSpec, cluster: &str) -> Option<Share> {
    if !previous.clusters.is_empty() {
        return previous.share(cluster).cloned();
    }
    let entry =
        target.overrides.iter().find(|entry| matches!(&entry.target, Target::Named(name) if name == cluster))?;
    let replicas = entry.edits.iter().find(|edit| edit.path == "/spec/replicas")?.value.as_u64()?;
    Some(Share { replicas, ..Share::default() })
}

pub fn status(
    preference: &Preference,
    previous: &PreferenceStatus,
    outcome: Outcome,
    now: Timestamp,
) -> PreferenceStatus {
    let (clusters, ready) = match outcome {
        Outcome::Ignored(problem) => (Vec::new(), problem.condition()),
        Outcome::Stuck(problem) => (previous.clusters.clone(), problem.condition()),
        Outcome::Planned(Schedule { shares, unplaced: 0, .. }) => {
            (shares, Condition::new(READY, true, "Scheduled", ""))
        }
        Outcome::Planned(Schedule { shares, unplaced, .. }) => {
            let message = format!("no cluster can take {unplaced} of the replicas: see status.clusters");
            (shares, Problem::new(UnreadyReason::ReplicasUnplaced, message).condition())
        }
    };
    PreferenceStatus {
        observed_generation: preference.meta.generation,
        conditions: vec![ready.with_times_from(&preference.status.conditions, now)],
        target_kind: preference.spec.as_ref().map_or(&previous.target_kind, |spec| &spec.target_kind).clone(),
        clusters,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Scope;
    use crate::api::config::Settings;

    #[test]
    fn a_slow_first_list_is_waited_for_and_a_silent_member_is_not() {
        let check = Settings::defaults(Scope::Cluster).unwrap().health;
        let after = |is_up, seconds| {
            awaits_first_list(is_up, Timestamp::UNIX_EPOCH, check, Timestamp::from_second(seconds).unwrap())
        };
        assert!(after(true, 25) && after(false, 4) && !after(false, 5));
    }
}
