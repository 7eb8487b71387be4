//! The leader's loop: plan whenever anything changes, and carry the plan out without waiting for any one part of it.
//!
//! It remembers only what paces it. Killed at any point, its successor reads the cloud and the nodes and goes on.

mod pace;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Fuse, FusedFuture, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep, timeout};

use crate::picture::{Address, Inventory};
use crate::plan::{Attempt, Marking, Move, Picture, Rules, plan};
use crate::record::{Intent, Record};
use crate::world::{Failure, News, World};
use pace::Listings;

/// Rests and damping end without news.
const TICK: Duration = Duration::from_millis(250);
/// A write is not repeated for this long, unless the node changes.
const MARKING_REST: Duration = Duration::from_secs(10);
const CLAIM_ATTEMPTS: usize = 3;
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);
/// How long a leader that is asked to stop goes on with the moves that it has begun.
const LAST_MOVES: Duration = Duration::from_secs(5);

/// Guards the addresses until `stop` resolves. `record` is the previous leader's.
pub async fn guard(world: &impl World, rules: &Rules, record: Record, stop: impl Future<Output = ()>) {
    let mut guard = Guard {
        world,
        rules,
        record,
        inventory: None,
        cloud_fault: None,
        listings: Listings::new(),
        listing: Fuse::terminated(),
        attempts: BTreeMap::new(),
        rests: BTreeMap::new(),
        marked: BTreeMap::new(),
        under_way: FuturesUnordered::new(),
        is_stopping: false,
    };
    let mut stop = pin!(stop);
    loop {
        guard.pass();
        tokio::select! {
            biased;
            () = &mut stop => break,
            () = guard.next_news() => {}
        }
    }
    guard.is_stopping = true;
    let finish = async {
        while !guard.under_way.is_empty() {
            guard.next_news().await;
            guard.pass();
        }
    };
    let _ = timeout(LAST_MOVES, finish).await;
}

struct Guard<'a, W> {
    world: &'a W,
    rules: &'a Rules,
    record: Record,
    /// The last that was read whole, with our own moves since. A failed listing does not stop a failover.
    inventory: Option<Inventory>,
    cloud_fault: Option<String>,
    listings: Listings,
    listing: Fuse<LocalBoxFuture<'a, Result<Inventory, Failure>>>,
    attempts: BTreeMap<String, Attempt>,
    /// By address: how often in a row its move has failed, and when it may be tried again.
    rests: BTreeMap<String, (u32, Instant)>,
    marked: BTreeMap<String, (Marking, Instant)>,
    under_way: FuturesUnordered<LocalBoxFuture<'a, Option<Ended>>>,
    is_stopping: bool,
}

struct Ended {
    planned: Move,
    took: Duration,
    outcome: Result<MoveOutcome, Failure>,
}

enum MoveOutcome {
    Assigned,
    /// Somebody moved the address since the last listing, to this server or to none. It was left there.
    FoundOn(Option<String>),
}

