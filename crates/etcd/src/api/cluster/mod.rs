//! The spec of an EtcdCluster or a Cluster, checked and with its defaults.

pub(super) mod access;
mod backup;
mod raw;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, PersistentVolumeClaimSpec, PodSecurityContext, ResourceRequirements,
    Toleration,
};
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use access::TlsSecrets;

use super::{Location, Schedule};
use crate::fingerprint;
use crate::version::Version;

pub(super) const SIZES: std::ops::RangeInclusive<usize> = 1..=7;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub size: usize,
    /// If the spec states none, [`crate::picture::Picture::resolve_defaults`] puts in what the cluster runs.
    pub version: Version,
    pub is_version_stated: bool,
    pub repository: String,
    pub paused: bool,
    pub pod: PodPolicy,
    pub tls: TlsSecrets,
    /// The Secret with the user and password that the operator logs in with.
    pub login_secret: Option<String>,
    pub self_hosted: Option<SelfHosted>,
    pub backup: Option<Schedule>,
    /// Why `spec.backup` takes no backups, if it is set and does not.
    pub backup_blocker: Option<String>,
    /// The series whose newest backup a new cluster starts from.
    pub restore: Option<Location>,
    /// How long a member may be down before it is replaced.
    pub replace_after: Duration,
    /// How long a new member may take to start before another is tried.
    pub start_timeout: Duration,
    /// How long the quorum may be lost before the operator recovers by itself, if it may.
    pub recover_after: Option<Duration>,
    pub deletes_volumes: bool,
    /// Unset, it is on for the clusters that we created.
    pub defragment: Option<bool>,
    /// Unset, it is on for new clusters.
    pub compact: Option<bool>,
    /// What compaction keeps, in place of `keep_history`.
    pub keep_revisions: Option<u32>,
    pub keep_history: Duration,
    pub network_policy: NetworkPolicySpec,
    /// A line for each thing that was asked for and will not happen.
    pub unsupported: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodPolicy {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Option<Affinity>,
    pub anti_affinity: bool,
    pub tolerations: Vec<Toleration>,
    #[serde(alias = "resourceRequirements")]
    pub resources: Option<ResourceRequirements>,
    pub security_context: Option<PodSecurityContext>,
    pub etcd_env: Vec<EnvVar>,
    pub priority_class_name: String,
    pub image_pull_secrets: Vec<LocalObjectReference>,
    #[serde(rename = "ClusterDomain")]
    pub cluster_domain: String,
    #[serde(skip_serializing)]
    pub persistent_volume_claim_spec: Option<PersistentVolumeClaimSpec>,
    pub tmpfs: bool,
    /// Not in the pod fingerprint, so that stating it restarts no member that is on emptyDir already.
    #[serde(skip_serializing)]
    pub ephemeral: bool,
    #[serde(skip_serializing)]
    busybox_image: String,
    #[serde(rename = "DNSTimeoutInSecond", skip_serializing)]
    dns_timeout: u32,
}

impl PodPolicy {
    pub fn variable(&self, name: &str) -> Option<&EnvVar> {
        self.etcd_env.iter().rfind(|variable| variable.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelfHosted {
    pub boot_member_client_endpoint: Option<String>,
    pub skip_boot_member_removal: bool,
    pub allow_public_plain_text: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NetworkPolicySpec {
    /// Unset, it is on for new clusters without TLS.
    pub enabled: Option<bool>,
    /// Who may reach the client port, besides the cluster's namespace and the operator.
    pub clients: Vec<NetworkPolicyPeer>,
}

/// Where members keep their data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Claim,
    EmptyDir,
    Host,
}

/// What the flags of early releases supplied for a `backup` that names no bucket.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub s3_bucket: Option<String>,
    pub aws_secret: Option<String>,
}

impl Spec {
    pub fn boot_endpoint(&self) -> Option<&str> {
        self.self_hosted.as_ref()?.boot_member_client_endpoint.as_deref()
    }

    pub fn stated_storage(&self) -> Option<Storage> {
        match &self.pod {
            _ if self.self_hosted.is_some() => Some(Storage::Host),
            PodPolicy { persistent_volume_claim_spec: Some(_), .. } => Some(Storage::Claim),
            PodPolicy { ephemeral, tmpfs, .. } => (*ephemeral || *tmpfs).then_some(Storage::EmptyDir),
        }
    }

    /// Whether clients or peers talk without TLS.
    pub fn has_plain_text(&self) -> bool {
        self.tls.server.is_none() || self.tls.peer.is_none()
    }

    /// Whether two members may never share a node. On the host's network they would need the same ports.
    pub fn needs_separate_nodes(&self) -> bool {
        (self.pod.anti_affinity && self.pod.affinity.is_none()) || self.self_hosted.is_some()
    }

    /// Changes when members must be restarted.
    pub fn pod_fingerprint(&self) -> String {
        fingerprint(&without_defaults(json!([self.repository, self.pod, self.tls])).to_string())
    }

    /// Changes when members must be replaced.
    pub fn storage_fingerprint(&self) -> String {
        let storage = json!([self.pod.persistent_volume_claim_spec, self.self_hosted.is_some()]);
        fingerprint(&without_defaults(storage).to_string())
    }

    pub fn quota_bytes(&self) -> i64 {
        let raw = self.pod.variable("ETCD_QUOTA_BACKEND_BYTES").and_then(|quota| quota.value.as_ref()?.parse().ok());
        raw.filter(|&bytes| bytes > 0).unwrap_or(2 << 30)
    }
}

/// Drops unset fields, so that a release which adds a field does not restart every member.
fn without_defaults(value: Value) -> Value {
    let is_set = |value: &Value| ![Value::Null, json!(false), json!(""), json!([]), json!({})].contains(value);
    let fields = |part: &Value| match part {
        Value::Object(fields) => fields.clone().into_iter().filter(|(_, value)| is_set(value)).collect(),
        other => other.clone(),
    };
    let mut pruned: Value = value.as_array().into_iter().flatten().map(fields).collect();
    pruned.sort_all_objects();
    pruned
}
