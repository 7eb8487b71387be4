//! Which policy an object falls under, and which of its versions each cluster is to have.

use std::sync::Arc;

use super::placement::{Cluster, Deletion};
use crate::api::federated::{Federated, FederatedSpec};
use crate::api::revision::{Entry, Record, Rollback};
use crate::api::rollout::RolloutPolicy;
use crate::api::status::{Code, Problem};
use crate::api::{Digest, Key, kind};

/// The record of one policy, as far as it has been read.
#[derive(Clone)]
pub enum Stored {
    Loading,
    Unreadable,
    Loaded(Arc<Record>),
}

/// What is known of one namespace's policies.
#[derive(Default)]
pub struct PolicyView {
    /// Until the policies and the names of the records have been listed, or that has failed.
    pub is_starting: bool,
    pub has_failed: bool,
    /// In the order of their names.
    pub policies: Vec<Arc<RolloutPolicy>>,
    pub records: Vec<(Key, Stored)>,
}

#[derive(Clone)]
pub enum Staging {
    None,
    Starting,
    /// The policy of that name or its record cannot be read, so nothing changes.
    Unknown(String),
    Staged(Staged),
}

#[derive(Clone)]
pub struct Staged {
    pub policy: Key,
    pub state: PolicyState,
    pub record: Arc<Record>,
    object: Arc<Federated>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PolicyState {
    Valid,
    Invalid,
    Deleted,
}

/// Of one object, for one cluster.
#[derive(Clone, Copy)]
pub enum Version<'a> {
    /// What the host has, which may be the object's deletion.
    Latest,
    Undecided,
    /// The cluster's revision says nothing of the object, so whatever is there stays.
    Unrecorded,
    /// It came with a revision that was rolled back.
    Removed,
    Recorded(&'a FederatedSpec, &'a Entry),
}

/// Whether stages bear on the object. They do not delay a deletion that leaves the copies, or that takes the policy too.
pub fn can_be_staged(object: &Federated, deletion: Deletion) -> bool {
    let removes_copies = object.has_sync_finalizer() && !object.orphans();
    let is_alone = matches!(deletion, Deletion::Unchecked | Deletion::Alone);
    !object.meta.namespace.is_empty() && (!object.meta.is_deleting() || removes_copies && is_alone)
}

impl PolicyView {
    pub fn policy(&self, key: &Key) -> Option<&RolloutPolicy> {
        self.policies.iter().find(|policy| policy.meta.name == key.name()).map(AsRef::as_ref)
    }

    /// An object stays with the policy that has it while that selects it, or has an edit of it to finish. Otherwise the
    /// first that selects it gets it.
    pub fn owner(&self, object: &Federated) -> Option<Key> {
        let keeps = |(key, stored): &&(Key, Stored)| match (stored, self.policy(key)) {
            (Stored::Loaded(record), Some(policy)) => {
                policy.selects(&object.meta) && record.newest_entry(&object.meta.uid).is_some()
                    || is_unfinished(record, object)
            }
            (Stored::Loaded(record), None) => record.has_failed() && is_unfinished(record, object),
            (_, policy) => {
                object.status.rollout_policy.as_deref() == Some(key.name())
                    && policy.is_none_or(|policy| policy.selects(&object.meta))
            }
        };
        let first = || self.policies.iter().find(|policy| policy.selects(&object.meta)).map(|policy| policy.meta.key());
        self.records.iter().find(keeps).map(|(key, _)| key.clone()).or_else(first)
    }

