//! One turn of a lane: plan a step, take it, and go on until the copy needs no more.
//!
//! Every write is conditional on the copy being what the plan saw. After a conflict the copy is read directly and the
//! plan is made again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::RequestError;

use super::Lane;
use crate::api::federated::Federated;
use crate::api::status::{Code, Fault, Receipt};
use crate::api::{Key, Kind, MANAGED, kind};
use crate::plan::fields::{as_merge_patch, claim};
use crate::plan::message::presentable;
use crate::plan::render::Desired;
use crate::plan::report::Memo;
use crate::plan::step::{Live, Step, step};
use crate::run::propagator::Propagator;
use crate::run::world::World;
use crate::server::{CONFLICT, NOT_FOUND, Written, parse};

/// Adoption takes four: a create that fails, a claim, an update, and the look that finds nothing left.
const MOST_STEPS: usize = 8;
const RETRY_SOON: Action = Action::backoff(Duration::from_millis(200), Duration::from_secs(30));
/// For a request that the member has judged and found invalid. An edit to the object is tried at once regardless.
const RETRY_SELDOM: Action = Action::backoff(Duration::from_secs(5), Duration::from_secs(300));

/// Refusals that are about server-side apply and not about the object: a field that this member's version lacks, a
/// repeated name in a list, or a default that must go when the strategy changes.
const CANNOT_APPLY: [&str; 4] =
    ["failed to create typed", "failed to convert", "rollingUpdate: Forbidden", "only allowed for updateStrategy"];

pub struct Errand<'a> {
    pub world: &'a World,
    pub propagator: &'a Propagator,
    pub lane: &'a Lane,
    /// `None` for a copy whose federated object is gone.
    pub object: Option<&'a Federated>,
    pub target: Key,
    pub memo: Memo,
    pub is_edit: bool,
}

pub struct Setback {
    pub fault: Fault,
    pub next: Action,
}

enum Progress {
    Finished,
    /// The copy as it now is.
    Made(Option<Arc<Live>>),
}

