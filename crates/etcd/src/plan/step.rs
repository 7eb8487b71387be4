//! The writes that a plan is made of. Each can be repeated.

use std::collections::BTreeSet;
use std::fmt;

use stanchion_control::hold::Hold;
use stanchion_etcd_client::{Alarm, MemberId};

use crate::api::Schedule;
use crate::api::Source;
use crate::picture::{ClaimMetadata, PodMetadata, Uid};
use crate::record::{MemberRecord, Record};
use crate::saved_tls::Hosts;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Record(Box<Record>),
    Service {
        for_clients: bool,
        exists: bool,
    },
    Budget {
        min_available: usize,
        exists: bool,
    },
    DeleteBudget {
        uid: Uid,
    },
    /// Whether the client Service sends to pods that are not Ready.
    PublishUnready(bool),
    NetworkPolicy {
        exists: bool,
    },
    DeleteNetworkPolicy {
        uid: Uid,
    },
    Hold {
        node: String,
        resource_version: String,
        hold: Option<Hold>,
    },
    CreateClaim {
        member: String,
        metadata: ClaimMetadata,
    },
    PatchClaim {
        member: String,
        uid: Uid,
        metadata: ClaimMetadata,
    },
    /// To the size in the spec.
    GrowClaim {
        member: String,
        uid: Uid,
    },
    DeleteClaim {
        member: String,
        uid: Uid,
    },
    CreatePod(Box<PodRequest>),
    PatchPod {
        pod: String,
        uid: Uid,
        metadata: PodMetadata,
    },
    DeletePod {
        pod: String,
        uid: Uid,
    },
    /// `via` is the key of the probe whose connection to use.
    Etcd {
        via: String,
        call: Call,
    },
    Snapshot {
        via: String,
        schedule: Schedule,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Add { member: String, peer_url: String, is_learner: bool },
    Promote { member: String, id: MemberId },
    Remove { member: String, id: MemberId },
    MoveLeader { member: String, id: MemberId },
    Defragment,
    Compact { revision: i64 },
    Disarm(Alarm),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRequest {
    pub member: String,
    pub recorded: MemberRecord,
    pub purpose: Purpose,
    /// As [`PodMetadata::peers`].
    pub peers: String,
    /// The member that it takes over from, and so need not keep away from.
    pub replaces: Option<String>,
    /// The nodes that it must not be scheduled to.
    pub avoids: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    Member,
    /// It is added to the member list only once it [is prepared](crate::picture::Pod::is_prepared).
    EarlyJoiner,
    Seed {
        source: Source,
        seen: i64,
    },
    Survey,
    SaveTls {
        hosts: Hosts,
        fingerprint: String,
    },
}

impl Step {
    /// Its verb and object, for the log and for a dry run.
    pub fn words(&self) -> (&'static str, String) {
        let put = |exists: &bool| if *exists { "update" } else { "create" };
        match self {
            Self::Record(record) => {
                let members: Vec<_> =
                    record.members.iter().map(|(name, recorded)| format!("{name} {:?}", recorded.stage)).collect();
                ("record", format!("its members: [{}]", members.join(", ")))
            }
            Self::Service { for_clients: true, exists } => (put(exists), "the client Service".into()),
            Self::Service { for_clients: false, exists } => (put(exists), "the peer Service".into()),
            Self::Budget { min_available, exists } => {
                (put(exists), format!("the PodDisruptionBudget, with minAvailable {min_available}"))
            }
            Self::DeleteBudget { .. } => ("delete", "the PodDisruptionBudget".into()),
            Self::PublishUnready(_) => ("update", "whether the client Service has pods that are not Ready".into()),
            Self::NetworkPolicy { exists } => (put(exists), "the NetworkPolicy".into()),
            Self::DeleteNetworkPolicy { .. } => ("delete", "the NetworkPolicy".into()),
            Self::Hold { node, hold, .. } => (if hold.is_some() { "hold" } else { "release" }, format!("node {node}")),
            Self::CreateClaim { member, .. } => ("create", format!("claim {member}")),
            Self::PatchClaim { member, .. } => ("update", format!("the metadata of claim {member}")),
            Self::GrowClaim { member, .. } => ("update", format!("the size of claim {member}")),
            Self::DeleteClaim { member, .. } => ("delete", format!("claim {member}")),
            Self::CreatePod(request) if request.purpose == Purpose::Survey => {
                ("create", format!("a pod to read the volume of {}", request.member))
            }
            Self::CreatePod(request) if matches!(request.purpose, Purpose::SaveTls { .. }) => {
                ("create", format!("a pod to save the certificates of {}", request.member))
            }
            Self::CreatePod(request) => ("create", format!("pod {}", request.member)),
            Self::PatchPod { pod, .. } => ("update", format!("the metadata of pod {pod}")),
            Self::DeletePod { pod, .. } => ("delete", format!("pod {pod}")),
            Self::Snapshot { schedule, .. } => ("save", format!("a snapshot to {}", schedule.location)),
            Self::Etcd { via, call } => match call {
                Call::Add { member, is_learner: true, .. } => ("add", format!("learner {member}")),
                Call::Add { member, .. } => ("add", format!("voter {member}")),
                Call::Promote { member, .. } => ("promote", format!("learner {member}")),
                Call::Remove { member, .. } => ("remove", format!("member {member}")),
                Call::MoveLeader { member, .. } => ("move", format!("leadership to {member}")),
                Call::Defragment => ("defragment", format!("member {via}")),
                Call::Compact { revision } => ("compact", format!("the history before revision {revision}")),
                Call::Disarm(alarm) => ("disarm", format!("{} of member {}", alarm.kind, alarm.member)),
            },
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, object) = self.words();
        write!(f, "{verb} {object}")
    }
}
