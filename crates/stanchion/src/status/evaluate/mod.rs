//! Decides what a picture means. No I/O and no clock.

mod etcd;
mod fed;
mod fip;
mod maintenance;
mod nodes;
mod roll;
#[cfg(test)]
mod tests;

use stanchion_control::lease::Owner;

use super::picture::{Lock, Picture};
use super::report::{Finding, Holder, Report, Section, State};

/// A job with no Lease and no object in the cluster gets no section.
pub fn evaluate(picture: &Picture) -> Report {
    let evaluators =
        [roll::evaluate, maintenance::evaluate, nodes::evaluate, etcd::evaluate, fip::evaluate, fed::evaluate];
    Report::new(evaluators.into_iter().filter_map(|evaluate| evaluate(picture)).collect())
}

impl Section {
    fn named(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    fn unreadable(name: &'static str, subject: &str, why: impl ToString) -> Self {
        Self { summary: UNREAD.to_owned(), findings: vec![unreadable(subject, why)], ..Self::named(name) }
    }

    fn add_lock(&mut self, lock: &Lock) {
        self.add_leader(Some(lock.name().to_string()), &lock.owner);
    }

    /// Without a leader nothing is reconciled, and every object's status dates from the last leader.
    fn add_leader(&mut self, lease: Option<String>, owner: &Owner) {
        let subject = lease.as_ref().map_or("the controller".to_owned(), |lease| format!("Lease {lease}"));
        let or_delete = if lease.is_some() { ", or delete the Lease if the job is uninstalled" } else { "" };
        let leaderless = |cause: &str| {
            let remedy = format!("start `stanchion run {}`{or_delete}", self.name);
            State::Attention.of(&subject, "NoLeader", format!("{cause}, so the rest may be out of date: {remedy}"))
        };
        let finding = match owner {
            Owner::Alive(_) => None,
            Owner::Dead(holder) => {
                Some(leaderless(&format!("{holder} has stopped renewing and nobody has taken over")))
            }
            Owner::Nobody => Some(leaderless("nobody leads")),
            Owner::Unknown(why) => Some(unreadable(&subject, why)),
        };
        self.findings.extend(finding);
        self.leaders.push(Holder::new(lease, owner));
    }
}

const UNREAD: &str = "could not be read";

fn unreadable(subject: impl ToString, why: impl ToString) -> Finding {
    State::Unknown.of(subject, "Unreadable", why)
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
