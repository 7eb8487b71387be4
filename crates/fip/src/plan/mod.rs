//! Decides where each address belongs. No client, clock or randomness.
//!
//! An address moves only when something is wrong with where it is ([`survey`]), and only to a node that is fit for it
//! ([`placement`]). So a restart, a new node or an uneven spread moves nothing. Holds and labels follow the addresses
//! ([`marks`]), and moves after failed probes are slowed when they repeat ([`history`]).

mod history;
mod marks;
mod matching;
mod placement;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use jiff::Timestamp;
use kube::core::Selector;
use stanchion_control::hold::LeaseName;

pub use marks::{HOLD_PREFIX, LABEL_PREFIX, Marking};
use survey::{Member, Survey};

use crate::picture::{Address, Hosts, Inventory, Node, Power, Probes, Server};
use crate::reason::Reason;
use crate::record::{Health, Intent, Record, Standing};

/// How many nodes without an address the standbys probe, as places to go and as witnesses.
const SPARES: usize = 3;
const NONE_SELECTED: &str = "no address of the account is selected";
const ALL_FOREIGN: &str =
    "every floating IP of the project is on a server outside the cluster: list this cluster's in hcloud_floating_ips";

/// The settings that bear on decisions.
#[derive(Clone, Debug)]
pub struct Rules {
    pub lease: LeaseName,
    pub identity: String,
    /// Where this replica runs.
    pub own_node: Option<String>,
    pub node_selector: Selector,
    /// By default, each kubelet's.
    pub probe_port: Option<u16>,
    /// How many in a row mean that a node is down. With 0 nothing is probed.
    pub probe_failures: u32,
}

#[derive(Clone, Copy)]
pub struct Picture<'a> {
    pub now: Timestamp,
    pub rules: &'a Rules,
    pub inventory: &'a Inventory,
    pub nodes: &'a [Node],
    pub hosts: &'a Hosts,
    pub probes: &'a Probes,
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
    pub is_resting: bool,
    /// It may have taken effect after all, until the cloud has been read again.
    pub is_in_doubt: bool,
    pub error: Option<String>,
    /// How often the cloud has failed it, by node.
    pub failures: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub address: Address,
    pub from: Option<String>,
    pub to: String,
    pub server: Server,
    pub reason: Reason,
    /// The hold and the label, to be written before the address arrives.
    pub claim: Marking,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub moves: Vec<Move>,
    pub markings: Vec<Marking>,
    pub probed: BTreeSet<SocketAddr>,
    pub record: Record,
}

pub fn plan(picture: Picture<'_>) -> Plan {
    let mut survey = Survey::of(picture);
    let mut plan = Plan::default();
    for address in survey.addresses.clone() {
        let standing = settle(&mut survey, address, &mut plan.moves);
        plan.record.addresses.push(standing);
    }
    plan.markings = marks::reconcile(&survey, &plan.record, &plan.moves);
    (plan.probed, plan.record.probed) = probe_targets(&survey, &plan.record);

    for ip in &picture.inventory.missing {
        let standing = Standing { address: ip.to_string(), health: Health::NotFound, ..Standing::default() };
        plan.record.addresses.push(standing);
        plan.record.problems.push(format!("{ip} is listed, but the account has no such address"));
    }
    for address in picture.inventory.addresses.iter().filter(|address| survey.is_foreign(address)) {
        let server = survey.server(address).and_then(|server| server.name.clone()).or_else(|| address.server.clone());
        plan.record.foreign.insert(address.name(), server.unwrap_or_default());
    }
    if plan.record.addresses.is_empty() {
        let problem = if plan.record.foreign.is_empty() { NONE_SELECTED } else { ALL_FOREIGN };
        plan.record.problems.push(problem.to_owned());
    }
    let skipped = |member: &Member<'_>| Some((member.node.name.clone(), member.server.err()?.to_owned()));
    plan.record.skipped = survey.members.iter().filter_map(skipped).collect();
    plan
}

/// Says how one address stands, and adds its move if it needs one and can make it.
fn settle(survey: &mut Survey<'_>, address: &Address, moves: &mut Vec<Move>) -> Standing {
    let Picture { now, record, attempts, .. } = survey.picture;
    let (name, holder) = (address.name(), survey.holder(address));
    let (attempt, trouble) = (attempts.get(&name), survey.trouble(address));
    let mut standing = Standing {
        hosts: address.hosts.clone(),
        server: address.server.clone(),
        node: holder.map(|holder| holder.node.name.clone()),
        former_node: survey.former_node(address).cloned(),
        health: survey.health(address, trouble),
        moving: attempt.filter(|it| it.is_running || it.is_in_doubt).map(|attempt| attempt.intent.clone()),
        address: name,
        ..Standing::default()
    };
    standing.last_move = history::last_move(record.standing(&standing.address), &standing, now);
    let Some(reason) = trouble else { return standing };

    let failure = attempt.and_then(|it| Some(format!("the move to {} failed: {}", it.intent.to, it.error.as_ref()?)));
    standing.waiting = failure;
    if attempt.is_some_and(|attempt| attempt.is_running || attempt.is_resting) {
        return standing;
    }
    if let Some(node) = &standing.former_node
        && survey.server(address).is_none_or(|server| server.power != Power::Off)
    {
        let why = format!(
            "the server of the former node {node} still runs, and nobody listed or selected the address: \
             list it in hcloud_floating_ips, or turn the server off"
        );
        return Standing { waiting: Some(why), ..standing };
    }
    if let Some(why) = history::damping(standing.last_move.as_ref(), reason, now) {
        return Standing { waiting: Some(why), ..standing };
    }
    match placement::choose(survey, address, reason) {
        Ok((target, server)) => {
            let to = target.node.name.clone();
            survey.arriving.insert(standing.address.clone(), to.clone());
            standing.moving = Some(Intent { to: to.clone(), reason });
            let (from, claim) = (standing.node.clone(), marks::claim(survey, address, target));
            moves.push(Move { address: address.clone(), from, to, server: server.clone(), reason, claim });
        }
        Err(why) => standing.waiting = why,
    }
    standing
}

/// The leader's targets, and the fewer that standbys share.
fn probe_targets(survey: &Survey<'_>, record: &Record) -> (BTreeSet<SocketAddr>, Vec<SocketAddr>) {
    let addresses = &survey.addresses;
    let (holders, others): (Vec<&Member<'_>>, Vec<_>) =
        survey.members.iter().partition(|member| record.is_holder(Some(&member.node.name)));
    let (candidates, witnesses): (Vec<_>, Vec<_>) = (others.into_iter().filter(|member| member.node.is_ready))
        .partition(|member| addresses.iter().any(|address| survey.fitness(member, address).is_ok()));
    let targets = |spares: Vec<&Member<'_>>| -> Vec<SocketAddr> {
        holders.iter().chain(&spares).filter_map(|member| member.target).collect()
    };
    let all = candidates.iter().chain(witnesses.iter().take(SPARES)).copied().collect();
    let few = candidates.iter().chain(&witnesses).take(SPARES).copied().collect();
    (targets(all).into_iter().collect(), targets(few))
}
