//! An object's status, from how it is doing in each cluster.

use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_control::condition::{Condition, READY};

use super::copy::Observation;
use super::job;
use super::outcome::{Outcome, health, outcome};
use super::placement::{DesiredState, PlanInput};
use super::readiness::{unpropagated, unready};
use super::step::{ClusterInput, awaiting_contents};
use crate::api::drop_nulls;
use crate::api::status::{
    AppliedDigest, Code, Entry, Health, JobRun, PROPAGATED, PROPAGATION, Problem, Reason, Status,
};

#[derive(Clone, Copy)]
pub struct Policy {
    pub adopts: bool,
    pub inlines_status: bool,
}

pub struct Report {
    pub status: Status,
    /// Some cluster has work under way, so this status will soon be out of date.
    pub is_provisional: bool,
    /// The object is being deleted, and its finalizer can go.
    pub is_finished: bool,
}

/// `host_problem` is a failure on the host that keeps the object from being worked on.
pub fn report(
    input: &PlanInput,
    targets: &[ClusterInput],
    policy: Policy,
    host_problem: Option<Problem<Reason>>,
    now: Timestamp,
) -> Report {
    let (object, stored) = (input.object, &input.object.status);
    let (rollout_policy, config_digest) = input.staging.marks(object);
    let (observed_generation, scheduled) = (object.meta.generation, input.is_scheduled());
    let mut status = Status { observed_generation, scheduled, rollout_policy, config_digest, ..Status::default() };
    let (mut is_provisional, mut is_awaited) = (false, input.staging.keeps_deleted_object());
    for target in targets {
        let name = target.cluster.name;
        let outcome = match outcome(input, target, policy.adopts) {
            Outcome::Uninvolved if target.awaits_contents => Outcome::Failed(awaiting_contents()),
            outcome => outcome,
        };
        let is_under_way = outcome == Outcome::Pending && matches!(target.observation, Observation::Known(_));
        let is_abandoned = !is_under_way && object.abandoned().any(|abandoned| abandoned == name);
        is_provisional |= outcome == Outcome::Pending;
        is_awaited |= outcome != Outcome::Uninvolved && !is_abandoned;
        status.jobs.extend(input.types.is_job().then(|| job_run(input, target, &outcome)).flatten());
        status.clusters.extend(entry(input, target, outcome, policy));

        let has_copy = match &target.observation {
            Observation::Known(copy) => copy.is_some(),
            _ => target.last.applied.is_some() || stored.records_copy_in(name),
        };
        let digest = target.applied(object).unwrap_or_default();
        status.applied.extend(has_copy.then(|| AppliedDigest { cluster: name.to_owned(), digest }));
    }
    // A cluster that has left may join again.
    let has_left = |run: &&JobRun| targets.iter().all(|target| target.cluster.name != run.cluster);
    status.jobs.extend(stored.jobs.iter().filter(has_left).cloned());

    let problem = input.problem().or(host_problem);
    let note = match () {
        () if input.is_system_namespace() => "every cluster has this namespace; it only decides where its contents go",
        () if status.clusters.is_empty() => "no joined cluster is selected",
        () => "",
    };
    let condition = |kind, success, in_clusters: Option<_>| match problem.as_ref().or(in_clusters.as_ref()) {
        Some(problem) => Condition::new(kind, false, problem.code, &problem.message),
        None => Condition::new(kind, true, success, note),
    };
    let conditions = [
        condition(PROPAGATION, "", unpropagated(&status.clusters)),
        condition(READY, PROPAGATED, unready(&status.clusters)),
    ];
    status.conditions = conditions.map(|condition| condition.with_times_from(&stored.conditions, now)).into();
    let is_finished = object.meta.is_deleting() && (object.orphans() || !is_awaited);
    if is_provisional && input.is_starting() && stored.observed_generation == object.meta.generation {
        // A slow start says nothing about the object.
        status.clone_from(stored);
    }
    Report { status, is_provisional, is_finished }
}

/// A cluster that a policy keeps at another version does not have what the host has, however well it is doing.
fn staged_outcome(input: &PlanInput, target: &ClusterInput, outcome: Outcome) -> Outcome {
    let Some(problem) = input.held_back(target.cluster) else { return outcome };
    match outcome {
        Outcome::Uninvolved if !input.is_placed_by_host(target.cluster) => outcome,
        Outcome::Failed(Problem { code, .. }) if code != Code::ClusterNotReady => outcome,
        _ => Outcome::Failed(problem),
    }
}

