//! One reconcile of one cluster: observe, plan, act, report.
//!
//! All I/O goes through [`Environment`], so the crash tests run this very code against a simulated cluster.

use std::time::Duration;

use stanchion_control::queue::Action;
use stanchion_control::write::RequestError;

use crate::act::StepError;
use crate::picture::Picture;
use crate::plan::{Plan, Step, plan};
use crate::reason::{Reason, ReasonCode};

const AFTER_FAILURE: Action = Action::backoff(Duration::from_millis(200), Duration::from_secs(10));
const AFTER_CONFLICT: Action = Action::backoff(Duration::from_millis(10), Duration::from_secs(1));

#[expect(async_fn_in_trait, reason = "no caller needs the futures of an unknown implementation to be Send")]
pub trait Environment {
    /// The picture, with whatever else is needed to act on it.
    type Observation: AsRef<Picture>;

    async fn observe(&mut self) -> Result<Self::Observation, Reason>;

    async fn perform(&mut self, observation: &Self::Observation, step: &Step) -> Result<(), StepError>;

    async fn emit_event(&mut self, reason: &str, message: &str);

    /// Writes the status of the cluster and of its restores.
    async fn report(&mut self, picture: &Picture, plan: Plan) -> Result<(), RequestError>;

    /// Says why there is no plan. What the status said of the members stays, as the last that was known.
    async fn report_failure(&mut self, reason: &Reason) -> Result<(), RequestError>;
}

/// Returns when to reconcile again, if no watch reports a change before then.
pub async fn reconcile(environment: &mut impl Environment) -> Action {
    let observation = match environment.observe().await {
        Ok(observation) => observation,
        Err(reason) => {
            let is_reported = environment.report_failure(&reason).await.is_ok();
            let needs_an_edit = reason.code == ReasonCode::InvalidSpec;
            return if needs_an_edit && is_reported { Action::AwaitChange } else { AFTER_FAILURE };
        }
    };
    let picture = observation.as_ref();
    let mut plan = plan(picture);
    let Some(action) = execute(environment, &observation, &mut plan).await else { return AFTER_CONFLICT };
    match environment.report(picture, plan).await {
        Ok(()) => action,
        Err(error) => {
            tracing::debug!("{}: cannot write the status: {error}", picture.key);
            AFTER_FAILURE
        }
    }
}

/// Puts what fails into the plan's state. `None` if the cluster's object has changed since it was read.
async fn execute<E: Environment>(environment: &mut E, observation: &E::Observation, plan: &mut Plan) -> Option<Action> {
    let recorded = &observation.as_ref().record;
    let has_new_record = plan.record != *recorded;
    let failed = |step: &Step, why| ReasonCode::StepFailed.because(format!("cannot {step}: {why}"));
    if has_new_record {
        let step = Step::Record(Box::new(plan.record.clone()));
        match environment.perform(observation, &step).await {
            Ok(()) => {}
            Err(StepError::Expected(_)) => return None,
            Err(StepError::Failed(why)) => {
                (plan.state, plan.restores) = (failed(&step, why), [].into());
                // The status must not name members that the record does not.
                plan.members.retain(|name, _| recorded.members.contains_key(name));
                return Some(AFTER_FAILURE);
            }
        }
    }
    let mut failure = None;
    for step in &plan.independent_steps {
        if let Err(StepError::Failed(why)) = environment.perform(observation, step).await {
            failure = failure.or(Some(failed(step, why)));
        }
    }
    for step in &plan.steps {
        match environment.perform(observation, step).await {
            Ok(()) => continue,
            Err(StepError::Expected(why)) if matches!(step, Step::Etcd { .. }) && !plan.state.is_good() => {
                plan.state.message += &format!(" ({why})");
            }
            Err(StepError::Expected(_)) => {}
            Err(StepError::Failed(why)) => failure = Some(failed(step, why)),
        }
        break;
    }
    for (reason, message) in &plan.events {
        environment.emit_event(reason, message).await;
    }
    let has_acted = has_new_record || !plan.independent_steps.is_empty() || !plan.steps.is_empty();
    Some(match failure {
        Some(reason) => {
            plan.state = reason;
            AFTER_FAILURE
        }
        None if has_acted => Action::backoff(Duration::from_millis(10), plan.recheck),
        None => Action::Requeue(plan.recheck),
    })
}
