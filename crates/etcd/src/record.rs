//! What the operator writes down before it acts, and the observations that it could not make again.
//!
//! It lives in an annotation, which the old operator's role may write too. A record that is lost is rebuilt from the
//! pods, the claims and etcd's member list.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};

use crate::api::Source;
use crate::api::Storage;
use crate::api::names::{DATA_DIR, HOST_FOLDER, RECORD_ANNOTATION};
use crate::ids::{RequestId, Uid};
use crate::version::Version;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Of the object. A copy of the object must not act on the members of the original.
    pub uid: Uid,
    /// Once this is set, the cluster is never founded again.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<ClusterId>,
    /// When 0.1.0 founded it. Nothing sets or reads this, but a stored record is written back whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub founded: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// It was not running yet when the operator first saw it, so compaction and a NetworkPolicy are on by default.
    /// They could break the clients of a cluster that was.
    #[serde(skip_serializing_if = "is_default")]
    pub has_new_defaults: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Checkpoint>,
    /// The operator has made the client Service publish pods that are not Ready, and must undo that.
    #[serde(skip_serializing_if = "is_default")]
    pub publishes_unready: bool,
    /// The version that new pods get: the spec's, once it has passed the gates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// The oldest version among the voters, when they last had a quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest: Option<Version>,
    #[serde(rename = "seats")]
    pub members: BTreeMap<String, MemberRecord>,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_joins: u32,
    /// Nodes that looked free, and did not take a member.
    #[serde(skip_serializing_if = "is_default")]
    pub full_nodes: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum_lost: Option<Timestamp>,
    /// Since when members that cannot start have been kept stopped, ahead of an automatic recovery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fencing: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
    /// Requests that found the cluster healthy. They must not fire at its next outage.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: BTreeSet<RequestId>,
    /// Requests that were carried out, until their objects say so.
    #[serde(skip_serializing_if = "is_default")]
    pub fulfilled: BTreeSet<RequestId>,
}

impl Record {
    pub fn of(object: &DynamicObject) -> Self {
        let uid = Uid::of(object);
        let written = object.annotations().get(RECORD_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        written.filter(|record: &Self| record.uid == uid).unwrap_or(Self { uid, ..Self::default() })
    }
}

/// The revision that was current at some time. Once that time is long enough ago, history before it is compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub time: Timestamp,
    pub revision: i64,
    pub is_compacted: bool,
}

/// One member, from before its pod exists until after its claim is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberRecord {
    pub stage: Stage,
    /// When it entered that stage.
    pub since: Timestamp,
    #[serde(rename = "home")]
    pub data_location: DataLocation,
    /// Unknown until its pod has a node, if peers know it by that node's address.
    #[serde(rename = "peerURL")]
    pub peer_url: Option<String>,
    /// What it returns with if its pod is lost, so that a bad version spreads no further.
    pub version: Version,
    /// The fingerprint of the storage that the spec asked for when it was made.
    pub storage: String,
    /// Where its pod last was, or must go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Nodes on which it was started, and which have not reported that it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_run_on: BTreeSet<String>,
    /// It joins only to spread the members, on `node`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defragmented: Option<Timestamp>,
    /// Set only while its node is leaving.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// When its pod was stopped, to see whether its replacement fits on that node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_for_replacement: Option<Timestamp>,
    /// The fingerprint of the certificates and addresses that are [saved on its node](crate::saved_tls).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_tls: Option<String>,
}

/// Whether a member on a leaving node may be evicted, and since when that is so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    Granted(Timestamp),
    Withdrawn(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The first member of a new cluster.
    Founding,
    /// The first member of a restored cluster, which runs beside the old one until it serves the restored data.
    Seeding,
    Joining,
    Member,
    /// To be removed from etcd's member list.
    Leaving(Volume),
    /// No longer in that list. Its pod and claim remain to be dealt with.
    Gone(Volume),
}

/// What happens to the claim of a member that is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Volume {
    Keep,
    /// Delete its claim once the cluster is at full size and healthy without it.
    Delete,
    /// Its member never held the cluster's data, so the claim is deleted at once.
    Unused,
}

/// Where a member's data is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum DataLocation {
    /// In its pod, and lost with it.
    Pod,
    /// On the claim of its name.
    Claim,
    /// In a folder of its node, which is mounted at `/var/etcd`.
    Host { folder: String, data_dir: String },
    /// Not run by the operator: a boot member, or the static pod of a recovery.
    Elsewhere { client_url: Option<String> },
}

impl DataLocation {
    pub fn storage(&self) -> Option<Storage> {
        match self {
            Self::Pod => Some(Storage::EmptyDir),
            Self::Claim => Some(Storage::Claim),
            Self::Host { .. } => Some(Storage::Host),
            Self::Elsewhere { .. } => None,
        }
    }

    /// The folder of a self-hosted member on its node.
    pub fn on_host(namespace: &str, member: &str) -> Self {
        Self::Host { folder: format!("{HOST_FOLDER}/{namespace}-{member}"), data_dir: DATA_DIR.to_owned() }
    }
}

impl MemberRecord {
    /// Whether it is, or is about to be, in etcd's member list.
    pub fn is_active(&self) -> bool {
        !matches!(self.stage, Stage::Seeding | Stage::Gone(_))
    }

    pub fn is_released(&self) -> bool {
        matches!(self.release, Some(Release::Granted(_)))
    }

    pub fn is_ours(&self) -> bool {
        !matches!(self.data_location, DataLocation::Elsewhere { .. })
    }

    pub fn outlives_its_pod(&self) -> bool {
        matches!(self.data_location, DataLocation::Claim | DataLocation::Host { .. })
    }
}

/// Shown in hexadecimal, as etcd's logs show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl From<ClusterId> for String {
    fn from(id: ClusterId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ClusterId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

/// A restore that has not touched the cluster yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    pub request: RequestId,
    pub since: Timestamp,
    /// `None` while the survivors are being compared.
    pub source: Option<Source>,
    /// The highest revision that clients are known to have seen.
    pub seen: i64,
}

/// The latest restore that took the cluster's place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub request: RequestId,
    pub origin: String,
    /// The last revision that it has.
    pub revision: i64,
    pub seen: i64,
    /// Where the restored cluster began to count.
    pub bumped_to: i64,
    /// The cluster has been healthy since.
    pub is_complete: bool,
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, revision, seen, bumped_to, .. } = self;
        write!(f, "restored from {origin} at revision {revision}; ")?;
        if seen > revision {
            write!(f, "revisions {} to {seen} are lost, and any later ones", revision + 1)?;
        } else {
            write!(f, "any revisions after {revision} are lost")?;
        }
        write!(f, "; revisions resume at {bumped_to}")
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
