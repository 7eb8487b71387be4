//! An object's status, from how it is doing in each cluster.

use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_control::condition::{Condition, READY};

use super::copy::Observation;
use super::job;
use super::placement::{DesiredState, PlanInput};
use super::render::render;
use super::step::{ClusterInput, Step, awaiting_contents, next_step, paused};
use crate::api::drop_nulls;
use crate::api::status::{AppliedDigest, Code, Entry, JobRun, PROPAGATED, PROPAGATION, Problem, Reason, Status};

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

#[derive(PartialEq)]
enum Outcome {
    Uninvolved,
    InPlace,
    /// Nothing was done, and what the status said of it stands.
    Kept,
    Pending,
    Failed(Problem),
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
    let mut status =
        Status { observed_generation: object.meta.generation, scheduled: input.is_scheduled(), ..Status::default() };
    let (mut is_provisional, mut is_awaited) = (false, false);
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

    let failing = status.clusters.iter().filter(|entry| !entry.status.is_empty());
    let failing: Vec<_> = failing.map(|entry| format!("{}: {}", entry.name, entry.status)).collect();
    let in_clusters = (!failing.is_empty()).then(|| Problem::new(Reason::CheckClusters, failing.join(", ")));
    let problem = input.problem().or(host_problem).or(in_clusters);
    let note = match () {
        () if input.is_system_namespace() => "every cluster has this namespace; it only decides where its contents go",
        () if status.clusters.is_empty() => "no joined cluster is selected",
        () => "",
    };
    let condition = |kind, success| match &problem {
        Some(problem) => Condition::new(kind, false, problem.code, &problem.message),
        None => Condition::new(kind, true, success, note),
    };
    let conditions = [condition(PROPAGATION, ""), condition(READY, PROPAGATED)];
    status.conditions = conditions.map(|condition| condition.with_times_from(&stored.conditions, now)).into();
    let is_finished = object.meta.is_deleting() && (object.orphans() || !is_awaited);
    if is_provisional && input.is_starting() && stored.observed_generation == object.meta.generation {
        // A slow start says nothing about the object.
        status.clone_from(stored);
    }
    Report { status, is_provisional, is_finished }
}

fn outcome(input: &PlanInput, target: &ClusterInput, adopts: bool) -> Outcome {
    let (object, name) = (input.object, target.cluster.name);
    let is_deleting = object.meta.is_deleting();
    let is_selected = matches!(input.placed(target.cluster), DesiredState::Present(_));
    let may_have_copy = is_selected || target.last.applied.is_some() || object.status.records_copy_in(name);
    let failure = target.last.failure.as_deref().filter(|(generation, _)| *generation == object.meta.generation);
    let was_paused = object.status.entry(name).is_some_and(|entry| entry.paused_by().is_some());
    let unfinished = || failure.map_or(Outcome::Pending, |(_, problem)| Outcome::Failed(problem.clone()));
    match (&target.desired, &target.observation) {
        // Once the object and its CRD are gone, nothing would take the label off.
        (DesiredState::Released, Observation::Known(Some(_))) if is_deleting => unfinished(),
        (DesiredState::Released, Observation::Starting) if is_deleting && may_have_copy => Outcome::Pending,
        (DesiredState::Released, _) => Outcome::Uninvolved,
        (DesiredState::Undecided, Observation::Failed(_)) if was_paused => Outcome::Pending,
        // The status is the record of a pause, so an outage must not overwrite it.
        (DesiredState::Paused(_), Observation::Failed(_)) => {
            paused(input, target).map_or(Outcome::Kept, Outcome::Failed)
        }
        (DesiredState::Untouched, Observation::Failed(problem)) if may_have_copy => Outcome::Failed(problem.clone()),
        (DesiredState::Untouched, Observation::Known(None)) => Outcome::Uninvolved,
        (DesiredState::Untouched, _) => Outcome::Kept,
        (DesiredState::Undecided, Observation::Starting | Observation::Known(_)) => Outcome::Pending,
        (_, Observation::Starting | Observation::Failed(_)) if !may_have_copy => Outcome::Uninvolved,
        (_, Observation::Starting) => Outcome::Pending,
        (_, Observation::Failed(problem)) if is_deleting => {
            let remedy = format!("Deletion waits for it; to give up on its copy, run `stanchion fed abandon {name}`");
            Outcome::Failed(Problem::new(problem.code, format!("{}. {remedy}", problem.message)))
        }
        (_, Observation::Failed(problem)) => Outcome::Failed(problem.clone()),
        (desired, Observation::Known(_)) => match next_step(input, target, adopts) {
            Step::Done if matches!(desired, DesiredState::Present(_)) => Outcome::InPlace,
            Step::Done if is_deleting && may_have_copy && !target.last.confirmed_gone => unfinished(),
            Step::Done => Outcome::Uninvolved,
            Step::Wait(problem) => Outcome::Failed(problem),
            _ => unfinished(),
        },
    }
}

fn entry(input: &PlanInput, target: &ClusterInput, outcome: Outcome, policy: Policy) -> Option<Entry> {
    let (object, name) = (input.object, target.cluster.name);
    let stored = object.status.entry(name);
    let problem = match outcome {
        Outcome::Uninvolved => return None,
        Outcome::Kept if stored.is_none() || matches!(target.observation, Observation::Starting) => {
            return stored.cloned();
        }
        Outcome::Pending if stored.is_some() && object.status.observed_generation == object.meta.generation => {
            return stored.cloned();
        }
        Outcome::Pending => Some(Problem::new(Code::Pending, "work in this cluster is under way")),
        Outcome::InPlace | Outcome::Kept => None,
        Outcome::Failed(problem) => Some(problem),
    };
    let (status, message) = problem.map(|problem| (problem.code.to_string(), problem.message)).unwrap_or_default();
    let remote_status = remote_status(target).filter(|_| policy.inlines_status);
    Some(Entry { name: name.to_owned(), status, message, remote_status })
}

fn job_run(input: &PlanInput, target: &ClusterInput, outcome: &Outcome) -> Option<JobRun> {
    let spec = input.spec().ok().filter(|_| matches!(target.desired, DesiredState::Present(_)));
    let key = input.object.meta.key();
    let desired = spec.and_then(|spec| render(&input.types.target, &key, spec, target.cluster, None).ok());
    let is_applied = match outcome {
        Outcome::InPlace => Some(true),
        Outcome::Failed(problem) if problem.code == Code::UpdateFailed => Some(false),
        _ => None,
    };
    let (seen, template) = ((&target.observation, target.job_end), desired.as_ref().map(job::pod_template));
    job::record(&input.object.status, target.cluster.name, seen, template, is_applied)
}

/// The `clusterStatus` of an object such as FederatedServiceStatus. `None` until every cluster has been listed.
pub fn collected_statuses(targets: &[ClusterInput]) -> Option<Value> {
    let collect = |target: &ClusterInput| {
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
