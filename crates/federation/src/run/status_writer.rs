//! The statuses and Events of one type's objects, and the end of their deletion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stanchion_control::queue::{Action, Priority, WorkItem};
use stanchion_control::write::RequestError;
use tokio::time::Instant;

use super::context::{Context, TypeState};
use crate::api::federated::Federated;
use crate::api::status::Status;
use crate::api::{Key, Kind, SYNC_FINALIZER};
use crate::client::{CONFLICT, NOT_FOUND, parse};
use crate::observe::{Cache, Change};
use crate::plan::events::{Warning, warnings};
use crate::plan::outcome::is_pending;
use crate::plan::report::{Policy, Report, collected_statuses, report};

const WORKERS: usize = 4;
/// How long a status waits for a slow cluster before it is written with that cluster as Pending.
const GRACE: Duration = Duration::from_secs(3);
/// KubeFed's CRD prunes our fields. It takes a moment to upgrade, and for good if we may not.
const REWRITES: u32 = 5;
/// How often a FederatedNamespace that is being deleted looks whether the copies in it have gone.
const CONTENTS_POLL: Duration = Duration::from_millis(500);

struct StatusWriter<'a> {
    context: &'a Context,
    state: &'a TypeState,
    policy: Policy,
    /// The objects, such as FederatedServiceStatus, into which the copies' statuses are collected.
    collection: Option<(&'a Kind, Cache<Value>)>,
    waits: Mutex<HashMap<Key, Wait>>,
}

/// A status that waits for work in some cluster.
#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    /// How many of the fleet's members have been seen to be done.
    done: usize,
}

pub async fn run(context: &Context, state: &TypeState) {
    let (spec, settings) = (&state.spec, &context.settings);
    let collection = spec.status_type.as_ref().filter(|_| spec.collects_status());
    let inlines_status = spec.collects_status() && (settings.collects_raw_status || collection.is_none());
    let collected = |json: &str| parse::<Value>(json).ok().and_then(|object| object.get("clusterStatus").cloned());
    let writer = StatusWriter {
        context,
        state,
        policy: Policy { adopts: settings.adopts, inlines_status },
        collection: collection.map(|kind| (kind, Cache::new(move |json| collected(json).unwrap_or(json!([]))))),
        waits: Mutex::default(),
    };
    let name = format!("fed/{}/statuses", spec.target.qualified());
    let serve = state.statuses.serve(&name, WORKERS, &context.telemetry, |item| writer.reconcile(item));
    tokio::join!(writer.follow_collection(), serve);
}

