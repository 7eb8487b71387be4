//! A roll, by its Lease and its marks on nodes. One from a kops state store has only the marks.

use kube::ResourceExt;
use stanchion_control::lease::Owner;
use stanchion_roll::api::keys;
use stanchion_roll::record::{Record, Stage};
use stanchion_roll::status;

use super::{counted, unreadable};
use crate::status::picture::{Job, Picture};
use crate::status::report::{Holder, Section, State};

const RESUME: &str = "run `stanchion rolling-update cluster` again with --yes, or with --abort";

pub fn evaluate(picture: &Picture) -> Option<Section> {
    let nodes = match (&picture.locks, &picture.nodes) {
        (Err(why), _) | (_, Err(why)) => return Some(Section::unreadable("roll", "any roll", why)),
        (Ok(_), Ok(nodes)) => nodes.values().map(AsRef::as_ref),
    };
    let lock = picture.locks_of(Job::Roll).next();
    let record = match lock.map(|lock| status::record(lock.lease.annotations(), nodes.clone())).transpose() {
        Ok(record) => record.unwrap_or_default(),
        Err(error) => return Some(Section::unreadable("roll", "the roll's record", error)),
    };
    let is_maintenance = lock.is_some_and(|lock| lock.lease.annotations().contains_key(keys::MAINTENANCE_RECORD));
    if is_maintenance && record.is_empty() && !nodes.clone().any(status::is_due) {
        return None;
    }
    let marked = nodes.clone().filter(|node| status::is_due(node) || status::is_draining(node)).count();
    let mut section = Section::named("roll");
    let finding = match lock.map(|lock| &lock.owner) {
        Some(Owner::Alive(holder)) => State::Progress.of("the roll", "Running", format!("{holder} runs it")),
        Some(Owner::Unknown(why)) => unreadable("the roll", why),
        Some(Owner::Dead(holder)) if !record.is_empty() => {
            State::Attention.of("the roll", "Interrupted", format!("{holder} has died: {RESUME}"))
        }
        _ if !record.is_empty() => {
            State::Attention.of("the roll", "Stopped", format!("it is unfinished, and nobody runs it: {RESUME}"))
        }
        _ if marked > 0 => {
            let doubt = "its lock is not in the cluster, so whether it still runs cannot be seen from here";
            State::Progress.of("the roll", "Marked", format!("{doubt}; if not, {RESUME}"))
        }
        _ => return None,
    };
    section.findings.push(finding);
    section.leaders.extend(lock.map(|lock| Holder::new(Some(lock.name().to_string()), &lock.owner)));
    section.summary = summary(&record, marked);

    let draining = nodes.filter(|node| status::is_draining(node)).map(ResourceExt::name_any);
    let drains = draining.map(|name| State::Progress.of(format!("node {name}"), "Draining", "cordoned by the roll"));
    section.findings.extend(drains);
    for (name, group) in &record.groups {
        for (id, target) in &group.targets {
            let (reason, doing) = match target.stage {
                Stage::Queued => continue,
                Stage::Leaving => ("Leaving", "being drained and replaced"),
                Stage::Returning => ("Returning", "going back into service"),
                Stage::Replaced => ("Replaced", "waiting for its replacement"),
            };
            section.findings.push(State::Progress.of(id.as_str(), reason, format!("{doing}, in group {name}")));
        }
    }
    Some(section)
}

/// A record in the cloud's tags has targets that the cluster knows nothing of, until the roll begins their group.
fn summary(record: &Record, marked: usize) -> String {
    let left = format!("at least {} to replace", counted(marked.max(record.targets().count()), "node", "nodes"));
    match record.groups.keys().collect::<Vec<_>>().as_slice() {
        [] if marked == 0 => "starting".to_owned(),
        [] => left,
        groups => format!("{left}, in {}", crate::status::text::some_of(groups)),
    }
}