    pub fn staging(&self, object: &Arc<Federated>, deletion: Deletion) -> Staging {
        if !can_be_staged(object, deletion) {
            return Staging::None;
        }
        if self.is_starting || self.records.iter().any(|(_, stored)| matches!(stored, Stored::Loading)) {
            return Staging::Starting;
        }
        let owner = self.owner(object);
        if self.has_failed {
            // An account that may not read policies goes on in the namespaces that never had one.
            let name = owner.map(|key| key.name().to_owned()).or_else(|| object.status.rollout_policy.clone());
            let name = name.or_else(|| self.records.first().map(|(key, _)| key.name().to_owned()));
            return name.map_or(Staging::None, Staging::Unknown);
        }
        let Some(policy) = owner else { return Staging::None };
        match self.records.iter().find(|(key, _)| *key == policy) {
            Some((_, Stored::Loaded(record))) => {
                let state = match self.policy(&policy).map(RolloutPolicy::strategy) {
                    Some(Ok(_)) => PolicyState::Valid,
                    Some(Err(_)) => PolicyState::Invalid,
                    None => PolicyState::Deleted,
                };
                Staging::Staged(Staged { policy, state, record: Arc::clone(record), object: Arc::clone(object) })
            }
            Some(_) => Staging::Unknown(policy.name().to_owned()),
            None => Staging::Starting,
        }
    }
}

/// What a revision wants of an object.
fn content(entry: Option<&Entry>) -> Option<(Digest, Option<Digest>)> {
    entry.map(|entry| (entry.spec, entry.config_digest))
}

/// Whether the host has the object as the latest revision does. An invalid spec is no edit.
fn is_as_in_latest(record: &Record, object: &Federated) -> bool {
    match record.entry(record.latest(), &object.meta.uid) {
        Some(_) if object.meta.is_deleting() => false,
        Some(entry) => object.spec.as_ref().map_or(true, |spec| spec.digest() == entry.spec),
        None => object.meta.is_deleting(),
    }
}

/// Whether what the host has of the object is in a revision that is under way or has failed.
fn is_unfinished(record: &Record, object: &Federated) -> bool {
    record.changes(&object.meta.uid) && is_as_in_latest(record, object)
}

