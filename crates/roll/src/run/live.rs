//! The real environment: finds the cluster from the user's flags, and connects the observer, the store and the
//! executor.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stanchion_aws::Settings;
use stanchion_control::lease::{KubernetesLease, Owner, watch_owner};
pub use stanchion_etcd_client::Tls as EtcdTls;
use tokio::time::Instant;

use super::environment::Environment;
use crate::Error;
pub use crate::act::Command;
use crate::act::Executor;
use crate::kops::{self, Location, StateStore};
pub use crate::observe::{Access, ApiError, ConnectError, Error as ObserveError, current_context};
use crate::observe::{Catalog, Cloud, Connection, EtcdAccess, Kubernetes, Observer, Prober};
use crate::picture::Picture;
use crate::record::Record;
use crate::step::{NodeChange, Step};
use crate::store::{RecordStore, lock_lapsed, while_held};

/// By the wall clock, which also runs while a laptop sleeps.
const STALE_AFTER: Duration = Duration::from_mins(1);
/// However busy the cluster, at most a fifth of the time goes into reading it and the cloud.
const PAUSE_FACTOR: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const OWNER_TIMEOUT: Duration = Duration::from_mins(1);

/// Where the cluster is.
#[derive(Clone, Debug)]
pub struct Setup {
    pub group_source: GroupSource,
    pub access: Access,
    pub cloud_only: bool,
    pub etcd_tls: Option<EtcdTls>,
    pub ask_control_plane: bool,
}

