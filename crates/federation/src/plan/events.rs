//! The warning Events that a change of status calls for.

use stanchion_control::condition::{Condition, READY, find};

use crate::api::federated::Federated;
use crate::api::status::{Code, Reason, Status};

/// The reason of the Event for an object that is left in a member when its placement ends.
pub const COPY_RELEASED: &str = "CopyReleased";
/// The reason of the Event for an object that a member had before.
pub const COPY_ADOPTED: &str = "CopyAdopted";

pub struct Warning {
    pub reason: String,
    pub message: String,
}

/// For the change from the object's stored status to `status`.
pub fn warnings(object: &Federated, status: &Status) -> Vec<Warning> {
    let (stored, mut warnings) = (&object.status, Vec::new());
    let mut warn = |reason: &str, message| warnings.push(Warning { reason: reason.to_owned(), message });
    let old = find(&stored.conditions, READY);
    if old.is_none() || stored.observed_generation != status.observed_generation {
        object.warnings().into_iter().for_each(|message| warn("FieldIgnored", message));
    }
    // A change to a namespace would otherwise bring an Event for all that is in it.
    let is_about_namespace = |new: &Condition| {
        Reason::NamespaceNotFederated.is(&new.reason) || Reason::ComputePlacementFailed.is(&new.reason)
    };
    // The message of an unhealthy object changes with each pod.
    let is_news = |old: &Condition, new: &Condition| match Reason::Unhealthy.is(&new.reason) {
        true => old.reason != new.reason,
        false => old.message != new.message,
    };
    if let Some(new) = find(&status.conditions, READY)
        && !new.is_true()
        && ![Reason::CheckClusters, Reason::Progressing].iter().any(|reason| reason.is(&new.reason))
        && !Reason::is_about_rollout(&new.reason)
        && old.is_none_or(|old| is_news(old, new) && !is_about_namespace(new))
    {
        warn(&new.reason, new.message.clone());
    }
    for entry in status.clusters.iter().filter(|entry| Code::is_specific_to_object(&entry.status)) {
        if stored.entry(&entry.name).is_none_or(|old| (&old.status, &old.message) != (&entry.status, &entry.message)) {
            warn(&entry.status, format!("{}: {}", entry.name, entry.message));
        }
    }
    warnings
}