impl Errand<'_> {
    pub async fn run(&mut self) -> Result<(), Setback> {
        let mut live = self.lane.copies.get(&self.target);
        if live.is_none() && self.distrusts_absence() {
            live = self.fetch().await?;
        }
        for _ in 0..MOST_STEPS {
            let step = self.plan(live.as_deref());
            let (failed, timed_out) = match &step {
                Step::Create(_) => (Code::CreationFailed, Code::CreationTimedOut),
                Step::Delete => (Code::DeletionFailed, Code::DeletionTimedOut),
                Step::Unlabel => (Code::LabelRemovalFailed, Code::LabelRemovalTimedOut),
                Step::Claim | Step::Update(_) => (Code::UpdateFailed, Code::UpdateTimedOut),
                // An object without our label is not watched, so we must come back and look.
                Step::Wait(fault) if live.as_ref().is_some_and(|live| !live.is_ours()) => {
                    return Err(Setback { fault: fault.clone(), next: RETRY_SOON });
                }
                Step::Rest | Step::Wait(_) => {
                    if live.is_none_or(|live| !live.is_ours()) {
                        self.memo.receipt = None;
                        self.memo.confirmed_gone = self.object.is_some_and(|object| object.meta.is_deleting());
                    }
                    return Ok(());
                }
            };
            self.limit_repairs(&step)?;
            let is_stale =
                |error: &RequestError| error.code() == CONFLICT || error.code() == NOT_FOUND && live.is_some();
            let started = Instant::now();
            let taken = self.take(step, live.as_deref()).await;
            live = match taken.inspect(|_| self.world.pace.note_copy(started.elapsed())) {
                Ok(Progress::Finished) => return Ok(()),
                Ok(Progress::Made(live)) => live,
                Err(error) if is_stale(&error) => match self.fetch().await? {
                    fresh if fresh == live => return Err(self.setback(failed, &error)),
                    fresh => fresh,
                },
                Err(error @ RequestError::TimedOut(_)) => return Err(self.setback(timed_out, &error)),
                Err(error) => return Err(self.setback(failed, &error)),
            };
        }
        Err(Setback {
            fault: Fault::new(Code::UpdateFailed, "the copy keeps changing between our writes"),
            next: RETRY_SOON,
        })
    }

    /// Whether to ask the member before believing that it has no such object.
    fn distrusts_absence(&self) -> bool {
        let Some(object) = self.object else { return false };
        let stored = object.status.entry(self.lane.server.name()).map(|entry| entry.status.clone());
        let last = self.memo.failure.as_ref().map(|failure| failure.1.code.to_string()).or(stored);
        let was_foreign =
            [Code::AlreadyExists, Code::ManagedLabelFalse].iter().any(|code| last == Some(code.to_string()));
        if object.meta.is_deleting() { !self.memo.confirmed_gone } else { was_foreign }
    }

    fn receipt(&self) -> Option<Receipt> {
        self.memo.receipt.or_else(|| self.object?.status.receipt(self.lane.server.name()))
    }

    fn plan(&self, live: Option<&Live>) -> Step {
        let Some(object) = self.object else {
            return if live.is_some_and(Live::is_ours) { Step::Unlabel } else { Step::Rest };
        };
        let fleet = self.world.fleet();
        let Some(member) = fleet.member(self.lane.server.name()) else { return Step::Rest };
        self.world.with_situation(self.propagator, object, |situation| {
            let want = self.world.brake.restrain(self.world, situation.want(member.cluster()), live.is_some());
            step(situation, member.cluster(), &want, live, self.receipt(), self.world.settings.adopts)
        })
    }

    fn limit_repairs(&self, step: &Step) -> Result<(), Setback> {
        if self.is_edit || self.receipt().is_none() || !matches!(step, Step::Create(_) | Step::Update(_)) {
            return Ok(());
        }
        self.lane.allow_repair(&self.target).map_err(|pause| {
            let message =
                "something in that cluster keeps undoing our changes. If it is an autoscaler, set retainReplicas";
            Setback { fault: Fault::new(Code::UpdateFailed, message), next: Action::Requeue(pause) }
        })
    }

    async fn take(&mut self, step: Step, live: Option<&Live>) -> Result<Progress, RequestError> {
        let (server, kind, key) = (&self.lane.server, &self.propagator.spec.target, &self.target.clone());
        match (step, live) {
            (Step::Create(desired), _) => {
                let reply = server.create(&self.kind_of(&desired), key, &desired.body).await?;
                let is_owned = reply
                    .as_deref()
                    .and_then(|json| parse(json).ok())
                    .is_some_and(|created| desired.is_owned_after_post(&created));
                self.wake_contents();
                self.record(reply, Some(&desired).filter(|_| is_owned), &desired).await
            }
            (Step::Update(desired), Some(live)) => {
                let reply = self.update(&desired, live).await?;
                self.record(reply, Some(&desired), &desired).await
            }
            (Step::Claim, Some(_)) => {
                let Some(object) = server.get_value(kind, key).await? else { return Ok(Progress::Made(None)) };
                // The object may have lost our label since the plan was made.
                let fresh = self.absorb(&object.to_string());
                if live.is_some_and(|live| live.resource_version != fresh.resource_version) {
                    return Ok(Progress::Made(Some(fresh)));
                }
                let reply = server.merge("take over the fields of", kind, key, &claim(&object)).await?;
                Ok(reply.map_or(Progress::Finished, |json| Progress::Made(Some(self.absorb(&json)))))
            }
            (Step::Delete, Some(live)) if !self.is_hosts_namespace(live).await? => {
                let options = self.object.and_then(|object| object.delete_options().ok()).unwrap_or_default();
                server.delete(kind, key, (&live.uid, &live.resource_version), options).await?;
                Ok(Progress::Finished)
            }
            (Step::Delete | Step::Unlabel, Some(live)) => {
                let patch = json!({"metadata": {"resourceVersion": live.resource_version, "labels": {MANAGED: null}}});
                server.merge("unlabel", kind, key, &patch).await?;
                Ok(Progress::Finished)
            }
            _ => Ok(Progress::Finished),
        }
    }

    async fn update(&self, desired: &Desired, live: &Live) -> Written {
        let (server, kind, body) = (&self.lane.server, self.kind_of(desired), desired.over(live));
        match server.apply(&kind, &self.target, &body).await {
            Err(error) if CANNOT_APPLY.iter().any(|words| error.to_string().contains(words)) => {
                let object = server.get_value(&kind, &self.target).await?.unwrap_or_default();
                server.merge("update", &kind, &self.target, &as_merge_patch(&object, body)).await
            }
            reply => reply,
        }
    }

    /// Takes in the reply to a write of `sent`. The copy needs no other write if it `fulfils` that.
    async fn record(
        &mut self,
        reply: Option<String>,
        fulfils: Option<&Desired>,
        sent: &Desired,
    ) -> Result<Progress, RequestError> {
        let Some(mut json) = reply else { return Ok(Progress::Finished) };
        let watched = &self.propagator.spec.target;
        if self.kind_of(sent) != *watched {
            let Some(as_watched) = self.lane.server.get(watched, &self.target).await? else {
                return Ok(Progress::Made(None));
            };
            json = as_watched;
        }
        let live = self.absorb(&json);
        if !live.is_ours() {
            return Err(RequestError::Failed(format!("the cluster took the label {MANAGED} off what we wrote")));
        }
        self.memo.receipt = Some(fulfils.map(|desired| desired.receipt(&live)).unwrap_or_default());
        Ok(if fulfils.is_some() { Progress::Finished } else { Progress::Made(Some(live)) })
    }

    async fn fetch(&self) -> Result<Option<Arc<Live>>, Setback> {
        let reply = self.lane.server.get(&self.propagator.spec.target, &self.target).await;
        Ok(reply.map_err(|error| self.setback(Code::RetrievalFailed, &error))?.map(|json| self.absorb(&json)))
    }

    fn absorb(&self, json: &str) -> Arc<Live> {
        let live = self.lane.copies.read(json);
        if live.is_ours() {
            self.lane.copies.offer(json, Arc::clone(&live));
        }
        live
    }

    fn kind_of(&self, desired: &Desired) -> Kind {
        self.propagator.spec.target.at(desired.body.get("apiVersion").and_then(Value::as_str).unwrap_or_default())
    }

    /// Where the host is a member too, that namespace holds the federated objects themselves.
    async fn is_hosts_namespace(&self, live: &Live) -> Result<bool, RequestError> {
        if !self.propagator.spec.is_namespace() {
            return Ok(false);
        }
        let namespace = self.world.host.get(&kind::NAMESPACE, &self.target).await?;
        Ok(namespace.is_some_and(|json| Live::parse(&json, false).uid == live.uid))
    }

    /// The contents of a new namespace may have been refused for the lack of it.
    fn wake_contents(&self) {
        let propagators = if self.propagator.spec.is_namespace() { self.world.propagators() } else { Vec::new() };
        for propagator in propagators {
            let Some(lane) = propagator.lane(self.lane.server.name()) else { continue };
            propagator
                .objects
                .keys_in(self.target.name())
                .into_iter()
                .for_each(|key| lane.queue.push(key, Priority::Resync));
        }
    }

    fn setback(&self, code: Code, error: &RequestError) -> Setback {
        let next = if matches!(error.code(), Some(400 | 422)) { RETRY_SELDOM } else { RETRY_SOON };
        Setback { fault: Fault::new(code, presentable(&error.to_string(), &self.propagator.spec.target)), next }
    }
}
