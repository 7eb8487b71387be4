//! Joins nodes, servers and probes, and says whether an address should leave its node or may go to another.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use kube::core::SelectorExt;

use super::endpoints::{Backends, LASTING_FAILURES};
use super::input::Picture;
use super::matching::{self, NoServer};
use crate::picture::{Address, AddressKind, KUBELET_PORT, Node, Power, Server, Streak};
use crate::reason::{Reason, UnfitReason};
use crate::service::Family;

/// Hetzner allows a server no more.
const MOST_ALIASES: usize = 5;

/// A node with its server and its probe results.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub node: &'a Node,
    pub server: Result<&'a Server, NoServer>,
    /// Where it is probed, if it is.
    pub target: Option<SocketAddr>,
    pub streak: Option<Streak>,
    /// Its first IPv4 and its first IPv6 address, managed ones aside.
    own_addresses: [Option<IpAddr>; 2],
}

impl NodeView<'_> {
    pub fn own_address(&self, family: Family) -> Option<IpAddr> {
        self.own_addresses.into_iter().flatten().find(|&ip| Family::of(ip) == family)
    }

    pub fn passes(&self, rounds: u32) -> bool {
        self.streak.is_some_and(|streak| streak.passes >= rounds)
    }

    pub fn is_alive(&self) -> bool {
        self.streak.is_some_and(|streak| streak.is_alive)
    }

    pub fn has_passed(&self) -> bool {
        self.streak.is_some_and(|streak| streak.has_passed)
    }
}

pub struct ClusterView<'a> {
    pub picture: Picture<'a>,
    pub nodes: Vec<NodeView<'a>>,
    /// The inventory's addresses, without those that are [foreign](Self::is_foreign).
    pub addresses: Vec<&'a Address>,
    /// Whether the label that excludes a node from external load balancers applies. kubeadm gives it to every
    /// control-plane node, so it is ignored where only such nodes are meant to have addresses.
    honours_exclusion: bool,
    /// The same for the addresses that [need no pod](Self::needs_no_pod).
    honours_exclusion_without_pods: bool,
    /// The node that each address is on its way to, by the address's name.
    pub arriving: BTreeMap<String, String>,
    /// Only of the addresses that have Services.
    backends: BTreeMap<IpNet, Backends<'a>>,
    no_backends: Backends<'a>,
}

