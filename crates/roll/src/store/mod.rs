//! Where a roll's record and lock are kept.
//!
//! | Roll | Record | Lock |
//! |---|---|---|
//! | kops | a file in the state store | the same file |
//! | kops, without conditional writes | the Lease; under `--cloudonly` the file | the Lease and the file |
//! | tagged groups | tags, and notes on the Lease | the Lease; under `--cloudonly` a tag |
//! | `--replace-with` | Node annotations, and notes on the Lease | the Lease |

mod backends;
mod lock;
mod metadata;
mod probe;
mod state;
#[cfg(test)]
mod state_tests;

use std::sync::Arc;

pub use lock::{lock_lapsed, while_held};
use metadata::MetadataStore;
use state::KopsStore;

use crate::Error;
use crate::kops::ClusterFolder;
use crate::observe::{Cloud, Connection};
use crate::record::Record;

pub enum RecordStore {
    StateStore(Box<KopsStore>),
    MetadataStore(Box<MetadataStore>),
}

impl RecordStore {
    pub fn in_state_store(folder: ClusterFolder, connection: Option<Arc<Connection>>) -> Self {
        Self::StateStore(Box::new(KopsStore::new(folder, connection)))
    }

    /// In tags if there is a cloud, or else on the Nodes.
    ///
    /// `optional_connection` lets `--cloudonly` see the Lease of another roll, if the API happens to answer.
    pub fn in_metadata(
        cloud: Option<Cloud>,
        connection: Option<Arc<Connection>>,
        optional_connection: Option<Arc<Connection>>,
    ) -> Self {
        Self::MetadataStore(Box::new(MetadataStore::new(cloud, connection, optional_connection)))
    }

    /// The record as it is now, for a preview. It takes no lock.
    pub async fn peek(&self) -> Result<Record, Error> {
        match self {
            Self::StateStore(store) => store.peek().await,
            Self::MetadataStore(store) => store.peek().await,
        }
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        match self {
            Self::StateStore(store) => store.lock().await,
            Self::MetadataStore(store) => store.lock().await,
        }
    }

    pub fn is_held(&self) -> bool {
        match self {
            Self::StateStore(store) => store.is_held(),
            Self::MetadataStore(store) => store.is_held(),
        }
    }

    pub async fn save(&mut self, record: &Record) -> Result<(), Error> {
        match self {
            Self::StateStore(store) => store.save(record).await,
            Self::MetadataStore(store) => store.save(record).await,
        }
    }

    pub async fn unlock(&mut self) {
        match self {
            Self::StateStore(store) => store.unlock().await,
            Self::MetadataStore(store) => store.unlock().await,
        }
    }
}
