//! Floating IPs, by the record on each deployment's Lease.

use kube::ResourceExt;
use stanchion_control::lease::Owner;
use stanchion_fip::api::event_reasons::NO_SERVER;
use stanchion_fip::api::keys::STATUS_ANNOTATION;
use stanchion_fip::record::{AddressStatus, Health, Record, left_alone};

use super::{counted, unreadable};
use crate::status::picture::{Job, Picture};
use crate::status::report::{Finding, Section, State};
use crate::status::text::some_of;

pub fn evaluate(picture: &Picture) -> Option<Section> {
    if let Err(why) = &picture.locks {
        return Some(Section::unreadable("fip", "any floating IP", why));
    }
    let (mut section, mut places) = (Section::named("fip"), Vec::new());
    for lock in picture.locks_of(Job::Fip) {
        section.add_lock(lock);
        let (subject, annotations) = (format!("Lease {}", lock.name()), lock.lease.annotations());
        let record = Record::from_annotations(annotations);
        if record.is_none() && annotations.contains_key(STATUS_ANNOTATION) {
            section.findings.push(unreadable(&subject, "its record is damaged"));
        } else if let Owner::Alive(holder) = &lock.owner
            && record.as_ref().is_none_or(|record| record.leader != *holder)
        {
            let why = format!("{holder} leads and has not reported: it is starting, or is hcloud-fip-controller");
            section.findings.push(State::Unknown.of(&subject, "Unreported", why));
        }
        let Record { addresses, skipped, foreign, problems, refused_services, .. } = record.unwrap_or_default();
        section.findings.extend(problems.iter().map(|problem| State::Attention.of(&subject, "Problem", problem)));
        section.findings.extend(addresses.iter().filter_map(of_address));
        let refused =
            |(name, why): (&String, &String)| State::Attention.of(format!("Service {name}"), "NoAddress", why);
        section.findings.extend(refused_services.iter().map(refused));
        let no_server = |(node, why)| State::Note.of(format!("node {node}"), NO_SERVER, format!("skipped: {why}"));
        section.findings.extend(skipped.iter().map(no_server));
        let leave =
            |(address, server): (&String, &String)| State::Note.of(address, "Foreign", left_alone(address, server));
        section.findings.extend(foreign.iter().map(leave));
        let place = |it: &AddressStatus| format!("{} on {}", it.address, it.node.as_deref().unwrap_or("no node"));
        places.extend(addresses.iter().map(place));
    }
    section.summary = match places.len() {
        0 => "no address".to_owned(),
        count => format!("{}: {}", counted(count, "address", "addresses"), some_of(&places)),
    };
    (!section.leaders.is_empty()).then_some(section)
}

fn of_address(AddressStatus { address, health, detail, waiting, moving, .. }: &AddressStatus) -> Option<Finding> {
    let (state, message) = match (health, waiting, moving) {
        (Health::ShouldMove(reason), Some(why), _) => (State::Attention, format!("should move as {reason}, but {why}")),
        (_, _, Some(intent)) => (State::Progress, format!("moving to {} as {}", intent.to, intent.reason)),
        (Health::ShouldMove(reason), ..) => (State::Progress, format!("about to move as {reason}")),
        (Health::Blocked, ..) => (State::Attention, "blocked by the cloud's operator; no move will help".to_owned()),
        (Health::Unanswered, ..) => (State::Attention, detail.clone().unwrap_or_default()),
        (Health::Unconfirmed, ..) => (State::Note, detail.clone().unwrap_or_default()),
        (Health::Unknown, ..) => (State::Unknown, "the leader cannot tell its health".to_owned()),
        (Health::Unprobed, ..) => (State::Note, "its node has passed no probe, so failover would be slow".to_owned()),
        // One that is not found is among the record's problems.
        (Health::Healthy | Health::Unused | Health::NotFound, ..) => return None,
    };
    Some(state.of(address, &health.word(), message))
}
