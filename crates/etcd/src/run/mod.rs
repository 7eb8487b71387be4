//! The running operator: watches, work queues, and a reconcile for each object.
//!
//! Watches only say when to look. A cluster is also reconciled every few seconds, since etcd's health cannot be watched.
//! Reconciles mostly wait for the network, so there are enough workers for every cluster to hang at once.

mod backup;
mod cluster;
mod cluster_status;
mod endpoints_lock;
mod follow;
mod reconcile;
mod restore;
mod setup;
mod status;
mod verification;
mod watch;

use std::collections::{BTreeMap, HashMap};

use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use stanchion_control::event::Events;
use stanchion_control::hold::LeaseName;
use stanchion_control::nodes::Nodes;
use stanchion_control::queue::{Action, Queue};
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::{DEADLINE, Writer, with_timeout};

pub use crate::act::StepError;
pub use backup::{SECTION as BACKUP_SECTION, last_backup};
pub use endpoints_lock::EndpointsLock;
pub use reconcile::{Environment, reconcile};
pub use setup::{OwnPod, Permissions, install};
pub use status::{LAG, conditions};

use crate::act::Executor;
use crate::api::names::SCOPE_ANNOTATION;
use crate::api::{Defaults, Grants, Key, Kind};
use crate::picture::{OperatorPeer, Uid};
use endpoints_lock::{EndpointsLocks, Permit};

pub const LEASE: &str = "stanchion-etcd";
pub const CLUSTER_WIDE_LEASE: &str = "stanchion-etcd-cluster-wide";

const CLUSTER_WORKERS: usize = 256;
const BACKUP_WORKERS: usize = 32;
/// Each continuous backup keeps one for as long as it runs.
const FOLLOWER_WORKERS: usize = 4096;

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
    /// See [`OwnPod::selector`].
    pub own_pod: Option<OperatorPeer>,
    pub defaults: Defaults,
    pub grants: Grants,
    /// Besides `kube-system`.
    pub self_hosted_namespaces: Vec<String>,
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
    permissions: Permissions,
    writer: Writer,
    events: Events,
    telemetry: Telemetry,
    /// Clusters and restores.
    queue: Queue<Key>,
    /// EtcdBackups, and clusters for their `spec.backup`.
    backups: Queue<Key>,
    /// The EtcdBackups that are continuous.
    followers: Queue<Key>,
    cache: watch::Cache,
    endpoints_locks: EndpointsLocks,
    /// By UID, the statuses that could not be written. Without them each reconcile would repeat its Events and backups.
    unwritten: Mutex<HashMap<String, Value>>,
    gauges: Mutex<BTreeMap<(&'static str, Key), status::Sample>>,
}

/// Runs until it is dropped.
pub async fn run(
    client: Client,
    nodes: Nodes,
    settings: Settings,
    permissions: Permissions,
    telemetry: Telemetry,
    writer: Writer,
) {
    let operator = Operator {
        events: Events::new(client.clone(), "stanchion-etcd", writer.clone()),
        endpoints_locks: EndpointsLocks::new(client.clone(), &settings, &permissions),
        queue: Queue::default(),
        backups: Queue::default(),
        followers: Queue::default(),
        cache: watch::Cache::default(),
        unwritten: Mutex::default(),
        gauges: Mutex::default(),
        client,
        settings,
        permissions,
        writer,
        telemetry,
    };
    let this = &operator;
    let clusters = async {
        this.wait_for_nodes().await;
        this.queue.serve("etcd", CLUSTER_WORKERS, &this.telemetry, |item| this.process(item.key, Work::Cluster)).await;
    };
    let backups =
        this.backups.serve("etcd-backup", BACKUP_WORKERS, &this.telemetry, |item| this.process(item.key, Work::Backup));
    let followers = this
        .followers
        .serve("etcd-history", FOLLOWER_WORKERS, &this.telemetry, |item| this.process(item.key, Work::Follow));
    tokio::join!(this.watch(&nodes), clusters, backups, followers);
}

/// Which queue a key has come from.
#[derive(Clone, Copy)]
enum Work {
    /// Or a restore.
    Cluster,
    Backup,
    Follow,
}

/// The context of one reconcile: the object, freshly read, and the old operator's locks for it.
#[derive(Clone)]
struct Reconcile<'a> {
    operator: &'a Operator,
    key: Key,
    object: DynamicObject,
    permit: Permit,
}

impl Operator {
    async fn process(&self, key: Key, work: Work) -> Action {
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
        let mut reconcile = match self.begin(key, object).await {
            Some(reconcile) => reconcile,
            None => return Action::Requeue(endpoints_lock::RETRY),
        };
        match (work, reconcile.key.kind) {
            (Work::Backup, _) => Box::pin(reconcile.back_up()).await,
            (Work::Follow, _) => Box::pin(reconcile.follow()).await,
            (Work::Cluster, Kind::EtcdRestore) => Box::pin(reconcile.admit_restore()).await,
            (Work::Cluster, _) => Box::pin(reconcile.reconcile_cluster()).await,
        }
    }

    /// `None` while the old operator is in charge of the object.
    async fn begin(&self, key: Key, object: DynamicObject) -> Option<Reconcile<'_>> {
        let permit = if self.writer.is_dry_run() {
            Permit::default()
        } else {
            self.endpoints_locks.permit(&key, &object).await?
        };
        Some(Reconcile { operator: self, key, object, permit })
    }
}

impl<'a> Reconcile<'a> {
    fn executor(&self) -> Executor<'a> {
        let (Operator { client, writer, settings, .. }, permit) = (self.operator, self.permit.clone());
        Executor {
            client,
            writer,
            key: self.key.clone(),
            uid: Uid::of(&self.object),
            grants: &settings.grants,
            helper_image: settings.helper_image.as_deref(),
            holds_locks: Box::new(move || permit.is_valid()),
        }
    }
}
