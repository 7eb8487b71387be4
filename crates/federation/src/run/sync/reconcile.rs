//! One reconcile of one copy: plan a step, take it, and go on until the copy needs no more.
//!
//! Every write is conditional on the copy being what the plan saw. After a conflict the copy is read directly and the
//! plan is made again.

use std::sync::Arc;
use std::time::Duration;

use stanchion_control::error_chain;
use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::RequestError;
use tokio::time::Instant;

use super::repairs::RepairLimiter;
use crate::act::copy::CopyWriter;
use crate::api::federated::Federated;
use crate::api::status::{Code, Problem};
use crate::api::{Key, MANAGED};
use crate::client::{ApiClient, CONFLICT, NOT_FOUND, parse};
use crate::observe::contents;
use crate::plan::contents::Contents;
use crate::plan::copy::{LastSync, Observation, ObservedCopy};
use crate::plan::events::{COPY_ADOPTED, COPY_RELEASED};
use crate::plan::message::presentable;
use crate::plan::placement::DesiredState;
use crate::plan::references::mounted;
use crate::plan::render::{DesiredCopy, config_digest_of};
use crate::plan::staging::Staging;
use crate::plan::step::{ClusterInput, Step, needs_direct_read, next_step, step_without_object};
use crate::run::context::{Context, CopyState, TypeState};

/// Adoption takes four: a create that fails, a claim, an update, and the plan that finds nothing left.
const MOST_STEPS: usize = 8;
const RETRY_SOON: Action = Action::backoff(Duration::from_millis(200), Duration::from_secs(30));
/// For a request that the member has judged and found invalid. An edit to the object is tried at once regardless.
const RETRY_SELDOM: Action = Action::backoff(Duration::from_secs(5), Duration::from_secs(300));
/// While a Namespace waits for copies that the caches show, which costs no request.
const AWAIT_COPIES: Action = Action::Requeue(Duration::from_millis(500));
/// While a workload waits for the write of a ConfigMap or a Secret, which is usually in flight.
const AWAIT_CONFIG: Action = Action::backoff(Duration::from_millis(5), Duration::from_secs(2));

pub struct CopyReconcile<'a> {
    pub context: &'a Context,
    pub state: &'a TypeState,
    pub member: &'a ApiClient,
    pub copies: &'a CopyState,
    pub repairs: Option<&'a RepairLimiter>,
    /// `None` for a copy whose federated object is gone.
    pub object: Option<&'a Arc<Federated>>,
    /// The copy's.
    pub key: &'a Key,
    pub last: LastSync,
    pub contents: Option<Contents>,
}

pub struct ReconcileError {
    pub problem: Problem,
    pub next: Action,
}

enum Progress {
    Finished,
    /// The copy as it now is.
    Changed(Option<Arc<ObservedCopy>>),
}

