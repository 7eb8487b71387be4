//! The conditions of a federated object, from the entries of its status.

use super::message::some_of;
use crate::api::status::{Code, Entry, Health, Problem, Reason};

/// Why the object has not been written to every cluster.
pub fn unpropagated(entries: &[Entry]) -> Option<Problem<Reason>> {
    let failing = entries.iter().filter(|entry| !entry.status.is_empty());
    let failing: Vec<_> = failing.map(|entry| format!("{}: {}", entry.name, entry.status)).collect();
    (!failing.is_empty()).then(|| Problem::new(Reason::CheckClusters, failing.join(", ")))
}

/// Why it does not work in every cluster. What needs a person comes before what needs time.
pub fn unready(entries: &[Entry]) -> Option<Problem<Reason>> {
    let with_health = |health, reason| {
        let matching = entries.iter().filter(|entry| entry.health == Some(health));
        let causes: Vec<_> = matching.map(|entry| format!("{}: {}", entry.name, entry.message)).collect();
        (!causes.is_empty()).then(|| Problem::new(reason, some_of(&causes, "; ")))
    };
    let with_code = |code: Code, reason| {
        entries.iter().find(|entry| code.is(&entry.status)).map(|entry| Problem::new(reason, &entry.message))
    };
    let has_failure = entries.iter().any(|entry| !entry.status.is_empty() && !Code::is_about_rollout(&entry.status));
    unpropagated(entries)
        .filter(|_| has_failure)
        .or_else(|| with_health(Health::Unhealthy, Reason::Unhealthy))
        .or_else(|| with_code(Code::RolloutFailed, Reason::RolloutFailed))
        .or_else(|| with_code(Code::RolloutBlocked, Reason::RolloutBlocked))
        .or_else(|| with_health(Health::Progressing, Reason::Progressing))
        .or_else(|| with_code(Code::WaitingForRollout, Reason::WaitingForRollout))
}
