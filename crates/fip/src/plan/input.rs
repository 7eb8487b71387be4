//! Everything that one plan is made from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use kube::core::Selector;
use stanchion_control::hold::LeaseName;

use crate::picture::{Answers, Inventory, Node, PodNodes, Probes};
use crate::record::{Intent, Record};
use crate::service::Service;

/// The settings that bear on decisions.
#[derive(Clone, Debug)]
pub struct PlanConfig {
    pub lease: LeaseName,
    pub identity: String,
    /// Where this replica runs.
    pub own_node: Option<String>,
    pub node_selector: Selector,
    /// By default, each kubelet's.
    pub probe_port: Option<u16>,
    /// How many in a row mean that a node is down. With 0 nothing is probed.
    pub probe_failures: u32,
    /// The replicas put the addresses on an interface of their nodes.
    pub configures_interface: bool,
    pub service_addresses: Vec<IpAddr>,
    /// Empty means all.
    pub service_namespaces: Vec<String>,
}

impl PlanConfig {
    pub fn allows_namespace(&self, namespace: &str) -> bool {
        self.service_namespaces.is_empty() || self.service_namespaces.iter().any(|it| it == namespace)
    }
}

#[derive(Clone, Copy)]
pub struct Picture<'a> {
    pub now: Timestamp,
    pub config: &'a PlanConfig,
    pub inventory: &'a Inventory,
    pub nodes: &'a [Node],
    pub pod_nodes: &'a PodNodes,
    pub probes: &'a Probes,
    pub answers: &'a Answers,
    /// The nodes that have been silent since this replica took the Lease from a leader that had stopped renewing it.
    pub silent_since_takeover: &'a BTreeSet<SocketAddr>,
    /// `None` if they have not been read.
    pub services: Option<&'a [Service]>,
    /// By a Service's UID: the addresses of a write to its status that `services` does not show yet.
    pub offered: &'a BTreeMap<String, Vec<IpAddr>>,
    /// The last plan's, or the previous leader's.
    pub record: &'a Record,
    /// By the address's name.
    pub attempts: &'a BTreeMap<String, Attempt>,
}

/// A move that has been started and has not succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub intent: Intent,
    pub is_running: bool,
    /// It failed a moment ago, and is not to be repeated yet.
    pub is_backing_off: bool,
    /// It may have taken effect after all, until the cloud has been read again.
    pub may_have_succeeded: bool,
    pub error: Option<String>,
    /// How often the cloud has failed it, by node.
    pub failures: BTreeMap<String, u32>,
}
