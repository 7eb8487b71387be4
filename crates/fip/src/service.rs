//! What the planner knows of a Service, as plain data.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use stanchion_control::condition::Condition;

use crate::api::annotations::Sharing;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub number: i32,
    pub protocol: String,
}

/// A Service that asks for one of our addresses, has had one, or has external addresses from somebody else.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    /// It is a LoadBalancer of our class.
    pub has_class: bool,
    pub families: Vec<Family>,
    /// It is dual-stack only where that is possible.
    pub prefers_dual_stack: bool,
    /// The addresses that it asks for, as its author wrote them.
    pub requested: String,
    pub shares_with: Sharing,
    pub ports: BTreeSet<Port>,
    /// That of its first TCP port.
    pub node_port: Option<u16>,
    /// Its `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
    pub external_ips: Vec<IpAddr>,
    /// Those in its status, which its author cannot write. That is the only place where an allocation is stored.
    pub addresses: Vec<IpAddr>,
    /// The ports that it had when its status was written.
    pub allocated_ports: BTreeSet<Port>,
    pub condition: Option<Condition>,
    /// `None` if they have not been read.
    pub endpoints: Option<Vec<Endpoint>>,
}

impl Service {
    /// `NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub node: Option<String>,
    pub family: Family,
    pub state: EndpointState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EndpointState {
    Ready,
    NotReady,
    /// Its pod is being deleted, and still serves. kube-proxy uses it where it has no ready one.
    Terminating,
}
