//! Decides which deletions of copies go ahead, and which wait for `fed confirm`.
//!
//! No copy is deleted without a [`Verdict`] from [`review`], whatever the reason for its removal. A deletion is paused:
//!
//! 1. if it would delete a claim or a volume;
//! 2. if one change, to a namespace or to a cluster's labels, makes more than the limit due. None of them goes;
//! 3. if it would bring the deletions in its namespace or its cluster over the limit within [`WINDOW`]. That stops a
//!    loop of deletes or edits, whose first steps cannot be told from single ones. One object alone never counts as a
//!    loop, however many clusters it is in.
//!
//! A pause lasts until it is confirmed or the change is undone. A restart loses nothing: the recent removals are
//! stored before they are made, and the pauses are in the objects' statuses.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::copy::{Observation, Origin};
use super::placement::{DesiredState, PlanInput};
use crate::api::state::{Cause, CopyId, RecentRemoval};
use crate::api::status::Entry;
use crate::api::type_config::TypeSpec;

pub const WINDOW: SignedDuration = SignedDuration::from_mins(10);

/// A copy that is due to be deleted.
#[derive(Clone, Debug)]
pub struct Removal {
    pub copy: CopyId,
    /// Empty for an object outside namespaces.
    pub namespace: String,
    /// The changes outside the object that made it due.
    pub causes: Vec<Cause>,
    pub deletes_data: bool,
    pub is_reachable: bool,
    /// The pause that the object's status shows.
    pub reported: Option<Cause>,
}

impl Removal {
    /// `None` if the cluster has no copy that we would delete.
    pub fn of(input: &PlanInput, cluster: &str, observation: &Observation, causes: Vec<Cause>) -> Option<Self> {
        let (meta, status) = (&input.object.meta, &input.object.status);
        let is_deletable = match observation {
            Observation::Known(copy) => {
                copy.as_ref().is_some_and(|copy| copy.origin == Origin::Created && !copy.terminating)
            }
            Observation::Starting | Observation::Failed(_) => status.records_copy_in(cluster),
        };
        is_deletable.then(|| Self {
            copy: CopyId { object: meta.uid.clone(), cluster: cluster.to_owned() },
            namespace: meta.namespace.clone(),
            causes,
            deletes_data: deletes_data(input.types, observation),
            is_reachable: !matches!(observation, Observation::Failed(_)),
            reported: status.entry(cluster).and_then(Entry::paused_by),
        })
    }

    /// The desired state under that verdict. `None` if the removal needs a new review.
    pub fn under(&self, verdict: Option<&Verdict>) -> Option<DesiredState> {
        match verdict? {
            Verdict::Paused(cause) => Some(DesiredState::Paused(cause.clone())),
            Verdict::Allowed if self.deletes_data => None,
            Verdict::Allowed | Verdict::Confirmed(_) => Some(DesiredState::Absent(self.causes.clone())),
        }
    }

    fn in_namespace(&self) -> Option<Cause> {
        (!self.namespace.is_empty()).then(|| Cause::Namespace(self.namespace.clone()))
    }

    fn in_cluster(&self) -> Cause {
        Cause::Cluster(self.copy.cluster.clone())
    }
}

pub fn deletes_data(types: &TypeSpec, observation: &Observation) -> bool {
    types.is_storage() || observation.copy().is_some_and(|copy| copy.deletes_claims)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Confirmed(Cause),
    Paused(Cause),
}

pub struct GuardInput<'a> {
    /// Every removal that is due, in all types and clusters.
    pub due: &'a [Removal],
    /// False while some type's objects cannot be listed, which would make the count for one change too low.
    pub is_complete: bool,
    /// See [`crate::api::state::State::confirmations`].
    pub confirmations: &'a BTreeMap<Cause, String>,
    /// Some deletions are not in `due` yet. A new confirmation waits for them, since it may be meant for them.
    pub awaits_more: bool,
    pub limit: usize,
    pub now: Timestamp,
}

