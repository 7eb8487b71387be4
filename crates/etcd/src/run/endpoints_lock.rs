//! The old operator's locks, which are annotations on Endpoints. A Lease would not keep it out, so we hold these too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Endpoints, Pod};
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stanchion_control::lease::{Lock, Record, Store, StoreError, Stored, Timing};
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

use super::{Permissions, Scope, Settings, is_cluster_wide};
use crate::api::{Key, Kind};

pub(super) const RETRY: Duration = Duration::from_secs(3);
const ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
const CLUSTER_LOCK: &str = "etcd-operator";
const BACKUP_LOCK: &str = "etcd-backup-operator";
/// The old operator takes a lock that has not changed for this long, whatever the lock says.
const DURATION: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct EndpointsLock {
    api: Api<Endpoints>,
    name: &'static str,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LockAnnotation {
    holder_identity: String,
    lease_duration_seconds: u32,
    acquire_time: Option<Timestamp>,
    renew_time: Option<Timestamp>,
    leader_transitions: u32,
}

impl LockAnnotation {
    fn of(endpoints: &Endpoints) -> Self {
        endpoints.annotations().get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl From<LockAnnotation> for Record {
    fn from(annotation: LockAnnotation) -> Self {
        Self {
            holder: annotation.holder_identity,
            duration_seconds: annotation.lease_duration_seconds,
            acquired: annotation.acquire_time,
            renewed: annotation.renew_time,
            transitions: annotation.leader_transitions,
        }
    }
}

async fn cluster_locks(client: &Client) -> Result<Vec<Endpoints>, RequestError> {
    let named = ListParams::default().fields(&format!("metadata.name={CLUSTER_LOCK}"));
    Ok(with_timeout(DEADLINE, Api::<Endpoints>::all(client.clone()).list(&named)).await?.items)
}

fn electing_lock(permissions: &Permissions) -> &'static str {
    if permissions.backups_only { BACKUP_LOCK } else { CLUSTER_LOCK }
}

impl EndpointsLock {
    /// The lock that elects an operator without a Lease.
    pub fn electing(client: Client, namespace: &str, permissions: &Permissions) -> Self {
        Self { name: electing_lock(permissions), ..Self::new(client, namespace) }
    }

    /// The lock of the old operator proper, as against its backup and restore operators.
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), name: CLUSTER_LOCK }
    }

    /// Those of every namespace, each with its record.
    pub async fn all(client: &Client) -> Result<Vec<(Self, Record)>, RequestError> {
        let lock = |it: &Endpoints| {
            (Self::new(client.clone(), &it.namespace().unwrap_or_default()), LockAnnotation::of(it).into())
        };
        Ok(cluster_locks(client).await?.iter().map(lock).collect())
    }

    pub fn timing() -> Timing {
        Timing::new(DURATION, None, None).unwrap_or(Timing::TEN_SECONDS)
    }

    fn filled(&self, mut endpoints: Endpoints, record: &Record) -> Endpoints {
        let whole_seconds = |time: Option<Timestamp>| Timestamp::from_second(time?.as_second()).ok();
        let annotation = LockAnnotation {
            holder_identity: record.holder.clone(),
            lease_duration_seconds: record.duration_seconds,
            acquire_time: whole_seconds(record.acquired),
            renew_time: whole_seconds(record.renewed),
            leader_transitions: record.transitions,
        };
        endpoints.metadata.name = Some(self.name.to_owned());
        endpoints.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::json!(annotation).to_string());
        endpoints
    }

    fn failed(&self, error: kube::Error) -> StoreError {
        let error = RequestError::from(error);
        let message = format!("Endpoints {}: {error}", self.name);
        match error.code() {
            Some(404 | 409) => StoreError::Conflict,
            None | Some(408 | 429 | 500..) => StoreError::Transient(message),
            Some(_) => StoreError::Permanent(message),
        }
    }
}

impl Store for EndpointsLock {
    type Payload = ();
    type Version = Endpoints;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let endpoints = self.api.get_opt(self.name).await.map_err(|error| self.failed(error))?;
        Ok(endpoints.map(|it| Stored { record: LockAnnotation::of(&it).into(), payload: (), version: it }))
    }

    async fn create(&self, record: &Record, (): &()) -> Result<Endpoints, StoreError> {
        let endpoints = self.filled(Endpoints::default(), record);
        self.api.create(&PostParams::default(), &endpoints).await.map_err(|error| self.failed(error))
    }

    async fn replace(&self, record: &Record, (): &(), old: &Endpoints) -> Result<Endpoints, StoreError> {
        let endpoints = self.filled(old.clone(), record);
        self.api.replace(self.name, &PostParams::default(), &endpoints).await.map_err(|error| self.failed(error))
    }
}

