//! The spec of an EtcdBackup.

use serde::Deserialize;
use serde_json::Value;

use super::cluster::access::RawAuthentication;
use super::storage::{Block, Blocks, seconds};
use super::{Key, Schedule, decode, names, object_name};
use crate::Result;
use crate::error::fail;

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
}

impl BackupSpec {
    pub fn read(key: &Key, data: &Value) -> Result<Self> {
        let (raw, mut unsupported): (RawSpec, _) = decode(data)?;
        let cluster = object_name("spec.clusterName", raw.cluster_name)?;
        let blocks = Blocks { parent: "spec", s3: raw.s3, abs: raw.abs, gcs: raw.gcs };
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
        let Policy { timeout_in_second, backup_interval_in_second, max_backups } = raw.backup_policy;
        let interval = seconds(backup_interval_in_second);
        let schedule = Schedule {
            location,
            is_series: in_folder || interval.is_some(),
            interval,
            keep: (max_backups > 0).then_some(max_backups),
            timeout: seconds(timeout_in_second).unwrap_or(Schedule::DEFAULT_TIMEOUT),
            ignores_v2_keys: raw.ignore_v2_keys,
        };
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
