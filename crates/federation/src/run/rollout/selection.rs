//! What the caches show of one policy's objects and their copies.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::federated::{Federated, FederatedSpec};
use crate::api::revision::{Entry, Record};
use crate::api::rollout::RolloutPolicy;
use crate::api::{Digest, Key, Uid};
use crate::plan::SyncState;
use crate::plan::outcome::verdict;
use crate::plan::revision::{Selected, Selection};
use crate::plan::rollout::Verdict;
use crate::plan::staging::{PolicyView, can_be_staged};
use crate::run::context::{Connection, Context, Fleet, Member, TypeState};

/// The federated objects of one namespace.
pub struct NamespaceObjects {
    pub fleet: Arc<Fleet>,
    listed: Vec<(Arc<TypeState>, Vec<Arc<Federated>>)>,
    /// The names of the types that cannot be listed.
    unlisted: Vec<String>,
}

impl NamespaceObjects {
    /// `None` while some type is being listed for the first time.
    pub fn read(context: &Context, namespace: &str) -> Option<Self> {
        let (fleet, types) = (context.fleet(), context.propagated_types());
        if !fleet.is_listed || types.is_empty() {
            return None;
        }
        let mut objects = Self { fleet, listed: Vec::new(), unlisted: Vec::new() };
        for state in types.into_iter().filter(|state| state.spec.federated.is_namespaced()) {
            match state.objects.sync_state() {
                SyncState::Starting => return None,
                SyncState::Failed(_) => objects.unlisted.push(state.spec.target.qualified()),
                SyncState::Live => {
                    let own =
                        state.objects.keys_in(namespace).iter().filter_map(|key| state.objects.get(key)).collect();
                    objects.listed.push((state, own));
                }
            }
        }
        Some(objects)
    }

    fn all(&self) -> impl Iterator<Item = (&TypeState, &Arc<Federated>)> {
        self.listed.iter().flat_map(|(state, objects)| objects.iter().map(move |object| (&**state, object)))
    }

    pub fn specs(&self) -> BTreeMap<Digest, FederatedSpec> {
        self.all()
            .filter_map(|(_, object)| object.spec.as_ref().ok())
            .map(|spec| (spec.digest(), spec.clone()))
            .collect()
    }

    /// For `status.observedObjects`.
    pub fn digests(&self, policy: &RolloutPolicy) -> BTreeMap<String, Digest> {
        let digest = |(state, objects): &(Arc<TypeState>, Vec<Arc<Federated>>)| {
            Some((state.spec.target.qualified(), policy.digest_of(objects.iter().map(|object| &object.meta))?))
        };
        self.listed.iter().filter_map(digest).collect()
    }

    /// Without a policy, the objects that its record has.
    pub fn selection<'a>(&'a self, view: &PolicyView, key: &'a Key, record: &Record) -> Selection<'a> {
        let is_own = |state: &TypeState, object: &Federated| match view.policy(key) {
            _ if !can_be_staged(object, state.deletion(object)) => false,
            Some(_) => view.owner(object).as_ref() == Some(key),
            None => record.newest_entry(&object.meta.uid).is_some(),
        };
        let selected = |(state, object): (&'a TypeState, &'a Arc<Federated>)| {
            let has_copies = !object.status.applied.is_empty()
                || self.fleet.members.iter().any(|member| {
                    object.status.records_copy_in(&member.name) || state.observe(member, object).copy().is_some()
                });
            Selected { types: &state.spec, object, has_copies }
        };
        Selection {
            policy: key.name(),
            objects: self.all().filter(|(state, object)| is_own(state, object)).map(selected).collect(),
            listed_types: self.listed.iter().map(|(state, _)| state.spec.target.qualified()).collect(),
        }
    }

    /// The worst of the verdicts on the record's objects in that member.
    pub fn verdict(&self, context: &Context, record: &Record, member: &Member) -> Verdict {
        // A type that is disabled, or whose config is invalid, is not even among the unlisted.
        let is_listed = |name: &String| self.listed.iter().any(|(state, _)| state.spec.target.qualified() == *name);
        let revisions = [record.latest(), record.stable.revision].into_iter().filter_map(|it| record.revision(it));
        let is_unseen = |(uid, entry): &(&Uid, &Entry)| {
            self.unlisted.contains(&entry.type_name) || (record.changes(uid) && !is_listed(&entry.type_name))
        };
        if let Some((_, entry)) = revisions.flat_map(|revision| revision.objects.iter()).find(is_unseen) {
            return Verdict::Blocked(format!(
                "{} cannot be watched on the host: see its FederatedTypeConfig",
                entry.type_name
            ));
        }
        let mut worst = Verdict::Healthy;
        for (state, object) in self.all().filter(|(_, object)| record.newest_entry(&object.meta.uid).is_some()) {
            let found = context.with_input(state, object, |input| {
                let target = context.cluster_input(state, input, member, state.observe(member, object));
                verdict(input, &target, context.settings.adopts)
            });
            if std::mem::discriminant(&found) != std::mem::discriminant(&worst) {
                worst = worst.max(found);
            }
        }
        worst
    }

    /// For a member that is yet to get the revision. One that is down matters only if it has or gets a copy.
    pub fn obstacle(&self, context: &Context, record: &Record, member: &Member) -> Option<Verdict> {
        let Connection::Down(error) = &member.health.connection else { return None };
        let mut objects = self.all().filter(|(_, object)| record.newest_entry(&object.meta.uid).is_some());
        let is_involved = objects.any(|(state, object)| {
            object.status.records_copy_in(&member.name)
                || context.with_input(state, object, |input| input.is_placed_by_host(member.cluster()))
        });
        is_involved.then(|| Verdict::Blocked(error.message().to_string()))
    }
}
