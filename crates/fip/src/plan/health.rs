//! Whether an address answers where it is, and what must be probed to know.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::endpoints::node_port;
use super::view::{ClusterView, NodeView};
use crate::picture::{Address, AddressKind, PortProbe, Streak};
use crate::reason::Reason;
use crate::record::Health;
use crate::service::{Family, Service};

/// On how many nodes besides the holder the node ports of an address are probed.
const MOST_CANDIDATES: usize = 8;
const REMEDY: &str = "give it to a Service with service_addresses, or set configure_interface";

/// With an explanation, unless the word says it all.
pub fn health(view: &ClusterView<'_>, address: &Address, reason_to_move: Option<Reason>) -> (Health, Option<String>) {
    let holder = match (reason_to_move, view.holder(address)) {
        (Some(reason), _) => return (Health::ShouldMove(reason), None),
        _ if address.blocked => return (Health::Blocked, None),
        (None, None) => return (Health::Unknown, None),
        (None, Some(holder)) => holder,
    };
    let backends = view.backends(address);
    let finding = match backends.without_endpoints() {
        Some(service) => Err((Health::Unanswered, format!("the Service {} has no ready endpoint", service.key()))),
        None if !holder.has_passed() => return (Health::Unprobed, None),
        None if backends.is_empty() => check_without_own_service(view, address, &holder),
        None => match backends.missing_family(&holder) {
            Some(family) => Err((
                Health::Unconfirmed,
                format!("its Node lists no {family} address at which to probe the node port of its Service"),
            )),
            None => check_node_port(view, backends.answer_of(&holder)),
        },
    };
    finding.map_or_else(|(health, why)| (health, Some(why)), |()| (Health::Healthy, None))
}

type Finding = Result<(), (Health, String)>;

/// A Service that has endpoints and no TCP node port is taken to answer.
fn check_node_port(view: &ClusterView<'_>, answer: Option<Streak>) -> Finding {
    match answer {
        Some(streak) if !streak.has_passed => Err((
            Health::Unconfirmed,
            "a node port of its Service has not answered on its node: let the controller reach it".to_owned(),
        )),
        Some(streak) if view.has_stopped(streak) => {
            Err((Health::Unanswered, "a node port of its Service has stopped answering on its node".to_owned()))
        }
        _ => Ok(()),
    }
}

/// Anybody can name the address in a Service, so only an answer at that Service's node port counts for it.
fn check_without_own_service(view: &ClusterView<'_>, address: &Address, holder: &NodeView<'_>) -> Finding {
    let answer = |probe: PortProbe| view.picture.answers.get(&probe).copied().unwrap_or_default();
    check_address(view, address, holder).or_else(|finding| match other_node_port(view, address, holder) {
        Some(probe) => check_node_port(view, Some(answer(probe))),
        None => Err(finding),
    })
}

fn check_address(view: &ClusterView<'_>, address: &Address, holder: &NodeView<'_>) -> Finding {
    let config = view.picture.config;
    let unconfirmed = |why: &str| Err((Health::Unconfirmed, format!("{why}: {REMEDY}")));
    if is_set_up(view, address, holder) {
        return Ok(());
    }
    let streak = |probe: fn(SocketAddr) -> PortProbe| -> Streak {
        port_of(address, holder).and_then(|port| view.picture.answers.get(&probe(port)).copied()).unwrap_or_default()
    };
    let (answer, is_on_own_node) = (streak(PortProbe::Address), streak(PortProbe::OwnNode).is_alive);
    if is_on_own_node {
        // The probe never left this node. What remains is the assignment, and the holder's answer at the user's port.
        return match view.is_own(holder) || config.probe_port.is_some() {
            true => Ok(()),
            false => unconfirmed("the leader's own node answers at it, which shows nothing about the node that has it"),
        };
    }
    match (answer.has_passed, view.picture.services) {
        (true, _) if view.has_stopped(answer) => {
            Err((Health::Unanswered, format!("it has stopped answering, though its node answers: {REMEDY}")))
        }
        (true, _) => Ok(()),
        (false, None) if view.is_for_services(address) => Err((Health::Unknown, "Services cannot be read".to_owned())),
        (false, _) if view.is_for_services(address) => Err((Health::Unused, "no Service has it".to_owned())),
        (false, _) => unconfirmed("it has no Service, no configured interface and no port that answers"),
    }
}

/// The Services for which kube-proxy answers at the address, though somebody else gave it to them.
fn other_services<'a>(view: &ClusterView<'a>, address: &Address) -> impl Iterator<Item = &'a Service> {
    let has_it = |it: &&Service| it.addresses.iter().chain(&it.external_ips).any(|ip| address.network.contains(ip));
    view.picture.services.unwrap_or_default().iter().filter(has_it).filter(|_| address.kind != AddressKind::Elastic)
}

fn other_node_port(view: &ClusterView<'_>, address: &Address, holder: &NodeView<'_>) -> Option<PortProbe> {
    other_services(view, address).find_map(|service| node_port(service, holder, Family::of(address.network.addr())))
}

/// Whether the cloud or a replica of ours makes the node accept the address.
fn is_set_up(view: &ClusterView<'_>, address: &Address, entry: &NodeView<'_>) -> bool {
    let (config, pods) = (view.picture.config, view.picture.pod_nodes);
    // A replica that cannot add the addresses is not ready. Without a list of replicas, each node is taken to run one.
    let has_replica = pods.are_followed || pods.running.is_empty() || pods.ready.contains(&entry.node.name);
    address.kind == AddressKind::Elastic || (config.configures_interface && has_replica)
}

/// The address, at the port on which its node is probed.
fn port_of(address: &Address, holder: &NodeView<'_>) -> Option<SocketAddr> {
    Some(SocketAddr::new(*address.hosts.first()?, holder.target?.port()))
}

pub fn port_probes(view: &ClusterView<'_>) -> BTreeSet<PortProbe> {
    let mut probes = BTreeSet::new();
    for address in &view.addresses {
        let (backends, holder) = (view.backends(address), view.holder(address));
        if backends.is_empty() {
            probes.extend(holder.and_then(|holder| other_node_port(view, address, &holder)));
            let unproven = holder.filter(|holder| holder.has_passed() && !is_set_up(view, address, holder));
            let port = unproven.and_then(|holder| port_of(address, &holder));
            probes.extend(port.into_iter().flat_map(|port| [PortProbe::Address(port), PortProbe::OwnNode(port)]));
            continue;
        }
        let is_candidate = |entry: &&NodeView<'_>| view.check_candidate(entry, address).is_ok() && !view.is_down(entry);
        let mut candidates: Vec<_> = view.nodes.iter().filter(is_candidate).collect();
        candidates.sort_by_cached_key(|entry| (backends.unserved_on(entry), view.others_on(entry, address)));
        let nodes = holder.iter().chain(candidates.into_iter().take(MOST_CANDIDATES));
        probes.extend(nodes.flat_map(|entry| backends.node_ports(entry)));
    }
    probes
}
