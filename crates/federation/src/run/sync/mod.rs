//! One type in one cluster: a watch on its copies, and a queue of its own.

mod diagnosis;
mod reconcile;
mod repairs;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use stanchion_control::queue::{Action, Priority, WorkItem};
use stanchion_control::task::Task;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::context::{Context, CopyState, TypeState};
use crate::api::{Key, MANAGED};
use crate::client::ApiClient;
use crate::observe::{Change, Query};
use crate::plan::copy::{LastSync, ObservedCopy};
use crate::plan::{SyncState, job};
use reconcile::CopyReconcile;
use repairs::RepairLimiter;

pub fn start(context: &Arc<Context>, state: &Arc<TypeState>, member: &ApiClient) -> (Arc<CopyState>, Task) {
    let copies = Arc::new(CopyState::new(&state.spec));
    let sync = ClusterSync {
        context: Arc::clone(context),
        state: Arc::clone(state),
        member: member.clone(),
        copies: Arc::clone(&copies),
        repairs: RepairLimiter::new(),
        watch_changed: Notify::new(),
    };
    (copies, Task::spawn(async move { sync.run().await }))
}

struct ClusterSync {
    context: Arc<Context>,
    state: Arc<TypeState>,
    member: ApiClient,
    copies: Arc<CopyState>,
    repairs: RepairLimiter,
    watch_changed: Notify,
}

impl ClusterSync {
    async fn run(&self) {
        let Self { context, state, copies, .. } = self;
        let query = Query { labels: Some(format!("{MANAGED}=true")), ..context.in_scope(&state.spec.target) };
        let name = format!("fed/{}/copies", state.spec.target.qualified());
        tokio::join!(
            copies.cache.follow(&self.member, &query, |change| self.on_change(change)),
            copies.queue.serve(&name, context.settings.workers, &context.telemetry, |item| self.reconcile(item)),
            self.serve_diagnoses(),
            self.report_lasting_failures(),
        );
    }

    /// This task ends when the member is found to be down. So a watch that goes on failing has a cause of its own.
    async fn report_lasting_failures(&self) {
        let Self { context, state, copies, .. } = self;
        let check = context.settings.health;
        let probes = (check.period + check.timeout * 2).saturating_mul(check.failure_threshold.saturating_add(1));
        loop {
            self.watch_changed.notified().await;
            let recovery = async {
                while matches!(copies.cache.sync_state(), SyncState::Failed(_)) {
                    self.watch_changed.notified().await;
                }
            };
            let fails_alone = timeout(probes, recovery).await.is_err();
            copies.fails_alone.store(fails_alone, Ordering::Relaxed);
            if fails_alone {
                state.objects.keys().iter().for_each(|key| state.enqueue_status(key));
                context.rollouts.resync(None);
            }
        }
    }

    fn on_change(&self, change: Change<ObservedCopy>) {
        let Self { context, state, copies, .. } = self;
        let Change::Object { key, old, new } = change else {
            for key in state.objects.keys() {
                state.enqueue_status(&key);
                copies.queue.push(key, Priority::Resync);
            }
            copies.resync_copies(&state.spec);
            let is_unhealthy = |key: &Key| copies.cache.get(key).is_some_and(|copy| copy.pod_selector.is_some());
            copies
                .cache
                .keys()
                .into_iter()
                .filter(is_unhealthy)
                .for_each(|key| copies.undiagnosed.push(key, Priority::Resync));
            self.watch_changed.notify_one();
            context.rollouts.resync(None);
            return context.preferences.resync(None);
        };
        // A reply may have brought the change already, and then old and new are the same.
        if new.or(old).is_some_and(|copy| copy.pod_selector.is_some()) {
            copies.undiagnosed.push(key.clone(), Priority::New);
        }
        let key = state.spec.federated_key(key);
        if let Some(object) = state.objects.get(&key).filter(|_| state.spec.is_job()) {
            copies.job_ends.set(&object, job::end_of(old, new));
        }
        let differs =
            |differs: fn(&ObservedCopy, &ObservedCopy) -> bool| old.zip(new).is_none_or(|(old, new)| differs(new, old));
        if differs(ObservedCopy::differs_from) {
            copies.queue.push(key.clone(), Priority::New);
        }
        if differs(|new, old| {
            (&new.status, new.is_finished_job, &new.health) != (&old.status, old.is_finished_job, &old.health)
        }) {
            state.enqueue_status(&key);
            context.rollouts.note_copy(key.namespace(), self.member.name());
        }
        if differs(|new, old| (new.replicas, new.ready_replicas) != (old.replicas, old.ready_replicas)) {
            context.preferences.enqueue(&key);
        }
    }

    async fn reconcile(&self, WorkItem { key, priority, .. }: WorkItem<Key>) -> Action {
        let Self { context, state, member, copies, repairs, .. } = self;
        let Some(target) = state.spec.target_key(&key) else { return Action::AwaitChange };
        let _room = member.reserve(state.size_of(&key)).await;
        let object = state.objects.get(&key);
        let awaits_finalizer = object.as_ref().is_some_and(|object| state.lacks_finalizer(object));
        if !state.objects.is_live() || !copies.cache.is_live() || awaits_finalizer && !member.writer().is_dry_run() {
            return Action::AwaitChange;
        }
        let mut reconcile = CopyReconcile {
            context,
            state,
            member,
            copies,
            // An edit is no repair.
            repairs: Some(repairs).filter(|_| priority != Priority::Edited),
            object: object.as_ref(),
            key: &target,
            last: object.as_ref().map(|object| copies.last_sync(object)).unwrap_or_default(),
            contents: None,
        };
        let error = reconcile.run().await.err();
        let next = error.as_ref().map_or(Action::AwaitChange, |error| error.next);

        let Some(object) = &object else {
            if let Some(error) = error {
                let copy = state.spec.target.describe(&target);
                tracing::warn!("{}: cannot take our label off {copy}: {}", member.name(), error.problem.message);
            }
            copies.last_syncs.remove(&key);
            copies.job_ends.remove(&key);
            return next;
        };
        let failure = error.map(|error| Box::new((object.meta.generation, error.problem)));
        let last = LastSync { failure, ..reconcile.last };
        copies.last_syncs.set(object, Some(last).filter(|last| *last != LastSync::default()));
        // The watch will not announce what a reply has already brought.
        state.enqueue_status(&key);
        context.preferences.enqueue(&key);
        context.rollouts.note_copy(key.namespace(), member.name());
        next
    }
}
