//! Reads a [`Spec`] as it is written for any release of the old operator.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use stanchion_input::given;

use super::access::{RawAuthentication, RawTls};
use super::backup::{RawBackup, RawRestore};
use super::{Defaults, NetworkPolicySpec, PodPolicy, SIZES, SelfHosted, Spec};
use crate::api::storage::seconds;
use crate::api::{Key, decode, is_label, names};
use crate::error::fail;
use crate::version::Version;
use crate::{Context, Result};

/// Long enough for a node to reboot.
const DEFAULT_REPLACE_AFTER: Duration = Duration::from_mins(10);
const SHORTEST_START_TIMEOUT: Duration = Duration::from_mins(1);
const DEFAULT_HISTORY: Duration = Duration::from_hours(1);
const DEFAULT_RECOVER_AFTER: Duration = Duration::from_mins(5);

/// Variables that would change who a member is, or where its data is.
const RESERVED_VARIABLES: [&str; 11] = [
    "ETCD_ADVERTISE_CLIENT_URLS",
    "ETCD_CONFIG_FILE",
    "ETCD_DATA_DIR",
    "ETCD_FORCE_NEW_CLUSTER",
    "ETCD_INITIAL_ADVERTISE_PEER_URLS",
    "ETCD_INITIAL_CLUSTER",
    "ETCD_INITIAL_CLUSTER_STATE",
    "ETCD_INITIAL_CLUSTER_TOKEN",
    "ETCD_LISTEN_CLIENT_URLS",
    "ETCD_LISTEN_PEER_URLS",
    "ETCD_NAME",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    size: Option<usize>,
    version: Option<String>,
    #[serde(alias = "baseImage")]
    repository: Option<String>,
    paused: bool,
    pod: PodPolicy,
    #[serde(rename = "TLS")]
    tls: RawTls,
    authentication: RawAuthentication,
    self_hosted: Option<SelfHosted>,
    backup: Option<RawBackup>,
    restore: Option<RawRestore>,
    recovery: Recovery,
    maintenance: Maintenance,
    network_policy: NetworkPolicySpec,
    volume_reclaim_policy: Option<Reclaim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recovery {
    replace_after_in_second: Option<u32>,
    automatic: bool,
    automatic_after_in_second: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Maintenance {
    defragment: Option<bool>,
    compact: Option<bool>,
    keep_revisions: Option<u32>,
    keep_in_second: Option<u32>,
}

#[derive(PartialEq, Deserialize)]
enum Reclaim {
    Retain,
    Delete,
}

impl Spec {
    /// `data` is the object without its metadata.
    pub fn read(key: &Key, data: &Value, defaults: &Defaults) -> Result<Self> {
        if key.name.len() > names::LONGEST_CLUSTER_NAME || !is_label(&key.name) {
            fail!(
                "metadata.name: members' DNS names are made from it, so it must have at most {} lower-case letters, \
                 digits and hyphens, and begin with a letter",
                names::LONGEST_CLUSTER_NAME
            );
        }
        let (raw, mut unsupported): (RawSpec, _) = decode(data)?;
        // A selector with a misspelled field is empty, and an empty selector admits everybody.
        if let Some(unknown) = unsupported.iter().find(|line| line.starts_with("spec.networkPolicy.")) {
            fail!("{unknown}: correct it, or the policy could admit more clients than you meant");
        }
        let size = raw.size.filter(|size| SIZES.contains(size)).context("spec.size: set it between 1 and 7")?;
        let version = given(raw.version).map(|text| text.parse::<Version>()).transpose().context("spec.version")?;
        let self_hosted = raw.self_hosted.map(SelfHosted::checked).transpose()?;
        let Recovery { replace_after_in_second, mut automatic, automatic_after_in_second } = raw.recovery;
        if automatic && self_hosted.is_some() {
            unsupported.push("spec.recovery.automatic has no effect on a self-hosted cluster".into());
            automatic = false;
        }
        let pod = raw.pod.checked(self_hosted.is_some(), &mut unsupported)?;
        let restore = raw.restore.map(|restore| restore.locate(key, raw.backup.clone(), defaults));
        let backup = raw.backup.map(|backup| backup.schedule(key, defaults, &mut unsupported));
        let backup = backup.transpose()?;
        let backup_blocker = unsupported.last().filter(|_| backup == Some(None)).cloned();
        let Maintenance { defragment, compact, keep_revisions, keep_in_second } = raw.maintenance;
        let (keep_revisions, keep_history) =
            (keep_revisions.filter(|&revisions| revisions > 0), seconds(keep_in_second));
        if keep_revisions.is_some() && keep_history.is_some() {
            fail!("spec.maintenance: give either keepRevisions or keepInSecond");
        }
        let mut network_policy = raw.network_policy;
        if self_hosted.is_some() && std::mem::take(&mut network_policy) != NetworkPolicySpec::default() {
            unsupported.push("spec.networkPolicy has no effect: self-hosted members use the node's network".into());
        }
        Ok(Self {
            size,
            is_version_stated: version.is_some(),
            version: version.unwrap_or(Version::DEFAULT),
            repository: given(raw.repository).unwrap_or_else(|| crate::api::names::DEFAULT_REPOSITORY.to_owned()),
            paused: raw.paused,
            pod,
            tls: raw.tls.secrets(&key.name)?,
            login_secret: raw.authentication.secret()?,
            self_hosted,
            backup: backup.flatten(),
            backup_blocker,
            restore: restore.transpose()?,
            replace_after: seconds(replace_after_in_second).unwrap_or(DEFAULT_REPLACE_AFTER),
            start_timeout: seconds(replace_after_in_second).unwrap_or_default().max(SHORTEST_START_TIMEOUT),
            recover_after: automatic.then(|| seconds(automatic_after_in_second).unwrap_or(DEFAULT_RECOVER_AFTER)),
            deletes_volumes: raw.volume_reclaim_policy == Some(Reclaim::Delete),
            defragment,
            compact: compact.or((keep_revisions.is_some() || keep_history.is_some()).then_some(true)),
            keep_revisions,
            keep_history: keep_history.unwrap_or(DEFAULT_HISTORY),
            network_policy,
            unsupported,
        })
    }
}

impl SelfHosted {
    fn checked(self) -> Result<Self> {
        let endpoint = given(self.boot_member_client_endpoint);
        if endpoint.as_ref().is_some_and(|url| !url.starts_with("http") || names::host_of(url).is_none()) {
            fail!("spec.selfHosted.bootMemberClientEndpoint: write a URL, such as http://10.0.0.1:12379");
        }
        Ok(Self { boot_member_client_endpoint: endpoint, ..self })
    }
}

impl PodPolicy {
    fn checked(mut self, is_self_hosted: bool, unsupported: &mut Vec<String>) -> Result<Self> {
        let is_ours =
            |key: &&String| *key == "app" || key.starts_with("etcd_") || key.starts_with("etcd.stanchion.dev/");
        if let Some(key) = self.labels.keys().find(is_ours) {
            fail!("spec.pod.labels: {key} is set by the operator: remove it");
        }
        if !self.cluster_domain.is_empty() {
            self.cluster_domain = format!(".{}", self.cluster_domain.trim().trim_matches('.'));
        }
        let mut ignore = |what: &str, why: &str| unsupported.push(format!("spec.pod.{what} has no effect: {why}"));
        for variable in self.etcd_env.extract_if(.., |variable| RESERVED_VARIABLES.contains(&variable.name.as_str())) {
            ignore(&format!("etcdEnv {}", variable.name), "the operator sets that");
        }
        for (field, is_set) in
            [("busyboxImage", !self.busybox_image.is_empty()), ("DNSTimeoutInSecond", self.dns_timeout > 0)]
        {
            if is_set {
                ignore(field, "members start without waiting for DNS");
            }
        }
        if is_self_hosted && self.persistent_volume_claim_spec.take().is_some() {
            ignore("persistentVolumeClaimSpec", "self-hosted members keep their data on the node");
        }
        for (field, is_set) in [("tmpfs", self.tmpfs), ("ephemeral", self.ephemeral)] {
            if is_set && (is_self_hosted || self.persistent_volume_claim_spec.is_some()) {
                ignore(field, "these members keep their data on a volume");
            }
        }
        Ok(self)
    }
}
