//! The hold and the label on a node that has an address, or is about to get one.

use std::collections::BTreeMap;
use std::fmt;

use stanchion_control::hold::Hold;

use super::Move;
use super::survey::{Member, Survey};
use crate::picture::Address;
use crate::record::Record;

/// The label is this, then the address's slug, with the value `true`.
pub const LABEL_PREFIX: &str = "fip.stanchion.dev/";
pub const HOLD_PREFIX: &str = "fip-";

/// One write to one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marking {
    pub node: String,
    /// The write fails if the node has changed since, and so may be leaving.
    pub resource_version: String,
    /// By name. `None` removes one.
    pub holds: BTreeMap<String, Option<Hold>>,
    /// By key: whether it should be there.
    pub labels: BTreeMap<String, bool>,
}

impl Marking {
    fn of(member: &Member<'_>) -> Self {
        let (node, resource_version) = (member.node.name.clone(), member.node.resource_version.clone());
        Self { node, resource_version, ..Self::default() }
    }
}

impl fmt::Display for Marking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |is_wanted| if is_wanted { "set" } else { "remove" };
        let holds = self.holds.iter().map(|(name, hold)| format!("{} the hold {name}", verb(hold.is_some())));
        let labels = self.labels.iter().map(|(key, &is_wanted)| format!("{} the label {key}", verb(is_wanted)));
        write!(f, "node {}: {}", self.node, holds.chain(labels).collect::<Vec<_>>().join(", "))
    }
}

pub fn claim(survey: &Survey<'_>, address: &Address, target: Member<'_>) -> Marking {
    let hold = hold(survey, address, &target);
    Marking { holds: [(hold.name.clone(), Some(hold))].into(), ..Marking::of(&target) }
}

/// The writes that bring every node's marks up to date. A move that starts now writes its own.
pub fn reconcile(survey: &Survey<'_>, record: &Record, moves: &[Move]) -> Vec<Marking> {
    let is_claimed = |member: &&Member<'_>| moves.iter().any(|planned| planned.to == member.node.name);
    let markings = survey.members.iter().filter(|member| !is_claimed(member)).map(|it| marking(survey, record, it));
    markings.filter(|marking| !marking.holds.is_empty() || !marking.labels.is_empty()).collect()
}

fn marking(survey: &Survey<'_>, record: &Record, member: &Member<'_>) -> Marking {
    let (node, lease) = (member.node, &survey.picture.rules.lease);
    let mut wanted = Marking::of(member);
    // Whatever is ours goes, unless an address asks for it below. Another deployment's marks name another Lease.
    for hold in node.holds.iter().filter(|hold| hold.lease.as_ref() == Some(lease)) {
        if let Some(slug) = hold.name.strip_prefix(HOLD_PREFIX) {
            wanted.holds.insert(hold.name.clone(), None);
            wanted.labels.insert(format!("{LABEL_PREFIX}{slug}"), false);
        }
    }
    let present = |name: &str| node.holds.iter().find(|hold| hold.name == name);
    let addresses = survey.addresses.iter().zip(&record.addresses);
    for (address, standing) in addresses.filter(|_| member.server.is_ok()) {
        let is_here = standing.node.as_ref() == Some(&node.name);
        wanted.labels.insert(format!("{LABEL_PREFIX}{}", address.slug()), is_here);
        let name = format!("{HOLD_PREFIX}{}", address.slug());
        let is_needed = is_here || survey.arriving.get(&standing.address) == Some(&node.name);
        // A drain that began without a hold would not notice a new one.
        let may_hold = !node.is_leaving || present(&name).is_some();
        wanted.holds.insert(name, (is_needed && may_hold).then(|| hold(survey, address, member)));
    }
    wanted.holds.retain(|name, hold| hold.as_ref() != present(name));
    wanted.labels.retain(|key, is_wanted| *is_wanted != node.labels.contains_key(key));
    wanted
}

fn hold(survey: &Survey<'_>, address: &Address, member: &Member<'_>) -> Hold {
    let could_take_it = |other: &Member<'_>| survey.fitness(other, address).err().is_none_or(|unfit| unfit.may_pass());
    let permanent = !survey.members.iter().any(|other| other.node.name != member.node.name && could_take_it(other));
    let tail = if permanent { ", which no other node can take" } else { "" };
    Hold {
        name: format!("{HOLD_PREFIX}{}", address.slug()),
        reason: format!("has the floating IP {}{tail}", address.name()),
        lease: Some(survey.picture.rules.lease.clone()),
        permanent,
    }
}
