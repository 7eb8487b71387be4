//! What an etcd member says of itself.

use stanchion_etcd_client::{Alarm, Hash, Member, Status};

use crate::record::ClusterId;
use crate::version::Version;

/// What a member has in etcd's v2 store, which no snapshot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum V2Keys {
    NotAsked,
    Absent,
    Present,
    /// It was asked, and did not say.
    Unknown,
}

/// What one endpoint said.
#[derive(Clone, Debug)]
pub struct Probe {
    pub status: Status,
    /// It served a linearizable read, so it is in a quorum and `members` is current.
    pub is_healthy: bool,
    pub members: Vec<Member>,
    pub alarms: Vec<Alarm>,
    /// It may have alarms that `alarms` lacks, because asking for them failed.
    pub has_unread_alarms: bool,
    /// Asked under a CORRUPT alarm.
    pub hash: Option<Hash>,
    /// Asked of the leader before an upgrade that depends on it.
    pub has_authentication: Option<bool>,
    /// Asked of the leader where compaction is on: the revision to compact to, if it is time.
    pub compact_to: Option<i64>,
    /// Set if it is in a quorum but denies us the rights that backups and membership changes need: etcd's message.
    pub access_denied: Option<String>,
    /// It is in no quorum and gives a snapshot only after a login, which needs one.
    pub withholds_snapshot: bool,
    /// Asked while a restore is requested, and before an upgrade to 3.4.
    pub v2_keys: V2Keys,
}

impl Probe {
    /// A member that has given its status and nothing else.
    pub fn new(status: Status) -> Self {
        Self {
            status,
            is_healthy: false,
            members: Vec::new(),
            alarms: Vec::new(),
            has_unread_alarms: false,
            hash: None,
            has_authentication: None,
            compact_to: None,
            access_denied: None,
            withholds_snapshot: false,
            v2_keys: V2Keys::NotAsked,
        }
    }

    pub fn cluster_id(&self) -> ClusterId {
        ClusterId(self.status.cluster_id)
    }

    pub fn version(&self) -> Option<Version> {
        self.status.version.parse().ok()
    }

    /// Addresses are reused, so the member that answers may not be the one that was asked.
    pub fn is_named(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.id == self.status.member && member.name == name)
    }
}
