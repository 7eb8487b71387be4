//! One type in one cluster: a watch on its copies, and a queue of its own.

mod errand;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stanchion_control::queue::{Action, Priority, Queue, WorkItem};
use stanchion_control::task::Task;
use tokio::time::Instant;

use super::propagator::Propagator;
use super::world::World;
use crate::api::federated::Federated;
use crate::api::{Key, MANAGED};
use crate::observe::{Cache, Change};
use crate::plan::report::Memo;
use crate::plan::step::Live;
use crate::server::{Query, Server};
use errand::Errand;

/// A controller in the member that undoes each repair gets this many in a period, and no more.
const MOST_REPAIRS: u32 = 30;
const REPAIR_PERIOD: Duration = Duration::from_secs(30);

pub struct Lane {
    pub server: Server,
    /// Those with our label, under their own keys.
    pub copies: Cache<Live>,
    /// Keys of federated objects.
    pub queue: Queue<Key>,
    /// With the UID of the federated object.
    memos: Mutex<HashMap<Key, (Box<str>, Memo)>>,
    /// With the end of the period.
    repairs: Mutex<(Instant, HashMap<Key, u32>)>,
}

impl Lane {
    pub fn start(world: &Arc<World>, propagator: &Arc<Propagator>, server: &Server) -> (Arc<Self>, Task) {
        let with_status = propagator.spec.collects_status();
        let lane = Arc::new(Self {
            server: server.clone(),
            copies: Cache::new(move |json| Live::parse(json, with_status)),
            queue: Queue::default(),
            memos: Mutex::default(),
            repairs: Mutex::new((Instant::now(), HashMap::new())),
        });
        let (own, world, propagator) = (Arc::clone(&lane), Arc::clone(world), Arc::clone(propagator));
        (lane, Task::spawn(async move { own.run(&world, &propagator).await }))
    }

    async fn run(&self, world: &World, propagator: &Propagator) {
        let query = Query { labels: Some(format!("{MANAGED}=true")), ..world.in_scope(&propagator.spec.target) };
        let name = format!("fed/{}/copies", propagator.spec.target.qualified());
        tokio::join!(
            self.copies.follow(&self.server, &query, |change| self.notice(world, propagator, change)),
            self.queue
                .serve(&name, world.settings.workers, &world.telemetry, |turn| self.turn(world, propagator, turn)),
        );
    }

    fn notice(&self, world: &World, propagator: &Propagator, change: Change<Live>) {
        let Change::Object { key, old, new } = change else {
            for key in propagator.objects.keys() {
                propagator.reporter.push(&key);
                self.queue.push(key, Priority::Resync);
            }
            self.sweep_copies(propagator);
            return world.scheduler.sweep(None);
        };
        let key = propagator.spec.federated_key(key);
        let same = |is_same: fn(&Live, &Live) -> bool| old.zip(new).is_some_and(|(old, new)| is_same(old, new));
        if !same(|old, new| {
            (old.ownership.digest, old.replicas, old.terminating)
                == (new.ownership.digest, new.replicas, new.terminating)
        }) {
            self.queue.push(key.clone(), Priority::New);
        }
        if !same(|old, new| old.status == new.status) {
            propagator.reporter.push(&key);
        }
        if !same(|old, new| (old.replicas, old.ready_replicas) == (new.replicas, new.ready_replicas)) {
            world.scheduler.touch(&key);
        }
    }

    /// Finds the copies, and the memos, whose federated object has gone.
    pub fn sweep_copies(&self, propagator: &Propagator) {
        let mut keys: Vec<_> = self.copies.keys().iter().map(|key| propagator.spec.federated_key(key)).collect();
        keys.extend(self.memos.lock().keys().cloned());
        keys.into_iter().for_each(|key| self.queue.push(key, Priority::Resync));
    }

    async fn turn(
        &self,
        world: &World,
        propagator: &Propagator,
        WorkItem { key, priority, .. }: WorkItem<Key>,
    ) -> Action {
        let Some(target) = propagator.spec.target_key(&key) else { return Action::AwaitChange };
        let object = propagator.objects.get(&key);
        let awaits_finalizer = object.as_ref().is_some_and(|object| propagator.lacks_finalizer(object));
        if !propagator.objects.is_live()
            || !self.copies.is_live()
            || awaits_finalizer && !self.server.writer().is_dry_run()
        {
            return Action::AwaitChange;
        }
        let memo = object.as_ref().map(|object| self.memo(object)).unwrap_or_default();
        let is_edit = priority == Priority::Edited;
        let mut errand = Errand { world, propagator, lane: self, object: object.as_deref(), target, memo, is_edit };
        let setback = errand.run().await.err();
        let next = setback.as_ref().map_or(Action::AwaitChange, |setback| setback.next);

        let Some(object) = &object else {
            if let Some(setback) = setback {
                let copy = propagator.spec.target.describe(&errand.target);
                tracing::warn!("{}: cannot take our label off {copy}: {}", self.server.name(), setback.fault.message);
            }
            self.memos.lock().remove(&key);
            return next;
        };
        let failure = setback.map(|setback| Box::new((object.meta.generation, setback.fault)));
        let memo = Memo { failure, ..errand.memo };
        if memo == Memo::default() {
            self.memos.lock().remove(&key);
        } else {
            self.memos.lock().insert(key.clone(), (object.meta.uid.as_str().into(), memo));
        }
        // The watch will not announce what a reply has already brought.
        propagator.reporter.push(&key);
        world.scheduler.touch(&key);
        next
    }

    pub fn memo(&self, object: &Federated) -> Memo {
        let memos = self.memos.lock();
        let memo = memos.get(&object.meta.key()).filter(|(uid, _)| **uid == object.meta.uid);
        memo.map(|(_, memo)| memo.clone()).unwrap_or_default()
    }

    /// Counts a repair, or says how long until another is allowed.
    fn allow_repair(&self, key: &Key) -> Result<(), Duration> {
        let (mut repairs, now) = (self.repairs.lock(), Instant::now());
        if repairs.0 <= now {
            *repairs = (now + REPAIR_PERIOD, HashMap::new());
        }
        let count = repairs.1.entry(key.clone()).or_default();
        *count += 1;
        if *count > MOST_REPAIRS { Err(repairs.0 - now) } else { Ok(()) }
    }
}