fn entry(input: &PlanInput, target: &ClusterInput, outcome: Outcome, policy: Policy) -> Option<Entry> {
    let (object, name) = (input.object, target.cluster.name);
    let stored = object.status.entry(name);
    let current = stored.filter(|_| object.status.observed_generation == object.meta.generation);
    let unhealthy = matches!(outcome, Outcome::InPlace | Outcome::Kept).then(|| health(input, target)).flatten();
    let outcome = staged_outcome(input, target, outcome);
    let problem = match outcome {
        Outcome::Uninvolved => return None,
        Outcome::Kept if stored.is_none() || matches!(target.observation, Observation::Starting) => {
            return stored.cloned();
        }
        Outcome::Pending if current.is_some() => return stored.cloned(),
        Outcome::Failed(Problem { code: Code::ClusterNotReady, .. })
            if current.is_some_and(|it| outlasts_outage(input, target, it)) =>
        {
            return stored.cloned();
        }
        Outcome::Pending => Some(Problem::new(Code::Pending, "work in this cluster is under way")),
        Outcome::InPlace | Outcome::Kept => None,
        Outcome::Failed(problem) => Some(problem),
    };
    let (status, message) = problem.map(|problem| (problem.code.to_string(), problem.message)).unwrap_or_default();
    // A restarted controller would otherwise write the entry without the pods' cause, and then with it.
    let is_undiagnosed =
        target.pod_cause.is_none() && target.observation.copy().is_some_and(|it| it.pod_selector.is_some());
    if is_undiagnosed && current.is_some_and(|it| it.health.is_some() && it.status == status) {
        return stored.cloned();
    }
    // Of an earlier version, only a failure is worth more than the rollout's own message.
    let unhealthy = unhealthy.filter(|(health, _)| status.is_empty() || *health == Health::Unhealthy);
    let (health, message) = unhealthy.map_or((None, message), |(health, why)| (Some(health), why));
    let remote_status = remote_status(target).filter(|_| policy.inlines_status);
    Some(Entry { name: name.to_owned(), status, health, message, remote_status })
}

/// Whether an entry stands while its cluster is down, because nothing waits to be done there. The KubeFedCluster
/// reports the outage, so that it costs no write for each object.
fn outlasts_outage(input: &PlanInput, target: &ClusterInput, entry: &Entry) -> bool {
    let is_wanted =
        matches!(target.desired, DesiredState::Present(_) | DesiredState::Untouched | DesiredState::Undecided);
    let is_settled = entry.status.is_empty()
        || [Code::ClusterNotReady, Code::CachedRetrievalFailed].iter().any(|code| code.is(&entry.status));
    is_wanted && is_settled && !input.object.meta.is_deleting()
}

fn job_run(input: &PlanInput, target: &ClusterInput, outcome: &Outcome) -> Option<JobRun> {
    let is_wanted = matches!(target.desired, DesiredState::Present(_));
    let desired = is_wanted.then(|| input.render(target.cluster, None)?.ok()).flatten();
    let is_applied = match outcome {
        Outcome::InPlace => Some(true),
        Outcome::Failed(problem) if problem.code == Code::UpdateFailed => Some(false),
        _ => None,
    };
    let (seen, template) = ((&target.observation, target.job_end), desired.as_ref().map(job::pod_template));
    job::record(&input.object.status, target.cluster.name, seen, template, is_applied)
}

/// The `clusterStatus` of an object such as FederatedServiceStatus. `None` until every cluster has been listed.
/// What is `stored` of a cluster that is down stands.
pub fn collected_statuses(targets: &[ClusterInput], stored: Option<&Value>) -> Option<Value> {
    let collect = |target: &ClusterInput| {
        if matches!(target.observation, Observation::Failed(Problem { code: Code::ClusterNotReady, .. })) {
            return stored?.as_array()?.iter().find(|entry| entry["clusterName"] == target.cluster.name).cloned();
        }
        let mut entry = json!({"clusterName": target.cluster.name, "status": remote_status(target)?});
        drop_nulls(&mut entry);
        Some(entry)
    };
    let is_known = !targets.iter().any(|target| matches!(target.observation, Observation::Starting));
    is_known.then(|| targets.iter().filter_map(collect).collect())
}

fn remote_status(target: &ClusterInput) -> Option<Value> {
    serde_json::from_str(target.observation.copy()?.status.as_deref()?).ok()
}
