//! Answers that are slow to get, such as a gate's. They are fetched in the background, so that no plan waits for one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::task::Task;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub struct Polled<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    changed: Arc<Notify>,
}

struct Entry<V> {
    latest: watch::Sender<Option<Answer<V>>>,
    fetch: Option<Task>,
}

#[derive(Clone)]
pub struct Answer<V> {
    pub value: V,
    /// When its fetch began, by both clocks.
    pub asked: Instant,
    pub asked_at: Timestamp,
}

impl<K: Ord + Clone, V: Clone + Send + Sync + 'static> Polled<K, V> {
    /// `changed` is notified of each answer.
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { entries: BTreeMap::new(), changed }
    }

    /// Starts `fetch`, which must end by itself, unless one is under way or the latest answer `is_fresh`.
    pub fn refresh<F: Future<Output = V> + Send + 'static>(
        &mut self,
        key: &K,
        is_fresh: impl FnOnce(&Answer<V>) -> bool,
        fetch: impl FnOnce() -> F,
    ) {
        let new = || Entry { latest: watch::Sender::new(None), fetch: None };
        let entry = self.entries.entry(key.clone()).or_insert_with(new);
        if entry.fetch.as_ref().is_some_and(|task| !task.has_ended())
            || entry.latest.borrow().as_ref().is_some_and(is_fresh)
        {
            return;
        }
        let (latest, changed, fetch) = (entry.latest.clone(), Arc::clone(&self.changed), fetch());
        let (asked, asked_at) = (Instant::now(), Timestamp::now());
        entry.fetch = Some(Task::spawn(async move {
            latest.send_replace(Some(Answer { value: fetch.await, asked, asked_at }));
            changed.notify_one();
        }));
    }

    pub fn latest(&self, key: &K) -> Option<Answer<V>> {
        self.entries.get(key)?.latest.borrow().clone()
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&K) -> bool) {
        self.entries.retain(|key, _| is_wanted(key));
    }

    /// Waits until every key has had an answer.
    pub async fn first_answers(&self, at_most: Duration) {
        let all = async {
            for entry in self.entries.values() {
                let _ = entry.latest.subscribe().wait_for(Option::is_some).await;
            }
        };
        let _ = tokio::time::timeout(at_most, all).await;
    }
}
