//! The leader's loop: plan whenever anything changes, and carry the plan out without waiting for any one part of it.
//!
//! It keeps only timers and counts in memory. If it is killed at any point, the next leader reads the cloud and the
//! nodes and goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Fuse, FusedFuture, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use stanchion_control::write::RequestError;
use stanchion_hetzner::REQUEST_TIMEOUT;
use tokio::time::{Instant, sleep, timeout};

use super::environment::{Environment, Event};
use super::moves::{self, MoveOutcome};
use super::poll::{self, PollSchedule};
use super::recheck::{self, Rechecks};
use super::service_writes::ServiceWrites;
use crate::cloud::{CloudError, ErrorKind};
use crate::picture::{Address, AddressKind, Inventory, Node, PodNodes, ServerId};
use crate::plan::{Attempt, Move, NodePatch, Picture, PlanConfig, plan};
use crate::record::{Intent, Record};
use crate::service::Service;

/// Backoffs end without any event, so the loop also plans at this interval.
const TICK: Duration = Duration::from_millis(250);
/// A write is not repeated for this long, unless the node changes.
const PATCH_REPEAT_DELAY: Duration = Duration::from_secs(10);
/// How long a new leader waits for its first list of Services, which says where their addresses can go.
const SERVICES_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a leader that is asked to stop goes on with the moves that it has begun.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// What a leader knows of the one before it.
#[derive(Default)]
pub struct Predecessor {
    pub record: Record,
    /// It stopped renewing the Lease, and did not release it.
    pub fell_silent: bool,
}

