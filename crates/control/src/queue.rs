//! A work queue that reconciles objects one by one, the most urgent first.
//!
//! A key is queued once however often it is pushed, and is never reconciled twice at a time. A panic ends only the
//! reconcile in which it happens: it is counted, and the key is tried again later.
//!
//! The jobs use this in place of kube-runtime's `Controller`. Its scheduler knows only due times, so an edit would wait
//! behind a backlog, and its keys are objects of one kind in one cluster.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::Backoff;
use crate::task::supervise;
use crate::telemetry::Telemetry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Somebody changed this object and is waiting.
    Edited,
    New,
    /// Initial lists, retries, and changes that touch many objects.
    Resync,
}

/// What to do with a key after a reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Nothing, until the key is pushed again.
    AwaitChange,
    Requeue(Duration),
    /// Requeue it after a pause that grows with each failure in a row.
    Backoff(Backoff),
}

impl Action {
    pub const RETRY: Self = Self::backoff(Duration::from_millis(100), Duration::from_secs(30));

    pub const fn backoff(first: Duration, longest: Duration) -> Self {
        Self::Backoff(Backoff::new(first, longest))
    }
}

pub struct WorkItem<K> {
    pub key: K,
    pub priority: Priority,
    /// How many reconciles in a row have ended in [`Action::Backoff`].
    pub failures: u32,
}

pub struct Queue<K> {
    state: Mutex<State<K>>,
    pushed: Notify,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (ready, timers) = (PriorityMap::default(), PriorityMap::default());
        let state = State { ready, timers, active: HashMap::new(), failures: HashMap::new() };
        Self { state: Mutex::new(state), pushed: Notify::new() }
    }
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    pub fn push(&self, key: K, priority: Priority) {
        self.state.lock().push(key, priority);
        self.pushed.notify_one();
    }

    /// Keys that are waiting or are being reconciled.
    pub fn depth(&self) -> usize {
        let state = self.state.lock();
        state.ready.places.len() + state.active.len()
    }

    /// Reconciles at most `workers` keys at a time, until dropped. `name` labels the metrics.
    pub async fn serve<F>(&self, name: &str, workers: usize, telemetry: &Telemetry, work: impl Fn(WorkItem<K>) -> F)
    where
        F: Future<Output = Action>,
    {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < workers
                && let Some(item) = self.start()
            {
                running.push(process(name, telemetry, item, &work));
            }
            let due = self.state.lock().timers.first().filter(|_| running.len() < workers);
            tokio::select! {
                Some((key, action)) = running.next() => self.state.lock().finish(key, action),
                () = self.pushed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            // Reconciles that need no request would otherwise keep the thread for a whole resync.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn start(&self) -> Option<WorkItem<K>> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        while state.timers.first().is_some_and(|due| due <= now) {
            let (_, key) = state.timers.pop()?;
            state.push(key, Priority::Resync);
        }
        let (priority, key) = state.ready.pop()?;
        state.timers.remove(&key);
        state.active.insert(key.clone(), None);
        Some(WorkItem { failures: state.failures.get(&key).copied().unwrap_or(0), key, priority })
    }
}

async fn process<K: Clone + Display, F: Future<Output = Action>>(
    name: &str,
    telemetry: &Telemetry,
    item: WorkItem<K>,
    work: &impl Fn(WorkItem<K>) -> F,
) -> (K, Action) {
    let key = item.key.clone();
    let action = supervise(name, telemetry, async { work(item).await }).await.unwrap_or_else(|| {
        tracing::error!("{name}: work on {key} panicked and will be tried again; please report this");
        Action::RETRY
    });
    (key, action)
}

struct State<K> {
    ready: PriorityMap<Priority, K>,
    timers: PriorityMap<Instant, K>,
    /// With the priority at which the key was pushed while it was being reconciled.
    active: HashMap<K, Option<Priority>>,
    failures: HashMap<K, u32>,
}

impl<K: Clone + Eq + Hash> State<K> {
    fn push(&mut self, key: K, priority: Priority) {
        match self.active.get_mut(&key) {
            Some(again) => *again = Some(again.map_or(priority, |earlier| earlier.min(priority))),
            None => self.ready.advance(key, priority),
        }
    }

