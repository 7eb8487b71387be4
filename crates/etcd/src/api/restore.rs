//! The spec of an EtcdRestore.

use serde::Deserialize;
use serde_json::Value;
use stanchion_input::given;

use super::storage::{Block, Blocks};
use super::{Key, Location, Moment, Source, Upload, decode, object_name};
use crate::error::fail;
use crate::{Context, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct RestoreSpec {
    pub cluster: String,
    /// The spec to create the cluster with, if it does not exist.
    pub cluster_spec: Option<Value>,
    /// `None` asks for the most advanced copy of a cluster that has lost its quorum.
    pub source: Option<Source>,
    pub confirmation: Option<String>,
    pub ignores_v2_keys: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    etcd_cluster: Reference,
    cluster_spec: Option<Value>,
    #[serde(rename = "confirmClusterID")]
    confirm_cluster_id: Option<String>,
    backup_storage_type: Option<String>,
    s3: Option<Block>,
    abs: Option<Block>,
    gcs: Option<Block>,
    to_time: Option<String>,
    to_revision: Option<i64>,
    identity_secret: Option<String>,
    upload: Option<Upload>,
    recover: bool,
    ignore_v2_keys: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: Option<String>,
}

impl RestoreSpec {
    pub fn read(key: &Key, data: &Value) -> Result<Self> {
        let (raw, unknown): (RawSpec, _) = decode(data)?;
        let blocks = Blocks { parent: "spec", s3: raw.s3, abs: raw.abs, gcs: raw.gcs };
        let has_block = blocks.s3.is_some() || blocks.abs.is_some() || blocks.gcs.is_some();
        let moment = match (raw.to_time, raw.to_revision) {
            (Some(_), Some(_)) => fail!("spec: give either toTime or toRevision"),
            (Some(time), None) => Some(Moment::parse_time(&time).context("spec.toTime")?),
            (None, revision) => revision.map(Moment::at_revision).transpose().context("spec.toRevision")?,
        };
        let identity_secret = object_name("spec.identitySecret", raw.identity_secret)?;
        let source = match (raw.recover, raw.upload) {
            _ if !has_block && (moment.is_some() || identity_secret.is_some()) => {
                fail!("spec: toTime, toRevision and identitySecret need a store: add s3, gcs or abs")
            }
            (true, None) if !has_block => None,
            (false, Some(upload)) if !has_block => Some(Source::Upload(upload)),
            (false, None) => {
                let blocks = if moment.is_some() { blocks.naming_a_folder() } else { blocks };
                let location = Location { identity_secret, ..blocks.locate(raw.backup_storage_type, None)?.0 };
                Some(match moment {
                    Some(moment) => Source::History { location, moment },
                    None => Source::Object(location),
                })
            }
            _ => fail!("spec: give only one of recover, upload and a store"),
        };
        // A misspelled field could send the wrong data to the wrong cluster.
        if let Some(unknown) = unknown.first() {
            fail!("{unknown}: remove it");
        }
        let cluster = object_name("spec.etcdCluster.name", raw.etcd_cluster.name)?;
        Ok(Self {
            cluster: cluster.unwrap_or_else(|| key.name.clone()),
            cluster_spec: raw.cluster_spec,
            source,
            confirmation: given(raw.confirm_cluster_id).map(|id| id.to_lowercase()),
            ignores_v2_keys: raw.ignore_v2_keys,
        })
    }
}