/// The result of one review, and the start of the next.
#[derive(Clone, Debug, Default)]
pub struct GuardState {
    pub verdicts: BTreeMap<CopyId, Verdict>,
    /// Must be stored before the verdicts are used.
    pub recent: Vec<RecentRemoval>,
    /// Confirmations that have had their effect, and are to be taken out of the ConfigMap.
    pub spent: Vec<Cause>,
    /// The confirmations that have been applied, and when.
    applied: BTreeMap<Cause, (String, Timestamp)>,
    /// When rule 3 last paused a removal there. A loop that goes on stays paused after its first steps have aged.
    loops: BTreeMap<Cause, Timestamp>,
}

impl GuardState {
    /// After a restart.
    pub fn resume(recent: Vec<RecentRemoval>) -> Self {
        Self { recent, ..Self::default() }
    }

    /// Whether `recent` must be stored. A removal that has only aged needs no write.
    pub fn has_new_removals(&self, previous: &Self) -> bool {
        self.recent.last().is_some_and(|latest| !previous.recent.contains(latest))
    }

    /// How many copies wait for each confirmation.
    pub fn paused(&self) -> BTreeMap<Cause, usize> {
        let mut counts = BTreeMap::new();
        for verdict in self.verdicts.values() {
            if let Verdict::Paused(cause) = verdict {
                *counts.entry(cause.clone()).or_default() += 1;
            }
        }
        counts
    }
}

pub fn review(input: &GuardInput, previous: &GuardState) -> GuardState {
    let is_recent = |time: &Timestamp| input.now.duration_since(*time) < WINDOW;
    let mut state = GuardState { verdicts: BTreeMap::new(), spent: Vec::new(), ..previous.clone() };
    state.recent.retain(|removal| is_recent(&removal.time));
    state.applied.retain(|cause, (stamp, _)| input.confirmations.get(cause) == Some(stamp));

    let mut open = Vec::new();
    for removal in input.due {
        match standing_verdict(removal, previous.verdicts.get(&removal.copy)) {
            Some(verdict) => drop(state.verdicts.insert(removal.copy.clone(), verdict)),
            None if input.is_complete || removal.causes.is_empty() => open.push(removal),
            None => {}
        }
    }
    let paused = state.paused();
    state.loops.retain(|cause, time| is_recent(time) && paused.contains_key(cause));

    state.pause_large_changes(input, &mut open);
    // A removal that was stored before a restart has been counted.
    let stored: BTreeSet<_> = state.recent.iter().map(|removal| removal.copy.clone()).collect();
    let counted = open.extract_if(.., |removal| stored.contains(&removal.copy));
    state.verdicts.extend(counted.map(|removal| (removal.copy.clone(), Verdict::Allowed)));
    state.pause_loops(input, &mut open, Removal::in_namespace);
    state.pause_loops(input, &mut open, |removal| Some(removal.in_cluster()));
    for Removal { copy, namespace, .. } in open {
        state.verdicts.insert(copy.clone(), Verdict::Allowed);
        state.recent.push(RecentRemoval { copy: copy.clone(), namespace: namespace.clone(), time: input.now });
    }

    for (cause, stamp) in input.confirmations.iter().filter(|_| !input.awaits_more) {
        state.apply_confirmation(input, cause, stamp);
    }
    state
}

/// The verdict that needs no counting.
fn standing_verdict(removal: &Removal, previous: Option<&Verdict>) -> Option<Verdict> {
    match (previous, &removal.reported) {
        (Some(Verdict::Confirmed(_) | Verdict::Paused(_)), _) => previous.cloned(),
        (Some(Verdict::Allowed), _) if !removal.deletes_data => Some(Verdict::Allowed),
        (_, Some(cause)) => Some(Verdict::Paused(cause.clone())),
        _ if removal.deletes_data => {
            let cause = removal.causes.first().cloned().or(removal.in_namespace());
            Some(Verdict::Paused(cause.unwrap_or_else(|| removal.in_cluster())))
        }
        _ => None,
    }
}

fn is_in(removal: &RecentRemoval, cause: &Cause) -> bool {
    match cause {
        Cause::Namespace(name) => removal.namespace == *name,
        Cause::Cluster(name) => removal.copy.cluster == *name,
    }
}

