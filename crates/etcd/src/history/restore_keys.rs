//! Puts the keys under a prefix back into a live cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use stanchion_etcd_client::{Client, Error as EtcdError, KeyValue, Operation, Unchanged};

use super::State;
use crate::snapshot::Database;
use crate::{Context, Result};

/// Where Kubernetes and OpenShift keep their objects.
const KUBERNETES_PREFIXES: [&str; 3] = ["/registry/", "/kubernetes.io/", "/openshift.io/"];
/// Within etcd's default limits.
const BATCH_KEYS: usize = 64;
const BATCH_BYTES: usize = 512 << 10;
const LEASES_AT_ONCE: usize = 16;

pub type Keys = BTreeMap<Vec<u8>, KeyValue>;

/// As the cluster itself has them at a revision.
pub async fn keys_in_cluster(client: &Client, prefix: &[u8], revision: i64) -> std::result::Result<Keys, EtcdError> {
    let (mut pages, mut keys) = (client.pages(prefix, revision), Keys::new());
    while let Some(page) = pages.next_page().await? {
        keys.extend(page.into_iter().map(|entry| (entry.key.clone(), entry)));
    }
    Ok(keys)
}

pub fn keys_in_snapshot(path: &Path, prefix: &[u8]) -> Result<Keys> {
    let mut keys = Keys::new();
    Database::open(path)?.for_each_revision(|event| match event.entry {
        entry if !entry.key.starts_with(prefix) => {}
        entry if event.is_deletion => drop(keys.remove(&entry.key)),
        entry => drop(keys.insert(entry.key.clone(), entry)),
    })?;
    Ok(keys)
}

/// `prefix` is the one that the state was loaded with.
pub fn keys_in_state(state: &State, prefix: &[u8]) -> Result<Keys> {
    let mut keys = keys_in_snapshot(&state.snapshot, prefix)?;
    for (key, change) in &state.changes.keys {
        keys.remove(&**key);
        if let Some(put) = &change.put {
            let (create_revision, mod_revision, value) =
                (put.create_revision, put.mod_revision, state.changes.value(put)?);
            let entry =
                KeyValue { key: key.to_vec(), create_revision, mod_revision, version: 0, value, lease: put.lease };
            keys.insert(key.to_vec(), entry);
        }
    }
    Ok(keys)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    /// It existed then, and does not now.
    Missing,
    /// It has another value or lease now.
    Changed,
    /// It did not exist then.
    Added,
    /// It is missing or changed, and the lease that it had has ended. Put back, it would never expire.
    LeaseEnded,
}

/// One key that differs.
#[derive(Clone, Debug)]
pub struct Item {
    pub difference: Difference,
    /// As it was then, or as it is now if it was added since.
    pub entry: KeyValue,
    /// When it was last changed in the live cluster, or 0 if it is not there.
    present_revision: i64,
}

pub struct Comparison {
    /// In the order of their creation, which locks and queues go by.
    pub items: Vec<Item>,
    pub unchanged: usize,
}

impl Item {
    pub fn is_kubernetes_object(&self) -> bool {
        KUBERNETES_PREFIXES.iter().any(|prefix| self.entry.key.starts_with(prefix.as_bytes()))
    }

    fn to_write(&self) -> (Unchanged, Operation) {
        let KeyValue { key, value, lease, .. } = self.entry.clone();
        let condition = Unchanged { key: key.clone(), mod_revision: self.present_revision };
        let is_added = self.difference == Difference::Added;
        (condition, if is_added { Operation::Delete { key } } else { Operation::Put { key, value, lease } })
    }
}

pub async fn compare(client: &Client, prefix: &[u8], then: Keys) -> Result<Comparison> {
    let read = async { keys_in_cluster(client, prefix, client.revision().await?).await };
    let mut now = read.await.context("cannot read the present keys")?;
    let (mut items, mut unchanged) = (Vec::new(), 0);
    for (key, entry) in then {
        match now.remove(&key) {
            Some(it) if (&it.value, it.lease) == (&entry.value, entry.lease) => unchanged += 1,
            Some(it) => items.push(Item { difference: Difference::Changed, entry, present_revision: it.mod_revision }),
            None => items.push(Item { difference: Difference::Missing, entry, present_revision: 0 }),
        }
    }

    let leases: BTreeSet<_> = items.iter().map(|item| item.entry.lease).filter(|lease| *lease != 0).collect();
    let ask = |id| async move { client.lease_ttl(id).await.map(|ttl| (id, ttl.is_none())) };
    let asked = stream::iter(leases).map(ask).buffer_unordered(LEASES_AT_ONCE).try_collect().await;
    let has_ended: BTreeMap<i64, bool> = asked.context("cannot ask for a lease")?;
    for item in items.iter_mut().filter(|item| has_ended.get(&item.entry.lease) == Some(&true)) {
        item.difference = Difference::LeaseEnded;
    }

    items.sort_by_key(|item| item.entry.create_revision);
    let added = |entry: KeyValue| Item { difference: Difference::Added, present_revision: entry.mod_revision, entry };
    items.extend(now.into_values().map(added));
    Ok(Comparison { items, unchanged })
}

/// Writes each item only if its key is as it was when it was compared. Returns those that were left for that reason, or
/// because their lease has ended since.
pub async fn write<'a>(client: &Client, items: &[&'a Item]) -> Result<Vec<&'a Item>> {
    let (mut rest, mut left) = (items, Vec::new());
    while let Some(first) = rest.first() {
        let mut bytes = 0;
        let fits = |item: &&&Item| {
            bytes += 2 * item.entry.key.len() + item.entry.value.len();
            // Leased keys that are created in one revision would all be first in line for a lock.
            bytes <= BATCH_BYTES && first.entry.lease == 0 && item.entry.lease == 0
        };
        let (batch, later) = rest.split_at(rest.iter().take(BATCH_KEYS).take_while(fits).count().max(1));
        if !write_together(client, batch).await? {
            for item in batch {
                left.extend((!write_together(client, &[item]).await?).then_some(*item));
            }
        }
        rest = later;
    }
    Ok(left)
}

async fn write_together(client: &Client, items: &[&Item]) -> Result<bool> {
    let (conditions, operations) = items.iter().map(|item| item.to_write()).unzip();
    match client.transact(conditions, operations).await {
        Err(error) if error.is_lease_gone() => Ok(false),
        written => Ok(written.context("cannot write every key, so run the command again for the rest")?.is_some()),
    }
}
