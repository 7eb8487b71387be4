//! Which cluster a backup is of. That is kept in the object's metadata, so it is written with the object or not at all.

use jiff::Timestamp;
use object_store::{Attribute, Attributes};
use stanchion_etcd_client::Status;

use crate::record::ClusterId;

// Azure allows no hyphen in these names, and some proxies drop a header with an underscore.
const CLUSTER_ID: &str = "etcdclusterid";
const REVISION: &str = "etcdrevision";
const RAFT_INDEX: &str = "etcdraftindex";
const HISTORY: &str = "etcdhistory";
const LACKS_V2_KEYS: &str = "etcdlacksv2keys";

/// The default says nothing, as the backups of 0.1.0 and of other programs do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provenance {
    pub cluster_id: Option<ClusterId>,
    pub revision: i64,
    pub raft_index: u64,
    /// The time of the first backup since the cluster was created or restored. Backups that share it replace each other.
    pub history: Option<Timestamp>,
    /// The cluster had keys in its v2 store, and nobody had said that they may be lost.
    pub lacks_v2_keys: bool,
}

impl Provenance {
    /// With no history, so that nothing prunes it.
    pub fn of(status: &Status) -> Self {
        let cluster_id = Some(ClusterId(status.cluster_id));
        Self { cluster_id, revision: status.revision, raft_index: status.raft_index, ..Self::default() }
    }

    /// Whether the cluster has got here from that backup by ordinary writes.
    ///
    /// A cluster that somebody else creates again or restores, with the same flags, has the same ID. Its log and
    /// usually its revision then go back.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.cluster_id.is_some()
            && self.cluster_id == earlier.cluster_id
            && self.revision >= earlier.revision
            && self.raft_index >= earlier.raft_index
    }

    pub(super) fn to_metadata(&self) -> Attributes {
        let fields = [
            (CLUSTER_ID, self.cluster_id.map(String::from)),
            (REVISION, self.cluster_id.map(|_| self.revision.to_string())),
            (RAFT_INDEX, self.cluster_id.map(|_| self.raft_index.to_string())),
            (HISTORY, self.history.map(|since| since.to_string())),
            (LACKS_V2_KEYS, self.lacks_v2_keys.then(|| true.to_string())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((Attribute::Metadata(name.into()), value?))).collect()
    }

    pub(super) fn from_metadata(metadata: &Attributes) -> Self {
        let field = |name: &'static str| metadata.get(&Attribute::Metadata(name.into())).map(|value| value.to_string());
        Self {
            cluster_id: field(CLUSTER_ID).and_then(|text| text.try_into().ok()),
            revision: field(REVISION).and_then(|text| text.parse().ok()).unwrap_or_default(),
            raft_index: field(RAFT_INDEX).and_then(|text| text.parse().ok()).unwrap_or_default(),
            history: field(HISTORY).and_then(|text| text.parse().ok()),
            lacks_v2_keys: field(LACKS_V2_KEYS).is_some(),
        }
    }
}