impl CopyReconcile<'_> {
    pub async fn run(&mut self) -> Result<(), ReconcileError> {
        let mut copy = self.copies.cache.get(self.key);
        if copy.is_none() && self.object.is_some_and(|it| needs_direct_read(it, self.member.name(), &self.last)) {
            copy = self.fetch().await?;
        }
        for _ in 0..MOST_STEPS {
            let step = self.plan(&copy);
            match (&step, &copy) {
                (Step::Done, _) => return self.finish(copy.as_deref(), None),
                (Step::Wait(problem), _) => return self.finish(copy.as_deref(), Some(problem)),
                (Step::ListContents, Some(copy)) => {
                    self.contents = Some(self.list_contents(copy).await?);
                    continue;
                }
                (Step::Create(desired) | Step::Update(desired), _) => {
                    self.await_config(desired, copy.as_deref())?;
                    self.count_repair()?;
                }
                _ => {}
            }
            let ((failed, timed_out), started) = (step.failure_codes(), Instant::now());
            let is_stale =
                |error: &RequestError| error.code() == CONFLICT || error.code() == NOT_FOUND && copy.is_some();
            let progress = self.execute(step, copy.as_deref()).await;
            copy = match progress.inspect(|_| self.context.status_throttle.note_copy(started.elapsed())) {
                Ok(Progress::Finished) => return Ok(()),
                Ok(Progress::Changed(copy)) => copy,
                Err(error) if is_stale(&error) => match self.fetch().await? {
                    fresh if fresh == copy => return Err(self.error(failed, &error)),
                    fresh => fresh,
                },
                Err(error @ RequestError::TimedOut(_)) => return Err(self.error(timed_out, &error)),
                Err(error) => return Err(self.error(failed, &error)),
            };
            self.contents = None;
        }
        let problem = Problem::new(Code::UpdateFailed, "the copy keeps changing between our writes");
        Err(ReconcileError { problem, next: RETRY_SOON })
    }

    fn plan(&self, copy: &Option<Arc<ObservedCopy>>) -> Step {
        let (context, fleet) = (self.context, self.context.fleet());
        let Some(object) = self.object else { return step_without_object(copy.as_deref()) };
        let Some(member) = fleet.member(self.member.name()) else { return Step::Done };
        context.with_input(self.state, object, |input| {
            let target = context.cluster_input(self.state, input, member, Observation::Known(copy.clone()));
            let target = ClusterInput { last: self.last.clone(), contents: self.contents.clone(), ..target };
            next_step(input, &target, context.settings.adopts)
        })
    }

    /// When no write is called for. A wait whose end no watch would announce is an error, and so is tried again.
    fn finish(&mut self, copy: Option<&ObservedCopy>, wait: Option<&Problem>) -> Result<(), ReconcileError> {
        let retry = |problem: &Problem, next| Err(ReconcileError { problem: problem.clone(), next });
        match (copy, wait) {
            (Some(copy), Some(problem)) if !copy.is_managed() || self.contents.is_some() => retry(problem, RETRY_SOON),
            (Some(copy), Some(problem)) if problem.code == Code::WaitingForRemoval && !copy.terminating => {
                retry(problem, AWAIT_COPIES)
            }
            (Some(copy), _) if copy.is_managed() => Ok(()),
            _ => {
                self.last.applied = None;
                self.last.confirmed_gone = self.object.is_some_and(|object| object.meta.is_deleting());
                Ok(())
            }
        }
    }

    /// Pods that start before their ConfigMaps and Secrets are written would test the old ones.
    fn await_config(&self, desired: &DesiredCopy, copy: Option<&ObservedCopy>) -> Result<(), ReconcileError> {
        let (context, fleet) = (self.context, self.context.fleet());
        let Some((object, member)) = self.object.zip(fleet.member(self.member.name())) else { return Ok(()) };
        let starts_pods = desired.body.pointer("/spec/template").is_some()
            && match copy {
                Some(copy) => copy.config_digest != config_digest_of(&desired.body),
                None => context.with_input(self.state, object, |input| matches!(input.staging, Staging::Staged(_))),
            };
        let is_due = |(type_name, name): &(String, String)| {
            let state = context.types.read().get(type_name).filter(|state| state.is_propagated).cloned()?;
            let config = state.objects.get(&Key::new(self.key.namespace(), name))?;
            Some(context.with_input(&state, &config, |input| {
                let target = context.cluster_input(&state, input, member, state.observe(member, &config));
                let step = next_step(input, &target, context.settings.adopts);
                target.desired == DesiredState::Undecided
                    || matches!(step, Step::Create(_) | Step::Claim | Step::Update(_))
            }))
        };
        if starts_pods && mounted(&desired.body).iter().any(|reference| is_due(reference) == Some(true)) {
            let problem = Problem::new(Code::Pending, "what its pods read is yet to be written");
            return Err(ReconcileError { problem, next: AWAIT_CONFIG });
        }
        Ok(())
    }

    fn count_repair(&self) -> Result<(), ReconcileError> {
        let applied = self.last.applied.or_else(|| self.object?.status.applied_in(self.member.name()));
        let Some(repairs) = self.repairs.filter(|_| applied.is_some()) else { return Ok(()) };
        repairs.allow(self.key).map_err(|pause| {
            let message =
                "something in that cluster keeps undoing our changes. If it is an autoscaler, set retainReplicas";
            ReconcileError { problem: Problem::new(Code::UpdateFailed, message), next: Action::Requeue(pause) }
        })
    }

    async fn execute(&mut self, step: Step, copy: Option<&ObservedCopy>) -> Result<Progress, RequestError> {
        let writer = CopyWriter { member: self.member, kind: &self.state.spec.target, key: self.key };
        match (step, copy) {
            (Step::Create(desired), _) => {
                let Some(json) = writer.create(&desired).await? else { return Ok(Progress::Finished) };
                let is_complete = parse(&json).is_ok_and(|created| desired.is_owned_after_post(&created));
                self.enqueue_contents();
                self.record(json, &desired, is_complete).await
            }
            (Step::Update(desired), Some(copy)) => {
                let Some(json) = writer.update(&desired, copy).await? else { return Ok(Progress::Finished) };
                if !copy.is_managed() {
                    self.inform(COPY_ADOPTED, "existed there, and is now managed. It will not be deleted").await;
                }
                self.record(json, &desired, true).await
            }
            (Step::Claim, Some(copy)) => {
                let reply = writer.claim(copy).await?;
                Ok(reply.map_or(Progress::Finished, |json| Progress::Changed(Some(self.cache(&json)))))
            }
            (Step::RemoveJobFinalizer, Some(copy)) => {
                // What was seen of an earlier Job must not count for this one once it can disappear.
                self.object.into_iter().for_each(|object| self.copies.job_ends.set(object, None));
                if writer.remove_job_finalizer(copy).await?.is_none() {
                    return Ok(Progress::Finished);
                }
                self.read().await.map(Progress::Changed)
            }
            (Step::Delete, Some(copy)) => {
                let options = self.object.and_then(|object| object.delete_options().ok()).unwrap_or_default();
                writer.delete(copy, options).await.map(|_| Progress::Finished)
            }
            (Step::Release(reason), Some(copy)) => {
                if let Some((_, reason)) = writer.release(copy).await?.zip(reason) {
                    self.inform(COPY_RELEASED, &format!("is left there, and is no longer managed: {reason}")).await;
                }
                Ok(Progress::Finished)
            }
            _ => Ok(Progress::Finished),
        }
    }

    /// Takes in the reply to a write of `sent`. If that `is_complete`, the copy needs no other.
    async fn record(
        &mut self,
        mut json: String,
        sent: &DesiredCopy,
        is_complete: bool,
    ) -> Result<Progress, RequestError> {
        let watched = &self.state.spec.target;
        if sent.kind(watched) != *watched {
            let Some(as_watched) = self.member.get(watched, self.key).await? else {
                return Ok(Progress::Changed(None));
            };
            json = as_watched;
        }
        let copy = self.cache(&json);
        if !copy.is_managed() {
            return Err(RequestError::Failed(format!("the cluster took the label {MANAGED} off what we wrote")));
        }
        self.last.confirmed_gone = false;
        self.last.applied = Some(if is_complete { sent.applied_digest(&copy) } else { Default::default() });
        Ok(if is_complete { Progress::Finished } else { Progress::Changed(Some(copy)) })
    }

    async fn fetch(&self) -> Result<Option<Arc<ObservedCopy>>, ReconcileError> {
        self.read().await.map_err(|error| self.error(Code::RetrievalFailed, &error))
    }

    async fn read(&self) -> Result<Option<Arc<ObservedCopy>>, RequestError> {
        Ok(self.member.get(&self.state.spec.target, self.key).await?.map(|json| self.cache(&json)))
    }

    fn cache(&self, json: &str) -> Arc<ObservedCopy> {
        let copy = self.copies.cache.read(json);
        if copy.is_managed() {
            self.copies.cache.offer(json, Arc::clone(&copy));
        }
        copy
    }

    async fn list_contents(&self, copy: &ObservedCopy) -> Result<Contents, ReconcileError> {
        let propagated = self.context.propagated_types().iter().map(|state| state.spec.target.clone()).collect();
        let contents = if self.state.spec.is_namespace() {
            contents::of_namespace((&self.context.host, self.member), (self.key, &copy.uid), propagated).await
        } else {
            contents::of_crd(self.member, self.key, propagated).await
        };
        contents.map_err(|error| ReconcileError {
            problem: Problem::new(Code::DeletionFailed, error_chain(&error)),
            next: RETRY_SOON,
        })
    }

    /// The objects in a new namespace may have been refused for the lack of it.
    fn enqueue_contents(&self) {
        let types = if self.state.spec.is_namespace() { self.context.propagated_types() } else { Vec::new() };
        for state in types {
            let Some(copies) = state.copies_in(self.member.name()) else { continue };
            state.objects.keys_in(self.key.name()).into_iter().for_each(|key| copies.queue.push(key, Priority::Resync));
        }
    }

    /// An Event on the federated object. `predicate` says what happened to the copy.
    async fn inform(&self, reason: &str, predicate: &str) {
        let (Some(object), spec) = (self.object, &self.state.spec) else { return };
        let message = format!("{}: {} {predicate}", self.member.name(), spec.target.describe(self.key));
        self.context.events.inform(&spec.federated.reference(&object.meta), reason, &message).await;
    }

    fn error(&self, code: Code, error: &RequestError) -> ReconcileError {
        let next = if matches!(error.code(), Some(400 | 422)) { RETRY_SELDOM } else { RETRY_SOON };
        ReconcileError { problem: Problem::new(code, presentable(&error.to_string(), &self.state.spec.target)), next }
    }
}
