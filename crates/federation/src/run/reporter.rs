//! The statuses and Events of one type's objects, and the end of their deletion.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stanchion_control::condition::{Condition, READY, find};
use stanchion_control::queue::{Action, Priority, Queue, WorkItem};
use stanchion_control::write::RequestError;
use tokio::time::Instant;

use super::propagator::Propagator;
use super::world::World;
use crate::api::federated::Federated;
use crate::api::status::{Code, Fault, Reason, Status};
use crate::api::type_config::TypeSpec;
use crate::api::{Key, Kind, SYNC_FINALIZER, drop_nulls};
use crate::observe::{Cache, Change};
use crate::plan::report::{Cell, Policy, Report, Sight, report};
use crate::server::{CONFLICT, NOT_FOUND, parse};

const WORKERS: usize = 4;
/// How long a status waits for a slow cluster before it is written with that cluster as Pending.
const GRACE: Duration = Duration::from_secs(3);
/// KubeFed's CRD prunes our fields. It takes a moment to upgrade, and for good if we may not.
const REWRITES: u32 = 5;

pub struct Reporter {
    pub queue: Queue<Key>,
    policy: Policy,
    /// The objects, such as FederatedServiceStatus, into which the copies' statuses are collected.
    collection: Option<(Kind, Cache<Value>)>,
    /// Objects that somebody has just edited or created. Their statuses go first.
    hurried: Mutex<HashMap<Key, Priority>>,
    provisional_since: Mutex<HashMap<Key, Instant>>,
    hindrances: Mutex<HashMap<Key, Fault<Reason>>>,
}

impl Reporter {
    pub fn new(world: &World, spec: &TypeSpec) -> Self {
        let collection = spec.status_type.clone().filter(|_| spec.collects_status());
        let inlines_status = spec.collects_status() && (world.settings.collects_raw_status || collection.is_none());
        let collected = |json: &str| parse::<Value>(json).ok().and_then(|object| object.get("clusterStatus").cloned());
        Self {
            queue: Queue::default(),
            policy: Policy { adopts: world.settings.adopts, inlines_status },
            collection: collection.map(|kind| (kind, Cache::new(move |json| collected(json).unwrap_or(json!([]))))),
            hurried: Mutex::default(),
            provisional_since: Mutex::default(),
            hindrances: Mutex::default(),
        }
    }

    pub fn push(&self, key: &Key) {
        let priority = self.hurried.lock().get(key).copied().unwrap_or(Priority::Resync);
        self.queue.push(key.clone(), priority);
    }

    pub fn hurry(&self, key: &Key, priority: Priority) {
        self.hurried.lock().insert(key.clone(), priority);
    }

    pub fn set_hindrance(&self, key: &Key, hindrance: Option<Fault<Reason>>) {
        let mut hindrances = self.hindrances.lock();
        match hindrance {
            Some(hindrance) => hindrances.insert(key.clone(), hindrance),
            None => hindrances.remove(key),
        };
    }

    pub async fn run(&self, world: &World, propagator: &Propagator) {
        let follow_collection = async {
            let Some((kind, cache)) = self.collection.as_ref().filter(|_| propagator.is_active) else { return };
            let notice = |change: Change<Value>| match change {
                Change::Object { key, .. } => self.push(key),
                Change::Everything => propagator.objects.keys().iter().for_each(|key| self.push(key)),
            };
            cache.follow(&world.host, &world.in_scope(kind), notice).await;
        };
        let name = format!("fed/{}/statuses", propagator.spec.target.qualified());
        let serve = self.queue.serve(&name, WORKERS, &world.telemetry, |turn| self.turn(world, propagator, turn));
        tokio::join!(follow_collection, serve);
    }

    async fn turn(
        &self,
        world: &World,
        propagator: &Propagator,
        WorkItem { key, priority, failures }: WorkItem<Key>,
    ) -> Action {
        if priority != Priority::Edited {
            world.pace.lull().await;
        }
        let Some(object) = propagator.objects.get(&key).filter(|_| propagator.objects.is_live()) else {
            self.forget(&key);
            return Action::AwaitChange;
        };
        let (report, collected) = self.assess(world, propagator, &object);
        if report.is_provisional && !report.is_finished {
            let since = *self.provisional_since.lock().entry(key.clone()).or_insert_with(Instant::now);
            if let Some(left) = GRACE.checked_sub(since.elapsed()) {
                return Action::Requeue(left);
            }
        }
        self.forget(&key);

        let written = if report.is_finished {
            self.release(world, propagator, &object).await.map(|()| true)
        } else {
            let status = self.write(world, propagator, &object, &report.status, failures == 0).await;
            self.collect(world, propagator, &object, collected).await.and(status)
        };
        match written {
            Ok(is_whole) if is_whole || failures >= REWRITES => Action::AwaitChange,
            Ok(_) => {
                propagator.doubts_crd.notify_one();
                Action::RETRY
            }
            Err(error) => {
                if failures == 0 && ![CONFLICT, NOT_FOUND].contains(&error.code()) {
                    tracing::warn!("cannot update {}: {error}", propagator.spec.federated.describe(&key));
                }
                Action::RETRY
            }
        }
    }