impl<W: World> Guard<'_, W> {
    async fn next_news(&mut self) {
        tokio::select! {
            biased;
            Some(ended) = self.under_way.next() => ended.into_iter().for_each(|ended| self.note_move(ended)),
            listed = &mut self.listing => self.note_listing(listed),
            () = self.world.changed() => {}
            () = sleep(TICK) => {}
        }
    }

    fn pass(&mut self) {
        for (address, attempt) in &mut self.attempts {
            attempt.is_resting = self.rests.get(address).is_some_and(|&(_, until)| Instant::now() < until);
        }
        let cluster = self.world.cluster();
        let mut record = self.record.clone();
        record.problems.clear();
        match (&cluster, &self.inventory) {
            (Some(Ok((nodes, hosts))), Some(inventory)) => {
                let (rules, probes, now) = (self.rules, &self.world.probes(), self.world.now());
                let (previous, attempts) = (&self.record, &self.attempts);
                let plan = plan(Picture { now, rules, inventory, nodes, hosts, probes, record: previous, attempts });
                self.world.probe(plan.probed);
                record = plan.record;
                if !self.is_stopping {
                    plan.moves.into_iter().for_each(|planned| self.start_move(planned));
                }
                self.start_markings(plan.markings);
                self.forget_needless_attempts(&record);
            }
            // Nothing moves on a guess.
            (Some(Err(fault)), _) => record.problems.push(fault.clone()),
            _ => {}
        }
        if let Some(Ok((nodes, _))) = &cluster {
            self.listings.see_nodes(nodes);
        }
        if self.listings.is_wanted() {
            // A new node's server may be in the next listing.
            record.skipped.retain(|node, _| self.record.skipped.contains_key(node));
        }
        record.problems.extend(self.cloud_fault.clone());
        record.cut_off = self.listings.is_cut_off();
        self.start_listing();
        // Until it has something to say, a new leader leaves its predecessor's record alone.
        if (self.inventory.is_some() && cluster.is_some()) || !record.problems.is_empty() {
            record.leader.clone_from(&self.rules.identity);
            record.leader_node.clone_from(&self.rules.own_node);
            if record != self.record {
                self.world.tell(News::Changed { before: &self.record, after: &record });
                self.record = record;
            }
            self.world.publish(&self.record);
        }
    }

    fn start_move(&mut self, planned: Move) {
        // An assignment goes before any listing: that would compete for the quota, and be stale when it arrives.
        self.listing = Fuse::terminated();
        let (world, started, name) = (self.world, Instant::now(), planned.address.name());
        let (error, failures) =
            self.attempts.remove(&name).map(|earlier| (earlier.error, earlier.failures)).unwrap_or_default();
        let intent = Intent { to: planned.to.clone(), reason: planned.reason };
        self.attempts
            .insert(name, Attempt { intent, is_running: true, is_resting: false, is_in_doubt: false, error, failures });
        let is_discovered = self.inventory.as_ref().is_some_and(|inventory| inventory.is_discovered);
        self.under_way.push(Box::pin(async move {
            let outcome = match timeout(CLAIM_PATIENCE, claim(world, &planned.claim)).await {
                Ok(Ok(())) => assign(world, &planned, is_discovered).await,
                Ok(Err(why)) => Err(Failure::Unsent(why)),
                Err(_) => Err(Failure::Unsent(format!("the API server gave no answer within {CLAIM_PATIENCE:?}"))),
            };
            Some(Ended { planned, took: started.elapsed(), outcome })
        }));
    }

    fn note_move(&mut self, Ended { planned, took, outcome }: Ended) {
        let name = planned.address.name();
        let failures = self.rests.remove(&name).map_or(0, |(failures, _)| failures);
        if !matches!(outcome, Ok(MoveOutcome::FoundOn(_))) {
            self.world.tell(News::Moved { planned: &planned, took, failure: outcome.as_ref().err() });
        }
        let failure = match outcome {
            Ok(MoveOutcome::Assigned) => return self.note_holder(&planned.address, Some(&planned.server.id)),
            Ok(MoveOutcome::FoundOn(server)) => return self.note_holder(&planned.address, server.as_ref()),
            Err(failure) => failure,
        };
        self.rests.insert(name.clone(), (failures.saturating_add(1), Instant::now() + pace::rest(&failure, failures)));
        self.listings.see_failed_move(&failure);
        if let Some(attempt) = self.attempts.get_mut(&name) {
            attempt.is_running = false;
            // A slow API server, a spent quota or a bad token says nothing about this server.
            if matches!(failure, Failure::Failed(_)) {
                *attempt.failures.entry(planned.to).or_default() += 1;
            }
            attempt.is_in_doubt = matches!(failure, Failure::Failed(_));
            attempt.error = Some(failure.to_string());
        }
    }

    fn note_holder(&mut self, address: &Address, server: Option<&String>) {
        self.attempts.remove(&address.name());
        let addresses = self.inventory.iter_mut().flat_map(|inventory| &mut inventory.addresses);
        addresses.filter(|it| it.id == address.id).for_each(|it| it.server = server.cloned());
        self.listings.see_move();
    }

    fn forget_needless_attempts(&mut self, record: &Record) {
        let is_needed =
            |name: &str| record.standing(name).is_some_and(|it| it.moving.is_some() || it.waiting.is_some());
        self.attempts.retain(|name, _| is_needed(name));
        self.rests.retain(|name, _| is_needed(name));
    }

    fn start_markings(&mut self, markings: Vec<Marking>) {
        self.marked.retain(|_, (_, at)| at.elapsed() < MARKING_REST);
        let claiming = self.attempts.values().filter(|attempt| attempt.is_running);
        let claiming: BTreeSet<_> = claiming.map(|attempt| &attempt.intent.to).collect();
        for marking in markings {
            let is_repeat = self.marked.get(&marking.node).is_some_and(|(last, _)| *last == marking);
            if is_repeat || claiming.contains(&marking.node) {
                continue;
            }
            self.marked.insert(marking.node.clone(), (marking.clone(), Instant::now()));
            let world = self.world;
            self.under_way.push(Box::pin(async move {
                let _ = world.mark(&marking).await;
                None
            }));
        }
    }

    fn start_listing(&mut self) {
        let is_moving = self.attempts.values().any(|attempt| attempt.is_running);
        let may_start = self.listing.is_terminated() && !is_moving && !self.is_stopping;
        if may_start && self.listings.start_if_due(self.world.is_short_of_requests()) {
            self.listing = self.world.inventory().boxed_local().fuse();
        }
    }

    fn note_listing(&mut self, listed: Result<Inventory, Failure>) {
        let took = self.listings.see_listing(listed.as_ref().err());
        self.world.tell(News::Listed { took, outcome: listed.as_ref() });
        self.cloud_fault = listed.as_ref().err().map(Failure::to_string);
        if let Ok(inventory) = listed {
            self.inventory = Some(inventory);
            self.attempts.values_mut().for_each(|attempt| attempt.is_in_doubt = false);
        }
    }
}

/// Makes sure, on a fresh reading, that the target is not leaving, and puts the hold on it. Since this needs the API
/// server, nothing moves during its outage.
async fn claim(world: &impl World, marking: &Marking) -> Result<(), String> {
    for _ in 0..CLAIM_ATTEMPTS {
        let read = world.node(&marking.node).await.map_err(|error| format!("cannot read the node: {error}"))?;
        if !read.can_carry_traffic() || read.is_leaving {
            return Err("the node is no longer fit for it".to_owned());
        }
        match world.mark(&Marking { resource_version: read.resource_version, ..marking.clone() }).await {
            Err(RequestError::Refused { code: 409, .. }) => {}
            // An address is worth more than its hold, which a later pass writes.
            _ => return Ok(()),
        }
    }
    Err("the node keeps changing".to_owned())
}

/// The listing can be a minute old, and since then a discovered address may have been given to a server outside the
/// cluster. So such an address is read again just before it is moved.
async fn assign(world: &impl World, planned: &Move, is_discovered: bool) -> Result<MoveOutcome, Failure> {
    if is_discovered {
        let holder = world.holder(&planned.address).await?;
        if holder != planned.address.server {
            return Ok(MoveOutcome::FoundOn(holder));
        }
    }
    world.assign(&planned.address, &planned.server).await.map(|()| MoveOutcome::Assigned)
}
