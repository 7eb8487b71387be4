//! Propagates a replacement to every value that refers to the replaced resource, transitively.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashSet;

use super::path::{Path, Step, item_step};
use super::resource_pair::ResourcePairs;
use super::{StackPair, impact};
use crate::resolve::Resolved;
use crate::value::{Address, Symbol, Text, Value};

const MAX_IMPORT_CHAIN: usize = 32;

/// A value whose text is unchanged, but which refers to something that changes.
pub struct Link {
    pub path: Path,
    pub is_certain: bool,
    /// Such as "refers to Config, which is replaced because ImageId changes".
    pub cause: String,
}

/// The exports of the compared stacks, by name.
#[derive(Default)]
pub struct Exports {
    pub old: BTreeMap<Value, Value>,
    pub new: BTreeMap<Value, Value>,
    /// The names of the desired stacks that import each.
    pub importers: BTreeMap<Value, BTreeSet<String>>,
    /// From `network-Vpc`, as an importer writes it, to the `${AWS::StackName}-Vpc` of the stack called network.
    aliases: BTreeMap<Value, Value>,
}

/// What a value takes from outside itself.
enum Source<'a> {
    Resource(&'a Address, Option<&'a Text>),
    /// An import whose exported value is written differently.
    ChangedExport,
}

impl Exports {
    pub fn new(pairs: &[StackPair<'_>], resource_pairs: &ResourcePairs) -> Self {
        let mut exports = Self::default();
        for pair in pairs {
            exports.old.extend(
                exported(pair.old).map(|(name, value)| (name.clone(), resource_pairs.following_renames(value))),
            );
            exports.new.extend(exported(pair.new).map(|(name, value)| (name.clone(), value.clone())));
            for (name, _) in exported(pair.old).chain(exported(pair.new)).filter(|_| !pair.key.contains('/')) {
                exports.aliases.extend(
                    spelled_with(name, pair.name.rsplit('/').next().unwrap_or_default())
                        .map(|literal| (literal, name.clone())),
                );
            }
        }
        for (pair, new) in pairs.iter().filter(|_| !exports.old.is_empty()).filter_map(|pair| Some((pair, pair.new?))) {
            for value in new.resources.values().map(|resource| &resource.body).chain([&new.outputs]) {
                value.walk(&mut |value| {
                    if let Some(name) = value.argument_of("Fn::ImportValue") {
                        let name = exports.aliases.get(name).unwrap_or(name);
                        exports.importers.entry(name.clone()).or_default().insert(pair.name.clone());
                    }
                });
            }
        }
        exports
    }

    /// Visits each source of `value`, with whether it is surely used.
    fn sources<'a>(&'a self, value: &'a Value, visit: &mut impl FnMut(Source<'a>, bool)) {
        self.sources_within(value, true, (&mut FxHashSet::default(), 0), visit);
    }

    fn sources_within<'a>(
        &'a self,
        value: &'a Value,
        is_certain: bool,
        (imported, depth): (&mut FxHashSet<&'a Value>, usize),
        visit: &mut impl FnMut(Source<'a>, bool),
    ) {
        if let Some(Symbol::Resource(address, attribute)) = value.symbol() {
            return visit(Source::Resource(address, attribute.as_ref()), is_certain);
        }
        if let Some(name) = value.argument_of("Fn::ImportValue")
            && let name = self.aliases.get(name).unwrap_or(name)
            && let Some(exported) = self.new.get(name)
            && depth < MAX_IMPORT_CHAIN
            && imported.insert(name)
        {
            if self.old.get(name).is_some_and(|before| before != exported) {
                visit(Source::ChangedExport, is_certain);
            }
            self.sources_within(exported, is_certain, (imported, depth + 1), visit);
        }
        let is_certain = is_certain && value.choice().is_none();
        for child in value.children().filter(|child| !matches!(child, Value::Text(_))) {
            self.sources_within(child, is_certain, (imported, depth), visit);
        }
    }
}

/// An export's name as plain text, if all that is unknown in it is the name of its stack.
fn spelled_with(name: &Value, stack: &str) -> Option<Value> {
    let parts = match name.symbol()? {
        Symbol::Concat(parts) => parts,
        _ => std::slice::from_ref(name),
    };
    let is_stack_name = |part: &Value| matches!(part.symbol(), Some(Symbol::Input(it)) if &*it.id == "AWS::StackName");
    let texts = parts.iter().map(|part| part.text().or(is_stack_name(part).then_some(stack)));
    texts.collect::<Option<String>>().map(Value::from)
}

fn exported<'a>(stack: Option<&'a Resolved<'_>>) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let outputs = stack.into_iter().flat_map(|stack| stack.outputs.entries());
    outputs.map(|(_, output)| (output.at(&["Export", "Name"]), output.get("Value"))).filter(|(name, _)| !name.is_null())
}