/// Keeps the addresses on healthy nodes until `stop` resolves.
pub async fn reconcile(
    environment: &impl Environment,
    config: &PlanConfig,
    Predecessor { record, fell_silent }: Predecessor,
    stop: impl Future<Output = ()>,
) {
    let mut rechecks = Rechecks::default();
    for status in &record.addresses {
        match (&status.moving, status.in_doubt_until) {
            (Some(_), _) => rechecks.add_for_other_leader(&status.address, environment.now()),
            (None, Some(until)) => rechecks.resume(&status.address, until, environment.now()),
            (None, None) => {}
        }
    }
    let silent = environment.probes().into_iter().filter(|(_, streak)| fell_silent && streak.failures > 0);
    let mut reconciler = Reconciler {
        environment,
        config,
        record,
        started: Instant::now(),
        silent_since_takeover: silent.map(|(target, _)| target).collect(),
        rechecks,
        service_writes: ServiceWrites::default(),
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
    started: Instant,
    silent_since_takeover: BTreeSet<SocketAddr>,
    rechecks: Rechecks,
    service_writes: ServiceWrites,
    /// The last that was read whole, with our own moves since. A failed listing does not stop a failover.
    inventory: Option<Inventory>,
    cloud_error: Option<String>,
    schedule: PollSchedule,
    listing: Fuse<LocalBoxFuture<'a, Result<Inventory, CloudError>>>,
    attempts: BTreeMap<String, Attempt>,
    /// By address: how often in a row its move has failed, and when it may be tried again.
    backoffs: BTreeMap<String, (u32, Instant)>,
    sent_patches: BTreeMap<String, (NodePatch, Instant)>,
    in_progress: FuturesUnordered<LocalBoxFuture<'a, Finished>>,
    is_stopping: bool,
}

struct FinishedMove {
    planned: Move,
    took: Duration,
    outcome: Result<MoveOutcome, CloudError>,
}

enum Finished {
    Move(Box<FinishedMove>),
    /// Each address as it was known when the read began, and its server by that read.
    Recheck(Vec<(Address, Option<ServerId>)>),
    NodePatch,
    /// With the Service's UID.
    ServiceUpdate(String, Result<(), RequestError>),
}

impl<E: Environment> Reconciler<'_, E> {
    async fn next_event(&mut self) {
        tokio::select! {
            biased;
            Some(finished) = self.in_progress.next() => match finished {
                Finished::Move(finished) => self.note_move(*finished),
                Finished::Recheck(found) => found.iter().for_each(|(it, holder)| self.note_recheck(it, holder.as_ref())),
                Finished::NodePatch => {}
                Finished::ServiceUpdate(uid, outcome) => self.service_writes.finish(&uid, outcome),
            },
            listed = &mut self.listing => self.note_listing(listed),
            () = self.environment.changed() => {}
            () = sleep(TICK) => {}
        }
    }

    fn plan_and_act(&mut self) {
        for (address, attempt) in &mut self.attempts {
            attempt.is_backing_off = self.backoffs.get(address).is_some_and(|&(_, until)| Instant::now() < until);
        }
        let (services, serves) = (self.environment.services(), !self.config.service_addresses.is_empty());
        let awaits_services = serves
            && services.services.is_none()
            && services.error.is_none()
            && self.started.elapsed() < SERVICES_TIMEOUT;
        let cluster = self.environment.cluster().filter(|_| !awaits_services);
        let mut record = self.record.clone();
        record.problems.clear();
        record.leader_probe = record.leader_probe.filter(|_| record.leader == self.config.identity);
        match &cluster {
            Some(Ok((nodes, pod_nodes))) => {
                record = self.follow_plan(nodes, pod_nodes, services.services.as_deref()).unwrap_or(record);
            }
            // Nothing moves on a guess.
            Some(Err(error)) => record.problems.push(error.to_string()),
            None => {}
        }
        // The old controller's role allows no reading of Services, and needs none.
        record.problems.extend(services.error.into_iter().chain(self.service_writes.first_error()).filter(|_| serves));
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

    /// Plans, and starts what the plan asks for. `None` until the cloud has been read.
    fn follow_plan(&mut self, nodes: &[Node], pod_nodes: &PodNodes, services: Option<&[Service]>) -> Option<Record> {
        let probes = self.environment.probes();
        self.silent_since_takeover.retain(|target| probes.get(target).is_some_and(|streak| streak.failures > 0));
        let mut plan = plan(Picture {
            now: self.environment.now(),
            config: self.config,
            inventory: self.inventory.as_ref()?,
            nodes,
            pod_nodes,
            probes: &probes,
            answers: &self.environment.answers(),
            silent_since_takeover: &self.silent_since_takeover,
            services,
            offered: &self.service_writes.offered(services.unwrap_or_default()),
            record: &self.record,
            attempts: &self.attempts,
        });
        self.environment.probe(plan.probed, plan.port_probes);
        if !self.is_stopping {
            plan.moves.into_iter().for_each(|planned| self.start_move(planned));
            self.start_rechecks();
            for update in self.service_writes.start(plan.services) {
                let environment = self.environment;
                self.in_progress.push(Box::pin(async move {
                    let outcome = environment.update_service(&update).await;
                    Finished::ServiceUpdate(update.uid, outcome)
                }));
            }
        }
        self.start_patches(plan.patches);
        self.forget_finished_attempts(&plan.record);
        for status in &mut plan.record.addresses {
            status.in_doubt_until = self.rechecks.in_doubt_until(&status.address);
        }
        Some(plan.record)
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
        let is_discovered = self.inventory.as_ref().is_some_and(|inventory| inventory.has_discovered(&planned.address));
        self.in_progress.push(Box::pin(async move {
            let outcome = moves::perform(environment, &planned, is_discovered).await;
            Finished::Move(Box::new(FinishedMove { planned, took: started.elapsed(), outcome }))
        }));
    }

    /// An address whose move has not succeeded is left to that move, which also needs the quota more.
    fn start_rechecks(&mut self) {
        let environment = self.environment;
        let addresses = self.inventory.iter().flat_map(|inventory| &inventory.addresses);
        let idle: Vec<_> = addresses.filter(|it| !self.attempts.contains_key(&it.name())).collect();
        let due = if environment.is_short_of_requests() { Vec::new() } else { self.rechecks.start_due(&idle) };
        if !due.is_empty() {
            self.in_progress.push(Box::pin(async move {
                Finished::Recheck(recheck::read(environment, due).await.unwrap_or_default())
            }));
        }
    }

    /// A read that a move or a listing has overtaken says nothing.
    fn note_recheck(&mut self, address: &Address, holder: Option<&ServerId>) {
        let is_current = self.inventory.as_ref().is_some_and(|inventory| inventory.addresses.contains(address));
        if holder != address.server.as_ref() && is_current && !self.attempts.contains_key(&address.name()) {
            // A listing that is under way may have begun before the change.
            self.listing = Fuse::terminated();
            self.note_holder(address, holder);
        }
    }

    fn note_move(&mut self, FinishedMove { planned, took, outcome }: FinishedMove) {
        let name = planned.address.name();
        let failures = self.backoffs.remove(&name).map_or(0, |(failures, _)| failures);
        if !matches!(outcome, Ok(MoveOutcome::FoundOn(_))) {
            self.environment.emit(Event::Moved { planned: &planned, took, failure: outcome.as_ref().err() });
        }
        // A move that took this long may have repeated a request that got no answer.
        let is_open = |error: &CloudError| matches!(error.kind, ErrorKind::Failed | ErrorKind::NotPermitted);
        if outcome.as_ref().map_or_else(is_open, |_| took >= REQUEST_TIMEOUT) {
            self.rechecks.add_for_own_request(&name, self.environment.now());
        }
        if planned.address.kind == AddressKind::Elastic {
            self.rechecks.postpone(&name, poll::DELAY_AFTER_MOVE);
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
        // An alias IP may have been taken off its server before the request that was refused.
        let is_alias = matches!(planned.address.kind, AddressKind::Alias { .. });
        let may_have_moved = is_open(&failure) || (is_alias && failure.kind != ErrorKind::NotSent);
        self.schedule.record_failed_move(failure.kind, may_have_moved);
        if let Some(attempt) = self.attempts.get_mut(&name) {
            attempt.is_running = false;
            // A slow API server, a spent quota or a bad token says nothing about this server.
            if failure.kind == ErrorKind::Failed {
                *attempt.failures.entry(planned.to).or_default() += 1;
            }
            attempt.may_have_succeeded = may_have_moved;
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
                Finished::NodePatch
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
