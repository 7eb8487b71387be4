//! Decides where each address belongs. No client, clock or randomness.
//!
//! An address moves only when something is wrong with where it is ([`view`]), and only to a node that is fit for it
//! ([`placement`]). So a restart, a new node or an uneven spread moves nothing. Holds and labels follow the addresses
//! ([`node_patches`]), and moves after failed probes are slowed when they repeat ([`history`]).
//!
//! Services get their addresses in [`allocation`]. Their [`endpoints`] then bear on where an address belongs, and on its
//! [`health`].

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod allocation;
mod endpoints;
mod health;
mod history;
mod input;
mod matching;
mod node_patches;
mod placement;
mod view;

use std::collections::BTreeSet;
use std::net::SocketAddr;

pub use allocation::{ServiceUpdate, unsigned};
pub use input::{Attempt, Picture, PlanConfig};
pub use node_patches::NodePatch;
use placement::NoTarget;
use view::{ClusterView, NodeView};

use crate::picture::{Address, PortProbe, Power, Server};
use crate::reason::Reason;
use crate::record::{AddressStatus, Health, Intent, Record};

/// How many nodes without an address the standbys probe, as failover targets and to test their own network.
const SPARES: usize = 3;
/// The record must fit in an annotation, whatever tenants create.
const MOST_SERVICES_NAMED: usize = 20;
const NONE_SELECTED: &str = "no address of the account is selected";
const ALL_FOREIGN: &str =
    "every floating IP of the project is on a server outside the cluster: list this cluster's in hcloud_floating_ips";

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub address: Address,
    pub from: Option<String>,
    pub to: String,
    pub server: Server,
    pub reason: Reason,
    /// The hold on the new node, to be written before the address arrives.
    pub claim: NodePatch,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub moves: Vec<Move>,
    pub patches: Vec<NodePatch>,
    pub services: Vec<ServiceUpdate>,
    pub probed: BTreeSet<SocketAddr>,
    pub port_probes: BTreeSet<PortProbe>,
    pub record: Record,
}

pub fn plan(picture: Picture<'_>) -> Plan {
    let mut view = ClusterView::of(picture);
    let mut plan = Plan::default();
    for address in view.addresses.clone() {
        let status = plan_address(&mut view, address, &mut plan.moves);
        plan.record.addresses.push(status);
    }
    let targets: Vec<_> = plan.moves.iter().map(|planned| planned.to.as_str()).collect();
    plan.patches = node_patches::reconcile(&view, &plan.record, &targets);
    (plan.probed, plan.record.probed) = probe_targets(&view, &plan.record);
    plan.record.leader_probe = view.nodes.iter().find(|entry| view.is_own(entry)).and_then(|entry| entry.target);
    plan.port_probes = health::port_probes(&view);
    plan.services = allocation::reconcile(&view);
    report_services(&view, &mut plan.record);

    for ip in &picture.inventory.missing {
        let status = AddressStatus { address: ip.to_string(), health: Health::NotFound, ..AddressStatus::default() };
        plan.record.addresses.push(status);
        let cause = picture.inventory.causes.get(ip).map_or("the account has no such address", String::as_str);
        plan.record.problems.push(format!("{ip} is listed, but {cause}"));
    }
    for address in picture.inventory.addresses.iter().filter(|address| view.is_foreign(address)) {
        let server = view
            .server(address)
            .and_then(|server| server.name.clone())
            .or_else(|| address.server.as_ref().map(ToString::to_string));
        plan.record.foreign.insert(address.name(), server.unwrap_or_default());
    }
    if plan.record.addresses.is_empty() {
        let problem = if plan.record.foreign.is_empty() { NONE_SELECTED } else { ALL_FOREIGN };
        plan.record.problems.push(problem.to_owned());
    }
    let skipped = |entry: &NodeView<'_>| Some((entry.node.name.clone(), entry.server.err()?.to_string()));
    plan.record.skipped = view.nodes.iter().filter_map(skipped).collect();
    plan
}

fn report_services(view: &ClusterView<'_>, record: &mut Record) {
    let Picture { config, inventory, services, .. } = view.picture;
    let served = services.unwrap_or_default().iter().filter(|service| allocation::is_served(config, service));
    let refused = served.filter_map(|it| Some((it.key(), it.condition.as_ref().filter(|it| !it.is_true())?)));
    let refused = refused.map(|(service, condition)| (service, unsigned(condition).to_owned()));
    record.refused_services = refused.take(MOST_SERVICES_NAMED).collect();
    for ip in config.service_addresses.iter().filter(|ip| !inventory.missing.contains(ip)) {
        if !view.addresses.iter().any(|address| address.network.contains(ip)) {
            record.problems.push(format!("{ip} is in service_addresses, but is not among the managed addresses"));
        }
    }
}

