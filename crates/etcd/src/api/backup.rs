//! The spec of an EtcdBackup.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use stanchion_input::given;

use super::cluster::access::RawAuthentication;
use super::storage::{Block, Blocks, seconds};
use super::{Cadence, Key, Location, Retention, Schedule, decode, names, object_name};
use crate::error::fail;
use crate::snapshot::Recipients;
use crate::{Context, Result};

const DEFAULT_VERIFICATION: Cadence = Cadence::Every(Duration::from_hours(24));
/// A misspelling of these would leave backups in plain text, or prune what was to be kept.
const STRICT_FIELDS: [&str; 3] = [".encr", ".recipient", ".retention."];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupSpec {
    pub subject: Subject,
    pub schedule: Schedule,
    pub unsupported: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A cluster in the backup's namespace.
    Cluster(String),
    Endpoints {
        urls: Vec<String>,
        tls_secret: Option<String>,
        login_secret: Option<String>,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    etcd_endpoints: Vec<String>,
    cluster_name: Option<String>,
    #[serde(rename = "clientTLSSecret")]
    client_tls_secret: Option<String>,
    authentication: RawAuthentication,
    ignore_v2_keys: bool,
    storage_type: Option<String>,
    backup_policy: Policy,
    s3: Option<Block>,
    abs: Option<Block>,
    gcs: Option<Block>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    timeout_in_second: Option<u32>,
    backup_interval_in_second: Option<u32>,
    max_backups: usize,
    continuous: bool,
    schedule: Option<String>,
    retention: Retention,
    encryption: Option<Encryption>,
    verify_schedule: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Encryption {
    recipients: Vec<String>,
    identity_secret: Option<String>,
}

impl Policy {
    fn read(self, location: Location, in_folder: bool) -> Result<Schedule> {
        let cadence = match (given(self.schedule), seconds(self.backup_interval_in_second)) {
            (Some(_), Some(_)) => fail!("spec.backupPolicy: give either schedule or backupIntervalInSecond"),
            (Some(schedule), None) => Some(schedule.parse().context("spec.backupPolicy.schedule")?),
            (None, interval) => interval.map(Cadence::Every),
        };
        let verification = match given(self.verify_schedule) {
            Some(never) if never.trim().eq_ignore_ascii_case("never") => None,
            Some(schedule) => Some(schedule.parse().context("spec.backupPolicy.verifySchedule")?),
            None => self.continuous.then_some(DEFAULT_VERIFICATION),
        };
        if self.retention.every_revision_in_second > 0 && !self.continuous {
            fail!("spec.backupPolicy.retention.everyRevisionInSecond: this needs continuous: true");
        }
        const RECIPIENTS: &str = "spec.backupPolicy.encryption.recipients";
        if self.encryption.as_ref().is_some_and(|encryption| encryption.recipients.is_empty()) {
            fail!("{RECIPIENTS}: this field is required: list age public keys");
        }
        let Encryption { recipients, identity_secret } = self.encryption.unwrap_or_default();
        let identity_secret = object_name("spec.backupPolicy.encryption.identitySecret", identity_secret)?;
        Ok(Schedule {
            is_series: in_folder || cadence.is_some() || self.continuous,
            is_continuous: self.continuous,
            cadence,
            retention: Retention { last: self.max_backups, ..self.retention }.if_set(),
            recipients: Recipients::parse(&recipients).context(RECIPIENTS)?,
            verification,
            timeout: seconds(self.timeout_in_second).unwrap_or(Schedule::DEFAULT_TIMEOUT),
            ..Schedule::once(Location { identity_secret, ..location })
        })
    }
}

impl BackupSpec {
    pub fn read(key: &Key, data: &Value) -> Result<Self> {
        let (raw, mut unsupported): (RawSpec, _) = decode(data)?;
        if let Some(line) =
            unsupported.iter().find(|line| STRICT_FIELDS.iter().any(|it| line.to_lowercase().contains(it)))
        {
            fail!("{line}: correct it, or remove it");
        }
        let cluster = object_name("spec.clusterName", raw.cluster_name)?;
        let blocks = Blocks { parent: "spec", s3: raw.s3, abs: raw.abs, gcs: raw.gcs };
        let blocks = if raw.backup_policy.continuous { blocks.naming_a_folder() } else { blocks };
        let series = cluster.as_deref().map(|cluster| (key.namespace.as_str(), cluster));
        let (location, in_folder) = blocks.locate(raw.storage_type, series)?;

        let tls_secret = object_name("spec.clientTLSSecret", raw.client_tls_secret)?;
        let login_secret = raw.authentication.secret()?;
        if cluster.is_some() && login_secret.is_some() {
            unsupported.push("spec.authentication has no effect beside clusterName: set it on the cluster".into());
        }
        let subject = match (cluster, raw.etcd_endpoints) {
            (Some(cluster), urls) if urls.is_empty() => Subject::Cluster(cluster),
            (None, urls) if !urls.is_empty() => {
                let urls = urls.iter().map(|url| endpoint(url.trim(), tls_secret.is_some())).collect::<Result<_>>()?;
                Subject::Endpoints { urls, tls_secret, login_secret }
            }
            _ => fail!("spec: give either clusterName or etcdEndpoints"),
        };
        let schedule = Schedule { ignores_v2_keys: raw.ignore_v2_keys, ..raw.backup_policy.read(location, in_folder)? };
        Ok(Self { subject, schedule, unsupported })
    }

    /// The names that its cluster may have in `namespace`, the backup's own, going by the Services in its endpoints.
    pub fn clusters(&self, namespace: &str) -> Vec<String> {
        let urls = match &self.subject {
            Subject::Cluster(cluster) => return vec![cluster.clone()],
            Subject::Endpoints { urls, .. } => urls,
        };
        let service = |url: &String| {
            let host = names::host_of(url)?;
            let labels: Vec<&str> = host.split('.').collect();
            match labels.as_slice() {
                [service] => Some((*service).to_owned()),
                [service, space] | [service, space, "svc", ..] | [_, service, space, "svc", ..] => {
                    (*space == namespace).then(|| (*service).to_owned())
                }
                _ => None,
            }
        };
        let either = |service: String| [service.strip_suffix("-client").map(str::to_owned), Some(service)];
        urls.iter().filter_map(service).flat_map(either).flatten().collect()
    }
}

/// etcd's own client takes `HOST:PORT` too. Errors do not quote the URL, which may have a password in it.
fn endpoint(text: &str, secure: bool) -> Result<String> {
    let scheme = if secure { "https://" } else { "http://" };
    let url = if text.contains("://") { text.to_owned() } else { format!("{scheme}{text}") };
    if names::host_of(&url).is_none() || url.contains('@') {
        fail!("spec.etcdEndpoints: write URLs, such as http://example-client:2379");
    }
    if !url.starts_with(scheme) {
        fail!("spec.etcdEndpoints: each must be https:// with a clientTLSSecret, and http:// without");
    }
    Ok(url)
}
