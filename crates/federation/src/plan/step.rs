//! The next write to one copy.

use super::contents::Contents;
use super::copy::{LastSync, Observation, ObservedCopy, Origin};
use super::copy_health::CopyHealth;
use super::deletion_guard::deletes_data;
use super::job::{self, JobEnd, PastRun};
use super::placement::{Cluster, DesiredState, PlanInput};
use super::render::DesiredCopy;
use crate::api::federated::Federated;
use crate::api::status::{Code, Problem};
use crate::api::{Digest, MANAGED};

/// How the status of a paused removal begins, if it would delete stored data.
pub const DELETES_DATA: &str = "removing this copy would delete a claim or a volume";

/// One object in one cluster.
pub struct ClusterInput<'a> {
    pub cluster: Cluster<'a>,
    pub desired: DesiredState,
    pub observation: Observation,
    pub last: LastSync,
    pub job_end: Option<JobEnd>,
    /// The object is a FederatedNamespace, and copies in its namespace are yet to be removed from this cluster.
    pub awaits_contents: bool,
    /// Of a Namespace or a CRD, after [`Step::ListContents`].
    pub contents: Option<Contents>,
    /// What the pods of a copy that is not healthy show, once they have been listed.
    pub pod_cause: Option<CopyHealth>,
}

impl<'a> ClusterInput<'a> {
    pub fn new(cluster: Cluster<'a>, desired: DesiredState, observation: Observation) -> Self {
        let last = LastSync::default();
        Self {
            cluster,
            desired,
            observation,
            last,
            job_end: None,
            awaits_contents: false,
            contents: None,
            pod_cause: None,
        }
    }

    /// The digest from our last write there.
    pub fn applied(&self, object: &Federated) -> Option<Digest> {
        self.last.applied.or(object.status.applied_in(self.cluster.name))
    }
}

pub enum Step {
    /// All is as it should be, or as it must stay.
    Done,
    /// No write can help.
    Wait(Problem),
    /// With POST, which is cheaper than an apply and cannot adopt an object by accident.
    Create(DesiredCopy),
    /// See [`super::fields`]. An update follows.
    Claim,
    Update(DesiredCopy),
    /// See [`super::job`].
    RemoveJobFinalizer,
    /// See [`super::contents`].
    ListContents,
    Delete,
    /// Takes our label off. With the reason why the object is not deleted, if its placement has ended.
    Release(Option<String>),
}

impl Step {
    /// What the status says if the step fails, and if it times out.
    pub fn failure_codes(&self) -> (Code, Code) {
        match self {
            Self::Create(_) => (Code::CreationFailed, Code::CreationTimedOut),
            Self::ListContents | Self::Delete => (Code::DeletionFailed, Code::DeletionTimedOut),
            Self::Release(_) => (Code::LabelRemovalFailed, Code::LabelRemovalTimedOut),
            _ => (Code::UpdateFailed, Code::UpdateTimedOut),
        }
    }
}

/// `adopts` is whether an unlabelled object may be taken over.
pub fn next_step(input: &PlanInput, target: &ClusterInput, adopts: bool) -> Step {
    let DesiredState::Present(replicas) = target.desired else {
        let copy = target.observation.copy().filter(|copy| copy.is_managed());
        return copy.map_or(Step::Done, |copy| removal_step(input, target, copy));
    };
    let desired = match input.render(target.cluster, replicas) {
        Some(Ok(desired)) => desired,
        Some(Err(problem)) => return Step::Wait(problem),
        None => return Step::Done,
    };
    if input.types.is_job()
        && let Some(step) = job_step(input, target, &desired)
    {
        return step;
    }
    let Some(copy) = target.observation.copy() else {
        let desired = desired.with_origin(Origin::Created);
        return Step::Create(if input.types.is_job() { desired.with_job_finalizer() } else { desired });
    };
    let keeps_claims = copy.deletes_claims_when_scaled && input.staging.is_rolled_back(target.cluster.name);
    let desired =
        desired.with_least_replicas(copy.replicas.filter(|_| keeps_claims).unwrap_or(0)).with_origin(copy.origin);
    match copy.managed {
        Some(false) => wait(Code::ManagedLabelFalse, format!("the object there is labelled {MANAGED}=false")),
        None if !adopts => wait(
            Code::AlreadyExists,
            format!("it exists there and adoptResources is Disabled: label it {MANAGED}=true, or delete it"),
        ),
        _ if copy.terminating => wait(Code::WaitingForRemoval, "the copy is being deleted, and will be made again"),
        Some(true) if target.applied(input.object) == Some(desired.applied_digest(copy)) => Step::Done,
        _ if copy.ownership.needs_claim(&desired.body) => Step::Claim,
        _ => Step::Update(desired),
    }
}

