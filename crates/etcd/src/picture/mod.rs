//! All that the planner knows about one cluster, as plain data.

mod probe;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stanchion_control::hold::{Hold, LeaseName};

pub use probe::{Probe, V2Keys};

use crate::Result;
use crate::api::Source;
use crate::api::{Key, Location, Schedule, Spec, names};
use crate::record::{DataLocation, Record};
use crate::version::Version;

/// The key of the boot endpoint's probe, until its member has a seat. No member can have this name.
pub const BOOT: &str = "the boot member";

#[derive(Clone, Debug)]
pub struct Picture {
    pub now: Timestamp,
    /// Names the member that this turn may add.
    pub nonce: u64,
    pub key: Key,
    pub spec: Spec,
    pub record: Record,
    /// The fingerprint that an up-to-date pod carries.
    pub template: String,
    /// The fingerprint that an up-to-date seat carries.
    pub storage: String,
    /// What follows `.svc` in members' DNS names.
    pub domain: String,
    /// The members that the status names. They tell only that there once was a cluster.
    pub members_in_status: Vec<String>,
    /// By member name, as are the two maps below.
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeMap<String, Claim>,
    pub probes: BTreeMap<String, Result<Probe>>,
    /// `None` if the role may not read nodes.
    pub nodes: Option<Arc<BTreeMap<String, Node>>>,
    pub peer_service: ResourceState,
    pub client_service: ResourceState,
    /// `None` if the role may not read budgets.
    pub budget: Option<Budget>,
    pub backups: Vec<Schedule>,
    /// Listed only while a recovery looks for its source.
    pub newest_backup: Option<Result<Option<Backup>>>,
    /// Oldest first.
    pub requests: Vec<Request>,
    /// The operator's Lease, which its holds name.
    pub lease: Option<LeaseName>,
    /// Whether the operator knows an image of itself.
    pub can_restore: bool,
}

impl AsRef<Self> for Picture {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Picture {
    pub fn dns_name(&self, member: &str) -> String {
        format!("{member}.{}.{}.svc{}", self.key.name, self.key.namespace, self.domain)
    }

    /// Self-hosted members do without DNS, which needs the API server, unless their certificates name no addresses.
    pub fn peers_by_address(&self) -> bool {
        self.spec.self_hosted.is_some() && self.spec.tls.peer.is_none()
    }

    pub fn peer_url(&self, host: &str) -> String {
        names::url(self.spec.tls.peer.is_some(), host, names::PEER_PORT)
    }

    pub fn client_url(&self, host: &str) -> String {
        names::url(self.spec.tls.server.is_some(), host, names::CLIENT_PORT)
    }
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub role: Role,
    pub created: Timestamp,
    pub node: Option<String>,
    pub ip: Option<String>,
    pub state: State,
    pub is_ready: bool,
    pub restarts: i32,
    /// Its image is on the node and its volumes are mounted, so it no longer needs the API server to start.
    pub is_prepared: bool,
    /// The kubelet has reported that etcd ended, and will not start it again.
    pub has_ended_for_good: bool,
    pub deletion: Option<Deletion>,
    pub metadata: PodMetadata,
    /// It belongs to another object of this name.
    pub has_other_owner: bool,
    pub version: Option<Version>,
    pub data_location: DataLocation,
    pub peer_url: Option<String>,
    /// Whether it serves clients over TLS, if its arguments tell.
    pub serves_tls: Option<bool>,
    pub never_restarts: bool,
    /// What a seed or a survey found.
    pub report: Option<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Member,
    /// Reads the revision on a silent member's volume.
    Survey,
    /// Written on a node by `stanchion etcd recover`.
    Static,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// With the scheduler's words.
    Unschedulable(String),
    Starting,
    Running {
        since: Timestamp,
    },
    /// The kubelet keeps trying, and this is what fails.
    Stuck(String),
    /// Its phase is final.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// When its grace period ends.
    pub due: Timestamp,
    /// Only finalizers keep it now.
    pub is_final: bool,
}

/// The metadata that the operator changes on a live pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodMetadata {
    /// It has the cluster's label, which a seed gets only when it takes over.
    pub in_cluster: bool,
    pub serving: bool,
    pub owned: bool,
    pub finalizer: bool,
    /// It may found a cluster if it starts without data.
    pub founding: bool,
    /// The other members, as it would be told if it started without data. Empty once it has joined: etcd may let a
    /// member with a wiped disk back in to vote, if its peers have just restarted. The old operator's pods have none.
    pub peers: Option<String>,
    pub template: Option<String>,
}

impl Pod {
    pub fn is_live(&self) -> bool {
        self.deletion.is_none() && self.state != State::Ended
    }

    /// Why it does not run, if somebody has said.
    pub fn failure(&self) -> Option<&str> {
        match &self.state {
            State::Unschedulable(why) | State::Stuck(why) => Some(why),
            State::Starting | State::Running { .. } | State::Ended => None,
        }
    }
}

/// What the operator's image tells the operator, as its termination message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub revision: i64,
    pub bumped_to: i64,
    pub origin: String,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: String,
    pub is_deleting: bool,
    /// Its volume is known to attach to other nodes. Looked up only while its node is leaving.
    pub can_move: bool,
    pub metadata: ClaimMetadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimMetadata {
    pub spare: bool,
    /// It is deleted with the cluster.
    pub owned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    /// The keys of the taints that keep pods off.
    pub taints: BTreeSet<String>,
    pub is_ready: bool,
    pub is_leaving: bool,
    pub holds: Vec<Hold>,
    pub resource_version: String,
}

impl Node {
    /// Somebody has vouched that the machine is off.
    pub fn is_out_of_service(&self) -> bool {
        self.taints.contains("node.kubernetes.io/out-of-service")
    }

    pub fn zone(&self) -> Option<&String> {
        self.labels.get("topology.kubernetes.io/zone")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceState {
    Missing,
    Outdated,
    Current,
    /// An object of that name serves something else.
    Taken,
}

#[derive(Clone, Debug, Default)]
pub struct Budget {
    /// Its UID and `minAvailable`.
    pub ours: Option<(String, usize)>,
    /// The name of somebody else's that covers the members.
    pub other: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub location: Location,
    pub revision: i64,
    pub taken: Timestamp,
}

/// Somebody's wish to replace the cluster's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub id: String,
    /// `None` asks for the most advanced copy that can be found.
    pub source: Option<Source>,
    pub confirmation: Option<String>,
    /// It may go ahead although keys of etcd's v2 store would be lost.
    pub ignores_v2_keys: bool,
}
