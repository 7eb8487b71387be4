//! The RolloutPolicies, and the records that the copies follow.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::{Mutex, RwLock};
use stanchion_control::queue::{Priority, Queue};

use crate::api::Key;
use crate::api::revision::Outcome;
use crate::api::rollout::RolloutPolicy;
use crate::observe::Cache;
use crate::plan::SyncState;
use crate::plan::staging::{PolicyView, Stored};

pub struct Rollouts {
    pub policies: Cache<RolloutPolicy>,
    /// Of the list of the records' Secrets, which is made once.
    pub listing: RwLock<SyncState>,
    /// As the host has them, by the keys of their policies.
    pub records: RwLock<BTreeMap<Key, Stored>>,
    pub queue: Queue<Key>,
    outdated: Mutex<HashMap<Key, Outdated>>,
}

/// The clusters whose verdicts must be made again.
pub enum Outdated {
    All,
    Some(BTreeSet<String>),
}

impl Rollouts {
    pub fn new() -> Self {
        Self {
            policies: Cache::new(RolloutPolicy::parse),
            listing: RwLock::new(SyncState::Starting),
            records: RwLock::default(),
            queue: Queue::default(),
            outdated: Mutex::default(),
        }
    }

    pub fn view(&self, namespace: &str) -> PolicyView {
        let states = [self.listing.read().clone(), self.policies.sync_state()];
        let is_starting = states.contains(&SyncState::Starting);
        PolicyView {
            is_starting,
            has_failed: !is_starting && states.iter().any(|state| *state != SyncState::Live),
            policies: self.policies.keys_in(namespace).iter().filter_map(|key| self.policies.get(key)).collect(),
            records: self.records_in(namespace),
        }
    }

    /// Whether the objects of some namespace wait for its policies or records to be read.
    pub fn is_starting(&self) -> bool {
        self.view("").is_starting || self.records.read().values().any(|stored| matches!(stored, Stored::Loading))
    }

    fn records_in(&self, namespace: &str) -> Vec<(Key, Stored)> {
        let records = self.records.read();
        let own = records.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace() == namespace);
        own.map(|(key, stored)| (key.clone(), stored.clone())).collect()
    }

    /// Queues every policy and record, or those of one namespace.
    pub fn resync(&self, namespace: Option<&str>) {
        let (policies, records) = match namespace {
            Some(name) => {
                (self.policies.keys_in(name), self.records_in(name).into_iter().map(|(key, _)| key).collect())
            }
            None => (self.policies.keys(), self.records.read().keys().cloned().collect::<Vec<_>>()),
        };
        for key in policies.into_iter().chain(records) {
            self.outdated.lock().insert(key.clone(), Outdated::All);
            self.queue.push(key, Priority::New);
        }
    }

    /// Something has happened to a copy in that namespace and cluster.
    pub fn note_copy(&self, namespace: &str, cluster: &str) {
        for (key, stored) in self.records_in(namespace) {
            if matches!(stored, Stored::Loaded(it) if it.outcome() == Outcome::Progressing && it.trials.contains_key(cluster))
            {
                if let Outdated::Some(clusters) =
                    self.outdated.lock().entry(key.clone()).or_insert(Outdated::Some(BTreeSet::new()))
                {
                    clusters.insert(cluster.to_owned());
                }
                self.queue.push(key, Priority::New);
            }
        }
    }

    pub fn take_outdated(&self, policy: &Key) -> Option<Outdated> {
        self.outdated.lock().remove(policy)
    }
}