impl<'a> ClusterView<'a> {
    pub fn of(picture: Picture<'a>) -> Self {
        let Picture { config, inventory, probes, .. } = picture;
        let is_floating = |ip: &IpAddr| inventory.addresses.iter().any(|address| address.network.contains(ip));
        let entry = |node: &'a Node| {
            let own: Vec<IpAddr> = node.addresses.iter().copied().filter(|ip| !is_floating(ip)).collect();
            let port = config.probe_port.or(node.kubelet_port).unwrap_or(KUBELET_PORT);
            let target = own.first().filter(|_| config.probe_failures > 0).map(|&ip| SocketAddr::new(ip, port));
            let streak = target.and_then(|target| probes.get(&target).copied());
            let own_addresses = [Family::V4, Family::V6].map(|it| own.iter().copied().find(|&ip| Family::of(ip) == it));
            NodeView {
                node,
                server: matching::server_of(node, &own, &inventory.servers),
                target,
                streak,
                own_addresses,
            }
        };
        let in_progress =
            picture.attempts.iter().filter(|(_, attempt)| attempt.is_running || attempt.may_have_succeeded);
        let arriving = in_progress.map(|(address, attempt)| (address.clone(), attempt.intent.to.clone())).collect();
        let nodes = picture.nodes.iter().map(entry).collect();
        let backends = inventory.addresses.iter().map(|it| (it.network, Backends::of(picture, it)));
        let mut view = Self {
            picture,
            nodes,
            addresses: Vec::new(),
            honours_exclusion: false,
            honours_exclusion_without_pods: false,
            arriving,
            backends: backends.filter(|(_, backends)| !backends.is_empty()).collect(),
            no_backends: Backends::none(picture),
        };
        view.addresses = inventory.addresses.iter().filter(|address| !view.is_foreign(address)).collect();
        view.honours_exclusion = view.nodes.iter().any(|NodeView { node, server, .. }| {
            server.is_ok() && !node.is_excluded && view.excluded_by_selectors(node).is_none()
        });
        view.honours_exclusion_without_pods = view.nodes.iter().any(|NodeView { node, server, .. }| {
            server.is_ok() && !node.is_excluded && !node.is_tainted && config.node_selector.matches(&node.labels)
        });
        view
    }

    /// kube-proxy answers for a Service on every node, with or without a replica of this controller.
    /// Other hosts of the same network need the replica that puts them on the interface.
    fn needs_no_pod(&self, address: &Address) -> bool {
        let config = self.picture.config;
        let needs_interface =
            config.configures_interface && address.hosts.iter().any(|ip| !config.service_addresses.contains(ip));
        self.is_for_services(address) && !needs_interface && !self.picture.pod_nodes.are_followed
    }

    fn is_excluded(&self, node: &Node, address: &Address) -> bool {
        let is_honoured = self.honours_exclusion || (self.needs_no_pod(address) && self.honours_exclusion_without_pods);
        is_honoured && node.is_excluded
    }

    /// Whether the address belongs to somebody else: nobody listed or selected it, and its server is not a node and
    /// was not one when it got the address. That holds while the server is off too, as it is for a resize.
    pub fn is_foreign(&self, address: &Address) -> bool {
        self.picture.inventory.has_discovered(address)
            && address.server.is_some()
            && self.holder(address).is_none()
            && self.former_node(address).is_none()
    }

    /// For a discovered address, the node that its server was before it left the cluster.
    pub fn former_node(&self, address: &Address) -> Option<&'a String> {
        let before = self.picture.record.status_of(&address.name())?;
        let has_left = before.server == address.server && self.holder(address).is_none();
        before
            .node
            .as_ref()
            .or(before.former_node.as_ref())
            .filter(|_| has_left && self.picture.inventory.has_discovered(address))
    }

    pub fn backends(&self, address: &Address) -> &Backends<'a> {
        self.backends.get(&address.network).unwrap_or(&self.no_backends)
    }

    pub fn is_for_services(&self, address: &Address) -> bool {
        self.picture.config.service_addresses.iter().any(|ip| address.network.contains(ip))
    }

    pub fn server(&self, address: &Address) -> Option<&'a Server> {
        self.picture.inventory.servers.iter().find(|server| Some(&server.id) == address.server.as_ref())
    }

    /// A server that has rejoined under a new name has two nodes, of which the Ready one counts.
    pub fn holder(&self, address: &Address) -> Option<NodeView<'a>> {
        let holds = |entry: &&NodeView<'_>| entry.server.is_ok_and(|it| Some(&it.id) == address.server.as_ref());
        self.nodes.iter().filter(holds).max_by_key(|entry| entry.node.is_ready).copied()
    }

    /// Why the address should not stay.
    ///
    /// A taint, or the absence of this controller's own pod, keeps new addresses away but drives none off: otherwise
    /// every rollout of the controller would move them.
    pub fn reason_to_move(&self, address: &Address) -> Option<Reason> {
        let Picture { config, pod_nodes, .. } = self.picture;
        if address.server.is_none() {
            return Some(Reason::Unassigned);
        }
        // A server that the listing lacks is newer than the listing, or not a server at all.
        let server = self.server(address)?;
        let Some(holder) = self.holder(address) else { return Some(Reason::NotInCluster) };
        let eligible = pod_nodes.eligible();
        let has_lost_pod = pod_nodes.are_followed && !eligible.is_empty() && !eligible.contains(&holder.node.name);
        first([
            // The listing can be a minute old.
            (server.power == Power::Off && !holder.is_alive(), Reason::ServerOff),
            (!holder.node.is_ready, Reason::NodeNotReady),
            (holder.node.is_out_of_service, Reason::NodeOutOfService),
            (holder.node.is_network_unavailable, Reason::NetworkUnavailable),
            (holder.node.is_leaving, Reason::NodeLeaving),
            (!config.node_selector.matches(&holder.node.labels), Reason::NodeNotSelected),
            (self.is_excluded(holder.node, address), Reason::NodeExcluded),
            (has_lost_pod, Reason::PodGone),
            (self.is_down(&holder), Reason::ProbeFailed),
            (self.backends(address).unserved_on(&holder) > 0, Reason::EndpointGone),
            (self.fails_node_port_alone(&holder, address), Reason::NodePortFailed),
        ])
    }

    /// Whether the holder's node port keeps failing while another node's answers. The leader's own node answers
    /// through any firewall, so it counts only against a holder that has answered before.
    fn fails_node_port_alone(&self, holder: &NodeView<'a>, address: &Address) -> bool {
        let backends = self.backends(address);
        backends.answer_of(holder).filter(|streak| streak.failures >= LASTING_FAILURES).is_some_and(|failing| {
            let mut others = self.nodes.iter().filter(|entry| failing.has_passed || !self.is_own(entry));
            others.any(|entry| backends.answer_of(entry).is_some_and(|streak| streak.passes >= LASTING_FAILURES))
        })
    }

    pub fn is_down(&self, entry: &NodeView<'_>) -> bool {
        entry.streak.is_some_and(|streak| self.has_stopped(streak))
    }

    pub fn has_stopped(&self, streak: Streak) -> bool {
        streak.is_down(self.picture.config.probe_failures)
    }

    pub fn is_own(&self, entry: &NodeView<'_>) -> bool {
        self.picture.config.own_node.as_ref() == Some(&entry.node.name)
    }

    /// Whether the node could take the address, probes aside. Lasting reasons come first.
    pub fn check_candidate(&self, entry: &NodeView<'a>, address: &Address) -> Result<&'a Server, UnfitReason> {
        let (inventory, node) = (self.picture.inventory, entry.node);
        let server = entry.server.map_err(|_| UnfitReason::NoServer)?;
        let is_elsewhere = server.zone.as_ref().zip(address.zone.as_ref()).is_some_and(|(own, needed)| own != needed);
        let has_family = match address.kind {
            AddressKind::Alias { .. } => true,
            _ if address.network.addr().is_ipv6() => server.takes_ipv6,
            _ => server.takes_ipv4,
        };
        let is_occupied = inventory.is_one_per_server && (server.occupied || self.others_on(entry, address) > 0);
        let needs_no_pod = self.needs_no_pod(address);
        let pods = self.picture.pod_nodes.eligible();
        let not_selected = match self.excluded_by_selectors(node) {
            Some(UnfitReason::NoPod | UnfitReason::Tainted) if needs_no_pod => (node.is_tainted
                && !self.backends(address).has_local_endpoint_on(entry))
            .then_some(UnfitReason::Tainted),
            other => other,
        };
        let rejection = not_selected.or_else(|| self.check_network(entry, server, address)).or(first([
            (is_elsewhere, UnfitReason::OtherZone),
            (!has_family, UnfitReason::NoPrimaryIp),
            (is_occupied, UnfitReason::Occupied),
            (node.is_leaving, UnfitReason::Leaving),
            (self.is_excluded(node, address), UnfitReason::Excluded),
            (!node.is_ready, UnfitReason::NotReady),
            (node.is_out_of_service, UnfitReason::OutOfService),
            (node.is_network_unavailable, UnfitReason::NetworkUnavailable),
            (!needs_no_pod && !pods.is_empty() && !pods.contains(&node.name), UnfitReason::PodNotReady),
            (server.power != Power::Running, UnfitReason::NotRunning),
        ]));
        rejection.map_or(Ok(server), Err)
    }

    /// Why the server cannot have this alias IP.
    fn check_network(&self, entry: &NodeView<'_>, server: &Server, address: &Address) -> Option<UnfitReason> {
        let AddressKind::Alias { network } = address.kind else { return None };
        let Some(others) = server.other_aliases.get(&network) else { return Some(UnfitReason::OtherNetwork) };
        let ours = self.others(entry, address).filter(|other| other.kind == address.kind).count();
        (others + ours >= MOST_ALIASES).then_some(UnfitReason::AliasLimit)
    }

    /// Why the selectors do not mean this node to have addresses.
    fn excluded_by_selectors(&self, node: &Node) -> Option<UnfitReason> {
        let running = &self.picture.pod_nodes.running;
        first([
            (!self.picture.config.node_selector.matches(&node.labels), UnfitReason::NotSelected),
            (!running.is_empty() && !running.contains(&node.name), UnfitReason::NoPod),
            (running.is_empty() && node.is_tainted, UnfitReason::Tainted),
        ])
    }

    /// How many other addresses the node has or is about to get.
    pub fn others_on(&self, entry: &NodeView<'_>, address: &Address) -> usize {
        self.others(entry, address).count()
    }

    fn others(&self, entry: &NodeView<'_>, address: &Address) -> impl Iterator<Item = &'a Address> {
        let is_here = |other: &&Address| {
            entry.server.is_ok_and(|server| Some(&server.id) == other.server.as_ref())
                || self.arriving.get(&other.name()) == Some(&entry.node.name)
        };
        self.picture.inventory.addresses.iter().filter(|other| other.id != address.id).filter(is_here)
    }
}

fn first<T, const N: usize>(cases: [(bool, T); N]) -> Option<T> {
    cases.into_iter().find_map(|(applies, case)| applies.then_some(case))
}