/// The locks that must stay held while one object is worked on.
#[derive(Clone, Default)]
pub(super) struct Permit(Vec<Arc<Lock<EndpointsLock>>>);

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.0.iter().all(|lock| lock.is_held())
    }
}

#[derive(Default)]
struct Slot {
    lock: Option<Arc<Lock<EndpointsLock>>>,
    obstacle: Option<String>,
}

type Place = (String, &'static str);

/// Takes each lock when the first object needs it.
pub(super) struct EndpointsLocks {
    client: Client,
    /// The same in every replica. Only the leader uses it, so its successor need not wait for these locks as well.
    identity: String,
    /// Where an old cluster-wide operator has its lock, if we have taken over its Deployment.
    data_location: Option<String>,
    /// The lock that elected us, where the role allows no Lease.
    elected_by: Option<Place>,
    slots: Mutex<HashMap<Place, Arc<tokio::sync::Mutex<Slot>>>>,
}

impl EndpointsLocks {
    pub fn new(client: Client, settings: &Settings, permissions: &Permissions) -> Self {
        Self {
            client,
            identity: settings.lease().to_string(),
            data_location: (settings.scope == Scope::Annotated).then(|| settings.namespace.clone()),
            elected_by: (!permissions.leases).then(|| (settings.namespace.clone(), electing_lock(permissions))),
            slots: Mutex::default(),
        }
    }

    pub async fn permit(&self, key: &Key, object: &DynamicObject) -> Option<Permit> {
        let places = match key.kind {
            Kind::EtcdBackup => vec![(key.namespace.clone(), BACKUP_LOCK)],
            Kind::EtcdRestore => vec![(key.namespace.clone(), "etcd-restore-operator")],
            _ if !is_cluster_wide(object) => vec![(key.namespace.clone(), CLUSTER_LOCK)],
            _ => {
                let found = self.cluster_wide_namespaces().await;
                let found = found
                    .inspect_err(|error| tracing::warn!("{key}: cannot look for the old operator: {error}"))
                    .ok()?;
                found.into_iter().chain(self.data_location.clone()).map(|namespace| (namespace, CLUSTER_LOCK)).collect()
            }
        };
        let mut locks = Vec::new();
        for place in places.into_iter().filter(|place| Some(place) != self.elected_by.as_ref()) {
            locks.push(self.take(place).await?);
        }
        Some(Permit(locks))
    }

    /// An old cluster-wide operator keeps its lock in its own namespace, under the name of its pod.
    async fn cluster_wide_namespaces(&self) -> Result<Vec<String>, RequestError> {
        let mut namespaces = Vec::new();
        for endpoints in cluster_locks(&self.client).await? {
            let (namespace, holder) =
                (endpoints.namespace().unwrap_or_default(), LockAnnotation::of(&endpoints).holder_identity);
            if holder.is_empty() || holder.contains(['/', '%', '_']) {
                namespaces.extend((holder == self.identity).then_some(namespace));
                continue;
            }
            let pod = with_timeout(DEADLINE, Api::<Pod>::namespaced(self.client.clone(), &namespace).get_opt(&holder))
                .await?;
            let containers = pod.and_then(|pod| pod.spec).map(|spec| spec.containers).unwrap_or_default();
            let mut words =
                containers.iter().flat_map(|container| container.command.iter().chain(&container.args).flatten());
            namespaces.extend(
                words
                    .any(|word| word.ends_with("-cluster-wide") || word.ends_with("-cluster-wide=true"))
                    .then_some(namespace),
            );
        }
        Ok(namespaces)
    }

    async fn take(&self, (namespace, name): Place) -> Option<Arc<Lock<EndpointsLock>>> {
        let slot = Arc::clone(self.slots.lock().entry((namespace.clone(), name)).or_default());
        let mut slot = slot.lock().await;
        if slot.lock.take_if(|lock| !lock.is_held()).is_some() || slot.lock.is_none() {
            let store = EndpointsLock { name, ..EndpointsLock::new(self.client.clone(), &namespace) };
            match Lock::acquire(store, &self.identity, EndpointsLock::timing(), DURATION * 2).await {
                Ok(lock) => *slot = Slot { lock: Some(Arc::new(lock)), obstacle: None },
                Err(error) if slot.obstacle == Some(error.to_string()) => {}
                Err(error) => {
                    tracing::warn!("standing by for Endpoints {namespace}/{name}, the old operator's lock: {error}");
                    slot.obstacle = Some(error.to_string());
                }
            }
        }
        slot.lock.clone()
    }

    /// Lets the locks of namespaces lapse that have nothing left to look after.
    pub fn retain(&self, is_needed: impl Fn(&str) -> bool) {
        self.slots
            .lock()
            .retain(|(namespace, _), _| self.data_location.as_ref() == Some(namespace) || is_needed(namespace));
    }
}
