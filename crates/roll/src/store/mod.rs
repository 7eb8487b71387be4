//! Where a roll's record and lock are kept.
//!
//! | Roll | Record | Lock |
//! |---|---|---|
//! | kops | a file in the state store | the same file |
//! | tagged groups | tags, and notes on the Lease | the Lease; under `--cloudonly` a tag |
//! | `--replace-with` | Node annotations, and notes on the Lease | the Lease |

mod backends;
mod lock;
mod metadata;

use std::sync::Arc;

use backends::RecordFile;
use lock::LockHandle;
pub use lock::{lock_lapsed, while_held};
use metadata::MetadataStore;

use crate::Error;
use crate::kops::ClusterFolder;
use crate::observe::{Cloud, Connection};
use crate::record::Record;

pub enum RecordStore {
    StateStore(Box<LockHandle<RecordFile>>),
    MetadataStore(Box<MetadataStore>),
}

impl RecordStore {
    pub fn in_state_store(folder: ClusterFolder) -> Self {
        Self::StateStore(Box::new(LockHandle::new(RecordFile(folder))))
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
            Self::StateStore(lock) => {
                Record::decode(lock.peek().await?.as_deref()).map_err(|error| error.in_place(&lock.store().url()))
            }
            Self::MetadataStore(store) => store.peek().await,
        }
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        match self {
            Self::StateStore(lock) => {
                lock.ensure().await?;
                Record::decode(lock.payload().as_deref()).map_err(|error| error.in_place(&lock.store().url()))
            }
            Self::MetadataStore(store) => store.lock().await,
        }
    }

    pub fn is_held(&self) -> bool {
        match self {
            Self::StateStore(lock) => lock.is_held(),
            Self::MetadataStore(store) => store.is_held(),
        }
    }

    pub async fn save(&mut self, record: &Record) -> Result<(), Error> {
        match self {
            Self::StateStore(lock) => lock.save(&record.encode()?).await,
            Self::MetadataStore(store) => store.save(record).await,
        }
    }

    pub async fn unlock(&mut self) {
        match self {
            Self::StateStore(lock) => lock.release().await,
            Self::MetadataStore(store) => store.unlock().await,
        }
    }
}