/// For a labelled object that no federated object stands for.
pub fn step_without_object(copy: Option<&ObservedCopy>) -> Step {
    match copy.filter(|copy| copy.is_managed()) {
        Some(copy) if copy.has_job_finalizer => Step::RemoveJobFinalizer,
        Some(_) => Step::Release(None),
        None => Step::Done,
    }
}

/// Whether to ask the member before believing that it has no such object. The cache has only labelled objects, and
/// may not have seen one that was just made.
pub fn needs_direct_read(object: &Federated, cluster: &str, last: &LastSync) -> bool {
    if object.meta.is_deleting() {
        return !last.confirmed_gone;
    }
    let is_last_status = |code: Code| match &last.failure {
        Some(failure) => failure.1.code == code,
        None => object.status.entry(cluster).is_some_and(|entry| code.is(&entry.status)),
    };
    is_last_status(Code::AlreadyExists) || is_last_status(Code::ManagedLabelFalse)
}

/// `None` if the Job is handled like any other copy.
fn job_step(input: &PlanInput, target: &ClusterInput, desired: &DesiredCopy) -> Option<Step> {
    let (status, cluster, copy) = (&input.object.status, target.cluster.name, target.observation.copy());
    let is_recorded = status.job_in(cluster).is_some_and(|run| run.pod_template == job::pod_template(desired));
    match (copy, job::past_run(status, cluster, desired, target.job_end)) {
        (Some(copy), _) if copy.has_job_finalizer && is_recorded => Some(Step::RemoveJobFinalizer),
        (Some(copy), PastRun::Finished) if copy.terminating && copy.is_finished_job => Some(Step::Done),
        (None, PastRun::Finished) => Some(Step::Done),
        (None, PastRun::Unfinished(problem)) => Some(Step::Wait(problem)),
        _ => None,
    }
}

/// For a labelled copy that is not wanted, or of which we do not know.
fn removal_step(input: &PlanInput, target: &ClusterInput, copy: &ObservedCopy) -> Step {
    let release = |why: &str| Step::Release(Some(why.to_owned()));
    match (&target.desired, copy.origin) {
        (DesiredState::Present(_) | DesiredState::Untouched | DesiredState::Undecided, _) => Step::Done,
        _ if copy.has_job_finalizer => Step::RemoveJobFinalizer,
        (DesiredState::Released, _) => Step::Release(None),
        _ if copy.terminating => {
            wait(Code::WaitingForRemoval, "the copy is being deleted, and waits for its finalizers")
        }
        (_, Origin::Adopted) => release("it was there before it was federated"),
        (_, Origin::Unknown) => release("nothing shows whether it was there before it was federated"),
        (DesiredState::Paused(_), _) => paused(input, target).map_or(Step::Done, Step::Wait),
        _ if !input.types.has_contents() => Step::Delete,
        _ if target.awaits_contents => Step::Wait(awaiting_contents()),
        _ => match &target.contents {
            None => Step::ListContents,
            Some(Contents::Empty) => Step::Delete,
            Some(Contents::Leaving(object)) => wait(Code::WaitingForRemoval, format!("{object} must go first")),
            Some(Contents::Foreign(object)) => release(&format!("deleting it would delete {object}")),
        },
    }
}

/// What the status says of a removal that waits for its confirmation.
pub fn paused(input: &PlanInput, target: &ClusterInput) -> Option<Problem> {
    let DesiredState::Paused(cause) = &target.desired else { return None };
    let why = match deletes_data(input.types, &target.observation) {
        true => DELETES_DATA.to_owned(),
        false => format!("many copies in {cause} would be removed"),
    };
    Some(Problem::new(Code::RemovalPaused, format!("{why}: undo the change, or run {}", cause.confirm_command())))
}

pub fn awaiting_contents() -> Problem {
    Problem::new(Code::WaitingForRemoval, "the copies in this namespace must go first")
}

fn wait(code: Code, message: impl ToString) -> Step {
    Step::Wait(Problem::new(code, message))
}
