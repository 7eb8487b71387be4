//! Makes one snapshot out of a snapshot and the changes since, by writing them to a real etcd.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stanchion_etcd_client::{Client, Operation};

use super::changes::{Changes, Put};
use super::{PrivateEtcd, Programs, State};
use crate::picture::Report;
use crate::snapshot::{self, Database};
use crate::{Context, Error, Result};

/// The least that any version of etcd allows.
const MOST_OPERATIONS: usize = 128;
const TRANSACTION_BYTES: usize = 512 << 10;
/// For a lease that had ended by the time that the backup asked for its TTL.
const UNKNOWN_TTL_SECONDS: i64 = 60;
const RENEWAL_POLL: Duration = Duration::from_millis(100);
/// A machine that stalls for seconds can let a short lease run out between two renewals.
const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("a lease ran out while the history was being replayed: use a machine that is less busy")]
struct LeaseRanOut;

/// Writes a snapshot that a new cluster can start from. `seen` is a revision that clients may know.
///
/// Revisions are merged. The bump comes first, so that no number that a client has seen gets another meaning.
pub async fn replay(state: &State, programs: &Programs, seen: i64, to: &Path) -> Result<Report> {
    let bumped = snapshot::bump(&state.snapshot, seen.max(state.revision), state.origin.clone())?;
    let mut report = Report { revision: state.revision, ..bumped };
    if state.changes.keys.is_empty() {
        return snapshot::save(snapshot::from_database(&state.snapshot)?, to).await.map(|_| report);
    }
    let (draft, mut attempt) = (state.folder.path().join("replayed.db"), 1);
    report.bumped_to = loop {
        match replay_once(state, programs, report.bumped_to, &draft).await {
            Err(error) if attempt < ATTEMPTS && error.cause_of_type::<LeaseRanOut>().is_some() => attempt += 1,
            replayed => break replayed?,
        }
    };
    std::fs::rename(&draft, to).context(format_args!("cannot write {}", to.display()))?;
    Ok(report)
}

/// Returns the revision of the result.
async fn replay_once(state: &State, programs: &Programs, base: i64, to: &Path) -> Result<i64> {
    let leases = Leases::default();
    for (id, ttl) in Database::open(&state.snapshot)?.leases()? {
        leases.keep(id, ttl);
    }
    let etcd = PrivateEtcd::start(programs, &state.snapshot).await?;
    let write = async {
        let mut writer = Writer { client: &etcd.client, leases: &leases, revision: base, batch: Batch::default() };
        writer.write_all(&state.changes).await?;
        etcd.client.compact(writer.revision).await.context("cannot compact")?;
        if etcd.defragments_safely() {
            etcd.client.defragment().await.context("cannot defragment")?;
        }
        snapshot::save(snapshot::from_member(&etcd.client).await?, to).await?;
        expect_revision(Some(Database::open(to)?.revision()?), writer.revision)
    };
    tokio::select! {
        written = write => written,
        Err(error) = leases.renew(&etcd.client) => Err(error),
    }
}

/// Only the end of a lease makes a revision that we did not.
fn expect_revision(revision: Option<i64>, expected: i64) -> Result<i64> {
    revision.filter(|revision| *revision == expected).ok_or_else(|| Error::from_cause(LeaseRanOut))
}

/// By ID, the time between renewals and when the next is due.
#[derive(Default)]
struct Leases(Mutex<BTreeMap<i64, (Duration, Instant)>>);

impl Leases {
    /// Returns whether it is new.
    fn keep(&self, id: i64, ttl: i64) -> bool {
        let interval = Duration::from_secs(ttl.clamp(1, 3600).unsigned_abs()) / 5;
        let mut leases = self.0.lock();
        !leases.contains_key(&id) && leases.insert(id, (interval, Instant::now() + interval)).is_none()
    }

    fn take_due(&self) -> Vec<i64> {
        let (now, mut ids) = (Instant::now(), Vec::new());
        for (id, (interval, due)) in self.0.lock().iter_mut().filter(|(_, (_, due))| *due <= now) {
            *due = now + *interval;
            ids.push(*id);
        }
        ids
    }

    async fn renew(&self, client: &Client) -> Result<Infallible> {
        loop {
            let due = self.take_due();
            if !due.is_empty() {
                client.renew_leases(due).await.context("cannot renew the leases")?;
            }
            tokio::time::sleep(RENEWAL_POLL).await;
        }
    }
}

#[derive(Default)]
struct Batch<'a> {
    operations: Vec<Operation>,
    /// etcd lets a transaction change a key only once.
    keys: HashSet<&'a [u8]>,
    bytes: usize,
}

struct Writer<'a> {
    client: &'a Client,
    leases: &'a Leases,
    revision: i64,
    batch: Batch<'a>,
}

impl<'a> Writer<'a> {
    /// Each key is put where it was created and where it was last changed, so that both orders stay as they were.
    async fn write_all(&mut self, changes: &'a Changes) -> Result<()> {
        let mut puts: Vec<(i64, &[u8], &Put)> = Vec::new();
        for (key, change) in &changes.keys {
            if change.was_deleted {
                self.add(key, Operation::Delete { key: key.to_vec() }, key.len()).await?;
            }
            if let Some(put) = &change.put {
                let is_created_apart = changes.is_new(put) && put.create_revision != put.mod_revision;
                puts.extend(is_created_apart.then_some((put.create_revision, &**key, put)));
                puts.push((put.mod_revision, key, put));
            }
        }
        puts.sort_unstable_by_key(|(revision, key, _)| (*revision, *key));

        let mut last_leased_creation = None;
        for (revision, key, put) in puts {
            // Those who wait for a lock or an election are ordered by when their leased keys were created.
            let is_leased_creation = put.lease != 0 && revision == put.create_revision;
            if is_leased_creation && last_leased_creation.replace(revision).is_some_and(|last| last != revision) {
                self.commit().await?;
            }
            let ttl = put.ttl.unwrap_or(UNKNOWN_TTL_SECONDS);
            if put.lease != 0 && self.leases.keep(put.lease, ttl) {
                self.client.grant_lease(put.lease, ttl).await.context("cannot grant a lease")?;
            }
            let value = if revision == put.mod_revision { changes.value(put)? } else { Vec::new() };
            let bytes = key.len() + value.len();
            self.add(key, Operation::Put { key: key.to_vec(), value, lease: put.lease }, bytes).await?;
        }
        self.commit().await
    }

    async fn add(&mut self, key: &'a [u8], operation: Operation, bytes: usize) -> Result<()> {
        let is_full = self.batch.operations.len() == MOST_OPERATIONS || self.batch.bytes + bytes > TRANSACTION_BYTES;
        if is_full || self.batch.keys.contains(key) {
            self.commit().await?;
        }
        self.batch.keys.insert(key);
        self.batch.operations.push(operation);
        self.batch.bytes += bytes;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let operations = std::mem::take(&mut self.batch).operations;
        if !operations.is_empty() {
            let revision = match self.client.transact(Vec::new(), operations).await {
                Err(error) if error.is_lease_gone() => None,
                written => written.context("cannot replay a revision")?,
            };
            self.revision = expect_revision(revision, self.revision + 1)?;
        }
        Ok(())
    }
}