impl GuardState {
    /// Rule 2.
    fn pause_large_changes(&mut self, input: &GuardInput, open: &mut Vec<&Removal>) {
        let is_waiting = |it: &&Removal| matches!(self.verdicts.get(&it.copy), None | Some(Verdict::Paused(_)));
        let mut counts = BTreeMap::<&Cause, usize>::new();
        for cause in input.due.iter().filter(is_waiting).flat_map(|removal| &removal.causes) {
            *counts.entry(cause).or_default() += 1;
        }
        for removal in input.due {
            let is_large = |cause: &&Cause| counts.get(cause).is_some_and(|count| *count > input.limit);
            let Some(cause) = removal.causes.iter().find(is_large) else { continue };
            let takes_this_pause = match self.verdicts.get(&removal.copy) {
                None => input.is_complete,
                // Its earlier cause was undone just before this change.
                Some(Verdict::Paused(earlier)) => !removal.causes.contains(earlier),
                Some(Verdict::Allowed | Verdict::Confirmed(_)) => false,
            };
            if takes_this_pause {
                self.verdicts.insert(removal.copy.clone(), Verdict::Paused(cause.clone()));
            }
        }
        open.retain(|removal| !self.verdicts.contains_key(&removal.copy));
    }

    /// Rule 3, for the namespaces or for the clusters.
    fn pause_loops(&mut self, input: &GuardInput, open: &mut Vec<&Removal>, scope: fn(&Removal) -> Option<Cause>) {
        let mut groups = BTreeMap::<Cause, Vec<&CopyId>>::new();
        for (cause, removal) in open.iter().filter_map(|removal| Some((scope(removal)?, removal))) {
            groups.entry(cause).or_default().push(&removal.copy);
        }
        for (cause, new) in groups {
            let recent: Vec<_> = self.recent.iter().filter(|removal| is_in(removal, &cause)).collect();
            // A loop that its namespace has stopped does not make one delete elsewhere in the cluster a loop too.
            let is_stopped = |it: &RecentRemoval| self.loops.contains_key(&Cause::Namespace(it.namespace.clone()));
            let copies = recent.iter().filter(|it| !is_stopped(it)).map(|it| &it.copy).chain(new.iter().copied());
            let objects: BTreeSet<_> = copies.map(|copy| &copy.object).collect();
            if self.loops.contains_key(&cause) || objects.len() > 1 && recent.len() + new.len() > input.limit {
                self.verdicts.extend(new.into_iter().map(|copy| (copy.clone(), Verdict::Paused(cause.clone()))));
                self.loops.insert(cause, input.now);
            }
        }
        open.retain(|removal| !self.verdicts.contains_key(&removal.copy));
    }

    /// A confirmation covers what was paused when it was first seen, and nothing that comes later. It covers a claim or
    /// a volume only if its status shows the pause, so that the user can have known.
    fn apply_confirmation(&mut self, input: &GuardInput, cause: &Cause, stamp: &str) {
        let (paused, confirmed) = (Verdict::Paused(cause.clone()), Verdict::Confirmed(cause.clone()));
        if !self.applied.contains_key(cause) {
            self.applied.insert(cause.clone(), (stamp.to_owned(), input.now));
            for removal in input.due.iter().filter(|it| !it.deletes_data || it.reported.as_ref() == Some(cause)) {
                if let Some(verdict) = self.verdicts.get_mut(&removal.copy).filter(|verdict| **verdict == paused) {
                    *verdict = confirmed.clone();
                }
            }
            // What this review has allowed is still to be stored.
            self.recent.retain(|removal| !is_in(removal, cause) || removal.time == input.now);
            self.loops.remove(cause);
        }
        let is_recent = self.applied.get(cause).is_some_and(|(_, time)| input.now.duration_since(*time) < WINDOW);
        let is_in_use = input.due.iter().any(|it| it.is_reachable && self.verdicts.get(&it.copy) == Some(&confirmed));
        if !(is_recent && is_in_use) {
            self.spent.push(cause.clone());
        }
    }
}
