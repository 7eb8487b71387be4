//! All that the planner knows about one cluster, as plain data.

mod defaults;
mod probe;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stanchion_control::hold::{Hold, LeaseName};

pub use crate::ids::{RequestId, Uid};
pub use probe::{Probe, V2Keys};

use crate::Result;
use crate::api::Source;
use crate::api::{Key, Schedule, Spec, Storage, names};
use crate::record::{DataLocation, Record};
use crate::version::Version;

/// The key of the boot endpoint's probe, until its member is in the record. No member can have this name.
pub const BOOT: &str = "the boot member";

#[derive(Clone, Debug)]
pub struct Picture {
    pub now: Timestamp,
    /// Names the member that this reconcile may add.
    pub nonce: u64,
    pub key: Key,
    pub spec: Spec,
    pub record: Record,
    /// The fingerprint that an up-to-date pod carries.
    pub template: String,
    /// The fingerprint that an up-to-date member's record carries.
    pub storage: String,
    /// Where a new member keeps its data.
    pub new_member_storage: Storage,
    /// False only if a list has shown that there is none.
    pub has_default_storage_class: bool,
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
    pub client_service_publishes_unready: bool,
    pub network_policy: NetworkPolicy,
    /// How the NetworkPolicy admits the operator, if that is known.
    pub operator: Option<OperatorPeer>,
    /// Whether the operator's flags let this namespace's clusters use the nodes' network and disks.
    pub allows_self_hosted: bool,
    /// The fingerprint of the certificates, if there are any.
    pub certificates: Option<String>,
    /// By member name.
    pub tls_copies: BTreeMap<String, TlsCopy>,
    /// `None` if the role may not read budgets.
    pub budget: Option<Budget>,
    pub backups: Vec<Schedule>,
    /// The last revision that every continuous backup of this cluster has. `None` if there is no such backup.
    pub saved_revision: Option<i64>,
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
    pub uid: Uid,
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
    pub listens_on_all_interfaces: bool,
    /// The nodes that its affinity keeps it off.
    pub avoids: BTreeSet<String>,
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
    /// It has the label that the NetworkPolicy selects by.
    pub member_of: bool,
    pub safe_to_evict: bool,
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

    /// Why it does not run, as the scheduler or the kubelet reports it.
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
    /// Of what a verification restored.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: Uid,
    pub is_deleting: bool,
    /// Its volume is known to attach to other nodes. Looked up only while its node is leaving.
    pub can_move: bool,
    /// Looked up only after a change to the storage in the spec.
    pub fit: Fit,
    /// It has grown, and its storage class can grow the file system only while no pod uses it.
    pub awaits_restart: bool,
    pub metadata: ClaimMetadata,
}

/// How a claim compares with what the spec asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Same,
    /// It differs only in its size, and its class lets it grow.
    Smaller,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimMetadata {
    /// The version of etcd that uses it, for an object that is created again without `spec.version`.
    pub version: Option<Version>,
    pub spare: bool,
    /// It is deleted with the cluster.
    pub owned: bool,
    /// A roll may destroy its volume with its node.
    pub disposable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    /// The keys of the taints that keep pods off.
    pub taints: BTreeSet<String>,
    pub is_ready: bool,
    /// When `is_ready` last changed.
    pub ready_changed: Option<Timestamp>,
    pub is_leaving: bool,
    /// The address that a pod on its network gets.
    pub address: Option<IpAddr>,
    pub holds: Vec<Hold>,
    pub resource_version: String,
}

impl Node {
    /// An administrator has declared that the machine is off.
    pub fn is_out_of_service(&self) -> bool {
        self.taints.contains("node.kubernetes.io/out-of-service")
    }

    pub fn has_public_address(&self) -> bool {
        self.address.is_some_and(is_public)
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

/// Whether the internet may route to this address.
pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_shared = matches!(address.octets(), [100, 64..128, ..]);
            !(address.is_private() || address.is_loopback() || address.is_link_local() || is_shared)
        }
        IpAddr::V6(address) => !(address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkPolicy {
    /// The role may not manage policies, or the spec has no use for one.
    Unread,
    Missing,
    Ours {
        uid: Uid,
        is_current: bool,
    },
    /// We have none, and this one already selects the members or has our policy's name.
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperatorPeer {
    Pod {
        namespace: String,
        labels: BTreeMap<String, String>,
    },
    /// It runs outside a pod, or on its node's network.
    Address(IpAddr),
}

/// A pod that [saves a member's certificates on its node](crate::saved_tls).
#[derive(Clone, Debug)]
pub struct TlsCopy {
    pub uid: Uid,
    pub is_deleting: bool,
    /// Of what it was told to save.
    pub fingerprint: String,
    pub state: State,
    pub has_succeeded: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Budget {
    /// Its UID and `minAvailable`.
    pub ours: Option<(Uid, usize)>,
    /// The name of somebody else's that covers the members.
    pub other: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub source: Source,
    pub revision: i64,
}

/// A request to replace the cluster's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub id: RequestId,
    /// `None` asks for the most advanced copy that can be found.
    pub source: Option<Source>,
    pub confirmation: Option<String>,
    /// It may go ahead although keys of etcd's v2 store would be lost.
    pub ignores_v2_keys: bool,
}
