//! A Job runs once in each cluster, although the member may delete it when it has finished.
//!
//! A Job is created with a finalizer, which stays until `status.jobs` on the host records the run. So a Job that is
//! gone has a record, whenever the controller was stopped. With a record of the same pod template it is not made again.
//! The record is dropped only when the watch shows the Job being deleted unfinished.

use super::copy::{Observation, ObservedCopy};
use super::copy_health::CopyHealth;
use super::render::DesiredCopy;
use crate::api::Digest;
use crate::api::status::{Code, JobRun, Problem, Status};

/// What the watch last showed of a Job. The status may not have it yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEnd {
    Completed,
    Failed,
    DeletedUnfinished,
}

/// After an event of the watch, where `new` is `None` for a deletion.
pub fn end_of(old: Option<&ObservedCopy>, new: Option<&ObservedCopy>) -> Option<JobEnd> {
    let job = new.or(old)?;
    match (job.is_finished_job, new) {
        (true, _) if has_failed(job) => Some(JobEnd::Failed),
        (true, _) => Some(JobEnd::Completed),
        (false, None) => Some(JobEnd::DeletedUnfinished),
        (false, Some(_)) => None,
    }
}

pub fn has_failed(job: &ObservedCopy) -> bool {
    job.is_finished_job && matches!(job.health, CopyHealth::Unhealthy(_))
}

/// A Job's pod template cannot be changed, so another template is another Job.
pub fn pod_template(desired: &DesiredCopy) -> Digest {
    Digest::of(&desired.body.pointer("/spec/template"))
}

/// The run that is on record. KubeFed and Stanchion 0.1.0 kept none, so their copy counts as a run of `template`.
fn recorded(status: &Status, cluster: &str, template: Option<Digest>, end: Option<JobEnd>) -> Option<JobRun> {
    let (finished, failed) = (matches!(end, Some(JobEnd::Completed | JobEnd::Failed)), end == Some(JobEnd::Failed));
    let implied = template.filter(|_| finished || status.proves_copy_in(cluster));
    let implied = implied.map(|pod_template| JobRun { cluster: cluster.to_owned(), pod_template, finished, failed });
    status
        .job_in(cluster)
        .map(|run| JobRun { finished: run.finished || finished, failed: run.failed || failed, ..run.clone() })
        .or(implied)
}

pub enum PastRun {
    /// This pod template has not run there.
    None,
    Finished,
    Unfinished(Problem),
}

/// For a Job that is gone, or is being deleted.
pub fn past_run(status: &Status, cluster: &str, desired: &DesiredCopy, end: Option<JobEnd>) -> PastRun {
    let template = pod_template(desired);
    let gone = |message| PastRun::Unfinished(Problem::new(Code::JobGone, message));
    match recorded(status, cluster, Some(template), end).filter(|run| run.pod_template == template) {
        None => PastRun::None,
        Some(run) if run.finished => PastRun::Finished,
        Some(_) if end == Some(JobEnd::DeletedUnfinished) => {
            gone("the Job was deleted before it finished, and will be made again")
        }
        // The member deletes such a Job when it has finished.
        Some(_) if desired.body.pointer("/spec/ttlSecondsAfterFinished").is_some_and(|ttl| ttl.is_number()) => {
            PastRun::Finished
        }
        Some(_) => gone(
            "the Job was deleted while it could not be watched. It may have finished, so it is not made again: \
             to run it, change its pod template, or delete the FederatedJob and create it again",
        ),
    }
}

/// The record to store. `template` is the desired one, and `is_applied` whether the copy has it, where that is known.
pub fn record(
    status: &Status,
    cluster: &str,
    (observation, end): (&Observation, Option<JobEnd>),
    template: Option<Digest>,
    is_applied: Option<bool>,
) -> Option<JobRun> {
    let stored = status.job_in(cluster);
    match observation {
        Observation::Known(Some(copy)) => {
            let is_current = copy.has_job_finalizer || is_applied.unwrap_or(stored.is_none());
            let earlier = stored.map(|run| run.pod_template);
            let pod_template = template.filter(|_| is_current).or(earlier).or(template.map(|_| Digest::default()))?;
            Some(JobRun {
                cluster: cluster.to_owned(),
                pod_template,
                finished: copy.is_finished_job,
                failed: has_failed(copy),
            })
        }
        Observation::Known(None) => recorded(status, cluster, template, end)
            .filter(|run| run.finished || end != Some(JobEnd::DeletedUnfinished)),
        Observation::Starting | Observation::Failed(_) => stored.cloned(),
    }
}
