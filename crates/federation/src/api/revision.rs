//! What is stored of one RolloutPolicy: its revisions, and which of them each cluster is to have.
//!
//! All of it is in Secrets in our own namespace, where it outlives the policy and no tenant can read or change it. One
//! Secret has the [`Record`]. The others never change, and are named after the digest of what they hold: an [`Index`],
//! or one object's spec. So a revision adds only the specs that are new in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::federated::FederatedSpec;
use super::{Digest, Key, Uid};

pub const SECRET_PREFIX: &str = "stanchion-rollout-";

/// The name of the Secret with that policy's record, with which the names of its other Secrets begin.
pub fn record_name(policy: &Key) -> String {
    format!("{SECRET_PREFIX}{}", String::from(Digest::of(&policy.to_string())))
}

/// A spec can be larger than a Secret, and is then stored in several parts.
pub fn part_name(policy: &Key, salt: Digest, content: Digest, part: usize) -> String {
    format!("{}-{}-{part}", record_name(policy), salted(salt, content))
}

/// Names appear in audit logs and in messages, where a plain digest would let anybody test guesses at a Secret.
pub fn salted(salt: Digest, content: Digest) -> String {
    Digest::of(&(salt, content)).into()
}

/// The objects of one revision.
pub type Index = BTreeMap<Uid, Entry>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The name of its FederatedTypeConfig.
    pub type_name: String,
    pub name: String,
    pub spec: Digest,
    pub rollback: Rollback,
    /// It had no copy before the policy gave it one, and is in no complete revision. So a rollback may delete its copies.
    pub is_new: bool,
    /// Of a ConfigMap or a Secret: what pods can read of it.
    pub data: Option<Digest>,
    /// Of a workload: the ConfigMaps and Secrets that its pods read, by type and name.
    pub reads: BTreeSet<(String, String)>,
    /// Of a workload: the annotation for its pod template.
    pub config_digest: Option<Digest>,
}

/// What a rollback does with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rollback {
    Fully,
    /// A Namespace, or a StatefulSet whose claims go with it.
    WithoutDeleting,
    /// A Secret.
    OnRequest,
    /// A Job, which would run again, or a claim, which cannot shrink.
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub time: Timestamp,
    pub outcome: Outcome,
    pub changes: String,
    pub failure: Option<Failure>,
    /// Of `objects`, which are stored apart.
    pub index: Digest,
    #[serde(skip)]
    pub objects: Arc<Index>,
}

impl Revision {
    pub fn set_objects(&mut self, objects: Index) {
        (self.index, self.objects) = (Digest::of(&objects), Arc::new(objects));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Progressing,
    Complete,
    Superseded,
    Halted,
    RolledBack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// `None` after `fed rollout undo`.
    pub cluster: Option<String>,
    pub message: String,
}

/// The revisions that a cluster's copies follow. They differ only after a rollback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub revision: u64,
    /// The newest that the cluster has been given. What is not rolled back stays at it.
    pub newest: u64,
    pub secrets: u64,
    /// The Secrets were rolled back later than the pods, which must then restart once more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_late_secrets: bool,
}

impl Position {
    pub fn at(revision: u64) -> Self {
        Self { revision, newest: revision, secrets: revision, has_late_secrets: false }
    }

    pub fn is_rolled_back(self) -> bool {
        self.revision != self.newest
    }
}

/// How the latest revision has fared in one cluster since it was given it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trial {
    /// When its copies had been written, or refused.
    pub began: Option<Timestamp>,
    pub unhealthy_since: Option<Timestamp>,
    /// Not stored, since nobody watches the copies while no controller runs. A restart begins the soak again.
    #[serde(skip)]
    pub healthy_since: Option<Timestamp>,
    /// A copy or a pod has shown a failure, and so `healthy_since` is put off.
    pub was_failing: bool,
    pub has_passed: bool,
}

impl Trial {
    pub fn is_recovering(&self, now: Timestamp) -> bool {
        self.healthy_since.is_some_and(|since| since > now)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The oldest first.
    pub revisions: Vec<Revision>,
    /// The position of each cluster that `positions` does not have.
    pub stable: Position,
    pub positions: BTreeMap<String, Position>,
    pub trials: BTreeMap<String, Trial>,
    pub approved_stages: BTreeSet<usize>,
    /// Of the stages that those numbers stand for. See [`Strategy::layout`](super::rollout::Strategy::layout).
    pub layout: Option<Digest>,
    /// Random. See [`salted`].
    pub salt: Digest,
    pub skipped_clusters: BTreeSet<String>,
    /// The ID of the last request that was dealt with.
    pub request: String,
    #[serde(skip)]
    pub specs: Arc<BTreeMap<Digest, FederatedSpec>>,
}

impl Record {
    /// With an empty first revision, which every cluster has.
    pub fn new(now: Timestamp, salt: Digest) -> Self {
        let first = Revision {
            number: 1,
            time: now,
            outcome: Outcome::Complete,
            changes: "what the clusters had before the policy".into(),
            failure: None,
            index: Digest::of(&Index::new()),
            objects: Arc::default(),
        };
        Self {
            revisions: vec![first],
            stable: Position::at(1),
            positions: BTreeMap::new(),
            trials: BTreeMap::new(),
            approved_stages: BTreeSet::new(),
            layout: None,
            salt,
            skipped_clusters: BTreeSet::new(),
            request: String::new(),
            specs: Arc::default(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn latest(&self) -> u64 {
        self.revisions.last().map_or(0, |revision| revision.number)
    }

    /// Of the latest revision.
    pub fn outcome(&self) -> Outcome {
        self.revisions.last().map_or(Outcome::Complete, |revision| revision.outcome)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome(), Outcome::Halted | Outcome::RolledBack)
    }

    pub fn revision(&self, number: u64) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn entry(&self, revision: u64, object: &Uid) -> Option<&Entry> {
        self.revision(revision)?.objects.get(object)
    }

    /// From the newest revision that has the object.
    pub fn newest_entry(&self, object: &Uid) -> Option<&Entry> {
        self.revisions.iter().rev().find_map(|revision| revision.objects.get(object))
    }

    /// Whether the latest revision wants something else of the object than the stable one.
    pub fn changes(&self, object: &Uid) -> bool {
        let content = |revision| self.entry(revision, object).map(|entry| (entry.spec, entry.config_digest));
        content(self.latest()) != content(self.stable.revision)
    }

    /// Whether the object had copies before a revision recorded it, and no such revision is complete yet.
    pub fn has_yet_to_adopt(&self, object: &Uid) -> bool {
        let mut later = self.revisions.iter().filter(|revision| revision.number > self.stable.revision);
        self.entry(self.stable.revision, object).is_none()
            && later.any(|revision| revision.objects.get(object).is_some_and(|entry| !entry.is_new))
    }

    pub fn position(&self, cluster: &str) -> Position {
        self.positions.get(cluster).copied().unwrap_or(self.stable)
    }

    /// Makes the latest revision start at the first stage. Each cluster keeps what it has until its turn.
    pub fn restart(&mut self) {
        self.trials.clear();
        self.approved_stages.clear();
        self.skipped_clusters.clear();
    }
}