#[derive(Clone, Debug)]
pub enum GroupSource {
    Kops {
        cluster: String,
        state: Location,
    },
    Tagged {
        cluster: String,
        region: Option<String>,
    },
    /// No cloud: just the cluster's nodes. Without a selector none is outdated.
    Nodes {
        cluster: Option<String>,
        selector: Option<String>,
        command: Option<Command>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    StateStore(#[from] kops::Error),
    #[error(transparent)]
    Aws(#[from] stanchion_aws::Error),
    #[error("no state store is given (--state), so the groups are to be found by their tag")]
    Tagged(#[source] stanchion_aws::Error),
    #[error(transparent)]
    Kubernetes(ConnectError),
}

pub struct LiveEnvironment {
    observer: Observer,
    record_store: RecordStore,
    prober: Option<Prober>,
    command: Option<Command>,
    /// What the current steps were planned from, and when it was taken.
    latest: (Picture, SystemTime),
    pause: Duration,
}

impl LiveEnvironment {
    pub async fn open(setup: Setup) -> Result<Self, SetupError> {
        let (mut kops, mut cloud) = (None, None);
        let (name, selector, command) = match setup.group_source {
            GroupSource::Kops { cluster: name, state } => {
                let settings = Settings::from_env(None).await;
                let folder = StateStore::open(&state, &settings).await?.folder(&name)?;
                let cluster = folder.load().await?;
                let client = stanchion_aws::Client::new(&settings.with_region(&cluster.region))?;
                cloud = Some(Cloud { client, catalog: Catalog::Kops(cluster.clone()) });
                kops = Some((cluster, folder));
                (Some(name), None, None)
            }
            GroupSource::Tagged { cluster: name, region } => {
                let settings = Settings::from_env(region.as_deref()).await;
                let client = stanchion_aws::Client::new(&settings).map_err(SetupError::Tagged)?;
                cloud = Some(Cloud { client, catalog: Catalog::Tagged(name.clone()) });
                (Some(name), None, None)
            }
            GroupSource::Nodes { cluster, selector, command } => (cluster, selector, command),
        };

        let store = kops.as_ref().map(|(cluster, folder)| (cluster, folder));
        let connect = async || Connection::open(&setup.access, name.as_deref(), store).await.map(Arc::new);
        let (connection, optional_connection) = match (setup.cloud_only, store) {
            (false, _) => (Some(connect().await.map_err(SetupError::Kubernetes)?), None),
            (true, None) => (None, connect().await.ok()),
            (true, Some(_)) => (None, None),
        };
        let folder = kops.map(|(_, folder)| folder);
        let etcd = setup
            .etcd_tls
            .map(EtcdAccess::Given)
            .or(folder.clone().map(EtcdAccess::StateStore))
            .unwrap_or(EtcdAccess::None);
        Ok(Self {
            record_store: folder.map_or_else(
                || RecordStore::in_metadata(cloud.clone(), connection.clone(), optional_connection),
                RecordStore::in_state_store,
            ),
            prober: connection.clone().map(|connection| Prober::new(connection, etcd, setup.ask_control_plane)),
            observer: Observer {
                cloud,
                kubernetes: connection.map(|connection| Kubernetes::new(connection, selector)),
            },
            command,
            latest: (Picture::default(), SystemTime::UNIX_EPOCH),
            pause: SHORTEST_PAUSE,
        })
    }

    /// The record of an unfinished roll, without taking the lock.
    pub async fn peek(&self) -> Result<Record, Error> {
        self.record_store.peek().await
    }

    pub async fn picture(&mut self, record: &Record) -> Result<Picture, ObserveError> {
        self.observer.picture(record).await
    }

    pub async fn add_probes(&self, picture: &mut Picture) -> Result<(), ObserveError> {
        if let Some(prober) = &self.prober {
            picture.probes = Some(prober.probe(picture).await?);
        }
        Ok(())
    }

    fn connection(&self) -> Option<&Connection> {
        self.observer.kubernetes.as_ref().map(|kubernetes| &*kubernetes.connection)
    }
}

impl Environment for LiveEnvironment {
    async fn lock(&mut self) -> Result<Record, Error> {
        self.record_store.lock().await
    }

    async fn observe(&mut self, record: &Record, probes: bool) -> Result<Picture, Error> {
        let started = Instant::now();
        let mut picture = self.picture(record).await?;
        // One slow read, such as the first list, must not slow the next one.
        self.pause = (started.elapsed() * PAUSE_FACTOR).min(self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let taken = SystemTime::now();
        if probes {
            self.add_probes(&mut picture).await?;
        }
        tracing::debug!(
            "read the cluster in {:.0?}{}",
            started.elapsed(),
            if probes { ", asking the control plane" } else { "" }
        );
        self.latest = (picture.clone(), taken);
        Ok(picture)
    }

    async fn save(&mut self, record: &Record) -> Result<(), Error> {
        self.record_store.save(record).await
    }

    async fn act(&self, step: &Step) -> Result<(), Error> {
        let (picture, taken) = &self.latest;
        if step.disturbs() && taken.elapsed().is_ok_and(|age| age > STALE_AFTER) {
            return Err(Error::transient("the cluster was last seen too long ago, and is read again first"));
        }
        // So the check before an instance is terminated, which follows its cordon, is always made afresh.
        if !matches!(step, Step::ChangeNode { change: NodeChange::Taint, .. }) {
            self.prober.iter().for_each(Prober::forget);
        }
        let executor = Executor {
            picture,
            cloud: self.observer.cloud.as_ref().map(|cloud| &cloud.client),
            connection: self.connection(),
            prober: self.prober.as_ref(),
            command: self.command.as_ref(),
        };
        match step {
            // It may well take the API down, and our Lease with it.
            Step::RunCommand { .. } if self.record_store.is_held() => executor.execute(step).await,
            Step::RunCommand { .. } => Err(lock_lapsed()),
            _ => while_held(|| self.record_store.is_held(), executor.execute(step)).await,
        }
    }

    async fn idle(&mut self, at_most: Duration) {
        tokio::time::sleep(self.pause).await;
        self.observer.changed(at_most.saturating_sub(self.pause)).await;
    }

    async fn owner(&self, lease: &str) -> Owner {
        match self.connection().zip(lease.split_once('/')) {
            Some((connection, (namespace, name))) => {
                watch_owner(&KubernetesLease::new(connection.client(), namespace, name), OWNER_TIMEOUT).await
            }
            None => Owner::Unknown(format!("Lease {lease} cannot be read")),
        }
    }

    async fn unlock(&mut self) {
        self.record_store.unlock().await;
    }
}
