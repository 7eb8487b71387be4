//! Reboots and upgrades, by the controller's report.

use stanchion_roll::maintenance::report::{Entry, Explanation, NodeState};

use super::{counted, unreadable};
use crate::status::picture::{Job, Picture};
use crate::status::report::{Section, State};

pub fn evaluate(picture: &Picture) -> Option<Section> {
    let mut section = Section::named("maintenance");
    section.add_lock(picture.locks_of(Job::Maintenance).next()?);
    let report = match &picture.maintenance {
        Ok(report) => report.clone().unwrap_or_default(),
        Err(why) => {
            section.findings.push(unreadable("its report", why));
            return Some(section);
        }
    };
    for Explanation { message, node, .. } in &report.troubles {
        let subject = node.as_ref().map_or("the controller".to_owned(), |node| format!("node {node}"));
        section.findings.push(State::Attention.of(subject, "Trouble", message));
    }
    let is_begun = |entry: &&Entry| matches!(entry.status.state, NodeState::InProgress | NodeState::Recovering);
    for Entry { nodes, status } in report.entries.iter().filter(is_begun) {
        let doing = status.waits_for.first().map_or_else(|| status.due.join(", "), |wait| wait.message.clone());
        let reason = format!("{:?}", status.state);
        section.findings.extend(nodes.iter().map(|node| State::Progress.of(format!("node {node}"), &reason, &doing)));
    }
    section.summary = match report.count(NodeState::Waiting) {
        0 => "no node waits".to_owned(),
        count => format!("{}; see `stanchion maintenance status`", counted(count, "node waits", "nodes wait")),
    };
    Some(section)
}