/// Verdicts only ever get more severe, so this ends, even on references that form a cycle.
pub fn propagate(resource_pairs: &mut ResourcePairs, exports: &Exports) {
    let mut referrers = vec![Vec::new(); resource_pairs.all.len()];
    let mut pending = VecDeque::new();
    for (index, resource_pair) in resource_pairs.all.iter().enumerate() {
        // One that is created or renamed is new whatever it refers to.
        let stays = resource_pair.old.is_some() && resource_pair.renamed_from.is_none();
        let Some(new) = resource_pair.new.as_ref().filter(|_| stays) else { continue };
        let mut is_reached = false;
        exports.sources(&new.body, &mut |source, _| match source {
            Source::Resource(address, _) => {
                let Some(target) = resource_pairs.index_of(address) else { return };
                referrers.get_mut(target).into_iter().for_each(|referrers| referrers.push(index));
                is_reached |= resource_pairs.all.get(target).is_some_and(|target| target.verdict.is_some());
            }
            Source::ChangedExport => is_reached = true,
        });
        pending.extend(is_reached.then_some(index));
    }
    let mut queued: FxHashSet<usize> = pending.iter().copied().collect();
    while let Some(index) = pending.pop_front() {
        queued.remove(&index);
        let Some(new) = resource_pairs.all.get(index).and_then(|resource_pair| resource_pair.new.as_ref()) else {
            continue;
        };
        let found = links(&new.body, resource_pairs, exports);
        let Some(resource_pair) = resource_pairs.all.get_mut(index) else { continue };
        resource_pair.links = found;
        let before = resource_pair.verdict.as_ref().map(impact::Verdict::severity);
        resource_pair.verdict = impact::judge(resource_pair);
        if resource_pair.verdict.as_ref().map(impact::Verdict::severity) > before {
            pending.extend(referrers.get(index).into_iter().flatten().filter(|referrer| queued.insert(**referrer)));
        }
    }
}

/// The links in a resource's attributes, or in an output.
pub fn links(body: &Value, resource_pairs: &ResourcePairs, exports: &Exports) -> Vec<Link> {
    let mut finder = Finder { resource_pairs, exports, links: Vec::new() };
    for (key, value) in body.entries().iter().filter(|(key, _)| &**key != "DependsOn") {
        finder.search(value, &mut Path(vec![Step::Key(key.clone())]));
    }
    finder.links
}

/// The indices of the resources whose change reaches `value`.
pub fn changing_targets(value: &Value, resource_pairs: &ResourcePairs, exports: &Exports) -> Vec<usize> {
    let mut targets = Vec::new();
    exports.sources(value, &mut |source, _| {
        if let Source::Resource(address, attribute) = source
            && resource_pairs
                .get(address)
                .is_some_and(|it| impact::on_referrers(it, attribute.map(|name| &**name)).is_some())
        {
            targets.extend(resource_pairs.index_of(address));
        }
    });
    targets
}

struct Finder<'a> {
    resource_pairs: &'a ResourcePairs,
    exports: &'a Exports,
    links: Vec<Link>,
}

impl Finder<'_> {
    fn search(&mut self, value: &Value, path: &mut Path) {
        let has_symbols = |value: &Value| value.any(&|value| value.symbol().is_some());
        match value {
            Value::Null | Value::Text(_) => {}
            Value::Map(entries) => {
                for (key, value) in entries.iter().filter(|(_, value)| value.text().is_none()) {
                    path.with(Step::Key(key.clone()), |path| self.search(value, path));
                }
            }
            Value::List(items) => {
                for (index, item) in items.iter().enumerate().filter(|(_, item)| has_symbols(item)) {
                    path.with(item_step(item, Some(index)), |path| self.search(item, path));
                }
            }
            Value::Symbol(_) => match value.choice() {
                Some([_, yes, no]) => {
                    path.with(Step::Branch(true), |path| self.search(yes, path));
                    path.with(Step::Branch(false), |path| self.search(no, path));
                }
                None => self.link(value, path),
            },
        }
    }

    fn link(&mut self, value: &Value, path: &Path) {
        let mut strongest: Option<(bool, String)> = None;
        self.exports.sources(value, &mut |source, is_used| {
            if strongest.as_ref().is_some_and(|(is_certain, _)| *is_certain) {
                return;
            }
            let effect = match source {
                Source::ChangedExport => Some((true, "imports a value that changes".to_owned())),
                Source::Resource(address, attribute) => self
                    .resource_pairs
                    .get(address)
                    .and_then(|target| impact::on_referrers(target, attribute.map(|name| &**name))),
            };
            if let Some((is_certain, cause)) = effect {
                strongest = Some((is_certain && is_used, cause));
            }
        });
        if let Some((is_certain, cause)) = strongest {
            self.links.push(Link { path: path.clone(), is_certain: is_certain && path.is_certain(), cause });
        }
    }
}
