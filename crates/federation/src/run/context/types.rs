//! One type's federated objects, and their copies in each member.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use stanchion_control::queue::{Priority, Queue};
use tokio::sync::Notify;

use super::fleet::{ByMember, Connection, Member};
use crate::api::federated::Federated;
use crate::api::status::{Code, Problem, Reason, UnreadyReason};
use crate::api::type_config::TypeSpec;
use crate::api::{Key, Uid};
use crate::client::NOT_FOUND;
use crate::observe::Cache;
use crate::plan::SyncState;
use crate::plan::copy::{Diagnosis, LastSync, Observation, ObservedCopy};
use crate::plan::copy_health::CopyHealth;
use crate::plan::job::JobEnd;
use crate::plan::placement::Deletion;

/// A value for each of some federated objects, which a later object of the same name does not inherit.
pub struct ByObject<T>(Mutex<HashMap<Key, (Uid, T)>>);

impl<T: Clone> ByObject<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, object: &Federated) -> Option<T> {
        let values = self.0.lock();
        values.get(&object.meta.key()).filter(|(uid, _)| *uid == object.meta.uid).map(|(_, value)| value.clone())
    }

    pub fn set(&self, object: &Federated, value: Option<T>) {
        match value {
            Some(value) => drop(self.0.lock().insert(object.meta.key(), (object.meta.uid.clone(), value))),
            None => self.remove(&object.meta.key()),
        }
    }

    pub fn remove(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    pub fn keys(&self) -> Vec<Key> {
        self.0.lock().keys().cloned().collect()
    }
}

pub struct TypeState {
    pub spec: TypeSpec,
    pub is_propagated: bool,
    pub objects: Cache<Federated>,
    pub members: ByMember<CopyState>,
    /// Objects that need a request to the host before their copies can be touched: see [`Self::needs_intake`].
    pub intake: Queue<Key>,
    pub intake_problems: ByObject<Problem<Reason>>,
    pub deletions: ByObject<Deletion>,
    pub statuses: Queue<Key>,
    /// Objects that somebody has just edited or created. Their statuses go first.
    pub status_priorities: Mutex<HashMap<Key, Priority>>,
    /// Notified when the host has dropped part of a status, as KubeFed's CRD would.
    pub crd_outdated: Notify,
    pub crd_problem: Mutex<Option<Problem<UnreadyReason>>>,
}

impl TypeState {
    pub fn new(spec: TypeSpec, is_propagated: bool) -> Self {
        let objects = Cache::new(Federated::parse).sharing(|new, cache| {
            cache.get(&new.meta.key()).into_iter().for_each(|old| new.share_spec_with(&old));
        });
        Self {
            spec,
            is_propagated,
            objects,
            members: ByMember::default(),
            intake: Queue::default(),
            intake_problems: ByObject::new(),
            deletions: ByObject::new(),
            statuses: Queue::default(),
            status_priorities: Mutex::default(),
            crd_outdated: Notify::new(),
            crd_problem: Mutex::default(),
        }
    }

    pub fn enqueue(&self, key: &Key, priority: Priority) {
        if !self.is_propagated {
            return;
        }
        if self.objects.get(key).is_some_and(|object| self.needs_intake(&object)) {
            self.intake.push(key.clone(), priority);
        } else {
            self.enqueue_copies(key, priority);
            self.enqueue_status(key);
        }
    }

    pub fn enqueue_copies(&self, key: &Key, priority: Priority) {
        self.members.read().values().for_each(|copies| copies.queue.push(key.clone(), priority));
    }

    pub fn enqueue_status(&self, key: &Key) {
        let priority = self.status_priorities.lock().get(key).copied().unwrap_or(Priority::Resync);
        self.statuses.push(key.clone(), priority);
    }

    fn needs_intake(&self, object: &Federated) -> bool {
        self.lacks_finalizer(object) || self.has_unchecked_deletion(object)
    }

    /// Our finalizer is the record that copies may exist, and so comes before any.
    pub fn lacks_finalizer(&self, object: &Federated) -> bool {
        let is_valid = object.spec.is_ok() && self.spec.target_key(&object.meta.key()).is_some();
        is_valid && !object.has_sync_finalizer() && !object.meta.is_deleting()
    }

    pub fn has_unchecked_deletion(&self, object: &Federated) -> bool {
        object.meta.is_deleting() && object.has_sync_finalizer() && self.deletion(object) == Deletion::Unchecked
    }

    pub fn deletion(&self, object: &Federated) -> Deletion {
        object.meta.is_deleting().then(|| self.deletions.get(object)).flatten().unwrap_or(Deletion::Unchecked)
    }

