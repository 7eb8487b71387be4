//! The record and the lock of a kops cluster's roll.
//!
//! Both are in one file of the state store. If the store has no conditional writes, the file cannot keep two rolls
//! apart for certain, so both are kept on the Lease. The file is locked as well as it can be even then, because a
//! `--cloudonly` roll sees nothing else, and keeps its record there.

use std::sync::Arc;

use futures::future::OptionFuture;

use super::backends::{RecordFile, RollLease};
use super::lock::{LockHandle, lock_lapsed};
use super::probe::has_conditional_writes;
use crate::Error;
use crate::api::{keys, policy};
use crate::kops::ClusterFolder;
use crate::observe::Connection;
use crate::reason::Reason;
use crate::record::Record;

/// The Lease's annotation.
const RECORD: &str = "roll.stanchion.dev/record";

pub struct KopsStore {
    file: LockHandle<RecordFile>,
    /// Until the store has been probed, it is there if it may be needed. Afterwards, only if it is.
    lease: Option<LockHandle<RollLease>>,
    is_probed: bool,
    /// The Lease where it has no record, and only keeps the maintenance controller out.
    cluster_lock: Option<LockHandle<RollLease>>,
    /// Until the cluster has said whether that is needed.
    unasked: Option<Arc<Connection>>,
}

impl KopsStore {
    pub fn new(folder: ClusterFolder, connection: Option<Arc<Connection>>) -> Self {
        let unasked = connection.clone();
        let connection = connection.filter(|_| folder.may_lack_conditional_writes());
        Self {
            cluster_lock: None,
            unasked,
            file: LockHandle::new(RecordFile { folder, is_conditional: true }),
            lease: connection.map(|connection| LockHandle::new(RollLease(connection))),
            is_probed: false,
        }
    }

    pub async fn peek(&self) -> Result<Record, Error> {
        self.merge(self.peek_at_lease().await?.as_deref(), self.file.peek().await?.as_deref())
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        if !self.is_probed {
            self.probe().await?;
        }
        let Some(lease) = &mut self.lease else {
            self.ask_for_cluster_lock().await?;
            let of_cluster = OptionFuture::from(self.cluster_lock.as_mut().map(LockHandle::ensure_or_reconnect));
            let (of_cluster, of_file) = tokio::join!(of_cluster, self.file.ensure());
            of_file.and(of_cluster.transpose())?;
            return self.merge(None, self.file.payload().as_deref());
        };
        // Together, since after a kill each takes its time to lapse.
        let (of_lease, of_file) = tokio::join!(lease.ensure_or_reconnect(), self.file.ensure());
        of_lease.and(of_file)?;
        let (on_lease, in_file) = (lease.payload().remove(RECORD), self.file.payload());
        let record = self.merge(on_lease.as_deref(), in_file.as_deref())?;
        if in_file.is_some() {
            self.save(&record).await?;
            self.file.save(&None).await?;
        }
        Ok(record)
    }

    pub fn is_held(&self) -> bool {
        self.file.is_held() && self.lease.iter().chain(&self.cluster_lock).all(LockHandle::is_held)
    }

    pub async fn save(&self, record: &Record) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return self.file.save(&record.encode()?).await };
        if !self.file.is_held() {
            return Err(lock_lapsed());
        }
        lease.save_annotation(RECORD, record.encode()?).await
    }

    pub async fn unlock(&mut self) {
        self.file.release().await;
        for lease in self.lease.iter_mut().chain(&mut self.cluster_lock) {
            lease.release().await;
        }
    }

    async fn ask_for_cluster_lock(&mut self) -> Result<(), Error> {
        let Some(connection) = self.unasked.clone() else { return Ok(()) };
        let is_needed = connection.serves(policy::API_VERSION, policy::PLURAL).await;
        if is_needed.is_err() {
            connection.renew().await;
        }
        (self.cluster_lock, self.unasked) = (is_needed?.then(|| LockHandle::new(RollLease(connection))), None);
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Error> {
        let folder = self.file.store().folder.clone();
        let is_conditional = has_conditional_writes(&folder).await.map_err(|error| {
            if error.is_transient() {
                Error::transient(error)
            } else {
                Error::Fatal(Reason::Failed { what: "take the lock".to_owned(), error: error.to_string() })
            }
        })?;
        // A roll that began on the Lease stays there, though the server may have been upgraded since.
        if is_conditional && self.peek_at_lease().await?.is_none() {
            self.lease = None;
        }
        if !is_conditional && self.lease.is_some() {
            tracing::info!("the state store has no conditional writes, so the record is kept on {}", lease_name());
        }
        self.file = LockHandle::new(RecordFile { folder, is_conditional });
        self.is_probed = true;
        Ok(())
    }

    async fn peek_at_lease(&self) -> Result<Option<String>, Error> {
        let Some(lease) = &self.lease else { return Ok(None) };
        Ok(lease.store().annotations_if_allowed().await?.remove(RECORD))
    }

    /// A group in the file is the newer one: a roll that holds the Lease empties the file before it does anything.
    fn merge(&self, on_lease: Option<&str>, in_file: Option<&str>) -> Result<Record, Error> {
        let older = Record::decode(on_lease).map_err(|error| error.in_place(&lease_name()))?;
        let mut record = Record::decode(in_file).map_err(|error| error.in_place(&self.file.store().url()))?;
        for (name, group) in older.groups {
            record.groups.entry(name).or_insert(group);
        }
        Ok(record)
    }
}

fn lease_name() -> String {
    format!("the Lease {}/{}", keys::LEASE_NAMESPACE, keys::LEASE)
}
