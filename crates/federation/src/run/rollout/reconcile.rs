//! One reconcile of one policy: read its record, plan, store the record, and only then queue the copies.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep_until};

use super::selection::NamespaceObjects;
use super::status::write_status;
use crate::act::revisions::RecordWriter;
use crate::api::revision::{Outcome, Record};
use crate::api::rollout::{Phase, PolicyStatus, RolloutPolicy, Strategy};
use crate::api::{Digest, Key};
use crate::observe::revisions::{self, RecordReader};
use crate::plan::rollout::{RolloutInput, Verdict, advance, obey};
use crate::plan::rollout_status::Edits;
use crate::plan::staging::{PolicyView, Stored};
use crate::plan::{SyncState, revision, rollout_status};
use crate::run::context::{Context, Outdated};

/// Edits that are no further apart become one revision, as those of one `kubectl apply` should.
const QUIET: Duration = Duration::from_secs(1);
/// Edits that never pause become a revision all the same.
const LONGEST_BATCH: Duration = Duration::from_secs(30);
/// Between two plans, so that the events of many copies share one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);

/// What is remembered of a policy between reconciles. Forgetting it costs reads, and the part of a soak that has passed.
pub struct Rollout {
    key: Key,
    /// `None` until the Secrets have been read, and after a write to them has failed.
    writer: Option<RecordWriter>,
    record: Option<Arc<Record>>,
    verdicts: BTreeMap<String, Verdict>,
    batch: Option<Batch>,
    planned: Option<Instant>,
}

/// Edits that are in no revision yet.
struct Batch {
    objects: BTreeMap<String, Digest>,
    first: Instant,
    last: Instant,
}

impl Rollout {
    pub fn new(key: Key) -> Self {
        Self { key, writer: None, record: None, verdicts: BTreeMap::new(), batch: None, planned: None }
    }

    pub async fn reconcile(&mut self, context: &Context) -> Action {
        if let Some(planned) = self.planned {
            sleep_until(planned + SHORTEST_INTERVAL).await;
        }
        let outcome = self.try_reconcile(context).await;
        self.planned = Some(Instant::now());
        let error = match outcome {
            Ok(action) => return action,
            Err(error) => error,
        };
        self.writer = None;
        if self.record.is_none() && *context.rollouts.listing.read() == SyncState::Live {
            context.rollouts.records.write().insert(self.key.clone(), Stored::Unreadable);
            context.enqueue_objects(Some(self.key.namespace()));
        }
        match context.rollouts.policies.get(&self.key) {
            Some(policy) => {
                let why = format!("its revisions cannot be read or stored: {error}");
                let status = rollout_status::stuck(&policy, Phase::StorageFailed, why, context.now());
                let _ = write_status(context, &policy, &status).await;
            }
            None => tracing::warn!("the revisions of the deleted RolloutPolicy {}: {error}", self.key),
        }
        Action::RETRY
    }

    async fn try_reconcile(&mut self, context: &Context) -> Result<Action, RequestError> {
        let (rollouts, listing) = (&context.rollouts, context.rollouts.listing.read().clone());
        if let SyncState::Failed(error) = listing {
            return rollouts.policies.get(&self.key).map_or(Ok(Action::AwaitChange), |_| Err(error));
        }
        // Taken before the caches are read, so that a later change is not missed.
        match rollouts.take_outdated(&self.key) {
            Some(Outdated::All) => self.verdicts.clear(),
            Some(Outdated::Some(clusters)) => self.verdicts.retain(|name, _| !clusters.contains(name)),
            None => {}
        }
        // Each of these queues the policy again when it changes.
        let mut view = rollouts.view(self.key.namespace());
        let Some(mut objects) = NamespaceObjects::read(context, self.key.namespace()).filter(|_| !view.is_starting)
        else {
            return Ok(Action::AwaitChange);
        };
        if self.writer.is_none() {
            self.load(context, &objects).await?;
            (view, objects) = match NamespaceObjects::read(context, self.key.namespace()) {
                Some(objects) => (rollouts.view(self.key.namespace()), objects),
                None => return Ok(Action::AwaitChange),
            };
        }
        if view.has_failed || view.records.iter().any(|(_, stored)| matches!(stored, Stored::Loading)) {
            return Ok(Action::Requeue(QUIET));
        }
        let action = match view.policy(&self.key) {
            Some(policy) => self.follow(context, policy, &view, &objects).await?,
            None => {
                let stays =
                    |record: &Record| revision::outlives_policy(record, &objects.selection(&view, &self.key, record));
                if !self.record.as_deref().is_some_and(stays) {
                    self.prune(None).await?;
                    self.publish(context, None);
                }
                Action::AwaitChange
            }
        };
        self.prune(self.record.clone().as_deref()).await?;
        Ok(action)
    }

