//! Collects the removals that are due, has [`review`] judge them, and stores the result before it takes effect.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::queue::Priority;
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep, timeout};

use super::context::{Context, TypeState};
use crate::act::state::{remove_confirmations, store_recent_removals};
use crate::api::state::State;
use crate::api::{Key, Uid, kind};
use crate::client::{FORBIDDEN, parse};
use crate::observe::{Cache, Query};
use crate::plan::SyncState;
use crate::plan::deletion_guard::{GuardInput, GuardState, Removal, review};
use crate::plan::placement::Deletion;

/// Between two reviews, each of which reads every object.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// While any removal is due.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long a review waits for deletions that are still being checked, so that it counts them together.
const LONGEST_WAIT_FOR_CHECKS: Duration = Duration::from_secs(2);

struct DeletionGuard<'a> {
    context: &'a Context,
    stored: &'a Cache<State>,
    has_resumed: bool,
    /// Since when some deletion has been unchecked at every review.
    unchecked_since: Option<Instant>,
}

/// What is due to be deleted.
#[derive(Default)]
struct DueRemovals {
    removals: Vec<Removal>,
    objects: HashMap<Uid, (Arc<TypeState>, Key)>,
    has_unchecked_deletions: bool,
}

pub async fn run(context: &Context) {
    let (stored, needs_review) = (Cache::new(|json| parse(json).unwrap_or_default()), &context.removals.needs_review);
    let mut guard = DeletionGuard { context, stored: &stored, has_resumed: false, unchecked_since: None };
    let serve = async {
        loop {
            match guard.review().await {
                Ok(Reviewed::NothingDue) => needs_review.notified().await,
                Ok(Reviewed::SomeDue) => drop(timeout(LONGEST_INTERVAL, needs_review.notified()).await),
                Ok(Reviewed::TooEarly) => {}
                Err(error) => {
                    tracing::warn!("removals wait, since ConfigMap {} cannot be written: {error}", guard.key());
                    sleep(LONGEST_INTERVAL).await;
                }
            }
            sleep(SHORTEST_INTERVAL).await;
        }
    };
    let query = Query::one(&kind::CONFIG_MAP, &State::key(&context.options.namespace));
    tokio::join!(stored.follow(&context.host, &query, |_| needs_review.notify_one()), serve);
}

enum Reviewed {
    NothingDue,
    SomeDue,
    TooEarly,
}

impl DeletionGuard<'_> {
    fn key(&self) -> Key {
        State::key(&self.context.options.namespace)
    }

    async fn review(&mut self) -> Result<Reviewed, RequestError> {
        let (context, types) = (self.context, self.context.propagated_types());
        let is_starting = |state: SyncState| state == SyncState::Starting;
        if !context.fleet().is_listed
            || context.rollouts.is_starting()
            || is_starting(self.stored.sync_state())
            || types.iter().any(|state| is_starting(state.objects.sync_state()))
        {
            return Ok(Reviewed::TooEarly);
        }
        let stored = self.stored.get(&self.key()).unwrap_or_default();
        if !std::mem::replace(&mut self.has_resumed, true) {
            *context.removals.reviewed.write() = GuardState::resume(stored.recent_removals());
        }
        let due = DueRemovals::collect(context, &types);
        self.unchecked_since = due.has_unchecked_deletions.then(|| self.unchecked_since.unwrap_or_else(Instant::now));
        if self.unchecked_since.is_some_and(|since| since.elapsed() < LONGEST_WAIT_FOR_CHECKS) {
            return Ok(Reviewed::TooEarly);
        }

        let previous = context.removals.reviewed.read().clone();
        let input = GuardInput {
            due: &due.removals,
            is_complete: types.iter().all(|state| state.objects.is_known()),
            confirmations: &stored.confirmations(),
            awaits_more: due.has_unchecked_deletions,
            limit: context.options.max_removals,
            now: Timestamp::now(),
        };
        let next = review(&input, &previous);
        if next.has_new_removals(&previous) {
            self.store(&next).await?;
        }
        *context.removals.reviewed.write() = next.clone();
        announce(&due, &previous, &next);
        if !next.spent.is_empty() {
            self.stored
                .offer_reply(remove_confirmations(&context.host, &context.options.namespace, &next.spent).await?);
        }
        let is_idle = due.removals.is_empty() && !due.has_unchecked_deletions;
        Ok(if is_idle { Reviewed::NothingDue } else { Reviewed::SomeDue })
    }

    async fn store(&self, next: &GuardState) -> Result<(), RequestError> {
        match store_recent_removals(&self.context.host, &self.context.options.namespace, &next.recent).await {
            Err(error) if error.code() == FORBIDDEN => {
                tracing::warn!("a restart will forget the recent removals, since they cannot be stored: {error}");
                Ok(())
            }
            reply => reply.map(|reply| self.stored.offer_reply(reply)),
        }
    }
}

/// Queues the objects that have a new verdict, and logs each new pause.
fn announce(due: &DueRemovals, previous: &GuardState, next: &GuardState) {
    let changed = next.verdicts.iter().filter(|(copy, verdict)| previous.verdicts.get(copy) != Some(verdict));
    for (state, key) in changed.filter_map(|(copy, _)| due.objects.get(&copy.object)) {
        state.enqueue(key, Priority::New);
    }
    let known = previous.paused();
    for (cause, count) in next.paused().iter().filter(|(cause, _)| !known.contains_key(cause)) {
        let command = cause.confirm_command();
        tracing::warn!("the removal of copies in {cause} is paused, {count} so far: undo the change, or run {command}");
    }
}

impl DueRemovals {
    fn collect(context: &Context, types: &[Arc<TypeState>]) -> Self {
        let live = types.iter().filter(|state| state.objects.is_live());
        let objects: Vec<_> =
            live.flat_map(|state| state.objects.all().into_iter().map(move |it| (state, it))).collect();
        // The namespace controller deletes objects one at a time. Those that it has yet to reach count already.
        let with_namespace = objects.iter().filter(|(state, object)| state.deletion(object) == Deletion::WithNamespace);
        let deleted_namespaces: HashSet<_> = with_namespace.map(|(_, object)| &object.meta.namespace).collect();
        // The fleet and each namespace are read once, so that no change is counted for only some of its objects.
        let (fleet, mut views, mut due) = (context.fleet(), BTreeMap::new(), Self::default());
        for (state, object) in &objects {
            let namespace = &object.meta.namespace;
            let deletion = match state.deletion(object) {
                Deletion::Unchecked if deleted_namespaces.contains(namespace) => Deletion::WithNamespace,
                deletion => deletion,
            };
            due.has_unchecked_deletions |= state.has_unchecked_deletion(object);
            let view = views.entry(namespace).or_insert_with(|| context.namespace_view(namespace));
            let removals: Vec<_> = context.with_input_in(view, state, object, |input| {
                let members = fleet.members.iter();
                let removals = members.filter_map(|member| {
                    let causes = input.causes_of_removal(member.cluster(), deletion)?;
                    Removal::of(input, &member.name, &state.observe(member, object), causes)
                });
                removals.collect()
            });
            if !removals.is_empty() {
                due.objects.insert(object.meta.uid.clone(), (Arc::clone(state), object.meta.key()));
                due.removals.extend(removals);
            }
        }
        due
    }
}
