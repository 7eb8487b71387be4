//! The maintenance controller's record, which is an annotation of the cluster's lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backends::RollLease;
use super::lock::LockHandle;
use crate::Error;
use crate::api::keys;
use crate::observe::Connection;
use crate::record::Record;

pub struct MaintenanceStore(LockHandle<RollLease>);

impl MaintenanceStore {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self(LockHandle::new(RollLease(connection)))
    }

    pub async fn peek(&self) -> Result<Record, Error> {
        maintenance_record(&self.0.peek().await?)
    }

    pub async fn lock(&mut self) -> Result<Record, Error> {
        self.0.ensure_or_reconnect().await?;
        maintenance_record(&self.0.payload())
    }

    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    pub async fn save(&self, record: &Record) -> Result<(), Error> {
        self.0.save_annotation(keys::MAINTENANCE_RECORD, record.encode()?).await
    }

    pub async fn unlock(&mut self) {
        self.0.release().await;
    }
}

/// From the annotations of the cluster's lock.
pub fn maintenance_record(annotations: &BTreeMap<String, String>) -> Result<Record, Error> {
    let text = annotations.get(keys::MAINTENANCE_RECORD).map(String::as_str);
    Record::decode(text).map_err(|error| error.in_place(&format!("the annotation {}", keys::MAINTENANCE_RECORD)))
}