    async fn load(&mut self, context: &Context, objects: &NamespaceObjects) -> Result<(), RequestError> {
        let (host, namespace) = (&context.host, &context.options.namespace);
        let names = revisions::list(host, namespace).await?.remove(&self.key).unwrap_or_default();
        let mut known = self.record.as_ref().map(|record| BTreeMap::clone(&record.specs)).unwrap_or_default();
        known.extend(objects.specs());
        let (record, version) = RecordReader { host, namespace, policy: &self.key }.read(&known).await?.unzip();
        self.writer = Some(RecordWriter {
            host: host.clone(),
            namespace: namespace.clone(),
            policy: self.key.clone(),
            names,
            version,
        });
        // A write that failed has not interrupted the soak.
        let is_known =
            record.as_ref().zip(self.record.as_ref()).is_some_and(|(read, own)| read.to_json() == own.to_json());
        if !is_known {
            self.publish(context, record);
        }
        Ok(())
    }

    async fn prune(&mut self, record: Option<&Record>) -> Result<(), RequestError> {
        match &mut self.writer {
            Some(writer) => writer.prune(record).await,
            None => Ok(()),
        }
    }

    async fn follow(
        &mut self,
        context: &Context,
        policy: &RolloutPolicy,
        view: &PolicyView,
        objects: &NamespaceObjects,
    ) -> Result<Action, RequestError> {
        let (now, request, key) = (context.now(), policy.request(), self.key.clone());
        let mut record = self.record.as_deref().cloned().unwrap_or_else(|| {
            // The keys of this hasher come from the operating system's random numbers.
            let salt = Digest::of(&RandomState::new().hash_one(()));
            // A request that is older than the record was meant for other revisions.
            Record { request: request.as_ref().map(|it| it.id.clone()).unwrap_or_default(), ..Record::new(now, salt) }
        });
        let (selection, digests) = (objects.selection(view, &key, &record), objects.digests(policy));
        revision::amend(&mut record, &selection);
        let (status, pause) = match policy.strategy() {
            Err(invalid) => (rollout_status::stuck(policy, Phase::InvalidSpec, invalid, now), None),
            Ok(strategy) => {
                request.iter().for_each(|request| obey(&mut record, request));
                let batching = self.time_left_in_batch(revision::has_edits(&record, &selection), &digests);
                if batching == Some(Duration::ZERO) {
                    revision::add(&mut record, &selection, strategy.history_limit, now);
                    self.batch = None;
                }
                let edits = match &self.batch {
                    Some(_) => Edits::Due,
                    None => selection.invalid_object().map_or(Edits::None, Edits::Invalid),
                };
                let (status, pause) = self.plan(context, (policy, strategy), objects, &mut record, edits);
                (status, pause.into_iter().chain(batching.filter(|left| !left.is_zero())).min())
            }
        };
        let stored = self.record.clone();
        if let Some(writer) = &mut self.writer
            && stored.as_ref().is_none_or(|stored| stored.to_json() != record.to_json())
        {
            writer.store(&record, stored.as_deref()).await?;
        }
        self.publish(context, Some(record));
        let written = write_status(context, policy, &PolicyStatus { observed_objects: digests, ..status }).await;
        Ok(match (written, pause) {
            (Err(_), pause) => Action::Requeue(pause.unwrap_or(QUIET).min(QUIET)),
            (Ok(()), pause) => pause.map_or(Action::AwaitChange, Action::Requeue),
        })
    }

