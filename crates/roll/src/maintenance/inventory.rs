//! What the maintenance controller knows beside the roll's picture, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::api::reboot::NodeReboot;
use super::api::upgrade::{JobStep, Revision, UpgradePlan};
use crate::picture::Uid;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// By node.
    pub reboots: BTreeMap<String, Arc<NodeReboot>>,
    pub plans: Vec<ResolvedPlan>,
    /// Those that we made for Plans.
    pub jobs: Vec<Arc<Job>>,
}

#[derive(Clone, Debug)]
pub struct ResolvedPlan {
    pub plan: Arc<UpgradePlan>,
    /// What its nodes are to have, or why that is not known.
    pub revision: Result<Revision, String>,
    /// With this, the revision is the one from before, and no further node is begun.
    pub channel_failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub uid: Uid,
    pub plan: String,
    pub hash: String,
    pub node: String,
    pub step: JobStep,
    pub state: JobState,
    /// Its result has been used, and it is kept only for its log.
    pub expires: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Running,
    Succeeded { at: Timestamp },
    Failed { why: String, timed_out: bool },
}

/// What the cluster's lock shows of rolls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rolls {
    /// Somebody else, who keeps renewing it.
    pub holder: Option<String>,
    /// It has the notes of a roll that has taken a node out.
    pub has_notes: bool,
}