impl Staging {
    pub fn version(&self, cluster: Cluster) -> Version<'_> {
        match self {
            Self::None => Version::Latest,
            Self::Starting => Version::Undecided,
            Self::Unknown(_) => Version::Unrecorded,
            Self::Staged(staged) => staged.version(cluster),
        }
    }

    /// Whether the cluster is to have another version than the host's.
    pub fn is_behind(&self, object: &Federated, cluster: Cluster) -> bool {
        match (self, self.version(cluster)) {
            (Self::Staged(Staged { record, .. }), Version::Recorded(_, entry)) => {
                !is_as_in_latest(record, object)
                    || content(Some(entry)) != content(record.entry(record.latest(), &object.meta.uid))
            }
            (Self::Staged(Staged { record, .. }), Version::Unrecorded) => {
                record.newest_entry(&object.meta.uid).is_some() || !object.is_propagated()
            }
            (_, Version::Unrecorded) => !object.is_propagated(),
            (_, version) => matches!(version, Version::Removed),
        }
    }

    /// The annotation for the pod template of the copy in that cluster.
    pub fn config_digest(&self, object: &Federated, cluster: Cluster) -> Option<Digest> {
        let (Self::Staged(Staged { record, .. }), Version::Recorded(_, entry)) = (self, self.version(cluster)) else {
            return object.status.config_digest;
        };
        let reads_secret = entry.reads.iter().any(|(type_name, _)| *type_name == kind::SECRET.plural);
        let position = record.position(cluster.name);
        if reads_secret && position.has_late_secrets {
            return Some(Digest::of(&(entry.config_digest, position.newest)));
        }
        entry.config_digest
    }

    pub fn is_rolled_back(&self, cluster: &str) -> bool {
        matches!(self, Self::Staged(staged) if staged.record.position(cluster).is_rolled_back())
    }

    /// A deleted object stays on the host until a revision has its deletion, and while a rollback could undo that.
    pub fn keeps_deleted_object(&self) -> bool {
        match self {
            Self::None => false,
            Self::Starting | Self::Unknown(_) => true,
            Self::Staged(Staged { record, object, .. }) => {
                [record.stable.revision, record.latest()].iter().any(|it| record.entry(*it, &object.meta.uid).is_some())
                    || record.has_yet_to_adopt(&object.meta.uid)
            }
        }
    }

    /// Whether the revision that is being judged has changed the object.
    pub fn changes_object(&self) -> bool {
        matches!(self, Self::Staged(Staged { record, object, .. }) if record.changes(&object.meta.uid))
    }

    /// For the object's status: the name of its policy, and the digest that its pods keep if the policy goes.
    pub fn marks(&self, object: &Federated) -> (Option<String>, Option<Digest>) {
        let (policy, digest) = (&object.status.rollout_policy, object.status.config_digest);
        match self {
            Self::None => (None, digest),
            Self::Starting => (policy.clone(), digest),
            Self::Unknown(name) => (Some(name.clone()), digest),
            Self::Staged(Staged { policy, record, .. }) => {
                let newest = record.newest_entry(&object.meta.uid);
                (Some(policy.name().to_owned()), newest.map_or(digest, |entry| entry.config_digest))
            }
        }
    }

    /// What the status says of a cluster that is behind.
    pub fn explanation(&self) -> Option<Problem> {
        let blocked = |name: &str, what: &str| {
            let message = format!("edits are held back while the RolloutPolicy {name} {what}: see its status");
            Some(Problem::new(Code::RolloutBlocked, message))
        };
        let Staged { policy, state, record, object } = match self {
            Self::None | Self::Starting => return None,
            Self::Unknown(name) => return blocked(name, "or its revisions cannot be read"),
            Self::Staged(staged) => staged,
        };
        let (name, revision) = (policy.name(), record.latest());
        let see = format!("see `stanchion fed rollout status {name} -n {}`", policy.namespace());
        let failed = format!("revision {revision} of the RolloutPolicy {name} failed");
        Some(match state {
            PolicyState::Invalid => return blocked(name, "is invalid"),
            PolicyState::Deleted => Problem::new(
                Code::RolloutFailed,
                format!("{failed}: edit what it changed, or create that policy again and retry it"),
            ),
            PolicyState::Valid if record.has_failed() && is_as_in_latest(record, object) => {
                Problem::new(Code::RolloutFailed, format!("{failed}: {see}"))
            }
            PolicyState::Valid => Problem::new(Code::WaitingForRollout, format!("it waits for its stage: {see}")),
        })
    }
}

impl Staged {
    fn version(&self, cluster: Cluster) -> Version<'_> {
        let (record, meta) = (&self.record, &self.object.meta);
        let (position, rollback) =
            (record.position(cluster.name), record.newest_entry(&meta.uid).map(|it| it.rollback));
        let recorded = |revision| {
            let entry = record.entry(revision, &meta.uid)?;
            Some((record.specs.get(&entry.spec)?, entry))
        };
        let is_placed = |(spec, _): &(&FederatedSpec, &Entry)| spec.placement.includes(cluster);
        let (followed, newest) = (recorded(position.revision), recorded(position.newest));
        let chosen = match rollback {
            Some(Rollback::Never) => newest,
            Some(Rollback::OnRequest) => recorded(position.secrets),
            Some(Rollback::WithoutDeleting) => followed.filter(is_placed).or(newest.filter(is_placed)).or(followed),
            Some(Rollback::Fully) | None => followed,
        };
        let has_deletion = position.newest == record.latest() && record.entry(record.latest(), &meta.uid).is_none();
        match (chosen, newest) {
            (Some((spec, entry)), _) => Version::Recorded(spec, entry),
            _ if meta.is_deleting() && !has_deletion && record.has_yet_to_adopt(&meta.uid) => Version::Unrecorded,
            _ if meta.is_deleting() => Version::Latest,
            (_, Some((_, entry))) if entry.is_new && rollback != Some(Rollback::WithoutDeleting) => Version::Removed,
            _ => Version::Unrecorded,
        }
    }
}
