//! The caches and queues that the controller's tasks share. The supervisor owns the tasks.

mod dns;
mod fleet;
mod preferences;
mod removals;
mod rollouts;
mod status_throttle;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use stanchion_control::event::Events;
use stanchion_control::queue::{Priority, Queue};
use stanchion_control::telemetry::Telemetry;
use tokio::sync::Notify;

use super::controller::{Connector, Controller, Options};
use crate::act::status::Conditions;
use crate::act::{self, WriteResult};
use crate::api::cluster::KubeFedCluster;
use crate::api::config::Settings;
use crate::api::federated::Federated;
use crate::api::type_config::TypeConfig;
use crate::api::{Key, Kind, Object, Scope, kind};
use crate::client::ApiClient;
use crate::observe::{Cache, Query};
use crate::plan::SyncState;
use crate::plan::copy::Observation;
use crate::plan::namespace::NamespaceView;
use crate::plan::placement::{Deletion, DesiredState, PlanInput};
use crate::plan::staging::Staging;
use crate::plan::step::ClusterInput;
pub use dns::{DnsState, INGRESS_PREFIX, SERVICE_PREFIX};
pub use fleet::{ByMember, Connection, Fleet, Health, Member, MemberTasks};
use preferences::Preferences;
use removals::Removals;
pub use rollouts::Outdated;
use rollouts::Rollouts;
use status_throttle::StatusThrottle;
pub use types::{CopyState, TypeState};

pub struct Context {
    pub host: ApiClient,
    pub connector: Connector,
    pub events: Events,
    pub telemetry: Telemetry,
    pub options: Options,
    pub settings: Settings,
    pub clusters: Cache<KubeFedCluster>,
    pub type_configs: Cache<TypeConfig>,
    pub fleet: RwLock<Arc<Fleet>>,
    /// By the name of the FederatedTypeConfig.
    pub types: RwLock<BTreeMap<String, Arc<TypeState>>>,
    /// Wakes the supervisor.
    pub changed: Notify,
    pub type_statuses: Queue<Key>,
    pub preferences: Preferences,
    pub dns: DnsState,
    pub removals: Removals,
    pub rollouts: Rollouts,
    pub status_throttle: StatusThrottle,
}

impl Context {
    pub fn new(
        Controller { host, connector, events, telemetry, options }: Controller,
        settings: Settings,
    ) -> Arc<Self> {
        Arc::new(Self {
            host,
            connector,
            events,
            telemetry,
            options,
            settings,
            clusters: Cache::new(KubeFedCluster::parse),
            type_configs: Cache::new(TypeConfig::parse),
            fleet: RwLock::default(),
            types: RwLock::default(),
            changed: Notify::new(),
            type_statuses: Queue::default(),
            preferences: Preferences::new(),
            dns: DnsState::new(),
            removals: Removals::default(),
            rollouts: Rollouts::new(),
            status_throttle: StatusThrottle::new(),
        })
    }

    pub fn now(&self) -> Timestamp {
        (self.options.clock)()
    }

    pub fn fleet(&self) -> Arc<Fleet> {
        Arc::clone(&self.fleet.read())
    }

    pub fn propagated_types(&self) -> Vec<Arc<TypeState>> {
        self.types.read().values().filter(|state| state.is_propagated).cloned().collect()
    }

    /// The objects of that kind within our scope, on the host or in a member.
    pub fn in_scope(&self, kind: &Kind) -> Query {
        Query::new(kind, if self.settings.scope == Scope::Namespaced { &self.options.namespace } else { "" })
    }

    pub fn in_own_namespace(&self, kind: &Kind) -> Query {
        Query::new(kind, &self.options.namespace)
    }

    pub async fn write_status<S, T: Conditions>(&self, kind: &Kind, object: &Object<S, T>, status: &T) -> WriteResult {
        act::status::write(&self.host, &self.events, kind, object, status).await
    }

    /// Queues every object and policy, or those of one namespace.
    pub fn resync(&self, namespace: Option<&str>) {
        self.enqueue_objects(namespace);
        self.rollouts.resync(namespace);
    }

    pub fn enqueue_objects(&self, namespace: Option<&str>) {
        for state in self.propagated_types() {
            let keys = namespace.map_or_else(|| state.objects.keys(), |name| state.objects.keys_in(name));
            keys.iter().for_each(|key| state.enqueue(key, Priority::Resync));
        }
        self.preferences.resync(namespace);
    }

