//! The three places that can hold a roll's lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stanchion_control::lease::{KubernetesLease, Record as Holder, Store, StoreError, Stored};

use crate::api::keys;
use crate::kops::{self, ClusterFolder};
use crate::observe::decode::strings;
use crate::observe::{ApiError, Cloud, Connection};

/// `kops delete cluster` refuses to run over files that it does not know, but takes anything under `backups/`.
const FILE: &str = "backups/stanchion/roll.json";
/// Without a conditional write, a taker reads, writes, waits this long and reads again. That tells two rolls apart
/// unless they start within the same moment.
const SETTLE: Duration = Duration::from_millis(500);

/// The lock and the record in one file of the state store, so that only the lock's holder can change the record.
#[derive(Clone)]
pub struct RecordFile {
    pub folder: ClusterFolder,
    /// Whether the store enforces conditional writes.
    pub is_conditional: bool,
}

#[derive(Serialize, Deserialize)]
struct Content {
    #[serde(default)]
    lock: Holder,
    #[serde(default)]
    record: Option<Box<RawValue>>,
}

impl RecordFile {
    pub fn url(&self) -> String {
        self.folder.url(FILE)
    }

    async fn write(
        &self,
        lock: &Holder,
        record: Option<&String>,
        over: Option<&kops::Version>,
    ) -> Result<kops::Version, StoreError> {
        let content =
            record.cloned().map(RawValue::from_string).transpose().map(|record| Content { lock: lock.clone(), record });
        let bytes = content.and_then(|content| serde_json::to_vec(&content));
        let bytes = bytes.map_err(|error| StoreError::Permanent(error.to_string()))?;
        match (self.is_conditional, over) {
            (true, None) => Ok(self.folder.create(FILE, bytes).await?),
            (true, Some(version)) => Ok(self.folder.replace(FILE, bytes, version).await?),
            (false, _) => self.write_unconditionally(lock, bytes, over).await,
        }
    }

    async fn write_unconditionally(
        &self,
        lock: &Holder,
        bytes: Vec<u8>,
        over: Option<&kops::Version>,
    ) -> Result<kops::Version, StoreError> {
        let ours = |found: Option<Stored<Self>>| found.is_some_and(|found| found.record.holder == lock.holder);
        let found = self.read().await?;
        if found.as_ref().map(|found| &found.version) != over {
            return Err(StoreError::Conflict);
        }
        let version = self.folder.overwrite(FILE, bytes).await?;
        if !lock.holder.is_empty() && !ours(found) {
            tokio::time::sleep(SETTLE).await;
            if !ours(self.read().await?) {
                return Err(StoreError::Conflict);
            }
        }
        Ok(version)
    }
}

impl Store for RecordFile {
    type Payload = Option<String>;
    type Version = kops::Version;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let Some(file) = self.folder.read(FILE).await? else { return Ok(None) };
        let damaged =
            |error| StoreError::Permanent(format!("{} is damaged ({error}): remove it to start afresh", self.url()));
        let Content { lock, record } = serde_json::from_slice(&file.bytes).map_err(damaged)?;
        Ok(Some(Stored { record: lock, payload: record.map(|record| record.get().to_owned()), version: file.version }))
    }

    async fn create(&self, lock: &Holder, record: &Option<String>) -> Result<kops::Version, StoreError> {
        self.write(lock, record.as_ref(), None).await
    }

    async fn replace(
        &self,
        lock: &Holder,
        record: &Option<String>,
        version: &kops::Version,
    ) -> Result<kops::Version, StoreError> {
        if lock.holder.is_empty() && record.is_none() {
            self.folder.delete(FILE, version).await?;
            return Ok(version.clone());
        }
        self.write(lock, record.as_ref(), Some(version)).await
    }
}

impl From<kops::Error> for StoreError {
    fn from(error: kops::Error) -> Self {
        match error {
            kops::Error::Conflict(_) => Self::Conflict,
            error if error.is_transient() => Self::Transient(error.to_string()),
            error => Self::Permanent(error.to_string()),
        }
    }
}

/// The Lease `kube-system/stanchion-roll`, through whatever client the connection has now.
#[derive(Clone)]
pub struct RollLease(pub Arc<Connection>);

impl RollLease {
    fn lease(&self) -> KubernetesLease {
        KubernetesLease::new(self.0.client(), keys::LEASE_NAMESPACE, keys::LEASE)
    }

    /// None for a user who may not read the Lease, and so cannot have written any.
    pub async fn annotations_if_allowed(&self) -> Result<BTreeMap<String, String>, ApiError> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", keys::LEASE_NAMESPACE, keys::LEASE);
        let lease = match self.0.get(&path).await {
            Err(error) if error.status() == Some(403) => None,
            lease => lease?,
        };
        Ok(lease.map(|lease| strings(&lease, "/metadata/annotations")).unwrap_or_default())
    }
}

impl Store for RollLease {
    type Payload = BTreeMap<String, String>;
    type Version = <KubernetesLease as Store>::Version;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let Some(Stored { record, payload, version }) = self.lease().read().await? else { return Ok(None) };
        Ok(Some(Stored { record, payload, version }))
    }

    async fn create(&self, lock: &Holder, annotations: &Self::Payload) -> Result<Self::Version, StoreError> {
        self.lease().create(lock, annotations).await
    }

    async fn replace(
        &self,
        lock: &Holder,
        annotations: &Self::Payload,
        version: &Self::Version,
    ) -> Result<Self::Version, StoreError> {
        self.lease().replace(lock, annotations, version).await
    }
}

/// A tag on the cluster's first Auto Scaling group. Tags have no conditional write.
#[derive(Clone)]
pub struct LockTag(pub Cloud);

impl LockTag {
    async fn current(&self) -> Result<(String, Option<Holder>), StoreError> {
        let groups = self.0.scaling_groups().await.map_err(|error| StoreError::Transient(error.to_string()))?;
        let first = groups.into_iter().next().ok_or(StoreError::Conflict)?;
        let holder = first.tags.get(keys::LOCK).map(|value| serde_json::from_str(value).unwrap_or_default());
        Ok((first.name, holder))
    }

    async fn write(&self, lock: &Holder, expected: Option<&Holder>) -> Result<Holder, StoreError> {
        let (group, found) = self.current().await?;
        let ours = |found: &Option<Holder>| found.as_ref().is_some_and(|found| found.holder == lock.holder);
        if found.as_ref() != expected && !ours(&found) {
            return Err(StoreError::Conflict);
        }
        let value = serde_json::to_string(lock).map_err(|error| StoreError::Permanent(error.to_string()))?;
        let value = (!lock.holder.is_empty()).then_some(value);
        self.0.client.set_group_tag(&group, keys::LOCK, value.as_deref()).await.map_err(|error| {
            if error.is_transient() {
                StoreError::Transient(error.to_string())
            } else {
                StoreError::Permanent(error.to_string())
            }
        })?;
        if value.is_some() && !ours(&found) {
            tokio::time::sleep(SETTLE).await;
            if !ours(&self.current().await?.1) {
                return Err(StoreError::Conflict);
            }
        }
        Ok(lock.clone())
    }
}

impl Store for LockTag {
    type Payload = ();
    type Version = Holder;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        Ok(self.current().await?.1.map(|holder| Stored { record: holder.clone(), payload: (), version: holder }))
    }

    async fn create(&self, lock: &Holder, (): &()) -> Result<Holder, StoreError> {
        self.write(lock, None).await
    }

    async fn replace(&self, lock: &Holder, (): &(), version: &Holder) -> Result<Holder, StoreError> {
        self.write(lock, Some(version)).await
    }
}
