//! All that the controller knows, shared by its tasks. Tasks are owned by the supervisor, never from here.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::RwLock;
use stanchion_control::queue::Priority;
use tokio::sync::Notify;

use super::Controller;
use super::brake::Brake;
use super::dns::Dns;
use super::fleet::Fleet;
use super::pace::Pace;
use super::propagator::Propagator;
use super::scheduler::Scheduler;
use crate::api::cluster::KubeFedCluster;
use crate::api::config::Settings;
use crate::api::federated::Federated;
use crate::api::type_config::TypeConfig;
use crate::api::{Key, Kind, Scope, kind};
use crate::observe::{Cache, Trust};
use crate::plan::placement::{Gate, Situation};
use crate::server::Query;

pub(crate) struct World {
    controller: Controller,
    pub settings: Settings,
    pub clusters: Cache<KubeFedCluster>,
    pub type_configs: Cache<TypeConfig>,
    pub fleet: RwLock<Arc<Fleet>>,
    /// By the name of the FederatedTypeConfig.
    pub types: RwLock<BTreeMap<String, Arc<Propagator>>>,
    /// Wakes the supervisor.
    pub changed: Notify,
    pub type_statuses: stanchion_control::queue::Queue<Key>,
    pub scheduler: Scheduler,
    pub dns: Dns,
    pub brake: Brake,
    pub pace: Pace,
}

impl Deref for World {
    type Target = Controller;

    fn deref(&self) -> &Controller {
        &self.controller
    }
}

impl World {
    pub fn new(controller: Controller, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            controller,
            settings,
            clusters: Cache::new(KubeFedCluster::parse),
            type_configs: Cache::new(TypeConfig::parse),
            fleet: RwLock::default(),
            types: RwLock::default(),
            changed: Notify::new(),
            type_statuses: Default::default(),
            scheduler: Scheduler::new(),
            dns: Dns::new(),
            brake: Brake::new(),
            pace: Pace::new(),
        })
    }

    pub fn fleet(&self) -> Arc<Fleet> {
        Arc::clone(&self.fleet.read())
    }

    pub fn propagators(&self) -> Vec<Arc<Propagator>> {
        self.types.read().values().cloned().collect()
    }

    pub fn namespaces(&self) -> Option<Arc<Propagator>> {
        self.types.read().get(kind::NAMESPACE.plural.as_ref()).cloned()
    }

    /// The objects of that kind within our scope, on the host or in a member.
    pub fn in_scope(&self, kind: &Kind) -> Query {
        Query::new(kind, if self.settings.scope == Scope::Namespaced { &self.options.namespace } else { "" })
    }

    pub fn in_own_namespace(&self, kind: &Kind) -> Query {
        Query::new(kind, &self.options.namespace)
    }

    /// Looks again at every object, or at those of one namespace.
    pub fn sweep(&self, namespace: Option<&str>) {
        for propagator in self.propagators() {
            let keys = namespace.map_or_else(|| propagator.objects.keys(), |name| propagator.objects.keys_in(name));
            keys.iter().for_each(|key| propagator.touch(key, Priority::Resync));
        }
        self.scheduler.sweep(namespace);
    }

    pub fn with_situation<R>(
        &self,
        propagator: &Propagator,
        object: &Federated,
        decide: impl FnOnce(&Situation) -> R,
    ) -> R {
        let (types, namespace) = (&propagator.spec, &object.meta.namespace);
        let namespaces = self.namespaces();
        let trust = namespaces.as_ref().map(|namespaces| namespaces.objects.trust());
        let found = namespaces.as_ref().and_then(|namespaces| namespaces.objects.get(&Key::new(namespace, namespace)));
        let is_optional = self.settings.scope == Scope::Namespaced;
        let gate = match (trust, &found) {
            _ if !types.target.is_namespaced() => Gate::NotNeeded,
            (Some(Trust::Starting), _) => Gate::Starting,
            (Some(Trust::Live), Some(gate)) if !(is_optional && gate.meta.is_deleting()) => Gate::Found(gate),
            _ if is_optional && namespaces.as_ref().is_none_or(|namespaces| namespaces.objects.is_known()) => {
                Gate::NotNeeded
            }
            (Some(Trust::Live), _) => Gate::Missing,
            (Some(Trust::Failed(_)), _) => {
                Gate::Unknown("FederatedNamespaces cannot be watched: see their FederatedTypeConfig")
            }
            (None, _) => Gate::Unknown("the type namespaces is not enabled: run `stanchion fed enable namespaces`"),
        };
        let plan = self.scheduler.plan_for(self, types, object);
        decide(&Situation { types, object, gate, division: plan.division(), own_namespace: &self.options.namespace })
    }
}
