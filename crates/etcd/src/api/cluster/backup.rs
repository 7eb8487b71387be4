//! A cluster's own `backup` and `restore` fields, which early releases of the old operator had.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use stanchion_input::given;

use super::Defaults;
use crate::api::storage::{Block, Blocks, seconds};
use crate::api::{Cadence, Key, Kind, Location, Retention, Schedule, object_name};
use crate::error::fail;
use crate::{Context, Result};

const DEFAULT_BACKUP_INTERVAL: Duration = Duration::from_mins(30);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawBackup {
    storage_type: Option<String>,
    backup_interval_in_second: Option<u32>,
    max_backups: usize,
    cleanup_backups_on_cluster_delete: bool,
    auto_delete: bool,
    ignore_v2_keys: bool,
    pv: Option<Value>,
    s3: Option<Block>,
    abs: Option<Block>,
    gcs: Option<Block>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawRestore {
    backup_cluster_name: Option<String>,
    storage_type: Option<String>,
}

impl RawBackup {
    /// A volume was the default.
    fn is_on_volume(&self) -> bool {
        match given(self.storage_type.clone()) {
            Some(chosen) => chosen.eq_ignore_ascii_case("PersistentVolume"),
            None => self.pv.is_some() || (self.s3.is_none() && self.abs.is_none() && self.gcs.is_none()),
        }
    }

    fn locate(self, namespace: &str, cluster: &str, defaults: &Defaults) -> Result<Location> {
        let mut s3 = self.s3.or_else(|| defaults.s3_bucket.as_ref().map(|_| Block::default()));
        if let Some(block) = &mut s3 {
            block.bucket = given(block.bucket.take()).or_else(|| defaults.s3_bucket.clone());
            // The operator's Secret is for the operator's bucket. Each cluster's folder there is named after it.
            let lent = defaults.aws_secret.clone().filter(|_| block.is_in_bucket(defaults.s3_bucket.as_ref()));
            block.secret = given(block.secret.take()).or(lent);
        }
        let blocks = Blocks { parent: "spec.backup", s3, abs: self.abs, gcs: self.gcs };
        Ok(blocks.locate(self.storage_type, Some((namespace, cluster)))?.0)
    }

    pub(super) fn schedule(
        self,
        key: &Key,
        defaults: &Defaults,
        unsupported: &mut Vec<String>,
    ) -> Result<Option<Schedule>> {
        let cleanups = [
            ("cleanupBackupsOnClusterDelete", self.cleanup_backups_on_cluster_delete),
            ("autoDelete", self.auto_delete),
        ];
        for (field, _) in cleanups.iter().filter(|(_, is_set)| *is_set) {
            unsupported.push(format!("spec.backup.{field} is not supported: backups outlive their cluster"));
        }
        if self.is_on_volume() {
            let remedy = "no backup is being taken; use S3, GCS or ABS";
            unsupported.push(format!("spec.backup.storageType PersistentVolume is not supported: {remedy}"));
            return Ok(None);
        }
        if key.kind == Kind::Cluster && self.max_backups == 0 {
            unsupported.push("spec.backup has no effect: in v1beta1, maxBackups must be above 0".into());
            return Ok(None);
        }
        Ok(Some(Schedule {
            is_series: true,
            cadence: Some(Cadence::Every(seconds(self.backup_interval_in_second).unwrap_or(DEFAULT_BACKUP_INTERVAL))),
            retention: Retention { last: self.max_backups, ..Retention::default() }.if_set(),
            ignores_v2_keys: self.ignore_v2_keys,
            ..Schedule::once(self.locate(&key.namespace, &key.name, defaults)?)
        }))
    }
}

impl RawRestore {
    /// What cannot be restored is an error, since the cluster would otherwise start empty.
    pub(super) fn locate(self, key: &Key, backup: Option<RawBackup>, defaults: &Defaults) -> Result<Location> {
        let mut backup = backup.context("spec.restore: it reads from the store in spec.backup: add that")?;
        backup.storage_type = given(self.storage_type).or(backup.storage_type);
        if backup.is_on_volume() {
            fail!(
                "spec.restore.storageType PersistentVolume is not supported: remove spec.restore, copy the backup off \
                 the volume, and run `stanchion etcd restore`"
            );
        }
        let cluster = object_name("spec.restore.backupClusterName", self.backup_cluster_name)?;
        backup.locate(&key.namespace, cluster.as_deref().unwrap_or(&key.name), defaults)
    }
}
