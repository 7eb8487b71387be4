//! Makes revisions of the objects that a policy selects.
//!
//! An edit, a new object and a deletion make a new revision. An object that is only selected, or no longer is, changes
//! nothing in any cluster. So it is added to every revision, or taken out of every one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::references::{References, mounted};
use crate::api::federated::{Federated, FederatedSpec};
use crate::api::revision::{Entry, Index, Outcome, Record, Revision, Rollback};
use crate::api::type_config::TypeSpec;
use crate::api::{Digest, Uid, kind};

/// How many changes a revision's summary names.
const NAMED_CHANGES: usize = 5;

pub struct Selected<'a> {
    pub types: &'a TypeSpec,
    pub object: &'a Federated,
    pub has_copies: bool,
}

pub struct Selection<'a> {
    pub policy: &'a str,
    pub objects: Vec<Selected<'a>>,
    /// The names of the types whose objects are known. Revisions keep what they have of the others.
    pub listed_types: BTreeSet<String>,
}

impl Selection<'_> {
    /// Names an object whose spec is in no revision because it is invalid.
    pub fn invalid_object(&self) -> Option<String> {
        self.objects.iter().filter(|it| !it.object.meta.is_deleting()).find_map(|Selected { types, object, .. }| {
            Some(format!("{} {} is invalid: {}", types.federated.name, object.meta.name, object.spec.as_ref().err()?))
        })
    }
}

impl Selected<'_> {
    /// `None` if it is invalid or is being deleted.
    fn spec(&self) -> Option<&FederatedSpec> {
        let is_wanted = !self.object.meta.is_deleting() && self.types.target_key(&self.object.meta.key()).is_some();
        self.object.spec.as_ref().ok().filter(|_| is_wanted)
    }

    /// Whether its present spec went to the clusters before this policy had a say.
    fn predates(&self, policy: &str) -> bool {
        let Federated { meta, status, .. } = self.object;
        let was_never_edited = meta.generation == 1 && status.rollout_policy.as_ref().is_none_or(|it| it == policy);
        self.object.is_propagated() || self.has_copies && was_never_edited
    }

    fn entry(&self, spec: &FederatedSpec) -> Entry {
        let (target, meta) = (&self.types.target, &self.object.meta);
        let template: Value = serde_json::from_str(&spec.template).unwrap_or_default();
        let retention = template.pointer("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted");
        let rollback = match () {
            () if self.types.is_job() || self.types.is_storage() => Rollback::Never,
            () if target.is(&kind::SECRET) => Rollback::OnRequest,
            () if self.types.has_contents() || retention.is_some_and(|it| it == "Delete") => Rollback::WithoutDeleting,
            () => Rollback::Fully,
        };
        let is_config = target.is(&kind::CONFIG_MAP) || target.is(&kind::SECRET);
        let restarts = !self.types.is_job() && template.pointer("/spec/template/spec/containers").is_some();
        Entry {
            type_name: target.qualified(),
            name: meta.name.clone(),
            spec: spec.digest(),
            rollback,
            is_new: !self.has_copies,
            data: is_config.then(|| data_digest(&meta.uid, &template, spec)),
            reads: if restarts { reads(&template, spec) } else { References::new() },
            config_digest: self.object.status.config_digest,
        }
    }
}

/// With the UID, so that whoever sees a pod cannot test guesses at a Secret.
fn data_digest(uid: &Uid, template: &Value, spec: &FederatedSpec) -> Digest {
    let edits = spec.overrides.iter().flat_map(|entry| entry.edits.iter().map(move |edit| (&entry.target, edit)));
    let edits = edits.filter(|(_, edit)| !edit.path.starts_with("/metadata"));
    let edits: Vec<_> = edits.map(|(target, edit)| (target.to_string(), edit.op, &edit.path, &edit.value)).collect();
    Digest::of(&(uid, ["data", "binaryData", "stringData"].map(|field| template.get(field)), edits))
}

fn reads(template: &Value, spec: &FederatedSpec) -> References {
    let mut found = mounted(template);
    for edit in spec.overrides.iter().flat_map(|entry| &entry.edits) {
        // An override may replace only the name in a reference.
        let in_place = edit.path.rsplit('/').take(2).fold(edit.value.clone(), |value, field| json!({field: value}));
        found.extend(mounted(&in_place));
    }
    found.retain(|(type_name, _)| *type_name != kind::CLAIM.plural);
    found
}

/// Brings every revision in line with which objects are selected.
pub fn amend(record: &mut Record, selection: &Selection) {
    let is_adopted =
        |it: &&Selected| record.newest_entry(&it.object.meta.uid).is_none() && it.predates(selection.policy);
    let adopt = |it: &Selected| Some((it.object.meta.uid.clone(), Entry { is_new: false, ..it.entry(it.spec()?) }));
    let adopted: Index = selection.objects.iter().filter(is_adopted).filter_map(adopt).collect();
    let selected: BTreeSet<_> = selection.objects.iter().map(|it| &it.object.meta.uid).collect();
    let stays =
        |(uid, entry): &(&Uid, &Entry)| selected.contains(uid) || !selection.listed_types.contains(&entry.type_name);
    let mut has_changed = false;
    for revision in &mut record.revisions {
        if !adopted.is_empty() || !revision.objects.iter().all(|pair| stays(&pair)) {
            let objects = revision.objects.iter().filter(stays).chain(&adopted);
            revision.set_objects(objects.map(|(uid, entry)| (uid.clone(), entry.clone())).collect());
            has_changed = true;
        }
    }
    if has_changed {
        collect_specs(record, selection);
    }
}

