//! Why an address moves, and why it cannot. The same values feed the log, Events, metrics and `fip status`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Unassigned,
    NotInCluster,
    ServerOff,
    NodeNotReady,
    NodeOutOfService,
    NetworkUnavailable,
    ProbeFailed,
    NodeLeaving,
    NodeNotSelected,
    NodeExcluded,
    PodGone,
    EndpointGone,
    NodePortFailed,
    MovedByOthers,
    /// Written by a later version.
    #[serde(other)]
    Other,
}

impl Reason {
    /// The address still works where it is.
    pub fn is_planned(self) -> bool {
        matches!(
            self,
            Self::NodeLeaving | Self::NodeNotSelected | Self::NodeExcluded | Self::PodGone | Self::EndpointGone
        )
    }

    /// Only a probe says so.
    pub fn is_from_probe(self) -> bool {
        matches!(self, Self::ProbeFailed | Self::NodePortFailed)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unassigned => "it had no server",
            Self::NotInCluster => "its server was not a node",
            Self::ServerOff => "its server was off",
            Self::NodeNotReady => "its node was not Ready",
            Self::NodeOutOfService => "its node was out of service",
            Self::NetworkUnavailable => "its node's network was unavailable",
            Self::NodeExcluded => "its node was excluded from external load balancers",
            Self::ProbeFailed => "its node failed the probe",
            Self::NodeLeaving => "its node was leaving",
            Self::NodeNotSelected => "its node did not match node_label_selector",
            Self::PodGone => "its node ran no ready pod of pod_label_selector",
            Self::EndpointGone => "its node had no ready endpoint of its Service",
            Self::NodePortFailed => "its node did not answer at the node port of its Service",
            Self::MovedByOthers => "somebody else moved it",
            Self::Other => "a reason that this version does not know",
        })
    }
}

/// Why a node cannot take an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnfitReason {
    NoServer,
    NotSelected,
    NoPod,
    Tainted,
    OtherZone,
    NoPrimaryIp,
    Occupied,
    OtherNetwork,
    AliasLimit,
    Excluded,
    Leaving,
    NotReady,
    OutOfService,
    NetworkUnavailable,
    PodNotReady,
    NotRunning,
    FailsProbe,
    NotProven,
    NoEndpoint,
    NoAnswer,
}

impl UnfitReason {
    /// Whether it may end without anybody changing the cluster. The variants from `Leaving` on do.
    pub fn is_temporary(self) -> bool {
        self >= Self::Leaving
    }
}

impl fmt::Display for UnfitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoServer => "without a server",
            Self::NotSelected => "not selected",
            Self::NoPod => "without a matching pod",
            Self::Tainted => "tainted NoSchedule",
            Self::OtherZone => "in another network zone",
            Self::NoPrimaryIp => "without a primary IP of its family",
            Self::Occupied => "with an Elastic IP already",
            Self::OtherNetwork => "outside its private network",
            Self::AliasLimit => "with as many alias IPs as Hetzner allows",
            Self::NoEndpoint => "without a ready endpoint of its Service",
            Self::NoAnswer => "not answering at the node port of its Service",
            Self::Leaving => "leaving",
            Self::NotReady => "not Ready",
            Self::Excluded => "excluded from external load balancers",
            Self::OutOfService => "out of service",
            Self::NetworkUnavailable => "with its network unavailable",
            Self::PodNotReady => "with a pod that is not ready",
            Self::NotRunning => "with a server that is not running",
            Self::FailsProbe => "failing the probe",
            Self::NotProven => "not passing the probe steadily",
        })
    }
}