    pub fn namespace_view(&self, namespace: &str) -> NamespaceView {
        let state = self.types.read().get(kind::NAMESPACE.plural.as_ref()).cloned();
        let cache = state.as_ref().map(|state| state.objects.sync_state());
        let object = state.as_ref().and_then(|state| state.objects.get(&Key::new(namespace, namespace)));
        let deletion = state.as_ref().zip(object.as_ref()).map(|(state, object)| state.deletion(object));
        let (deletion, policies) = (deletion.unwrap_or(Deletion::Unchecked), self.rollouts.view(namespace));
        let is_propagated = state.is_some_and(|state| state.is_propagated);
        NamespaceView {
            staging: object
                .as_ref()
                .filter(|_| is_propagated)
                .map_or(Staging::None, |object| policies.staging(object, deletion)),
            policies,
            cache,
            is_propagated,
            object,
            deletion,
            scope: self.settings.scope,
        }
    }

    pub fn with_input<R>(&self, state: &TypeState, object: &Arc<Federated>, decide: impl FnOnce(&PlanInput) -> R) -> R {
        self.with_input_in(&self.namespace_view(&object.meta.namespace), state, object, decide)
    }

    pub fn with_input_in<R>(
        &self,
        view: &NamespaceView,
        state: &TypeState,
        object: &Arc<Federated>,
        decide: impl FnOnce(&PlanInput) -> R,
    ) -> R {
        let (types, own_namespace) = (&state.spec, &self.options.namespace);
        let plan = self.preferences.plan_for(&self.settings, types, object);
        decide(&PlanInput {
            types,
            object,
            namespace: view.placement(types),
            replica_plan: plan.borrow(),
            own_namespace,
            staging: &view.policies.staging(object, state.deletion(object)),
            namespace_staging: &view.staging,
        })
    }

    /// The planner's input for one cluster, with the deletion guard's verdict applied.
    pub fn cluster_input<'a>(
        &self,
        state: &TypeState,
        input: &PlanInput,
        member: &'a Member,
        observation: Observation,
    ) -> ClusterInput<'a> {
        let (object, copies) = (input.object, state.copies_in(&member.name));
        let desired = input.desired(member.cluster(), state.deletion(object));
        let is_leaving =
            object.meta.is_deleting() || matches!(desired, DesiredState::Absent(_)) && observation.copy().is_some();
        let workload = observation.copy().filter(|copy| copy.pod_selector.is_some());
        ClusterInput {
            cluster: member.cluster(),
            desired: self.removals.guard(input, &member.name, &observation, desired),
            pod_cause: copies.as_ref().zip(workload).and_then(|(it, copy)| it.pod_cause(&object.meta.key(), copy)),
            observation,
            last: copies.as_ref().map(|copies| copies.last_sync(object)).unwrap_or_default(),
            job_end: copies.and_then(|copies| copies.job_end(object)),
            awaits_contents: state.spec.is_namespace() && is_leaving && self.has_removals_in(&object.meta.name, member),
            contents: None,
        }
    }

    /// Whether that member has copies in the namespace that are due to go, or may turn out to be.
    fn has_removals_in(&self, namespace: &str, member: &Member) -> bool {
        let view = self.namespace_view(namespace);
        self.propagated_types().iter().filter(|state| state.spec.target.is_namespaced()).any(|state| {
            let is_due = |object: Arc<Federated>| {
                let has_copy = match state.observe(member, &object) {
                    Observation::Known(copy) => copy.is_some(),
                    Observation::Starting => object.has_sync_finalizer(),
                    Observation::Failed(_) => object.status.records_copy_in(&member.name),
                };
                let desired = |input: &PlanInput| input.desired(member.cluster(), state.deletion(&object));
                has_copy
                    && !object.abandoned().any(|cluster| cluster == member.name)
                    && matches!(
                        self.with_input_in(&view, state, &object, desired),
                        DesiredState::Absent(_) | DesiredState::Undecided
                    )
            };
            match state.objects.sync_state() {
                SyncState::Starting => true,
                SyncState::Live => {
                    state.objects.keys_in(namespace).iter().filter_map(|key| state.objects.get(key)).any(is_due)
                }
                // Its objects are unknown, but the member's watch shows their copies.
                SyncState::Failed(_) => {
                    !state.objects.is_known()
                        && state.copies_in(&member.name).is_some_and(|it| !it.cache.keys_in(namespace).is_empty())
                }
            }
        })
    }
}
