//! The ReplicaSchedulingPreferences and their plans.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stanchion_control::queue::{Priority, Queue};

use crate::api::Key;
use crate::api::config::Settings;
use crate::api::federated::Federated;
use crate::api::preference::{Preference, PreferenceStatus, TARGET_KINDS};
use crate::api::type_config::TypeSpec;
use crate::observe::Cache;
use crate::plan::placement::ReplicaPlan;
use crate::plan::preference::applies_within_selector;

pub struct Preferences {
    pub objects: Cache<Preference>,
    pub queue: Queue<Key>,
    /// They take effect even if the host refuses them as a status.
    pub plans: Mutex<HashMap<Key, Arc<PreferenceStatus>>>,
}

pub enum OwnedReplicaPlan {
    None,
    Starting,
    Planned { status: Arc<PreferenceStatus>, within_selector: bool },
}

impl OwnedReplicaPlan {
    pub fn borrow(&self) -> ReplicaPlan<'_> {
        match self {
            Self::None => ReplicaPlan::None,
            Self::Starting => ReplicaPlan::Starting,
            Self::Planned { status, within_selector } => {
                ReplicaPlan::Planned { shares: &status.clusters, within_selector: *within_selector }
            }
        }
    }
}

impl Preferences {
    pub fn new() -> Self {
        Self { objects: Cache::new(Preference::parse), queue: Queue::default(), plans: Mutex::default() }
    }

    /// Queues the preference of that name, if there is one.
    pub fn enqueue(&self, key: &Key) {
        if self.objects.get(key).is_some() {
            self.queue.push(key.clone(), Priority::New);
        }
    }

    pub fn resync(&self, namespace: Option<&str>) {
        let keys = namespace.map_or_else(|| self.objects.keys(), |name| self.objects.keys_in(name));
        keys.into_iter().for_each(|key| self.queue.push(key, Priority::Resync));
    }

    pub fn plan_for(&self, settings: &Settings, types: &TypeSpec, object: &Federated) -> OwnedReplicaPlan {
        let kind = types.federated.name.as_ref();
        if !settings.schedules || !TARGET_KINDS.contains(&kind) {
            return OwnedReplicaPlan::None;
        }
        if !self.objects.is_known() {
            return OwnedReplicaPlan::Starting;
        }
        let key = object.meta.key();
        let applies = self.objects.get(&key).and_then(|preference| applies_within_selector(&preference, kind, object));
        let Some(within_selector) = applies else { return OwnedReplicaPlan::None };
        let status = self.plans.lock().get(&key).filter(|status| status.target_kind == kind).cloned();
        status.map_or(OwnedReplicaPlan::Starting, |status| OwnedReplicaPlan::Planned { status, within_selector })
    }
}
