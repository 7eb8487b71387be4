//! The running operator: watches, queues, and a turn for each object.
//!
//! Watches only say when to look. A cluster also gets a turn every few seconds, since etcd's health cannot be watched.
//! Turns mostly wait for the network, so there are enough workers for every cluster to hang at once.

mod act;
mod backup;
mod certificates;
mod cluster;
mod old_lock;
mod restore;
mod setup;
mod status;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use stanchion_control::event::Events;
use stanchion_control::hold::LeaseName;
use stanchion_control::nodes::Nodes;
use stanchion_control::queue::{Action, Queue};
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::{DEADLINE, RequestError, Writer, with_timeout};

pub use backup::{SECTION as BACKUP_SECTION, last_backup, schedules_of};
pub use old_lock::EndpointsLock;
pub use setup::{Permissions, install, own_image};
pub use status::conditions;

use crate::api::names::SCOPE_ANNOTATION;
use crate::api::{Defaults, Key, Kind};
use old_lock::{OldLocks, Permit};

pub const LEASE: &str = "stanchion-etcd";
pub const CLUSTER_WIDE_LEASE: &str = "stanchion-etcd-cluster-wide";

const CLUSTER_WORKERS: usize = 256;
const BACKUP_WORKERS: usize = 32;

/// Which objects an operator looks after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    /// As the old operator: those in its own namespace that do not ask for a cluster-wide one.
    Namespace,
    /// As the old operator with `-cluster-wide`: those that ask for it, anywhere.
    Annotated,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// Where its lock is.
    pub namespace: String,
    pub helper_image: Option<String>,
    pub defaults: Defaults,
}

impl Settings {
    pub fn lease(&self) -> LeaseName {
        let name = if self.scope == Scope::Annotated { CLUSTER_WIDE_LEASE } else { LEASE };
        LeaseName { namespace: self.namespace.clone(), name: name.to_owned() }
    }

    fn watched_namespace(&self) -> Option<&str> {
        (self.scope == Scope::Namespace).then_some(&self.namespace)
    }

    fn covers(&self, object: &DynamicObject) -> bool {
        self.scope == Scope::Everything || (self.scope == Scope::Annotated) == is_cluster_wide(object)
    }
}

fn is_cluster_wide(object: &DynamicObject) -> bool {
    object.annotations().get(SCOPE_ANNOTATION).is_some_and(|scope| scope == "clusterwide")
}

struct Operator {
    client: Client,
    settings: Settings,
    may: Permissions,
    writer: Writer,
    events: Events,
    telemetry: Telemetry,
    /// Clusters and restores.
    queue: Queue<Key>,
    /// EtcdBackups, and clusters for the sake of their `spec.backup`.
    backups: Queue<Key>,
    known: watch::Known,
    old_locks: OldLocks,
    /// By UID, the statuses that could not be written. Without them each turn would repeat its Events and backups.
    unwritten: Mutex<HashMap<String, Value>>,
    gauges: Mutex<BTreeMap<(&'static str, Key), status::Sample>>,
}

/// Runs until it is dropped.
pub async fn run(
    client: Client,
    nodes: Nodes,
    settings: Settings,
    may: Permissions,
    telemetry: Telemetry,
    writer: Writer,
) {
    let operator = Operator {
        events: Events::new(client.clone(), "stanchion-etcd", writer.clone()),
        old_locks: OldLocks::new(client.clone(), &settings, &may),
        queue: Queue::default(),
        backups: Queue::default(),
        known: watch::Known::default(),
        unwritten: Mutex::default(),
        gauges: Mutex::default(),
        client,
        settings,
        may,
        writer,
        telemetry,
    };
    let this = &operator;
    tokio::join!(
        this.watch(&nodes),
        this.queue.serve("etcd", CLUSTER_WORKERS, &this.telemetry, |turn| this.turn(turn.key, false)),
        this.backups.serve("etcd-backup", BACKUP_WORKERS, &this.telemetry, |turn| this.turn(turn.key, true)),
    );
}

/// One object, freshly read, and the right to act on it.
struct Turn<'a> {
    operator: &'a Operator,
    key: Key,
    object: DynamicObject,
    permit: Permit,
}

impl Operator {
    async fn turn(&self, key: Key, is_backup: bool) -> Action {
        let object = match with_timeout(DEADLINE, key.api(&self.client).get_opt(&key.name)).await {
            Ok(Some(object)) if object.metadata.deletion_timestamp.is_none() || key.kind == Kind::EtcdBackup => object,
            Ok(_) => return self.forget(&key).await,
            Err(error) => {
                tracing::warn!("{key}: cannot read it: {error}");
                return Action::RETRY;
            }
        };
        if !self.settings.covers(&object) {
            return Action::AwaitChange;
        }
        let mut turn = match self.begin(key, object).await {
            Some(turn) => turn,
            None => return Action::Requeue(old_lock::RETRY),
        };
        match turn.key.kind {
            _ if is_backup => Box::pin(turn.back_up()).await,
            Kind::EtcdRestore => Box::pin(turn.admit_restore()).await,
            _ => Box::pin(turn.reconcile()).await,
        }
    }

    /// `None` while the old operator is in charge of the object.
    async fn begin(&self, key: Key, object: DynamicObject) -> Option<Turn<'_>> {
        let permit =
            if self.writer.is_dry_run() { Permit::default() } else { self.old_locks.permit(&key, &object).await? };
        Some(Turn { operator: self, key, object, permit })
    }
}

impl Turn<'_> {
    /// Returns `None` in a dry run.
    async fn write<T, E: Into<RequestError>>(
        &self,
        verb: &str,
        what: impl Display,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, RequestError> {
        if !self.permit.is_valid() {
            return Err(RequestError::Failed("the old operator's lock could not be renewed".into()));
        }
        self.operator.writer.write("etcd", verb, format!("{what} ({})", self.key), request).await
    }

    /// For work that may outlast a request's deadline. It does not begin in a dry run, or without the locks.
    async fn may_begin(&self, verb: &str, what: impl Display) -> Result<bool, RequestError> {
        Ok(self.write(verb, what, async { Ok::<_, RequestError>(()) }).await?.is_some())
    }

    fn api<K>(&self) -> kube::Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        kube::Api::namespaced(self.operator.client.clone(), &self.key.namespace)
    }
}
