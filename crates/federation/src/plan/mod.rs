//! Every decision of the controller. Nothing here does I/O or reads a clock.
//!
//! For one object in one cluster, [`placement`] says what is wanted there, [`render`] what the copy should be, and
//! [`step`] which write comes next. [`report`] puts the clusters' outcomes together into the object's status.
//!
//! Under a RolloutPolicy, edits become a [`revision`], [`rollout`] gives it to one stage after another, and [`staging`]
//! says which version of an object each cluster is to have meanwhile.
//!
//! A copy is deleted only if we created it ([`copy::Origin`]), the [`deletion_guard`] allows it, and its [`contents`]
//! have nothing of the member's own.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod contents;
pub mod copy;
pub mod copy_health;
pub mod deletion_guard;
pub mod dns;
pub mod events;
pub mod fields;
pub mod health;
pub mod job;
pub mod message;
pub mod namespace;
pub mod outcome;
mod patch;
pub mod placement;
pub mod pod_cause;
pub mod preference;
mod readiness;
pub mod references;
pub mod render;
pub mod replicas;
pub mod report;
pub mod revision;
pub mod rollout;
pub mod rollout_status;
pub mod schedule;
pub mod staging;
pub mod step;
pub mod takeover;
pub mod type_config;

use stanchion_control::write::RequestError;

/// Whether a cache can be believed, also about what it lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SyncState {
    Starting,
    Live,
    Failed(RequestError),
}

impl SyncState {
    /// Whether the cache is live, or its kind does not exist.
    pub fn is_known(&self) -> bool {
        match self {
            Self::Starting => false,
            Self::Live => true,
            Self::Failed(error) => error.code() == Some(404),
        }
    }
}