/// Whether the object differs from what the latest revision has of it. An invalid spec is no edit.
fn is_edited(record: &Record, selected: &Selected) -> bool {
    let entry = record.entry(record.latest(), &selected.object.meta.uid);
    match selected.spec() {
        Some(spec) => entry.is_none_or(|entry| entry.spec != spec.digest()),
        None => selected.object.meta.is_deleting() && entry.is_some(),
    }
}

pub fn has_edits(record: &Record, selection: &Selection) -> bool {
    selection.objects.iter().any(|selected| is_edited(record, selected))
}

/// Adds a revision with the objects as they now are.
pub fn add(record: &mut Record, selection: &Selection, history_limit: usize, now: Timestamp) {
    let objects_of = |number| record.revision(number).map(|it| Arc::clone(&it.objects)).unwrap_or_default();
    let (previous, stable) = (objects_of(record.latest()), objects_of(record.stable.revision));
    let (mut objects, mut changes) = (Index::clone(&previous), Vec::new());
    for selected in selection.objects.iter().filter(|selected| is_edited(record, selected)) {
        let meta = &selected.object.meta;
        let verb = match (selected.spec().map(|spec| selected.entry(spec)), objects.remove(&meta.uid)) {
            (Some(entry), Some(Entry { is_new, config_digest, .. })) => {
                objects.insert(meta.uid.clone(), Entry { is_new, config_digest, ..entry });
                "edited"
            }
            (Some(entry), None) => {
                objects.insert(meta.uid.clone(), entry);
                "added"
            }
            (None, _) => "deleted",
        };
        changes.push(format!("{} {} {verb}", selected.types.target.name, meta.name));
    }
    restart_readers(&mut objects, &previous, &stable);

    let others = changes.split_off(NAMED_CHANGES.min(changes.len())).len();
    changes.extend((others > 0).then(|| format!("{others} more")));
    if let Some(unfinished) = record.revisions.last_mut().filter(|it| it.outcome == Outcome::Progressing) {
        unfinished.outcome = Outcome::Superseded;
    }
    record.revisions.push(Revision {
        number: record.latest().saturating_add(1),
        time: now,
        outcome: Outcome::Progressing,
        changes: changes.join(", "),
        failure: None,
        index: Digest::of(&objects),
        objects: Arc::new(objects),
    });
    record.restart();
    drop_old_revisions(record, history_limit);
    collect_specs(record, selection);
}

/// Gives a new digest to each workload whose ConfigMaps or Secrets have changed.
fn restart_readers(objects: &mut Index, previous: &Index, stable: &Index) {
    type Data = BTreeMap<(String, String), Digest>;
    let data_of = |index: &Index| -> Data {
        index.values().filter_map(|it| Some(((it.type_name.clone(), it.name.clone()), it.data?))).collect()
    };
    let (now, before, stable_data) = (data_of(objects), data_of(previous), data_of(stable));
    for (uid, entry) in objects.iter_mut().filter(|(uid, entry)| previous.contains_key(uid) || !entry.is_new) {
        let changed: Vec<_> = entry.reads.iter().filter(|it| now.get(it) != before.get(it)).collect();
        if changed.is_empty() {
            continue;
        }
        // Taking an edit back restarts no pod that never had it. A rollback may have left pods with a newer Secret.
        let is_taken_back = entry.reads.iter().all(|it| now.get(it) == stable_data.get(it))
            && changed.iter().all(|(type_name, _)| *type_name != kind::SECRET.plural);
        entry.config_digest = match stable.get(uid).filter(|_| is_taken_back) {
            Some(stable) => stable.config_digest,
            // With the digest before, so that a return to earlier data is a change too.
            None => Some(Digest::of(&(entry.config_digest, Vec::from_iter(entry.reads.iter().map(|it| now.get(it)))))),
        };
    }
}

/// A revision that some cluster follows is kept beyond the limit.
fn drop_old_revisions(record: &mut Record, limit: usize) {
    let positions = record.positions.values().chain([&record.stable]);
    let followed: BTreeSet<_> = positions.flat_map(|it| [it.revision, it.newest, it.secrets]).collect();
    let (latest, mut excess) = (record.latest(), record.revisions.len().saturating_sub(limit));
    record.revisions.retain(|revision| {
        let is_dropped = excess > 0 && revision.number != latest && !followed.contains(&revision.number);
        excess -= usize::from(is_dropped);
        !is_dropped
    });
}

fn collect_specs(record: &mut Record, selection: &Selection) {
    let present = selection.objects.iter().filter_map(Selected::spec).map(|spec| (spec.digest(), spec));
    let known: BTreeMap<_, _> = record.specs.iter().map(|(digest, spec)| (*digest, spec)).chain(present).collect();
    let used = record.revisions.iter().flat_map(|revision| revision.objects.values().map(|entry| entry.spec));
    let used: BTreeSet<_> = used.collect();
    record.specs = Arc::new(used.into_iter().filter_map(|it| Some((it, (*known.get(&it)?).clone()))).collect());
}

/// Whether the record of a deleted policy must stay: its revision failed, and nothing that it changed has been edited.
pub fn outlives_policy(record: &Record, selection: &Selection) -> bool {
    let spec_in = |revision, uid| record.entry(revision, uid).map(|entry| entry.spec);
    let is_changed = |uid| spec_in(record.latest(), uid) != spec_in(record.stable.revision, uid);
    let changed: Vec<_> = selection.objects.iter().filter(|it| is_changed(&it.object.meta.uid)).collect();
    let mut entries = record.revisions.iter().flat_map(|revision| revision.objects.iter());
    let has_unlisted =
        entries.any(|(uid, entry)| !selection.listed_types.contains(&entry.type_name) && is_changed(uid));
    record.has_failed() && (has_unlisted || !changed.is_empty()) && !changed.iter().any(|it| is_edited(record, it))
}
