//! The leader's loop: plan whenever anything changes, and carry the plan out without waiting for any one part of it.
//!
//! It keeps only timers and counts in memory. If it is killed at any point, the next leader reads the cloud and the
//! nodes and goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Fuse, FusedFuture, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep, timeout};

use super::environment::{Environment, Event};
use super::poll::{self, PollSchedule};
use crate::cloud::{CloudError, ErrorKind};
use crate::picture::{Address, Inventory, ServerId};
use crate::plan::{Attempt, Move, NodePatch, Picture, PlanConfig, plan};
use crate::record::{Intent, Record};

/// Backoffs end without any event, so the loop also plans at this interval.
const TICK: Duration = Duration::from_millis(250);
/// A write is not repeated for this long, unless the node changes.
const PATCH_REPEAT_DELAY: Duration = Duration::from_secs(10);
const CLAIM_ATTEMPTS: usize = 3;
const CLAIM_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a leader that is asked to stop goes on with the moves that it has begun.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps the addresses on healthy nodes until `stop` resolves. `record` is the previous leader's.
pub async fn reconcile(
    environment: &impl Environment,
    config: &PlanConfig,
    record: Record,
    stop: impl Future<Output = ()>,
) {
    let mut reconciler = Reconciler {
        environment,
        config,
        record,
        inventory: None,
        cloud_error: None,
        schedule: PollSchedule::new(),
        listing: Fuse::terminated(),
        attempts: BTreeMap::new(),
        backoffs: BTreeMap::new(),
        sent_patches: BTreeMap::new(),
        in_progress: FuturesUnordered::new(),
        is_stopping: false,
    };
    let mut stop = pin!(stop);
    loop {
        reconciler.plan_and_act();
        tokio::select! {
            biased;
            () = &mut stop => break,
            () = reconciler.next_event() => {}
        }
    }
    reconciler.is_stopping = true;
    let finish = async {
        while !reconciler.in_progress.is_empty() {
            reconciler.next_event().await;
            reconciler.plan_and_act();
        }
    };
    let _ = timeout(SHUTDOWN_TIMEOUT, finish).await;
}

struct Reconciler<'a, E> {
    environment: &'a E,
    config: &'a PlanConfig,
    record: Record,
    /// The last that was read whole, with our own moves since. A failed listing does not stop a failover.
    inventory: Option<Inventory>,
    cloud_error: Option<String>,
    schedule: PollSchedule,
    listing: Fuse<LocalBoxFuture<'a, Result<Inventory, CloudError>>>,
    attempts: BTreeMap<String, Attempt>,
    /// By address: how often in a row its move has failed, and when it may be tried again.
    backoffs: BTreeMap<String, (u32, Instant)>,
    sent_patches: BTreeMap<String, (NodePatch, Instant)>,
    in_progress: FuturesUnordered<LocalBoxFuture<'a, Option<FinishedMove>>>,
    is_stopping: bool,
}

struct FinishedMove {
    planned: Move,
    took: Duration,
    outcome: Result<MoveOutcome, CloudError>,
}

enum MoveOutcome {
    Assigned,
    /// Somebody moved the address since the last listing, to this server or to none. It was left there.
    FoundOn(Option<ServerId>),
}

