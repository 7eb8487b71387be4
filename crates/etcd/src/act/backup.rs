//! Saves snapshots to a store, and prunes those that they replace.

use jiff::Timestamp;
use stanchion_etcd_client::{AlarmKind, Client, Status};

use super::Executor;
use crate::api::{Location, Retention, Schedule};
use crate::error::fail;
use crate::observe::{Connection, Dialer, Observation, open_store};
use crate::snapshot::{self, Provenance, Pruned, Store, has_v2_keys};
use crate::{Context, Result};

/// Older backups may then be the only good ones.
pub(crate) const UNVERIFIED: &str = "nothing is pruned until a backup has passed its verification again";

/// A backup that has been read back whole.
pub struct Saved {
    pub location: Location,
    pub status: Status,
    pub at: Timestamp,
    pub bytes: u64,
    pub lacks_v2_keys: bool,
}

/// Takes one backup of a member that is in a quorum.
pub async fn back_up(member: &Client, store: &Store, schedule: &Schedule) -> Result<Saved> {
    // Before the status, so that a backup which is taken meanwhile does not look like a step back.
    let earlier = if schedule.is_series { store.recent().await.ok() } else { None };
    ensure_not_corrupt(member).await?;
    let status = member.status().await.context("cannot ask for the revision")?;
    let at = Timestamp::from_second(Timestamp::now().as_second()).context("cannot tell the time")?;
    let lacks_v2_keys = !schedule.ignores_v2_keys && has_v2_keys(member, &status).await?;
    let mut provenance = Provenance { lacks_v2_keys, ..Provenance::of(&status) };

    let location = if schedule.is_series {
        // If the series cannot be read, this backup joins no history, and the next one carries on.
        provenance.history = earlier.map(|earlier| {
            let last = earlier.iter().find(|it| it.cluster_id == provenance.cluster_id && it.history.is_some());
            last.filter(|last| provenance.continues(last)).and_then(|last| last.history).unwrap_or(at)
        });
        store.next_in_series(status.revision, at)
    } else {
        ensure_replaceable(store, &schedule.location, &provenance).await?;
        schedule.location.clone()
    };
    let pieces = snapshot::from_member(member).await?;
    let bytes = store.upload(pieces, &location, &provenance, &schedule.recipients, schedule.timeout).await?;
    Ok(Saved { location, status, at, bytes, lacks_v2_keys })
}

/// Deletes the backups that `saved` has made surplus.
pub async fn prune(member: &Client, store: &Store, saved: &Saved, retention: &Retention) -> Result<Pruned> {
    ensure_not_corrupt(member).await?;
    store.prune(retention, &saved.location).await
}

/// Backups of corrupt data would push the good ones out, now or once the alarm is gone.
pub(crate) async fn ensure_not_corrupt(member: &Client) -> Result<()> {
    let alarms = member.alarms().await.context("cannot ask for alarms")?;
    if alarms.iter().any(|alarm| alarm.kind == AlarmKind::Corrupt) {
        fail!("the cluster has a CORRUPT alarm: until it is cleared, no backup is taken and none is pruned");
    }
    Ok(())
}

/// An EtcdBackup that is created again beside a new, empty cluster must not overwrite the old cluster's only backup.
async fn ensure_replaceable(store: &Store, location: &Location, next: &Provenance) -> Result<()> {
    let present = match store.provenance(location).await {
        // S3 denies that a missing object is missing to a caller who may not list the bucket.
        Err(error) if matches!(error.cause_of_type(), Some(object_store::Error::PermissionDenied { .. })) => None,
        present => present?,
    };
    if present.is_some_and(|present| !next.continues(&present)) {
        fail!(
            "{location} exists, and is not known to be an earlier backup of this cluster: choose another path, or delete it"
        );
    }
    Ok(())
}

impl Executor<'_> {
    pub(super) async fn back_up_before_upgrade(
        &self,
        _observation: &Observation,
        member: &Connection,
        schedule: &Schedule,
    ) -> Result<()> {
        let (client, namespace, grants) = (self.client, &self.key.namespace, self.grants);
        Dialer { client, namespace, grants }.check_member(member).await?;
        let store = open_store(client, namespace, grants, &schedule.location).await?;
        let saved = back_up(&member.client, &store, schedule).await?;
        tracing::info!("{}: saved {} ahead of the upgrade", self.key, saved.location);
        Ok(())
    }
}
