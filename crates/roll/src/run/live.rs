//! The real environment: connects the observer, the store and the executor.

use std::time::{Duration, SystemTime};

use stanchion_control::lease::{KubernetesLease, Owner, watch_owner};
pub use stanchion_etcd_client::Tls as EtcdTls;
use tokio::time::Instant;

use super::environment::Environment;
use super::setup::Clients;
pub use super::setup::{GroupSource, Setup, SetupError};
use crate::Error;
pub use crate::act::Command;
use crate::act::Executor;
use crate::observe::policies::PolicyReader;
pub use crate::observe::{Access, ApiError, ConnectError, Error as ObserveError, ProbeSettings, current_context};
use crate::observe::{Connection, Observer, Prober};
use crate::picture::Picture;
use crate::record::Record;
use crate::step::{NodeChange, Step};
use crate::store::{RecordStore, RollLease, lock_lapsed, maintenance_record, while_held};

/// By the wall clock, which also runs while a laptop sleeps.
const STALE_AFTER: Duration = Duration::from_mins(1);
/// However busy the cluster, at most a fifth of the time goes into reading it and the cloud.
const PAUSE_FACTOR: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const OWNER_TIMEOUT: Duration = Duration::from_mins(1);

pub struct LiveEnvironment {
    pub(crate) observer: Observer,
    record_store: RecordStore,
    prober: Option<Prober>,
    command: Option<Command>,
    pub(crate) policies: PolicyReader,
    /// What the current steps were planned from, and when it was taken.
    latest: (Picture, SystemTime),
    pause: Duration,
}

impl LiveEnvironment {
    pub async fn open(setup: Setup) -> Result<Self, SetupError> {
        let Clients { observer, record_store, prober, command, policies } = Clients::open(setup).await?;
        let latest = (Picture::default(), SystemTime::UNIX_EPOCH);
        Ok(Self { observer, record_store, prober, command, policies, latest, pause: SHORTEST_PAUSE })
    }

    /// The record of an unfinished roll, without taking the lock.
    pub async fn peek(&self) -> Result<Record, Error> {
        self.record_store.peek().await
    }

    pub async fn picture(&mut self, record: &Record) -> Result<Picture, ObserveError> {
        self.observer.picture(record).await
    }

    /// With `waits`, each gate has a verdict when this returns.
    pub async fn add_policies(&mut self, picture: &mut Picture, waits: bool) -> Result<(), ObserveError> {
        let Some(kubernetes) = &mut self.observer.kubernetes else { return Ok(()) };
        let connection = kubernetes.connection.clone();
        picture.policies = self.policies.read(&connection, waits).await.map_err(|error| kubernetes.fail(error))?;
        if self.policies.is_served() && !matches!(self.record_store, RecordStore::Maintenance(_)) {
            let annotations = RollLease(connection).annotations_if_allowed().await.map_err(|it| kubernetes.fail(it))?;
            // The controller reports a record that it cannot read, and works on no node then.
            let record = maintenance_record(&annotations).unwrap_or_default();
            let unfinished = record.targets().filter(|(_, target)| target.is_in_progress() && !target.finished);
            picture.in_maintenance = unfinished.map(|(node, _)| node.to_string()).collect();
        }
        Ok(())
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
        self.add_policies(&mut picture, false).await?;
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