    fn finish(&mut self, key: K, action: Action) {
        let failures = self.failures.remove(&key).unwrap_or(0);
        let pause = match action {
            Action::AwaitChange => None,
            Action::Requeue(pause) => Some(pause),
            Action::Backoff(backoff) => {
                self.failures.insert(key.clone(), failures.saturating_add(1));
                Some(backoff.pause(failures))
            }
        };
        if let Some(due) = pause.and_then(|pause| Instant::now().checked_add(pause)) {
            self.timers.advance(key.clone(), due);
        }
        if let Some(Some(priority)) = self.active.remove(&key) {
            self.ready.advance(key, priority);
        }
    }
}

/// Distinct keys in order of rank, and of arrival within a rank.
struct PriorityMap<R, K> {
    order: BTreeMap<(R, u64), K>,
    places: HashMap<K, (R, u64)>,
    arrivals: u64,
}

impl<R, K> Default for PriorityMap<R, K> {
    fn default() -> Self {
        Self { order: BTreeMap::new(), places: HashMap::new(), arrivals: 0 }
    }
}

impl<R: Copy + Ord, K: Clone + Eq + Hash> PriorityMap<R, K> {
    /// Adds the key, or moves it forward. It never moves back.
    fn advance(&mut self, key: K, rank: R) {
        if self.places.get(&key).is_none_or(|(present, _)| rank < *present) {
            self.remove(&key);
            self.arrivals += 1;
            self.places.insert(key.clone(), (rank, self.arrivals));
            self.order.insert((rank, self.arrivals), key);
        }
    }

    fn remove(&mut self, key: &K) {
        if let Some(place) = self.places.remove(key) {
            self.order.remove(&place);
        }
    }

    fn first(&self) -> Option<R> {
        self.order.first_key_value().map(|((rank, _), _)| *rank)
    }

    fn pop(&mut self) -> Option<(R, K)> {
        let ((rank, _), key) = self.order.pop_first()?;
        self.places.remove(&key);
        Some((rank, key))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Each reconcile of the first minute: its key and the millisecond at which it began.
    async fn reconciles(
        queue: &Queue<&'static str>,
        workers: usize,
        telemetry: &Telemetry,
        work: impl AsyncFn(WorkItem<&'static str>) -> Action,
    ) -> Vec<(&'static str, u128)> {
        let (log, start) = (Mutex::new(Vec::new()), Instant::now());
        let serving = queue.serve("test", workers, telemetry, |item| {
            log.lock().push((item.key, start.elapsed().as_millis()));
            work(item)
        });
        timeout(Duration::from_secs(60), serving).await.unwrap_err();
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_overtakes_a_resync_and_repeated_pushes_give_one_reconcile() {
        let queue = Queue::default();
        for key in ["a", "b", "c", "b"] {
            queue.push(key, Priority::Resync);
        }
        queue.push("new", Priority::New);
        queue.push("c", Priority::Edited);
        queue.push("c", Priority::Resync);
        let log = reconciles(&queue, 1, &Telemetry::default(), async |_| Action::AwaitChange).await;
        assert_eq!(log, [("c", 0), ("new", 0), ("a", 0), ("b", 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_pushed_during_its_reconcile_gets_another_afterwards() {
        let (queue, telemetry) = (Queue::default(), Telemetry::default());
        queue.push("a", Priority::Resync);
        let log = reconciles(&queue, 4, &telemetry, async |item| {
            if item.priority == Priority::Resync {
                queue.push("a", Priority::Edited);
            }
            sleep(Duration::from_secs(1)).await;
            Action::AwaitChange
        });
        assert_eq!(log.await, [("a", 0), ("a", 1000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_counted_and_retried_and_a_hang_delays_nobody() {
        let (queue, telemetry) = (Queue::default(), Telemetry::default());
        for key in ["hangs", "panics", "healthy"] {
            queue.push(key, Priority::New);
        }
        let log = reconciles(&queue, 2, &telemetry, async |item| match item.key {
            "hangs" => std::future::pending().await,
            "panics" if item.failures < 2 => panic!("in a dependency"),
            _ => Action::AwaitChange,
        });
        assert_eq!(log.await, [("hangs", 0), ("panics", 0), ("healthy", 0), ("panics", 100), ("panics", 300)]);
        assert!(telemetry.metrics().contains("stanchion_panics_total{queue=\"test\"} 2"));
    }
}
