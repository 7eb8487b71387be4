//! The free parameters that decide what an edit does, found in a pass that leaves them all unknown.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Key;
use super::parameters::FreeParameters;
use crate::Report;
use crate::compare::changes::equivalent;
use crate::compare::pass::Pass;
use crate::compare::resource_pair::ResourcePair;
use crate::compare::{StackPair, cascade};
use crate::report::Action;
use crate::resolve::{CHANGED_DEFAULT, Resolved};
use crate::schema::stateful::Stateful;
use crate::value::{Address, Symbol, Text, Value, side_by_side};

/// More are past the bound on combinations anyway, and would only make a long chain of references slow.
const MAX_PARAMETERS: usize = 24;

const SWITCHES: [&[&str]; 5] = [
    &["DeletionPolicy"],
    &["UpdateReplacePolicy"],
    &["UpdatePolicy", "AutoScalingReplacingUpdate", "WillReplace"],
    &["UpdatePolicy", "EnableVersionUpgrade"],
    &["UpdatePolicy", "UseOnlineResharding"],
];

pub type Uses = BTreeMap<Address, Use>;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Use {
    /// The texts that conditions compare it with.
    pub compared: BTreeSet<Text>,
    /// If it is a key in lookups, the rows that all of them have.
    pub rows: Option<BTreeSet<Text>>,
    /// Whether its value counts in any other way.
    pub is_value: bool,
}

struct Finder<'a> {
    free: &'a FreeParameters,
    uses: Uses,
}

/// For each resource and output that an edit can reach. None if there are too many.
pub fn of_edits(pass: &Pass<'_>, free: &FreeParameters, by_default: &Report) -> Vec<(Key, Option<Uses>)> {
    let seen: BTreeSet<(&str, &str)> = by_default.resources().map(|(stack, it)| (&*stack.name, &*it.id)).collect();
    let all = &pass.resource_pairs.all;
    let (mut found, mut referrers) = (Vec::new(), vec![Vec::new(); all.len()]);
    for (index, resource_pair) in all.iter().enumerate() {
        let mut finder = Finder { free, uses: Uses::new() };
        if let Some(stack) = pass.pairs.get(resource_pair.stack) {
            finder.resource(resource_pair, stack);
            // The defaults may hide an edit in other ways too, as a list of one item hides a new separator.
            if finder.uses.is_empty() && !seen.contains(&(&*stack.name, &*resource_pair.address.id)) {
                resource_pair.changes.iter().for_each(|change| finder.collect(&change.old, true));
            }
        }
        if !resource_pair.links.is_empty() {
            finder.links(resource_pair.bodies().1, pass, &mut |target| {
                referrers.get_mut(target).into_iter().for_each(|referrers| referrers.push(index));
            });
        }
        found.push(finder.finish());
    }
    pass_on(&mut found, &referrers);

    let mut edits = Vec::new();
    for (resource_pair, uses) in all.iter().zip(found) {
        let stack = pass.pairs.get(resource_pair.stack).map(|pair| pair.name.clone()).unwrap_or_default();
        let ids = resource_pair.renamed_from.iter().chain([&resource_pair.address.id]);
        edits.extend(ids.map(|id| ((stack.clone(), id.to_string()), uses.clone())));
    }
    for (pair, old, new) in pass.pairs.iter().filter_map(|pair| Some((pair, pair.old?, pair.new?))) {
        for (id, before, after) in side_by_side(&old.outputs, &new.outputs).filter(|(_, old, new)| old != new) {
            let mut finder = Finder { free, uses: Uses::new() };
            finder.differing(before, after);
            [before, after].iter().for_each(|output| finder.collect(output.get("Condition"), false));
            edits.push(((pair.name.clone(), format!("Outputs.{id}")), finder.finish()));
        }
    }
    edits
}