    /// The size of the object of that name, or 0.
    pub fn size_of(&self, key: &Key) -> usize {
        self.objects.get(key).map_or(0, |object| object.size())
    }

    /// `None` while the member is not ready.
    pub fn copies_in(&self, cluster: &str) -> Option<Arc<CopyState>> {
        self.members.read().get(cluster).cloned()
    }

    /// What the cache knows of the object's copy in that member.
    pub fn observe(&self, member: &Member, object: &Federated) -> Observation {
        let state = self.copies_in(&member.name);
        match (&member.health.connection, state.as_ref().map(|state| (state.cache.sync_state(), state))) {
            (Connection::Down(error), _) => Observation::Failed(Problem::new(Code::ClusterNotReady, error.message())),
            (Connection::Up(_), Some((SyncState::Live, state))) => {
                Observation::Known(self.spec.target_key(&object.meta.key()).and_then(|key| state.cache.get(&key)))
            }
            (Connection::Up(_), Some((SyncState::Failed(error), state))) => {
                let (kind, version) = (self.spec.target.qualified(), &self.spec.target.version);
                let message = match error.code() {
                    NOT_FOUND => format!("{kind} is not served there at {version}: {error}"),
                    _ => format!("cannot watch {kind}: {error}"),
                };
                // A watch notices an outage before the probes do.
                let may_be_outage = matches!(error.code(), None | Some(401 | 429 | 500..))
                    && !state.fails_alone.load(Ordering::Relaxed);
                let code = if may_be_outage { Code::ClusterNotReady } else { Code::CachedRetrievalFailed };
                Observation::Failed(Problem::new(code, message))
            }
            _ => Observation::Starting,
        }
    }
}

/// One type in one member.
pub struct CopyState {
    /// Those with our label, under their own keys.
    pub cache: Cache<ObservedCopy>,
    /// Keys of federated objects.
    pub queue: Queue<Key>,
    pub last_syncs: ByObject<LastSync>,
    pub job_ends: ByObject<JobEnd>,
    /// Copies whose pods are to be listed.
    pub undiagnosed: Queue<Key>,
    pub diagnoses: Mutex<HashMap<Key, Diagnosis>>,
    /// The watch has failed for longer than the member's probes take to notice an outage.
    pub fails_alone: AtomicBool,
}

impl CopyState {
    pub fn new(spec: &TypeSpec) -> Self {
        let spec = spec.clone();
        Self {
            cache: Cache::new(move |json| ObservedCopy::parse(json, &spec)),
            queue: Queue::default(),
            last_syncs: ByObject::new(),
            job_ends: ByObject::new(),
            undiagnosed: Queue::default(),
            diagnoses: Mutex::default(),
            fails_alone: AtomicBool::new(false),
        }
    }

    /// What was found for an earlier generation of the copy does not count.
    pub fn pod_cause(&self, key: &Key, copy: &ObservedCopy) -> Option<CopyHealth> {
        let diagnoses = self.diagnoses.lock();
        let diagnosis = diagnoses.get(key)?;
        ((&diagnosis.copy, diagnosis.generation) == (&copy.uid, copy.generation)).then(|| diagnosis.cause.clone())
    }

    pub fn last_sync(&self, object: &Federated) -> LastSync {
        self.last_syncs.get(object).unwrap_or_default()
    }

    pub fn job_end(&self, object: &Federated) -> Option<JobEnd> {
        self.job_ends.get(object)
    }

    /// Finds the copies, and what is remembered, whose federated object has gone.
    pub fn resync_copies(&self, spec: &TypeSpec) {
        let copies = self.cache.keys().into_iter().map(|key| spec.federated_key(&key));
        let keys = copies.chain(self.last_syncs.keys()).chain(self.job_ends.keys());
        keys.for_each(|key| self.queue.push(key, Priority::Resync));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_relist_or_a_status_write_does_not_store_a_template_again() {
        let state = TypeState::new(TypeSpec::defaults().next().unwrap(), true);
        let object = |generation: u32| {
            let metadata = json!({"name": "a", "uid": "1", "resourceVersion": "1", "generation": generation});
            json!({"metadata": metadata, "spec": {"template": {"generation": generation}}}).to_string()
        };
        let template =
            |generation| Arc::clone(&state.objects.read(&object(generation)).spec.as_ref().unwrap().template);
        state.objects.offer_reply(Some(object(1)));
        assert!(Arc::ptr_eq(&template(1), &template(1)));
        assert_eq!(&*template(2), r#"{"generation":2}"#);
    }
}
