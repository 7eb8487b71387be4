//! Tells whether there are keys in etcd's v2 store. On disk, that store lives in raft's own snapshots and its log.

use std::collections::BTreeSet;
use std::path::Path;

use prost::Message;
use serde_json::Value;
use stanchion_etcd_client::{Client, Error as EtcdError, Status};

use super::wal;
use crate::version::Version;
use crate::{Context, Result};

/// Clients' keys are below this folder. `/0` has the members.
const KEYS: &str = "/1/";

#[derive(Message)]
struct SnapshotFile {
    #[prost(message, optional, tag = "2")]
    snapshot: Option<Snapshot>,
}

#[derive(Message)]
struct Snapshot {
    /// The whole store, as JSON.
    #[prost(bytes = "vec", tag = "1")]
    store: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "2")]
    index: u64,
}

#[derive(Message)]
struct Request {
    #[prost(string, tag = "2")]
    method: String,
    #[prost(string, tag = "3")]
    path: String,
}

/// Whether the member has keys in etcd's v2 store, which no snapshot holds.
pub async fn has_v2_keys(client: &Client, status: &Status) -> Result<bool> {
    let minor = status.version.parse::<Version>().map_or(0, |version| version.minor);
    if minor >= 6 {
        return Ok(false);
    }
    match client.has_v2_keys().await {
        // From 3.4 the v2 API is off by default, and a client port may serve gRPC alone.
        Err(EtcdError::Unsupported) if minor >= 4 => Ok(false),
        result => result.context("cannot ask for the keys of the v2 store"),
    }
}

/// The same for the `member` folder of a data directory.
///
/// It goes by the names at the top of the store, and errs towards yes: a key that has expired still counts.
pub(super) fn has_keys_on_disk(member: &Path) -> Result<bool> {
    let (mut names, mut applied) = (BTreeSet::new(), 0);
    if let Some(path) = wal::files(&member.join("snap"), "snap").pop() {
        let failed = format!("cannot read {}", path.display());
        let file = SnapshotFile::decode(std::fs::read(&path).context(&failed)?.as_slice()).context(&failed)?;
        let Snapshot { store, metadata } = file.snapshot.unwrap_or_default();
        let store: Value = serde_json::from_slice(&store).unwrap_or_default();
        let children = store.pointer("/Root/Children/1/Children").and_then(Value::as_object);
        names.extend(children.into_iter().flat_map(|children| children.keys().cloned()));
        applied = metadata.unwrap_or_default().index;
    }
    for entry in wal::entries(member).filter(|entry| entry.index > applied) {
        let Ok(Request { method, path }) = Request::decode(entry.data.as_slice()) else { continue };
        let Some(key) = path.strip_prefix(KEYS) else { continue };
        match method.as_str() {
            "PUT" | "POST" => names.extend(key.split('/').next().map(str::to_owned)),
            "DELETE" => drop(names.remove(key)),
            _ => {}
        }
    }
    Ok(!names.is_empty())
}
