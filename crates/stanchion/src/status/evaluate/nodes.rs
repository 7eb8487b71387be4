//! Nodes that are leaving, and holds. A hold needs attention only when a drain waits for it and nothing will remove it.

use stanchion_control::hold::{ANNOTATION_PREFIX, Hold, holds, is_leaving};
use stanchion_control::lease::Owner;
use stanchion_roll::status;

use super::counted;
use crate::status::picture::Picture;
use crate::status::report::{Finding, HoldDetails, Holder, Section, State};

pub fn evaluate(picture: &Picture) -> Option<Section> {
    let nodes = match &picture.nodes {
        Ok(nodes) => nodes,
        Err(why) => return Some(Section::unreadable("nodes", "holds", why)),
    };
    let (mut section, mut leaving, mut held) = (Section::named("nodes"), 0, 0);
    for (name, node) in nodes.iter() {
        let (holds, is_leaving, subject) = (holds(node), is_leaving(node), format!("node {name}"));
        leaving += usize::from(is_leaving);
        held += usize::from(!holds.is_empty());
        if is_leaving && holds.is_empty() && !status::is_draining(node) {
            section.findings.push(State::Note.of(&subject, "Leaving", "cordoned or marked for removal, and not held"));
        }
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
            section.findings.push(State::Note.of(&subject, "NotReady", "not Ready"));
        }
        section.findings.extend(holds.into_iter().map(|hold| of_hold(picture, name, is_leaving, hold)));
    }
    section.summary = format!("{}, {leaving} leaving, {held} held", counted(nodes.len(), "node", "nodes"));
    Some(section)
}

fn of_hold(picture: &Picture, node: &str, leaving: bool, hold: Hold) -> Finding {
    let Hold { name, reason, lease, permanent } = hold;
    let owner = lease.map(|lease| (picture.owner_of(&lease), lease));
    let whose = match &owner {
        None => "it is a user's own".to_owned(),
        Some((Owner::Alive(_), lease)) => format!("its owner {lease} is alive"),
        Some((Owner::Dead(_) | Owner::Nobody, lease)) => format!("its owner {lease} is not running"),
        Some((Owner::Unknown(_), lease)) => format!("whether its owner {lease} is alive is unknown"),
    };
    let remove = format!("remove the hold with `kubectl annotate node {node} {ANNOTATION_PREFIX}{name}-`");
    let (state, why, outlook) = match owner.as_ref().map(|(owner, _)| owner) {
        _ if !leaving => (State::Held, "Held", String::new()),
        None => (State::Attention, "HeldByUser", format!("; the node is leaving, so when it may go, {remove}")),
        Some(Owner::Dead(_) | Owner::Nobody) => {
            (State::Attention, "OwnerDead", format!("; the node is leaving, so start the owner, or {remove}"))
        }
        Some(_) if permanent => (
            State::Attention,
            "HeldForGood",
            "; the node is leaving and the hold has nowhere to move: add a node".to_owned(),
        ),
        Some(Owner::Unknown(_)) => (State::Unknown, "OwnerUnknown", "; the node is leaving".to_owned()),
        Some(Owner::Alive(_)) => (State::Progress, "Releasing", "; the node is leaving, and waits".to_owned()),
    };
    let reason = if reason.is_empty() { "no reason is given" } else { &reason };
    let finding = state.of(format!("node {node}"), why, format!("hold {name}: {reason}; {whose}{outlook}"));
    let owner = owner.map(|(owner, lease)| Holder::new(Some(lease.to_string()), &owner));
    Finding { hold: Some(HoldDetails { name, node: node.to_owned(), leaving, permanent, owner }), ..finding }
}