impl StatusWriter<'_> {
    async fn follow_collection(&self) {
        let Self { context, state, .. } = self;
        let Some((kind, cache)) = self.collection.as_ref().filter(|_| state.is_propagated) else { return };
        let on_change = |change: Change<Value>| match change {
            Change::Object { key, .. } => state.enqueue_status(key),
            Change::Everything => state.objects.keys().iter().for_each(|key| state.enqueue_status(key)),
        };
        cache.follow(&context.host, &context.in_scope(kind), on_change).await;
    }

    async fn reconcile(&self, WorkItem { key, priority, failures }: WorkItem<Key>) -> Action {
        let Self { context, state, .. } = self;
        if priority != Priority::Edited {
            context.status_throttle.wait_for_gap().await;
        }
        let _room = context.host.reserve(state.size_of(&key)).await;
        let Some(object) = state.objects.get(&key).filter(|_| state.objects.is_live()) else {
            self.forget(&key);
            return Action::AwaitChange;
        };
        let polls = state.spec.is_namespace() && object.meta.is_deleting() && object.has_sync_finalizer();
        // A deletion can finish while a cluster is pending, if it is abandoned.
        if !object.meta.is_deleting()
            && self.awaits_a_member(&object)
            && let Some(left) = self.grace_left(&key)
        {
            return Action::Requeue(left);
        }
        let (report, collected) = self.plan(&object);
        if report.is_provisional
            && !report.is_finished
            && let Some(left) = self.grace_left(&key)
        {
            return Action::Requeue(left);
        }
        self.forget(&key);

        let written = if report.is_finished {
            self.remove_finalizer(&object).await.map(|()| true)
        } else {
            let status = self.write(&object, &report.status, failures == 0).await;
            self.write_collected(&object, collected).await.and(status)
        };
        match written {
            Ok(false) if failures < REWRITES => {
                state.crd_outdated.notify_one();
                Action::RETRY
            }
            Ok(true) if polls => Action::Requeue(CONTENTS_POLL),
            Ok(false) if polls => Action::RETRY,
            Ok(_) => Action::AwaitChange,
            Err(error) => {
                if failures == 0 && ![CONFLICT, NOT_FOUND].contains(&error.code()) {
                    tracing::warn!("cannot update {}: {error}", state.spec.federated.describe(&key));
                }
                Action::RETRY
            }
        }
    }

    fn forget(&self, key: &Key) {
        self.state.status_priorities.lock().remove(key);
        self.waits.lock().remove(key);
    }

    fn grace_left(&self, key: &Key) -> Option<Duration> {
        let since = self.waits.lock().entry(key.clone()).or_insert(Wait { since: Instant::now(), done: 0 }).since;
        GRACE.checked_sub(since.elapsed()).filter(|left| !left.is_zero())
    }

    /// Each member that finishes queues the status. Planning it whole each time would take the square of their number.
    fn awaits_a_member(&self, object: &Arc<Federated>) -> bool {
        let Self { context, state, .. } = self;
        let (key, fleet) = (object.meta.key(), context.fleet());
        let Some(Wait { since, done }) = self.waits.lock().get(&key).copied() else { return false };
        let pending = context.with_input(state, object, |input| {
            fleet.members.iter().enumerate().skip(done).find(|(_, member)| {
                let target = context.cluster_input(state, input, member, state.observe(member, object));
                is_pending(input, &target, self.policy.adopts)
            })
        });
        pending.inspect(|(done, _)| _ = self.waits.lock().insert(key, Wait { since, done: *done })).is_some()
    }

    /// Also returns the copies' statuses, if they are collected apart and are known.
    fn plan(&self, object: &Arc<Federated>) -> (Report, Option<Value>) {
        let Self { context, state, .. } = self;
        let fleet = context.fleet();
        context.with_input(state, object, |input| {
            let target = |member| context.cluster_input(state, input, member, state.observe(member, object));
            let targets: Vec<_> = fleet.members.iter().map(target).collect();
            let report = report(input, &targets, self.policy, state.intake_problems.get(object), Timestamp::now());
            (
                report,
                self.collection
                    .as_ref()
                    .and_then(|(_, cache)| collected_statuses(&targets, cache.get(&object.meta.key()).as_deref())),
            )
        })
    }

    async fn remove_finalizer(&self, object: &Federated) -> Result<(), RequestError> {
        if object.has_sync_finalizer() {
            self.context.host.set_finalizer(&self.state.spec.federated, &object.meta, SYNC_FINALIZER, false).await?;
        }
        Ok(())
    }

    /// Returns whether the host kept all of it.
    async fn write(&self, object: &Federated, status: &Status, is_first_try: bool) -> Result<bool, RequestError> {
        let Self { context, state, .. } = self;
        if object.status == *status {
            return Ok(true);
        }
        let kind = &state.spec.federated;
        // The status records that they were sent, so they go first: a crash may repeat one, but loses none.
        for Warning { reason, message } in warnings(object, status).into_iter().filter(|_| is_first_try) {
            context.events.warn(&kind.reference(&object.meta), &reason, &message).await;
        }
        let Some(json) = context.host.set_status(kind, &object.meta, status).await? else { return Ok(true) };
        let stored = state.objects.read(&json);
        let is_whole = stored.status == *status;
        // An edit that came with the reply must come through the watch, which announces it.
        if (stored.meta.generation, &stored.meta.annotations, &stored.meta.labels, stored.has_sync_finalizer())
            == (object.meta.generation, &object.meta.annotations, &object.meta.labels, object.has_sync_finalizer())
        {
            state.objects.offer(&json, stored);
        }
        if state.spec.is_job() && is_whole {
            state.enqueue_copies(&object.meta.key(), Priority::New);
        }
        Ok(is_whole)
    }

    async fn write_collected(&self, object: &Federated, collected: Option<Value>) -> Result<(), RequestError> {
        let (Some((kind, cache)), Some(collected)) = (&self.collection, collected) else { return Ok(()) };
        let key = object.meta.key();
        if cache.is_live() && cache.get(&key).as_deref() != Some(&collected) {
            let owner = self.state.spec.federated.as_owner(&object.meta);
            let fields = json!({"metadata": {"ownerReferences": owner}, "clusterStatus": collected});
            cache.offer_reply(self.context.host.upsert(kind, &key, fields).await?);
        }
        Ok(())
    }
}
