//! Where a roll's record and lock are kept.
//!
//! | Roll | Record | Lock |
//! |---|---|---|
//! | kops | a file in the state store | the same file |
//! | kops, without conditional writes | the Lease; under `--cloudonly` the file | the Lease and the file |
//! | tagged groups | tags, and notes on the Lease | the Lease; under `--cloudonly` a tag |
//! | `--replace-with` | Node annotations, and notes on the Lease | the Lease |
//! | maintenance | the Lease | the Lease |
//!
//! In a cluster that has the maintenance controller's kinds, every kops roll but `--cloudonly` holds the Lease too.

mod backends;
mod lock;
mod maintenance;
mod metadata;
mod probe;
mod state;
#[cfg(test)]
mod state_tests;

use std::sync::Arc;

pub use backends::RollLease;
pub use lock::{is_own_identity, lock_lapsed, while_held};
use maintenance::MaintenanceStore;
pub use maintenance::maintenance_record;
use metadata::MetadataStore;
use state::KopsStore;

use crate::Error;
use crate::kops::ClusterFolder;
use crate::observe::{Cloud, Connection};
use crate::record::Record;

pub enum RecordStore {
    Kops(Box<KopsStore>),
    Metadata(Box<MetadataStore>),
    Maintenance(Box<MaintenanceStore>),
}

impl RecordStore {
    pub fn in_state_store(folder: ClusterFolder, connection: Option<Arc<Connection>>) -> Self {
        Self::Kops(Box::new(KopsStore::new(folder, connection)))
    }

    /// In tags if there is a cloud, or else on the Nodes.
    ///
    /// `optional_connection` lets `--cloudonly` see the Lease of another roll, if the API happens to answer.
    pub fn in_metadata(
        cloud: Option<Cloud>,
        connection: Option<Arc<Connection>>,
        optional_connection: Option<Arc<Connection>>,
    ) -> Self {
        Self::Metadata(Box::new(MetadataStore::new(cloud, connection, optional_connection)))
    }

    pub fn for_maintenance(connection: Arc<Connection>) -> Self {
        Self::Maintenance(Box::new(MaintenanceStore::new(connection)))
    }

    /// The record as it is now, for a preview. It takes no lock.
    pub async fn peek(&self) -> Result<Record, Error> {
        match self {
            Self::Kops(store) => store.peek().await,
            Self::Metadata(store) => store.peek().await,
            Self::Maintenance(store) => store.peek().await,
        }
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        match self {
            Self::Kops(store) => store.lock().await,
            Self::Metadata(store) => store.lock().await,
            Self::Maintenance(store) => store.lock().await,
        }
    }

    pub fn is_held(&self) -> bool {
        match self {
            Self::Kops(store) => store.is_held(),
            Self::Metadata(store) => store.is_held(),
            Self::Maintenance(store) => store.is_held(),
        }
    }

    pub async fn save(&mut self, record: &Record) -> Result<(), Error> {
        match self {
            Self::Kops(store) => store.save(record).await,
            Self::Metadata(store) => store.save(record).await,
            Self::Maintenance(store) => store.save(record).await,
        }
    }

    pub async fn unlock(&mut self) {
        match self {
            Self::Kops(store) => store.unlock().await,
            Self::Metadata(store) => store.unlock().await,
            Self::Maintenance(store) => store.unlock().await,
        }
    }
}
