//! The deployed and the desired version of every resource in the comparison.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::canonical::canonical;
use super::cascade::Link;
use super::changes::{self, Change};
use super::impact::{self, Verdict};
use super::rating::Difference;
use super::{StackPair, renames};
use crate::read::local_path;
use crate::report::Action;
use crate::resolve::{Resolved, Resource};
use crate::schema::Schema;
use crate::template::NESTED_STACK;
use crate::value::{Address, Symbol, Text, Value};

pub struct ResourcePair {
    /// The index of its stack.
    pub stack: usize,
    pub address: Address,
    pub renamed_from: Option<Text>,
    pub ambiguous: bool,
    /// Its references follow the renames, so that only other differences remain.
    pub old: Option<Resource>,
    pub new: Option<Resource>,
    pub schema: Schema,
    /// Whether it is a nested stack whose resources are compared one by one.
    pub is_followed: bool,
    pub changes: Vec<Change>,
    pub links: Vec<Link>,
    /// None if nothing happens to it.
    pub verdict: Option<Verdict>,
}

#[derive(Default)]
pub struct ResourcePairs {
    /// By stack, then by ID.
    pub all: Vec<ResourcePair>,
    indices: FxHashMap<Address, usize>,
    renames: FxHashMap<Address, (Text, bool)>,
}

impl ResourcePair {
    pub fn kind(&self) -> &str {
        self.new.as_ref().or(self.old.as_ref()).map_or("", |resource| &resource.kind)
    }

    /// The attributes before and after. Null where it does not exist.
    pub fn bodies(&self) -> (&Value, &Value) {
        let [old, new] = [&self.old, &self.new].map(|it| it.as_ref().map_or(&Value::Null, |resource| &resource.body));
        (old, new)
    }

    /// The key of the loop that makes it, or made it.
    pub fn origin(&self) -> Option<&Text> {
        self.new.iter().chain(&self.old).find_map(|resource| resource.origin.as_ref())
    }
}

impl ResourcePairs {
    pub fn new(pairs: &[StackPair<'_>]) -> Self {
        let mut resource_pairs = Self::default();
        for (pair, old, new) in pairs.iter().filter_map(|pair| Some((pair, pair.old?, pair.new?))) {
            for rename in renames::find(pair.key, &old.resources, &new.resources) {
                resource_pairs
                    .renames
                    .insert(Address { stack: pair.key.clone(), id: rename.from }, (rename.to, rename.ambiguous));
            }
        }
        for (index, pair) in pairs.iter().enumerate() {
            resource_pairs.add_stack(index, pair, pairs);
        }
        resource_pairs.indices = resource_pairs
            .all
            .iter()
            .zip(0..)
            .map(|(resource_pair, index)| (resource_pair.address.clone(), index))
            .collect();
        resource_pairs
    }

    pub fn index_of(&self, address: &Address) -> Option<usize> {
        self.indices.get(address).copied()
    }

    pub fn get(&self, address: &Address) -> Option<&ResourcePair> {
        self.all.get(self.index_of(address)?)
    }

    pub fn in_stack(&self, stack: usize) -> impl Iterator<Item = &ResourcePair> {
        let start = self.all.partition_point(|resource_pair| resource_pair.stack < stack);
        self.all.iter().skip(start).take_while(move |resource_pair| resource_pair.stack == stack)
    }

    /// A deployed value, with the new name for each renamed resource that it refers to.
    pub fn following_renames(&self, value: &Value) -> Value {
        self.readdressed(value, |address| Some(&self.renames.get(address)?.0))
    }

    /// Undoes [`Self::following_renames`].
    pub fn as_deployed(&self, value: &Value) -> Value {
        self.readdressed(value, |address| self.get(address)?.renamed_from.as_ref())
    }

    fn readdressed<'a>(&self, value: &Value, id_for: impl Fn(&Address) -> Option<&'a Text>) -> Value {
        if self.renames.is_empty() {
            return value.clone();
        }
        value.rewritten(&mut |value| {
            let Symbol::Resource(address, attribute) = value.symbol()? else { return None };
            Some(
                Symbol::Resource(Address { id: id_for(address)?.clone(), ..address.clone() }, attribute.clone()).into(),
            )
        })
    }

    fn add_stack(&mut self, stack: usize, pair: &StackPair<'_>, pairs: &[StackPair<'_>]) {
        type Deployed<'a> = (&'a Text, &'a Resource, bool);
        let address = |id: &Text| Address { stack: pair.key.clone(), id: id.clone() };
        let mut versions: BTreeMap<Text, (Option<Deployed<'_>>, Option<&Resource>)> = BTreeMap::new();
        for (id, resource) in resources(pair.old) {
            let (name, ambiguous) = self.renames.get(&address(id)).cloned().unwrap_or((id.clone(), false));
            versions.entry(name).or_default().0 = Some((id, resource, ambiguous));
        }
        for (id, resource) in resources(pair.new) {
            versions.entry(id.clone()).or_default().1 = Some(resource);
        }
        let mut schemas: FxHashMap<&str, Schema> = FxHashMap::default();
        for (id, (old, new)) in versions {
            let Some(latest) = new.or(old.map(|old| old.1)) else { continue };
            let child = || format!("{}/{}", pair.key, old.map_or(&id, |old| old.0));
            let mut resource_pair = ResourcePair {
                stack,
                address: address(&id),
                renamed_from: old.map(|old| old.0.clone()).filter(|before| *before != id),
                ambiguous: old.is_some_and(|old| old.2),
                old: old.map(|(_, old, _)| Resource { body: self.following_renames(&old.body), ..old.clone() }),
                new: new.cloned(),
                schema: *schemas.entry(&latest.kind).or_insert_with(|| Schema::of(&latest.kind)),
                is_followed: *latest.kind == *NESTED_STACK
                    && pairs.binary_search_by(|pair| (**pair.key).cmp(&child())).is_ok(),
                changes: Vec::new(),
                links: Vec::new(),
                verdict: None,
            };
            find_changes(&mut resource_pair);
            resource_pair.verdict = impact::judge(&resource_pair);
            self.all.push(resource_pair);
        }
    }
}

fn resources<'a>(side: Option<&'a Resolved<'_>>) -> impl Iterator<Item = (&'a Text, &'a Resource)> {
    side.into_iter().flat_map(|side| &side.resources)
}

fn find_changes(resource_pair: &mut ResourcePair) {
    let (Some(old), Some(new)) = (&mut resource_pair.old, &mut resource_pair.new) else { return };
    if old.body == new.body {
        return;
    }
    old.body = canonical(&old.body, &resource_pair.schema);
    new.body = canonical(&new.body, &resource_pair.schema);
    let mut changes = changes::between(&old.body, &new.body, &resource_pair.schema);
    // Packaging turns a path into a URL. What the child says is compared by itself.
    let is_packaged = |change: &Change| local_path(&change.old).is_some() != local_path(&change.new).is_some();
    changes.retain(|change| {
        !(resource_pair.is_followed && change.path.keys().eq(["Properties", "TemplateURL"]) && is_packaged(change))
    });
    // CloudFormation compares the text, so JSON in another layout still replaces a resource, or runs its code.
    changes.retain(|change| {
        !change.is_only_layout || Difference::from(change).rate(resource_pair).action > Action::Update
    });
    resource_pair.changes = changes;
}