    fn forget(&self, key: &Key) {
        self.hurried.lock().remove(key);
        self.provisional_since.lock().remove(key);
    }

    /// Also returns the copies' statuses, if they are collected apart and can be told.
    fn assess(&self, world: &World, propagator: &Propagator, object: &Federated) -> (Report, Option<Vec<Value>>) {
        let (fleet, hindrance) = (world.fleet(), self.hindrances.lock().get(&object.meta.key()).cloned());
        world.with_situation(propagator, object, |situation| {
            let cells = fleet.members.iter().map(|member| {
                let (sight, memo) = propagator.look(member, object);
                let has_copy = matches!(sight, Sight::Clear(Some(_)));
                let want = world.brake.restrain(world, situation.want(member.cluster()), has_copy);
                Cell { cluster: member.cluster(), want, sight, memo }
            });
            let cells: Vec<_> = cells.collect();
            let is_known = self.collection.is_some() && !cells.iter().any(|cell| matches!(cell.sight, Sight::Starting));
            let collect = |cell: &Cell| {
                let mut entry = json!({"clusterName": cell.cluster.name, "status": cell.remote_status()?});
                drop_nulls(&mut entry);
                Some(entry)
            };
            let collected = is_known.then(|| cells.iter().filter_map(collect).collect());
            (report(situation, &cells, self.policy, hindrance, Timestamp::now()), collected)
        })
    }

    async fn release(&self, world: &World, propagator: &Propagator, object: &Federated) -> Result<(), RequestError> {
        if object.is_guarded() {
            world.host.set_finalizer(&propagator.spec.federated, &object.meta, SYNC_FINALIZER, false).await?;
        }
        Ok(())
    }

    /// Returns whether the host kept all of it.
    async fn write(
        &self,
        world: &World,
        propagator: &Propagator,
        object: &Federated,
        status: &Status,
        is_first_try: bool,
    ) -> Result<bool, RequestError> {
        if object.status == *status {
            return Ok(true);
        }
        let kind = &propagator.spec.federated;
        // The status records that they were sent, so they go first: a crash may repeat one, but loses none.
        for (reason, message) in news(object, status).into_iter().filter(|_| is_first_try) {
            world.events.warn(&kind.reference(&object.meta), &reason, &message).await;
        }
        let Some(json) = world.host.set_status(kind, &object.meta, status).await? else { return Ok(true) };
        let stored = propagator.objects.read(&json);
        let is_whole = stored.status == *status;
        // An edit that came with the reply must come through the watch, which announces it.
        if (stored.meta.generation, &stored.meta.annotations, stored.is_guarded())
            == (object.meta.generation, &object.meta.annotations, object.is_guarded())
        {
            propagator.objects.offer(&json, stored);
        }
        Ok(is_whole)
    }

    async fn collect(
        &self,
        world: &World,
        propagator: &Propagator,
        object: &Federated,
        collected: Option<Vec<Value>>,
    ) -> Result<(), RequestError> {
        let (Some((kind, cache)), Some(collected)) = (&self.collection, collected.map(Value::from)) else {
            return Ok(());
        };
        let key = object.meta.key();
        if cache.is_live() && cache.get(&key).as_deref() != Some(&collected) {
            let owner = propagator.spec.federated.as_owner(&object.meta);
            let fields = json!({"metadata": {"ownerReferences": owner}, "clusterStatus": collected});
            cache.offer_reply(world.host.upsert(kind, &key, fields).await?);
        }
        Ok(())
    }
}

/// The reason and message of each Event that the step from the stored status to `status` calls for.
fn news(object: &Federated, status: &Status) -> Vec<(String, String)> {
    let (stored, mut news) = (&object.status, Vec::new());
    let was = find(&stored.conditions, READY);
    if was.is_none() || stored.observed_generation != status.observed_generation {
        news.extend(object.warnings().into_iter().map(|warning| ("FieldIgnored".to_owned(), warning)));
    }
    let is =
        find(&status.conditions, READY).filter(|is| !is.is_true() && is.reason != Reason::CheckClusters.to_string());
    // A change to a namespace would otherwise bring an Event for all that is in it.
    let is_namespaces = |is: &Condition| {
        [Reason::NamespaceNotFederated, Reason::ComputePlacementFailed]
            .iter()
            .any(|reason| reason.to_string() == is.reason)
    };
    let is = is.filter(|is| was.is_none_or(|was| was.message != is.message && !is_namespaces(is)));
    news.extend(is.map(|is| (is.reason.clone(), is.message.clone())));
    for entry in status.clusters.iter().filter(|entry| Code::is_particular(&entry.status)) {
        if stored.entry(&entry.name).is_none_or(|old| (&old.status, &old.message) != (&entry.status, &entry.message)) {
            news.push((entry.status.clone(), format!("{}: {}", entry.name, entry.message)));
        }
    }
    news
}
