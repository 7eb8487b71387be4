//! The hold and the label on a node that has an address, or is about to get one.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use stanchion_control::hold::Hold;

use super::view::{ClusterView, NodeView};
use crate::api::keys::{HOLD_PREFIX, LABEL_PREFIX};
use crate::picture::Address;
use crate::record::{AddressStatus, Record};

/// How long a drain waits for an endpoint that is starting elsewhere. Its pod may never become ready.
const ENDPOINT_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// One write to one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePatch {
    pub node: String,
    /// The write fails if the node has changed since, and so may be leaving.
    pub resource_version: String,
    /// By name. `None` removes one.
    pub holds: BTreeMap<String, Option<Hold>>,
    /// By key: whether it should be there.
    pub labels: BTreeMap<String, bool>,
}

impl NodePatch {
    fn of(entry: &NodeView<'_>) -> Self {
        let (node, resource_version) = (entry.node.name.clone(), entry.node.resource_version.clone());
        Self { node, resource_version, ..Self::default() }
    }
}

impl fmt::Display for NodePatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |is_wanted| if is_wanted { "set" } else { "remove" };
        let holds = self.holds.iter().map(|(name, hold)| format!("{} the hold {name}", verb(hold.is_some())));
        let labels = self.labels.iter().map(|(key, &is_wanted)| format!("{} the label {key}", verb(is_wanted)));
        write!(f, "node {}: {}", self.node, holds.chain(labels).collect::<Vec<_>>().join(", "))
    }
}

pub fn claim(view: &ClusterView<'_>, address: &Address, target: NodeView<'_>) -> NodePatch {
    let hold = hold(view, address, &target);
    NodePatch { holds: [(hold.name.clone(), Some(hold))].into(), ..NodePatch::of(&target) }
}

/// The writes that bring every node's holds and labels up to date. A move that starts now patches its own target.
pub fn reconcile(view: &ClusterView<'_>, record: &Record, move_targets: &[&str]) -> Vec<NodePatch> {
    let is_claimed = |entry: &&NodeView<'_>| move_targets.contains(&entry.node.name.as_str());
    let patches = view.nodes.iter().filter(|entry| !is_claimed(entry)).map(|it| patch(view, record, it));
    patches.filter(|patch| !patch.holds.is_empty() || !patch.labels.is_empty()).collect()
}

fn patch(view: &ClusterView<'_>, record: &Record, entry: &NodeView<'_>) -> NodePatch {
    let (node, lease) = (entry.node, &view.picture.config.lease);
    let mut wanted = NodePatch::of(entry);
    // Whatever is ours goes, unless an address asks for it below. Another deployment's holds name another Lease.
    for hold in node.holds.iter().filter(|hold| hold.lease.as_ref() == Some(lease)) {
        if let Some(slug) = hold.name.strip_prefix(HOLD_PREFIX) {
            wanted.holds.insert(hold.name.clone(), None);
            wanted.labels.insert(format!("{LABEL_PREFIX}{slug}"), false);
        }
    }
    let present = |name: &str| node.holds.iter().find(|hold| hold.name == name);
    let addresses = view.addresses.iter().zip(&record.addresses);
    for (address, status) in addresses.filter(|_| entry.server.is_ok()) {
        let is_here = status.node.as_ref() == Some(&node.name);
        wanted.labels.insert(format!("{LABEL_PREFIX}{}", address.slug()), is_here);
        let name = format!("{HOLD_PREFIX}{}", address.slug());
        let arriving = view.arriving.get(&status.address);
        let is_needed = (is_here && (arriving.is_some() || !needs_drain(view, address, status, entry)))
            || arriving == Some(&node.name);
        // A drain that began without a hold may not notice a new one. One that was let go to move a Service's only
        // endpoint gets it back once the new endpoint exists, so that a roll evicts the old one after the move.
        let follows_endpoint = is_here && view.backends(address).has_local_endpoint_on(entry);
        let may_hold = !node.is_leaving || present(&name).is_some() || follows_endpoint;
        wanted.holds.insert(name, (is_needed && may_hold).then(|| hold(view, address, entry)));
    }
    wanted.holds.retain(|name, hold| hold.as_ref() != present(name));
    wanted.labels.retain(|key, is_wanted| *is_wanted != node.labels.contains_key(key));
    wanted
}

/// Whether the address cannot leave the node until a drain has moved its Service's endpoints. A hold would wait for ever.
fn needs_drain(view: &ClusterView<'_>, address: &Address, status: &AddressStatus, entry: &NodeView<'_>) -> bool {
    let backends = view.backends(address);
    let waited = status.awaits_endpoint_since.map(|since| view.picture.now.duration_since(since).abs());
    let unserved_on = |other: &NodeView<'_>| match waited.is_some_and(|waited| waited >= ENDPOINT_TIMEOUT) {
        true => backends.unserved_on(other),
        false => backends.unserved_later_on(other),
    };
    let mut candidates = view.nodes.iter().filter(|other| view.check_candidate(other, address).is_ok()).peekable();
    entry.node.is_leaving
        && candidates.peek().is_some()
        && candidates.all(|other| unserved_on(other) > backends.unserved_on(entry))
}

/// Since when the holder has been leaving while an endpoint is starting on a node that could take the address.
pub fn awaits_endpoint_since(view: &ClusterView<'_>, address: &Address) -> Option<Timestamp> {
    let (backends, holder) = (view.backends(address), view.holder(address).filter(|it| it.node.is_leaving)?);
    let mut candidates = view.nodes.iter().filter(|other| view.check_candidate(other, address).is_ok());
    let before =
        view.picture.record.status_of(&address.name()).filter(|it| it.node.as_ref() == Some(&holder.node.name));
    let since = before.and_then(|it| it.awaits_endpoint_since).unwrap_or(view.picture.now);
    candidates.any(|other| backends.unserved_later_on(other) < backends.unserved_on(other)).then_some(since)
}

fn hold(view: &ClusterView<'_>, address: &Address, entry: &NodeView<'_>) -> Hold {
    let could_take_it =
        |other: &NodeView<'_>| view.check_candidate(other, address).err().is_none_or(|unfit| unfit.is_temporary());
    let permanent = !view.nodes.iter().any(|other| other.node.name != entry.node.name && could_take_it(other));
    let tail = if permanent { ", which no other node can take" } else { "" };
    Hold {
        name: format!("{HOLD_PREFIX}{}", address.slug()),
        reason: format!("has the floating IP {}{tail}", address.name()),
        lease: Some(view.picture.config.lease.clone()),
        permanent,
    }
}