impl<E: Environment> Reconciler<'_, E> {
    async fn next_event(&mut self) {
        tokio::select! {
            biased;
            Some(finished) = self.in_progress.next() => finished.into_iter().for_each(|finished| self.note_move(finished)),
            listed = &mut self.listing => self.note_listing(listed),
            () = self.environment.changed() => {}
            () = sleep(TICK) => {}
        }
    }

    fn plan_and_act(&mut self) {
        for (address, attempt) in &mut self.attempts {
            attempt.is_backing_off = self.backoffs.get(address).is_some_and(|&(_, until)| Instant::now() < until);
        }
        let cluster = self.environment.cluster();
        let mut record = self.record.clone();
        record.problems.clear();
        match (&cluster, &self.inventory) {
            (Some(Ok((nodes, pod_nodes))), Some(inventory)) => {
                let (config, probes, now) = (self.config, &self.environment.probes(), self.environment.now());
                let (previous, attempts) = (&self.record, &self.attempts);
                let plan =
                    plan(Picture { now, config, inventory, nodes, pod_nodes, probes, record: previous, attempts });
                self.environment.probe(plan.probed);
                record = plan.record;
                if !self.is_stopping {
                    plan.moves.into_iter().for_each(|planned| self.start_move(planned));
                }
                self.start_patches(plan.patches);
                self.forget_finished_attempts(&record);
            }
            // Nothing moves on a guess.
            (Some(Err(error)), _) => record.problems.push(error.to_string()),
            _ => {}
        }
        if let Some(Ok((nodes, _))) = &cluster {
            self.schedule.record_nodes(nodes);
        }
        if self.schedule.is_wanted() {
            // A new node's server may be in the next listing.
            record.skipped.retain(|node, _| self.record.skipped.contains_key(node));
        }
        record.problems.extend(self.cloud_error.clone());
        record.is_cut_off = self.schedule.is_cut_off();
        self.start_listing();
        // Until it has something to say, a new leader leaves its predecessor's record alone.
        if (self.inventory.is_some() && cluster.is_some()) || !record.problems.is_empty() {
            record.leader.clone_from(&self.config.identity);
            record.leader_node.clone_from(&self.config.own_node);
            if record != self.record {
                self.environment.emit(Event::Changed { before: &self.record, after: &record });
                self.record = record;
            }
            self.environment.publish(&self.record);
        }
    }

    fn start_move(&mut self, planned: Move) {
        // An assignment goes before any listing: that would compete for the quota, and be stale when it arrives.
        self.listing = Fuse::terminated();
        let (environment, started, name) = (self.environment, Instant::now(), planned.address.name());
        let (error, failures) =
            self.attempts.remove(&name).map(|earlier| (earlier.error, earlier.failures)).unwrap_or_default();
        let intent = Intent { to: planned.to.clone(), reason: planned.reason };
        self.attempts.insert(
            name,
            Attempt { intent, is_running: true, is_backing_off: false, may_have_succeeded: false, error, failures },
        );
        let is_discovered = self.inventory.as_ref().is_some_and(|inventory| inventory.is_discovered);
        self.in_progress.push(Box::pin(async move {
            let outcome = match timeout(CLAIM_TIMEOUT, claim(environment, &planned.claim)).await {
                Ok(Ok(())) => assign(environment, &planned, is_discovered).await,
                Ok(Err(why)) => Err(CloudError::new(ErrorKind::NotSent, why)),
                Err(_) => Err(CloudError::new(ErrorKind::NotSent, ClaimError::TimedOut)),
            };
            Some(FinishedMove { planned, took: started.elapsed(), outcome })
        }));
    }

    fn note_move(&mut self, FinishedMove { planned, took, outcome }: FinishedMove) {
        let name = planned.address.name();
        let failures = self.backoffs.remove(&name).map_or(0, |(failures, _)| failures);
        if !matches!(outcome, Ok(MoveOutcome::FoundOn(_))) {
            self.environment.emit(Event::Moved { planned: &planned, took, failure: outcome.as_ref().err() });
        }
        let failure = match outcome {
            Ok(MoveOutcome::Assigned) => return self.note_holder(&planned.address, Some(&planned.server.id)),
            Ok(MoveOutcome::FoundOn(server)) => return self.note_holder(&planned.address, server.as_ref()),
            Err(failure) => failure,
        };
        self.backoffs.insert(
            name.clone(),
            (failures.saturating_add(1), Instant::now() + poll::retry_pause(failure.kind, failures)),
        );
        self.schedule.record_failed_move(failure.kind);
        if let Some(attempt) = self.attempts.get_mut(&name) {
            attempt.is_running = false;
            // A slow API server, a spent quota or a bad token says nothing about this server.
            if failure.kind == ErrorKind::Failed {
                *attempt.failures.entry(planned.to).or_default() += 1;
            }
            attempt.may_have_succeeded = failure.kind == ErrorKind::Failed;
            attempt.error = Some(failure.to_string());
        }
    }

    fn note_holder(&mut self, address: &Address, server: Option<&ServerId>) {
        self.attempts.remove(&address.name());
        let addresses = self.inventory.iter_mut().flat_map(|inventory| &mut inventory.addresses);
        addresses.filter(|it| it.id == address.id).for_each(|it| it.server = server.cloned());
        self.schedule.record_move();
    }

    fn forget_finished_attempts(&mut self, record: &Record) {
        let is_needed =
            |name: &str| record.status_of(name).is_some_and(|it| it.moving.is_some() || it.waiting.is_some());
        self.attempts.retain(|name, _| is_needed(name));
        self.backoffs.retain(|name, _| is_needed(name));
    }

    fn start_patches(&mut self, patches: Vec<NodePatch>) {
        self.sent_patches.retain(|_, (_, at)| at.elapsed() < PATCH_REPEAT_DELAY);
        let claiming = self.attempts.values().filter(|attempt| attempt.is_running);
        let claiming: BTreeSet<_> = claiming.map(|attempt| &attempt.intent.to).collect();
        for patch in patches {
            let is_repeat = self.sent_patches.get(&patch.node).is_some_and(|(last, _)| *last == patch);
            if is_repeat || claiming.contains(&patch.node) {
                continue;
            }
            self.sent_patches.insert(patch.node.clone(), (patch.clone(), Instant::now()));
            let environment = self.environment;
            self.in_progress.push(Box::pin(async move {
                let _ = environment.patch_node(&patch).await;
                None
            }));
        }
    }

    fn start_listing(&mut self) {
        let is_moving = self.attempts.values().any(|attempt| attempt.is_running);
        let may_start = self.listing.is_terminated() && !is_moving && !self.is_stopping;
        if may_start && self.schedule.start_if_due(self.environment.is_short_of_requests()) {
            self.listing = self.environment.inventory().boxed_local().fuse();
        }
    }

    fn note_listing(&mut self, listed: Result<Inventory, CloudError>) {
        let took = self.schedule.record_listing(listed.as_ref().err().map(|error| error.kind));
        self.environment.emit(Event::Listed { took, outcome: listed.as_ref() });
        self.cloud_error = listed.as_ref().err().map(CloudError::to_string);
        if let Ok(inventory) = listed {
            self.inventory = Some(inventory);
            self.attempts.values_mut().for_each(|attempt| attempt.may_have_succeeded = false);
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("cannot read the node: {0}")]
    Read(RequestError),
    #[error("the node is no longer fit for it")]
    Unfit,
    #[error("the node keeps changing")]
    Conflicts,
    #[error("the API server gave no answer within {CLAIM_TIMEOUT:?}")]
    TimedOut,
}