    fn time_left_in_batch(&mut self, has_edits: bool, objects: &BTreeMap<String, Digest>) -> Option<Duration> {
        self.batch.take_if(|_| !has_edits);
        let now = has_edits.then(Instant::now)?;
        let batch = self.batch.get_or_insert_with(|| Batch { objects: objects.clone(), first: now, last: now });
        if batch.objects != *objects {
            (batch.objects, batch.last) = (objects.clone(), now);
        }
        Some((batch.last + QUIET).min(batch.first + LONGEST_BATCH).saturating_duration_since(now))
    }

    /// Returns the status, and how soon to look again.
    fn plan(
        &mut self,
        context: &Context,
        (policy, strategy): (&RolloutPolicy, &Strategy),
        objects: &NamespaceObjects,
        record: &mut Record,
        edits: Edits,
    ) -> (PolicyStatus, Option<Duration>) {
        let mut verdicts = BTreeMap::new();
        for member in objects.fleet.members.iter().filter(|_| record.outcome() == Outcome::Progressing) {
            let verdict = match record.trials.contains_key(&member.name) {
                true => {
                    let known = self.verdicts.entry(member.name.clone());
                    Some(known.or_insert_with(|| objects.verdict(context, record, member)).clone())
                }
                false => objects.obstacle(context, record, member),
            };
            verdicts.extend(verdict.map(|verdict| (member.name.clone(), verdict)));
        }
        self.verdicts.retain(|name, _| record.trials.contains_key(name));
        let members: Vec<_> = objects.fleet.members.iter().map(|member| member.cluster()).collect();
        let input = RolloutInput { strategy, members: &members, verdicts: &verdicts, now: context.now() };
        let trials = record.trials.len();
        let plan = advance(record, &input);
        let pause = plan.next_check.map(|time| time.duration_since(input.now).unsigned_abs());
        // A cluster in which the revision changes nothing has no event that would bring its verdict.
        let pause = if record.trials.len() > trials { Some(Duration::ZERO) } else { pause };
        (rollout_status::status(policy, record, &input, &plan, edits), pause)
    }

    /// Lets the copies follow a record that is stored.
    fn publish(&mut self, context: &Context, record: Option<Record>) {
        let (new, namespace) = (record.map(Arc::new), self.key.namespace());
        let old = std::mem::replace(&mut self.record, new.clone());
        match &new {
            Some(record) => {
                context.rollouts.records.write().insert(self.key.clone(), Stored::Loaded(Arc::clone(record)))
            }
            None => context.rollouts.records.write().remove(&self.key),
        };
        let summary =
            |it: &Record| (it.stable, it.outcome(), it.revisions.iter().map(|it| it.index).collect::<Vec<_>>());
        if let (Some(old), Some(new)) = (&old, &new) {
            enqueue_moved(context, namespace, old, new);
        }
        if old.as_deref().map(summary) != new.as_deref().map(summary) || new.is_none() {
            self.verdicts.clear();
            context.enqueue_objects(Some(namespace));
            if old.is_some() {
                // Another policy may select what this one has let go.
                context.rollouts.resync(Some(namespace));
            }
        }
    }
}

/// Queues the copies in each cluster that has another position, first those that it changes.
fn enqueue_moved(context: &Context, namespace: &str, old: &Record, new: &Record) {
    let fleet = context.fleet();
    let names = fleet.members.iter().map(|member| member.name.as_str());
    let moved: Vec<_> = names.filter(|name| old.position(name) != new.position(name)).collect();
    for state in context.propagated_types().iter().filter(|_| !moved.is_empty()) {
        for object in state.objects.keys_in(namespace).iter().filter_map(|key| state.objects.get(key)) {
            let (key, uid) = (object.meta.key(), &object.meta.uid);
            for (name, copies) in moved.iter().filter_map(|name| Some((name, state.copies_in(name)?))) {
                let is_changed =
                    old.entry(old.position(name).revision, uid) != new.entry(new.position(name).revision, uid);
                copies.queue.push(key.clone(), if is_changed { Priority::Edited } else { Priority::Resync });
            }
            state.enqueue_status(&key);
            context.preferences.enqueue(&key);
        }
    }
}