/// Returns the status of one address, and adds its move if it needs one and can make it.
fn plan_address(view: &mut ClusterView<'_>, address: &Address, moves: &mut Vec<Move>) -> AddressStatus {
    let Picture { now, record, attempts, .. } = view.picture;
    let (name, holder) = (address.name(), view.holder(address));
    let (attempt, reason_to_move) = (attempts.get(&name), view.reason_to_move(address));
    let (health, detail) = health::health(view, address, reason_to_move);
    let mut status = AddressStatus {
        hosts: address.hosts.clone(),
        server: address.server.clone(),
        node: holder.map(|holder| holder.node.name.clone()),
        former_node: view.former_node(address).cloned(),
        services: view.backends(address).services().take(MOST_SERVICES_NAMED).map(|it| it.key()).collect(),
        health,
        detail,
        awaits_endpoint_since: node_patches::awaits_endpoint_since(view, address),
        moving: attempt.filter(|it| it.is_running || it.may_have_succeeded).map(|attempt| attempt.intent.clone()),
        address: name,
        ..AddressStatus::default()
    };
    status.last_move = history::last_move(record.status_of(&status.address), &status, now);
    let Some(reason) = reason_to_move else { return status };

    let failure = attempt.and_then(|it| Some(format!("the move to {} failed: {}", it.intent.to, it.error.as_ref()?)));
    status.waiting = failure;
    if attempt.is_some_and(|attempt| attempt.is_running || attempt.is_backing_off) {
        return status;
    }
    if let Some(node) = &status.former_node
        && view.server(address).is_none_or(|server| server.power != Power::Off)
    {
        let why = format!(
            "the server of the former node {node} still runs, and nobody listed or selected the address: \
             list it in hcloud_floating_ips, or turn the server off"
        );
        return AddressStatus { waiting: Some(why), ..status };
    }
    if let Some(why) = history::damping(status.last_move.as_ref(), reason, now) {
        return AddressStatus { waiting: Some(why), ..status };
    }
    match placement::choose(view, address, reason) {
        Ok((target, server)) => {
            let to = target.node.name.clone();
            view.arriving.insert(status.address.clone(), to.clone());
            status.moving = Some(Intent { to: to.clone(), reason });
            let (from, claim) = (status.node.clone(), node_patches::claim(view, address, target));
            moves.push(Move { address: address.clone(), from, to, server: server.clone(), reason, claim });
        }
        Err(NoTarget::FirstProbePending) => status.waiting = None,
        Err(why) => status.waiting = Some(why.to_string()),
    }
    status
}

/// What the leader probes, and the shorter list for the standbys.
fn probe_targets(view: &ClusterView<'_>, record: &Record) -> (BTreeSet<SocketAddr>, Vec<SocketAddr>) {
    let addresses = &view.addresses;
    let (holders, others): (Vec<&NodeView<'_>>, Vec<_>) =
        view.nodes.iter().partition(|entry| record.is_holder(Some(&entry.node.name)) || view.is_own(entry));
    let (mut candidates, peers): (Vec<&NodeView<'_>>, Vec<_>) =
        (others.into_iter().filter(|entry| entry.node.is_ready))
            .partition(|entry| addresses.iter().any(|address| view.check_candidate(entry, address).is_ok()));
    // A node that is silent is a poor spare, and one with the Services' endpoints is the best.
    candidates.sort_by_cached_key(|entry| {
        let is_silent = entry.streak.is_some_and(|streak| streak.failures >= view.picture.config.probe_failures);
        (is_silent, addresses.iter().map(|it| view.backends(it).unserved_on(entry)).sum::<usize>())
    });
    let targets = |spares: Vec<&NodeView<'_>>| -> BTreeSet<SocketAddr> {
        holders.iter().chain(&spares).filter_map(|entry| entry.target).collect()
    };
    let all = candidates.iter().chain(peers.iter().take(SPARES)).copied().collect();
    let few = candidates.iter().chain(&peers).take(SPARES).copied().collect();
    (targets(all), targets(few).into_iter().collect())
}
