//! `stanchion etcd backups`: what can be restored from a folder or a bucket.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;
use stanchion_etcd::api::Location;
use stanchion_etcd::history::{Depth, Gap, Range};
use stanchion_etcd::record::ClusterId;

use super::mebibytes;
use super::store::{self, KeyFlags, Place, StoreFlags};
use super::target::ApiFlags;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, or the path of an EtcdBackup as s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY
    source: String,
    /// Read every segment, and count a damaged one as a gap. This needs no key
    #[arg(long)]
    check: bool,
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(Default, Serialize)]
struct Listing {
    histories: Vec<History>,
    /// Those that are no part of a history.
    snapshots: Vec<Snapshot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct History {
    source: String,
    #[serde(rename = "clusterID")]
    cluster_id: ClusterId,
    ranges: Vec<Range>,
    gaps: Vec<Gap>,
    snapshots: usize,
    segments: usize,
    bytes: u64,
    is_encrypted: bool,
}

#[derive(Serialize)]
struct Snapshot {
    source: String,
    #[serde(rename = "clusterID")]
    cluster_id: Option<ClusterId>,
    revision: i64,
    time: Timestamp,
    bytes: u64,
}

pub async fn run(Arguments { source, check, output, store, api }: Arguments) -> Result<()> {
    let (place, mut listing) = (store.place(&source, &KeyFlags::default())?, Listing::default());
    place.ensure_exists()?;
    let archive = place.archive(&api).await?;
    for mut history in archive.histories(Depth::All).await? {
        if check {
            archive.check_segments(&mut history).await?;
        }
        listing.histories.push(History {
            source: archive.name_of(history.id),
            cluster_id: history.id.cluster,
            ranges: history.ranges(),
            gaps: history.gaps(),
            snapshots: history.snapshots.len(),
            segments: history.segments.len(),
            bytes: history.bytes(),
            is_encrypted: history.snapshots.iter().any(|snapshot| snapshot.is_encrypted),
        });
    }
    listing.histories.sort_by_key(|history| history.ranges.last().map(|range| range.to));
    if let Place::Bucket(location) = &place {
        listing.snapshots = match snapshots(location, &api).await {
            // A role may be allowed to list only the folder of the histories.
            Err(_) if !listing.histories.is_empty() => Vec::new(),
            listed => listed?,
        };
    }

    match output {
        Format::Json => terminal::result(serde_json::to_string_pretty(&listing)?),
        Format::Table => listing.tables().for_each(|table| terminal::result(format_args!("{table}\n"))),
    }
    ensure!(!(listing.histories.is_empty() && listing.snapshots.is_empty()), "{source} has no backups");
    Ok(())
}

/// Those of the series that has this path, or the single one at it. Oldest first.
async fn snapshots(location: &Location, api: &ApiFlags) -> Result<Vec<Snapshot>> {
    let store = store::open(location, api).await?;
    let mut found: Vec<_> = store.with_provenance(store.series(true).await?).try_collect().await?;
    found.reverse();
    found.extend(store.single().await?);
    let describe =
        |(backup, provenance): (stanchion_etcd::snapshot::Backup, stanchion_etcd::snapshot::Provenance)| Snapshot {
            source: backup.location.to_string(),
            cluster_id: provenance.cluster_id,
            revision: backup.revision,
            time: backup.taken,
            bytes: backup.bytes,
        };
    Ok(found.into_iter().map(describe).collect())
}

impl Listing {
    fn tables(&self) -> impl Iterator<Item = String> {
        let row = |Snapshot { source, cluster_id, revision, time, bytes }: &Snapshot| {
            let cluster = cluster_id.map_or_else(|| "unknown".to_owned(), String::from);
            let revision = if *revision > 0 { revision.to_string() } else { "unknown".to_owned() };
            vec![source.clone(), cluster, revision, time.to_string(), mebibytes(*bytes)]
        };
        let rows: Vec<_> = self.snapshots.iter().map(row).collect();
        let snapshots =
            (!rows.is_empty()).then(|| terminal::table(&["SNAPSHOT", "CLUSTER", "REVISION", "TIME", "SIZE"], &rows));
        self.histories.iter().map(History::table).chain(snapshots)
    }
}

impl History {
    fn table(&self) -> String {
        let Self { source, cluster_id, snapshots, segments, .. } = self;
        let revisions = |first, last| format!("{first} to {last}");
        let mut rows = Vec::new();
        for range in &self.ranges {
            rows.push(vec![
                revisions(range.first_revision, range.last_revision),
                format!("{} to {}", range.from, range.to),
            ]);
            let gap = self.gaps.iter().find(|gap| gap.first_revision == range.last_revision + 1);
            rows.extend(
                gap.map(|it| vec![revisions(it.first_revision, it.last_revision), format!("a gap: {}", it.cause)]),
            );
        }
        let ranges = if rows.is_empty() {
            "No snapshot is complete yet.".to_owned()
        } else {
            terminal::table(&["REVISIONS", "TIME"], &rows)
        };
        let (size, encrypted) = (mebibytes(self.bytes), if self.is_encrypted { ", encrypted" } else { "" });
        format!(
            "{source}\nCluster {cluster_id}; snapshots: {snapshots}, segments: {segments}, {size}{encrypted}\n{ranges}"
        )
    }
}
