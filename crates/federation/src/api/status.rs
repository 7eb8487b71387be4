//! The status of a federated object, and the reasons that it can give.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stanchion_control::condition::{Condition, READY, find};

use super::Digest;
use super::state::Cause;

pub const PROPAGATION: &str = "Propagation";
/// The reason of a Ready condition that is true.
pub const PROPAGATED: &str = "Propagated";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<Entry>,
    /// For each cluster that has a copy, the digest that lets a later run see that it needs no write.
    #[serde(rename = "receipts", skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<AppliedDigest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobRun>,
    /// Whether the copies were placed by a ReplicaSchedulingPreference.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scheduled: bool,
    /// The name of the policy that stages its edits. It holds them back if policies cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout_policy: Option<String>,
    /// The annotation that a policy has put into its pod template. It stays without one, or the pods would restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_digest: Option<Digest>,
}

impl Status {
    pub fn entry(&self, cluster: &str) -> Option<&Entry> {
        self.clusters.iter().find(|entry| entry.name == cluster)
    }

    pub fn applied_in(&self, cluster: &str) -> Option<Digest> {
        self.applied.iter().find(|applied| applied.cluster == cluster).map(|applied| applied.digest)
    }

    pub fn job_in(&self, cluster: &str) -> Option<&JobRun> {
        self.jobs.iter().find(|run| run.cluster == cluster)
    }

    /// Whether that cluster may have had a copy when it was last seen. KubeFed stored no digests, so any of its
    /// entries counts.
    pub fn records_copy_in(&self, cluster: &str) -> bool {
        self.applied_in(cluster).is_some()
            || self.entry(cluster).is_some_and(|entry| self.is_kubefeds() || entry.status.is_empty())
    }

    /// Whether that cluster certainly had one.
    pub fn proves_copy_in(&self, cluster: &str) -> bool {
        self.applied_in(cluster).is_some()
            || self.is_kubefeds() && self.entry(cluster).is_some_and(|entry| entry.status.is_empty())
    }

    fn is_kubefeds(&self) -> bool {
        find(&self.conditions, READY).is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    /// A [`Code`], or empty for success.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub status: String,
    /// Of a copy that has been written, unless it is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_status: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Progressing,
    Unhealthy,
}

impl Entry {
    /// Its health or its code. `None` if the copy works.
    pub fn state(&self) -> Option<String> {
        self.health.map(|health| format!("{health:?}")).or(Some(self.status.clone()).filter(|code| !code.is_empty()))
    }

    /// What `fed confirm` must name, if the removal of this copy waits for it.
    pub fn paused_by(&self) -> Option<Cause> {
        Cause::quoted_in(&self.message).filter(|_| Code::RemovalPaused.is(&self.status))
    }
}

/// A digest of what we sent to a member, and of what the member made of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedDigest {
    pub cluster: String,
    pub digest: Digest,
}

/// The record that a Job was made in a cluster. It outlives the Job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobRun {
    pub cluster: String,
    pub pod_template: Digest,
    /// Whether it was seen to complete or fail.
    pub finished: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

/// Why one cluster is not as it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    AlreadyExists,
    ApplyOverridesFailed,
    CachedRetrievalFailed,
    ClusterNotReady,
    ComputeResourceFailed,
    CreationFailed,
    CreationTimedOut,
    DeletionFailed,
    DeletionTimedOut,
    LabelRemovalFailed,
    LabelRemovalTimedOut,
    ManagedLabelFalse,
    RetrievalFailed,
    UpdateFailed,
    UpdateTimedOut,
    WaitingForRemoval,
    // KubeFed had none of these.
    JobGone,
    Pending,
    RemovalPaused,
    RolloutBlocked,
    RolloutFailed,
    WaitingForRollout,
}

impl Code {
    /// Whether an entry's status is this code.
    pub fn is(self, status: &str) -> bool {
        self.to_string() == status
    }

    /// Whether an entry's status is a failure of that one object. What hits many at once gets no Event on each.
    pub fn is_specific_to_object(status: &str) -> bool {
        use Code::*;
        let general = [CachedRetrievalFailed, ClusterNotReady, Pending, RemovalPaused, WaitingForRemoval];
        !status.is_empty() && !general.iter().any(|code| code.is(status)) && !Self::is_about_rollout(status)
    }

    /// Whether an entry's status says that a policy keeps the cluster at another version.
    pub fn is_about_rollout(status: &str) -> bool {
        !status.is_empty()
            && [Self::RolloutBlocked, Self::RolloutFailed, Self::WaitingForRollout].iter().any(|code| code.is(status))
    }
}

/// Why a whole object is not as it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    CheckClusters,
    ComputePlacementFailed,
    NamespaceNotFederated,
    // KubeFed had none of these.
    AmbiguousPlacement,
    FinalizerFailed,
    InvalidSpec,
    // Only Ready has these.
    Progressing,
    RolloutBlocked,
    RolloutFailed,
    Unhealthy,
    WaitingForRollout,
}

impl Reason {
    /// Whether a condition's reason is this one.
    pub fn is(self, reason: &str) -> bool {
        self.to_string() == reason
    }

    /// Whether a condition's reason only sums up the entries of the status.
    pub fn sums_up_entries(reason: &str) -> bool {
        [Self::CheckClusters, Self::Progressing, Self::Unhealthy].iter().any(|known| known.is(reason))
            || Self::is_about_rollout(reason)
    }

    /// Whether a condition's reason is one of those that the object's policy reports, once for all its objects.
    pub fn is_about_rollout(reason: &str) -> bool {
        [Self::RolloutBlocked, Self::RolloutFailed, Self::WaitingForRollout].iter().any(|known| known.is(reason))
    }
}

/// Why a config, type config, preference or DNS record is not Ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnreadyReason {
    CRDFailed,
    Conflict,
    Deleting,
    DomainNotFound,
    InvalidSpec,
    LookupFailed,
    NoClusters,
    NoSelector,
    OutOfScope,
    ReplicasUnplaced,
    TargetNotFound,
    TargetNotPlaced,
    TypeNotEnabled,
    WatchFailed,
    WriteFailed,
}

/// A reason for programs, with a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem<C = Code> {
    pub code: C,
    pub message: String,
}

impl<C> Problem<C> {
    pub fn new(code: C, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

impl Problem<UnreadyReason> {
    pub fn condition(&self) -> Condition {
        Condition::new(READY, false, format!("{:?}", self.code), &self.message)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
