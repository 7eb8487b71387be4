//! How one object is doing in one cluster.

use super::copy::Observation;
use super::copy_health::CopyHealth;
use super::job::JobEnd;
use super::placement::{DesiredState, PlanInput};
use super::rollout::Verdict;
use super::staging::Version;
use super::step::{ClusterInput, Step, next_step, paused};
use crate::api::status::{Code, Health, Problem};

#[derive(PartialEq)]
pub(super) enum Outcome {
    Uninvolved,
    InPlace,
    /// Nothing was done, and what the status said of it stands.
    Kept,
    Pending,
    Failed(Problem),
}

pub(super) fn outcome(input: &PlanInput, target: &ClusterInput, adopts: bool) -> Outcome {
    let (object, name) = (input.object, target.cluster.name);
    let is_deleting = object.meta.is_deleting();
    let is_selected = matches!(input.placed(target.cluster), DesiredState::Present(_));
    let may_have_copy = is_selected || target.last.applied.is_some() || object.status.records_copy_in(name);
    let failure = target.last.failure.as_deref().filter(|(generation, _)| *generation == object.meta.generation);
    let was_paused = object.status.entry(name).is_some_and(|entry| entry.paused_by().is_some());
    let failure = failure.filter(|(_, problem)| problem.code != Code::Pending);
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

/// Whether work in that cluster is under way, so that a status would be provisional.
pub fn is_pending(input: &PlanInput, target: &ClusterInput, adopts: bool) -> bool {
    outcome(input, target, adopts) == Outcome::Pending
}

/// How the version that the cluster is to have is doing there, for a rollout.
pub fn verdict(input: &PlanInput, target: &ClusterInput, adopts: bool) -> Verdict {
    let about = |why: &str| format!("{} {}: {why}", input.types.target.name, input.object.meta.name);
    let is_withheld = target.desired == DesiredState::Untouched
        && matches!(input.staging.version(target.cluster), Version::Recorded(..));
    match outcome(input, target, adopts) {
        Outcome::Pending => Verdict::Pending,
        Outcome::Failed(problem) if problem.code == Code::ClusterNotReady => Verdict::Blocked(problem.message),
        Outcome::Failed(problem) if problem.code == Code::RemovalPaused => Verdict::Blocked(about(&problem.message)),
        Outcome::Failed(problem) => Verdict::Unhealthy(about(&problem.message)),
        _ if is_withheld => {
            let unavailable = "it is not written until its namespace and its preference include this cluster";
            Verdict::Blocked(about(input.problem().as_ref().map_or(unavailable, |problem| &problem.message)))
        }
        Outcome::Uninvolved | Outcome::Kept => Verdict::Healthy,
        Outcome::InPlace => match health(input, target) {
            None => Verdict::Healthy,
            // A Job that failed before says nothing of this revision, and no retry could mend it.
            Some((Health::Unhealthy, _)) if input.types.is_job() && !input.staging.changes_object() => Verdict::Healthy,
            Some((Health::Unhealthy, why)) if input.types.is_job() => Verdict::Failed(about(&why)),
            Some((Health::Unhealthy, why)) => Verdict::Failing(about(&why)),
            Some((Health::Progressing, why)) => Verdict::Unhealthy(about(&why)),
        },
    }
}

/// Of a copy that is as it should be. `None` if it is healthy.
pub(super) fn health(input: &PlanInput, target: &ClusterInput) -> Option<(Health, String)> {
    let Some(copy) = target.observation.copy() else {
        let has_failed = input.object.status.job_in(target.cluster.name).is_some_and(|run| run.failed)
            || target.job_end == Some(JobEnd::Failed);
        return has_failed.then(|| (Health::Unhealthy, "the Job failed, and has been deleted since".into()));
    };
    let (health, why) = match &copy.health {
        CopyHealth::Healthy => return None,
        CopyHealth::Progressing(why) => (Health::Progressing, why),
        CopyHealth::Unhealthy(why) => (Health::Unhealthy, why),
    };
    Some(match &target.pod_cause {
        // A Job tries again after a pod has failed.
        Some(CopyHealth::Unhealthy(cause)) if !input.types.is_job() => (Health::Unhealthy, format!("{why}; {cause}")),
        Some(CopyHealth::Unhealthy(cause) | CopyHealth::Progressing(cause)) => (health, format!("{why}; {cause}")),
        Some(CopyHealth::Healthy) | None => (health, why.to_string()),
    })
}
