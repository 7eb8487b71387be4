//! A series of backups: their names, which of them are a cluster's own, and which of those to prune.

use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Provenance, Store};
use crate::api::{Location, Retention};
use crate::record::ClusterId;
use crate::{Context, Result};

/// As the old operator wrote it, in UTC.
const TIME_IN_NAME: &str = "%Y-%m-%d-%H:%M:%S";
const READS_AT_ONCE: usize = 8;
/// How far back to look for a cluster's last backup, where several clusters write to one series.
const RECENT_BACKUPS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub location: Location,
    pub revision: i64,
    pub taken: Timestamp,
    pub bytes: u64,
}

/// What a series holds after pruning.
#[derive(Debug, PartialEq, Eq)]
pub struct Pruned {
    pub own: usize,
    /// Backups of another or an unknown cluster, or from before a restore.
    pub others: usize,
}

impl Store {
    fn at(&self, key: String) -> Location {
        Location { key, ..self.location.clone() }
    }

    pub fn next_in_series(&self, revision: i64, now: Timestamp) -> Location {
        self.at(format!("{}_v{revision}_{}", self.location.key, now.strftime(TIME_IN_NAME)))
    }

    /// The backups of the series, oldest first: by time, since a restore can lower revisions and `100` sorts before
    /// `99`. With `with_old_names`, also those that early releases of the old operator left in the folder.
    pub async fn series(&self, with_old_names: bool) -> Result<Vec<Backup>> {
        let folder = self.location.key.rsplit_once('/').map(|(folder, _)| Path::parse(folder));
        let folder = folder.transpose().context("that is not a valid key")?;
        let listing = self.objects.list_with_delimiter(folder.as_ref()).await;
        let objects = listing.context(format_args!("cannot list {}*", self.location))?.objects;
        let backup = |object: &ObjectMeta| {
            let key = object.location.to_string();
            let (revision, taken) = parse_name(&self.location.key, &key).or_else(|| {
                let (_, revision) = key.strip_suffix("_etcd.backup").filter(|_| with_old_names)?.rsplit_once('_')?;
                Some((
                    i64::from_str_radix(revision, 16).ok()?,
                    Timestamp::from_second(object.last_modified.timestamp()).ok()?,
                ))
            })?;
            Some(Backup { location: self.at(key), revision, taken, bytes: object.size })
        };
        let mut backups: Vec<_> = objects.iter().filter_map(backup).collect();
        backups.sort_by_key(|backup| (backup.taken, backup.revision));
        Ok(backups)
    }

    /// The backup at exactly this location, if there is one. Its revision is 0 unless its metadata has it.
    pub async fn single(&self) -> Result<Option<(Backup, Provenance)>> {
        let Some(provenance) = self.provenance(&self.location).await? else { return Ok(None) };
        let object =
            self.objects.head(&self.folder()?.path).await.context(format_args!("cannot read {}", self.location))?;
        let taken = Timestamp::from_second(object.last_modified.timestamp()).unwrap_or_default();
        let backup =
            Backup { location: self.location.clone(), revision: provenance.revision, taken, bytes: object.size };
        // Some stores answer for a folder as for an empty object.
        Ok((backup.bytes > 0).then_some((backup, provenance)))
    }

    /// Newest first. A backup that has been deleted meanwhile has the default provenance.
    pub fn with_provenance(&self, backups: Vec<Backup>) -> impl Stream<Item = Result<(Backup, Provenance)>> {
        let read = move |backup: Backup| async move {
            let provenance = self.provenance(&backup.location).await?;
            Ok((backup, provenance.unwrap_or_default()))
        };
        futures::stream::iter(backups.into_iter().rev()).map(read).buffered(READS_AT_ONCE)
    }

    /// The provenance of the latest backups, newest first.
    pub async fn recent(&self) -> Result<Vec<Provenance>> {
        let mut backups = self.series(false).await?;
        let recent = backups.split_off(backups.len().saturating_sub(RECENT_BACKUPS));
        self.with_provenance(recent).map_ok(|(_, provenance)| provenance).try_collect().await
    }

    /// The newest backup that is known to be of this cluster, or that it was `restored_from`.
    pub async fn newest_of(&self, cluster: ClusterId, restored_from: Option<&str>) -> Result<Option<Backup>> {
        let mut backups = std::pin::pin!(self.with_provenance(self.series(true).await?));
        while let Some((backup, provenance)) = backups.try_next().await? {
            if provenance.cluster_id == Some(cluster) || restored_from == Some(&backup.location.to_string()) {
                return Ok(Some(backup));
            }
        }
        Ok(None)
    }

    /// Of the backups that share the cluster and history of `latest`, deletes those that are not to be kept. It never
    /// deletes `latest`, whatever the clocks said.
    pub async fn prune(&self, retention: &Retention, latest: &Location) -> Result<Pruned> {
        let own = self.provenance(latest).await?.unwrap_or_default();
        let mut backups = self.series(false).await?;
        let since = own.history.context(format_args!(
            "nothing is pruned, because {latest} does not say which backups it follows: the store must keep metadata"
        ))?;
        let taken = backups.iter().find(|backup| backup.location == *latest).map_or(since, |backup| backup.taken);
        backups.retain(|backup| backup.location != *latest);
        let listed = backups.len();
        backups.retain(|backup| backup.taken >= since);
        let mut older: Vec<_> = self.with_provenance(backups).try_collect().await?;
        older.retain(|(_, other)| (other.cluster_id, other.history) == (own.cluster_id, own.history));

        let others = listed - older.len();
        let keeps = retention.keeps([taken].into_iter().chain(older.iter().map(|(backup, _)| backup.taken)));
        for ((backup, _), _) in older.iter().zip(keeps.iter().skip(1)).rev().filter(|(_, is_kept)| !**is_kept) {
            self.object(&backup.location)?.delete().await?;
        }
        Ok(Pruned { own: keeps.into_iter().filter(|is_kept| *is_kept).count(), others })
    }
}

fn parse_name(series: &str, key: &str) -> Option<(i64, Timestamp)> {
    let (revision, time) = key.strip_prefix(series)?.strip_prefix("_v")?.split_once('_')?;
    let time = DateTime::strptime(TIME_IN_NAME, time).ok()?.to_zoned(TimeZone::UTC).ok()?;
    Some((revision.parse().ok()?, time.timestamp()))
}