/// Makes sure, on a fresh reading, that the target is not leaving, and puts the hold on it. Since this needs the API
/// server, nothing moves during its outage.
async fn claim(environment: &impl Environment, patch: &NodePatch) -> Result<(), ClaimError> {
    for _ in 0..CLAIM_ATTEMPTS {
        let read = environment.node(&patch.node).await.map_err(ClaimError::Read)?;
        if !read.can_carry_traffic() || read.is_leaving {
            return Err(ClaimError::Unfit);
        }
        match environment.patch_node(&NodePatch { resource_version: read.resource_version, ..patch.clone() }).await {
            Err(RequestError::Refused { code: 409, .. }) => {}
            // The move matters more than the hold, which a later plan writes.
            _ => return Ok(()),
        }
    }
    Err(ClaimError::Conflicts)
}

/// The listing can be a minute old, and since then a discovered address may have been given to a server outside the
/// cluster. So such an address is read again just before it is moved.
async fn assign(
    environment: &impl Environment,
    planned: &Move,
    is_discovered: bool,
) -> Result<MoveOutcome, CloudError> {
    if is_discovered {
        let holder = environment.holder(&planned.address).await?;
        if holder != planned.address.server {
            return Ok(MoveOutcome::FoundOn(holder));
        }
    }
    environment.assign(&planned.address, &planned.server).await.map(|()| MoveOutcome::Assigned)
}