/// What decides whether a resource is replaced also decides about those that refer to it.
fn pass_on(found: &mut [Option<Uses>], referrers: &[Vec<usize>]) {
    let mut pending: VecDeque<usize> = (0..found.len()).collect();
    while let Some(target) = pending.pop_front() {
        let Some(inherited) = found.get(target).cloned() else { continue };
        for &referrer in referrers.get(target).into_iter().flatten() {
            let Some(own) = found.get_mut(referrer) else { continue };
            let joined = own.clone().zip(inherited.as_ref()).map(|(mut uses, more)| {
                more.iter().for_each(|(address, usage)| uses.entry(address.clone()).or_default().join(usage));
                uses
            });
            let joined = joined.filter(|uses| uses.len() <= MAX_PARAMETERS);
            if joined != *own {
                *own = joined;
                pending.push_back(referrer);
            }
        }
    }
}

impl Use {
    fn join(&mut self, other: &Self) {
        self.compared.extend(other.compared.iter().cloned());
        self.is_value |= other.is_value;
        if let Some(rows) = &other.rows {
            self.rows.get_or_insert_with(|| rows.clone()).retain(|row| rows.contains(row));
        }
    }
}

impl Finder<'_> {
    fn finish(self) -> Option<Uses> {
        Some(self.uses).filter(|uses| uses.len() <= MAX_PARAMETERS)
    }

    fn resource(&mut self, resource_pair: &ResourcePair, stack: &StackPair<'_>) {
        let depends_on = |side: Option<&Resolved<'_>>| side.map(|side| side.depends_on.clone()).unwrap_or_default();
        let (stack_before, stack_after) = (depends_on(stack.old), depends_on(stack.new));
        if resource_pair.verdict.is_none() && stack_before == stack_after {
            return;
        }
        stack_before.iter().chain(&stack_after).for_each(|attribute| self.collect(attribute, true));
        let (old, new) = resource_pair.bodies();
        if !old.is_null() && !new.is_null() {
            self.differing(old, new);
        }
        let is_severe = resource_pair.verdict.as_ref().is_none_or(|it| it.action > Action::Update || it.roll.is_some());
        let is_changed = |path: &str| {
            let name = path.split('/').next().unwrap_or_default();
            old.at(&["Properties", name]) != new.at(&["Properties", name]) && !old.is_null() && !new.is_null()
        };
        let rules = resource_pair.schema.rules.iter().filter(|rule| is_changed(rule.path));
        let cluster = Stateful::of(resource_pair.kind()).and_then(|stateful| stateful.cluster_property);
        for body in [old, new] {
            self.collect(body.get("Condition"), false);
            if resource_pair.kind().starts_with("Fn::") {
                // A loop that could not be expanded.
                self.collect(body, false);
            } else if is_severe || stack_before != stack_after {
                SWITCHES.iter().for_each(|path| self.collect(body.at(path), true));
                self.collect(body.get("UpdatePolicy"), false);
                for name in rules.clone().flat_map(|rule| rule.other_properties()) {
                    self.collect(body.at(&["Properties", name]), true);
                }
                cluster.iter().for_each(|name| self.collect(body.at(&["Properties", name]), false));
            }
        }
    }

    /// Collects from the parts that differ, and from the conditions that lead to them.
    fn differing(&mut self, old: &Value, new: &Value) {
        if equivalent(old, new) {
            return;
        }
        match (old, new, old.symbol().zip(new.symbol())) {
            (Value::Map(_), Value::Map(_), _) => {
                side_by_side(old, new).for_each(|(_, old, new)| self.differing(old, new))
            }
            (Value::List(_), Value::List(_), _) | (.., Some((Symbol::Concat(_), Symbol::Concat(_)))) => {
                let (before, after): (BTreeSet<_>, BTreeSet<_>) = (old.children().collect(), new.children().collect());
                let removed: Vec<Value> = old.children().filter(|part| !after.contains(part)).cloned().collect();
                let added: Vec<Value> = new.children().filter(|part| !before.contains(part)).cloned().collect();
                match (removed.len(), added.len()) {
                    (0, 0) => self.replaced(old, new),
                    (one, other) if one == other => {
                        removed.iter().zip(&added).for_each(|(old, new)| self.differing(old, new))
                    }
                    _ => self.replaced(&Value::list(removed), &Value::list(added)),
                }
            }
            _ if let Some(([test, old_yes, old_no], [new_test, yes, no])) = old.choice().zip(new.choice())
                && test == new_test =>
            {
                self.collect(test, false);
                self.differing(old_yes, yes);
                self.differing(old_no, no);
            }
            (.., Some((Symbol::Call(name, old), Symbol::Call(new_name, new))))
                if name == new_name && matches!(&**name, "Fn::Base64" | "Fn::Join" | "Fn::ToJsonString") =>
            {
                self.differing(old, new);
            }
            _ => self.replaced(old, new),
        }
    }

    /// A parameter that only one side uses may have any value, unless it is new and so has none but its default.
    fn replaced(&mut self, old: &Value, new: &Value) {
        let [before, after] = [old, new].map(|value| {
            self.collect(value, false);
            let mut inputs = BTreeSet::new();
            plain_inputs(value, &mut inputs);
            inputs
        });
        // A value that is added or removed is a change whatever it is.
        for address in before.symmetric_difference(&after).filter(|_| !old.is_null() && !new.is_null()) {
            if self.free.is_deployed(address) {
                self.add(address, &Use { is_value: true, ..Use::default() });
            }
        }
    }

    /// Collects the conditions that lead to a changed reference, and visits the index of each target. Returns whether
    /// there is one.
    fn links(&mut self, value: &Value, pass: &Pass<'_>, visit: &mut dyn FnMut(usize)) -> bool {
        if matches!(value.symbol(), Some(Symbol::Resource(..))) || value.argument_of("Fn::ImportValue").is_some() {
            let targets = cascade::changing_targets(value, pass.resource_pairs, pass.exports);
            targets.iter().for_each(|target| visit(*target));
            return !targets.is_empty();
        }
        let is_linked = value.children().filter(|child| self.links(child, pass, visit)).count() > 0;
        if let Some([test, ..]) = value.choice().filter(|_| is_linked) {
            self.collect(test, false);
        }
        is_linked
    }

    /// The parameters in conditions and lookups, and with `values_count` all others too.
    fn collect(&mut self, value: &Value, values_count: bool) {
        let as_value = Use { is_value: true, ..Use::default() };
        match value.symbol() {
            Some(Symbol::Input(address)) if values_count => self.add(address, &as_value),
            Some(Symbol::Call(name, argument)) => match (&**name, argument.items()) {
                ("Fn::Equals", [open, Value::Text(text)] | [Value::Text(text), open])
                    if let Some(address) = input(open) =>
                {
                    self.add(address, &Use { compared: [text.clone()].into(), ..Use::default() });
                }
                ("Fn::FindInMap", [map, first, second, fallback, table]) => {
                    let mut open = [map, first, second].into_iter().filter(|key| key.revealed().text().is_none());
                    match open.next().map(|key| (key, input(key))) {
                        Some((_, Some(address))) => {
                            let rows: BTreeSet<Text> = table.entries().iter().map(|(row, _)| row.clone()).collect();
                            let with_fallback = Use { compared: rows.clone(), ..Use::default() };
                            let usage = if fallback.is_null() {
                                Use { rows: Some(rows), ..Use::default() }
                            } else {
                                with_fallback
                            };
                            self.add(address, &usage);
                        }
                        Some((key, None)) => self.collect(key, true),
                        None => {}
                    }
                    open.for_each(|key| self.collect(key, true));
                    self.collect(fallback, values_count);
                }
                ("Fn::Equals" | "Fn::Select" | CHANGED_DEFAULT, _) => self.collect(argument, true),
                _ => self.collect(argument, values_count),
            },
            _ => value.children().for_each(|child| self.collect(child, values_count)),
        }
    }

    fn add(&mut self, address: &Address, usage: &Use) {
        if self.free.contains(address) {
            self.uses.entry(address.clone()).or_default().join(usage);
        }
    }
}

fn input(value: &Value) -> Option<&Address> {
    match value.revealed().symbol()? {
        Symbol::Input(address) => Some(address),
        _ => input(value.revealed().argument_of(CHANGED_DEFAULT)?.items().first()?),
    }
}

/// Those outside conditions and lookups.
fn plain_inputs<'a>(value: &'a Value, found: &mut BTreeSet<&'a Address>) {
    match value.symbol() {
        Some(Symbol::Input(address)) => _ = found.insert(address),
        Some(Symbol::Call(name, _)) if matches!(&**name, "Fn::Equals" | "Fn::FindInMap") => {}
        _ => value.children().for_each(|child| plain_inputs(child, found)),
    }
}
