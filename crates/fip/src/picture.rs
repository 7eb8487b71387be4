//! What the planner knows of the cloud, the cluster and the probes, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use stanchion_control::hold::Hold;

/// For a node that does not report its kubelet's port.
pub const KUBELET_PORT: u16 = 10250;

/// The cloud's ID of a floating IP. At AWS it is the allocation ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressId(pub String);

/// The cloud's ID of a server. At AWS it is an instance's ID, or that of an interface which belongs to no instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ServerId(pub String);

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The addresses and servers that the cloud has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// Only those within the configured scope.
    pub addresses: Vec<Address>,
    /// Listed in the configuration, but not in the account.
    pub missing: Vec<IpAddr>,
    /// Why, for the alias IPs among them.
    pub causes: BTreeMap<IpAddr, String>,
    pub servers: Vec<Server>,
    /// Nobody listed or selected the addresses: they are all that the project has, and some may belong to others.
    pub is_discovered: bool,
    /// At AWS a second address would displace the first.
    pub is_one_per_server: bool,
}

impl Inventory {
    /// Alias IPs are always listed.
    pub fn has_discovered(&self, address: &Address) -> bool {
        self.is_discovered && address.kind == AddressKind::Floating
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    /// Hetzner routes it to a server, which must accept it.
    Floating,
    /// AWS translates it to the instance's own address.
    Elastic,
    /// As a floating IP, but within the private network with this ID.
    Alias { network: i64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub id: AddressId,
    pub kind: AddressKind,
    /// One IPv4 address, or an IPv6 /64.
    pub network: IpNet,
    /// The addresses in it that nodes must answer at.
    pub hosts: Vec<IpAddr>,
    pub server: Option<ServerId>,
    pub zone: Option<String>,
    pub blocked: bool,
}

impl Address {
    /// As people write it: `203.0.113.10` or `2001:db8::/64`.
    pub fn name(&self) -> String {
        match self.network {
            IpNet::V4(network) => network.addr().to_string(),
            IpNet::V6(network) => network.to_string(),
        }
    }

    /// The name in a form that fits the key of a label or an annotation.
    pub fn slug(&self) -> String {
        self.name().replace(':', "-").replace('/', "")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Server {
    pub id: ServerId,
    pub name: Option<String>,
    pub power: Power,
    /// An action is running on it.
    pub locked: bool,
    pub zone: Option<String>,
    /// Its own addresses, public and private.
    pub networks: Vec<IpNet>,
    /// By the ID of each private network that it is in: how many alias IPs it has there that we do not manage.
    pub other_aliases: BTreeMap<i64, usize>,
    pub takes_ipv4: bool,
    pub takes_ipv6: bool,
    /// It has an address that we do not manage, and that one of ours would displace.
    pub occupied: bool,
    /// What an AWS address is associated with.
    pub interface: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    Running,
    Off,
    /// Starting, migrating, or a state that is new to us: no reason to leave, and no place to go.
    #[default]
    Unsettled,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub provider_id: Option<String>,
    /// Internal ones first.
    pub addresses: Vec<IpAddr>,
    pub kubelet_port: Option<u16>,
    pub is_ready: bool,
    pub is_leaving: bool,
    /// Its condition `NetworkUnavailable` is true, or it has the taint for that.
    pub is_network_unavailable: bool,
    /// It is tainted as out of service, or as shut down.
    pub is_out_of_service: bool,
    /// It has the label that keeps external load balancers from sending to it.
    pub is_excluded: bool,
    /// It has a NoSchedule taint, apart from those that only say that it is leaving or unwell.
    pub is_tainted: bool,
    pub labels: BTreeMap<String, String>,
    pub holds: Vec<Hold>,
}

impl Node {
    /// Whether Kubernetes reports the node as up and connected.
    pub fn can_carry_traffic(&self) -> bool {
        self.is_ready && !self.is_network_unavailable && !self.is_out_of_service
    }
}

/// The nodes that run the pods that choose the candidates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNodes {
    /// Empty if pods may not be listed, or none match.
    pub running: BTreeSet<String>,
    /// Those of them on which such a pod is also ready.
    pub ready: BTreeSet<String>,
    /// The pods are not this controller's, so an address is of no use without them.
    pub are_followed: bool,
}

impl PodNodes {
    /// The nodes that may get an address. Another program's pod counts only while it is ready, unless none is.
    /// The controller's own pod need not be: it is also unready while the cloud fails, which must not stop a failover.
    pub fn eligible(&self) -> &BTreeSet<String> {
        if self.are_followed && !self.ready.is_empty() { &self.ready } else { &self.running }
    }
}

/// How one probe of one node ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeOutcome {
    Passed,
    /// The kubelet's port refused the connection, as it does while the kubelet restarts. The machine is alive, so this
    /// is no failure. It is no pass either, since a firewall or a machine that is still booting answers the same.
    Refused,
    Failed,
}

/// One target's passes or failures in a row. Every target is probed in every round, so the counts of two targets cover
/// the same moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streak {
    pub passes: u32,
    pub failures: u32,
    pub has_passed: bool,
    /// It passed the last round, or has passed before and refused the connection in the last round.
    pub is_alive: bool,
    /// It was down in the last 30 seconds.
    pub is_recovering: bool,
}

impl Streak {
    /// A target that never passed is behind a firewall for all we know.
    pub fn is_down(self, failure_limit: u32) -> bool {
        self.has_passed && self.failures >= failure_limit
    }
}

/// A target is absent until its first round has ended.
pub type Probes = BTreeMap<SocketAddr, Streak>;

/// A probe that shows whether an address would be answered, and not whether a node is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortProbe {
    /// A Service's node port on one node.
    NodePort(SocketAddr),
    /// The address itself.
    Address(SocketAddr),
    /// The address, with packets that no router passes on. It passes only if the prober's own node has the address.
    OwnNode(SocketAddr),
}

pub type Answers = BTreeMap<PortProbe, Streak>;
