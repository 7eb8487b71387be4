//! Federations: their clusters, drains and objects, as the host knows them.

use stanchion_control::hold::LeaseName;
use stanchion_federation::admin::{ClusterRow, ForbiddenType, ObjectRow, Overview, UNREPORTED};
use stanchion_federation::api::rollout::Phase;
use stanchion_federation::api::status::{Code, Entry, Health, Reason};
use stanchion_federation::run::LEASE;

use super::{UNREAD, unreadable};
use crate::status::picture::{Federation, Job, Picture, Reading};
use crate::status::report::{Finding, Section, State};
use crate::status::text::some_of;

pub fn evaluate(picture: &Picture) -> Option<Section> {
    let (mut section, mut clusters, mut objects) = (Section::named("fed"), Vec::new(), Vec::new());
    for Federation { namespace, overview, drains } in &picture.federations {
        let lease = LeaseName { namespace: namespace.clone(), name: LEASE.to_owned() };
        let (lock, subject) =
            (picture.locks_of(Job::Fed).find(|it| it.name() == lease), format!("namespace {namespace}"));
        let is_used = overview.iter().flatten().any(|it| !it.clusters.is_empty() || !it.objects.is_empty());
        match lock {
            Some(lock) => section.add_lock(lock),
            None if is_used => section.add_leader(None, &picture.owner_of(&lease)),
            None => {}
        }
        match overview {
            Err(why) => section.findings.push(unreadable(subject, why)),
            Ok(None) => {
                let why = "the CRDs are missing: the controller's log says why";
                section.findings.extend(lock.map(|_| State::Attention.of(subject, "NoCRDs", why)));
            }
            Ok(Some(overview)) => {
                clusters.extend(&overview.clusters);
                objects.extend(overview.objects.iter().map(|object| (overview, object)));
                section.findings.extend(overview.forbidden_types.iter().map(of_forbidden_type));
            }
        }
        section.findings.extend(drains.iter().map(|(cluster, remaining)| of_drain(cluster, remaining)));
    }
    let (bad_clusters, bad_objects): (Vec<_>, Vec<_>) =
        (clusters.iter().filter(|it| !it.ready).collect(), objects.iter().filter(|(_, it)| !it.ready).collect());
    section.findings.extend(bad_clusters.iter().map(|cluster| of_cluster(cluster)));
    section.findings.extend(bad_objects.iter().flat_map(|(overview, object)| of_object(overview, object)));
    let share = |bad: usize, all: usize| format!("{} of {all}", all - bad);
    section.summary = match picture.federations.iter().any(|federation| federation.overview.is_err()) {
        true => UNREAD.to_owned(),
        false => format!(
            "{} clusters and {} objects ready",
            share(bad_clusters.len(), clusters.len()),
            share(bad_objects.len(), objects.len())
        ),
    };
    (!section.leaders.is_empty() || !section.findings.is_empty()).then_some(section)
}

/// The documented role leaves out FederatedSecrets on purpose, so their absence is no fault.
fn of_forbidden_type(forbidden: &ForbiddenType) -> Finding {
    let state = if forbidden.holds_secrets { State::Note } else { State::Unknown };
    state.of(&forbidden.name, "Forbidden", forbidden.message())
}

fn of_drain(cluster: &str, remaining: &Reading<Vec<String>>) -> Finding {
    let subject = format!("cluster {cluster}");
    match remaining.as_deref() {
        Err(why) => unreadable(format!("the drain of {subject}"), why),
        Ok([]) => State::Held.of(subject, "Drained", format!("drained until `stanchion fed undrain {cluster}`")),
        Ok(remaining) => State::Progress.of(subject, "Draining", some_of(remaining)),
    }
}

fn of_cluster(ClusterRow { name, reason, message, .. }: &ClusterRow) -> Finding {
    unready(reason).of(format!("cluster {name}"), reason, message)
}

/// What a dead member or a rollout does to many objects is reported once, for the cluster or the policy.
fn of_object(overview: &Overview, object: &ObjectRow) -> Vec<Finding> {
    let of_entry = |entry: &Entry| {
        let passing = [Code::Pending, Code::WaitingForRemoval, Code::WaitingForRollout];
        let is_passing = match entry.health {
            Some(health) => health == Health::Progressing,
            None => passing.iter().any(|code| code.is(&entry.status)),
        };
        let state = if is_passing { State::Progress } else { State::Attention };
        Some(state.of(object.title(), &entry.state()?, format!("in {}: {}", entry.name, entry.message)))
    };
    if Reason::sums_up_entries(&object.reason) && object.clusters.iter().any(|entry| entry.state().is_some()) {
        return object.clusters.iter().filter(|entry| !overview.explains(object, entry)).filter_map(of_entry).collect();
    }
    let state = match Phase::named(&object.reason).filter(|_| object.is_policy()) {
        Some(Phase::Progressing) => State::Progress,
        Some(Phase::Paused | Phase::WaitingForApproval) => State::Held,
        _ => unready(&object.reason),
    };
    vec![state.of(object.title(), &object.reason, &object.message)]
}

fn unready(reason: &str) -> State {
    if reason == UNREPORTED { State::Progress } else { State::Attention }
}
