//! The places where two values differ.

use std::collections::BTreeMap;

use super::canonical::{Place, canonical_at};
use super::json_text;
use super::path::{Path, Step, item_step, label};
use crate::format::lines::edits;
use crate::resolve::CHANGED_DEFAULT;
use crate::schema::Schema;
use crate::value::{Symbol, Text, Value, side_by_side};

pub struct Change {
    pub path: Path,
    pub old: Value,
    pub new: Value,
    /// Whether both are text with the same JSON in it.
    pub is_only_layout: bool,
}

impl Change {
    /// Whether the values differ whatever the unknown parameters and conditions turn out to be.
    pub fn is_certain(&self) -> bool {
        let is_open = |value: &Value, other: &Value| match value.revealed().symbol() {
            Some(Symbol::Input(_)) => !other.is_null(),
            Some(Symbol::Call(name, _)) => matches!(&**name, "Fn::If" | "Fn::FindInMap" | CHANGED_DEFAULT),
            _ => false,
        };
        self.path.is_certain() && !is_open(&self.old, &self.new) && !is_open(&self.new, &self.old)
    }
}

pub fn between(old: &Value, new: &Value, schema: &Schema) -> Vec<Change> {
    let mut changes = Vec::new();
    compare(old, new, Place::top(schema), &mut Path::default(), &mut changes);
    changes
}

/// Equal, but for the marks on secrets and the rows of a mapping that no deployed stack can be using.
pub fn equivalent(old: &Value, new: &Value) -> bool {
    let all =
        |old: &[Value], new: &[Value]| old.len() == new.len() && old.iter().zip(new).all(|(a, b)| equivalent(a, b));
    match (old.revealed(), new.revealed()) {
        (Value::List(old), Value::List(new)) => all(old, new),
        (Value::Map(old), Value::Map(new)) => {
            old.len() == new.len() && old.iter().zip(new.iter()).all(|(a, b)| a.0 == b.0 && equivalent(&a.1, &b.1))
        }
        (Value::Symbol(old), Value::Symbol(new)) => match (&**old, &**new) {
            (Symbol::Concat(old), Symbol::Concat(new)) => all(old, new),
            (Symbol::Call(name, old), Symbol::Call(new_name, new)) if name == new_name => {
                match (old.items(), new.items()) {
                    ([old_keys @ .., Value::Null, old], [new_keys @ .., Value::Null, new])
                        if &**name == "Fn::FindInMap" =>
                    {
                        all(old_keys, new_keys) && keeps_rows(old, new)
                    }
                    _ => equivalent(old, new),
                }
            }
            (old, new) => old == new,
        },
        (old, new) => old == new,
    }
}

/// A lookup without a default fails for a row that is missing, so a new row changes no value.
fn keeps_rows(old: &Value, new: &Value) -> bool {
    match old {
        Value::Map(rows) => rows.iter().all(|(key, row)| keeps_rows(row, new.get(key))),
        _ => equivalent(old, new),
    }
}

fn compare(old: &Value, new: &Value, place: Place<'_>, path: &mut Path, changes: &mut Vec<Change>) {
    if equivalent(old, new) {
        return;
    }
    let is_item = matches!(path.0.last(), Some(Step::Item(_)));
    let (found, mut is_only_layout) = (changes.len(), false);
    match (old, new) {
        // A whole item reads better in one piece.
        (Value::Null, _) | (_, Value::Null) if is_item => {}
        (Value::Map(_) | Value::Null, Value::Map(_) | Value::Null) => {
            for (key, old, new) in side_by_side(old, new) {
                path.with(Step::Key(key.clone()), |path| compare(old, new, place.below(Some(key)), path, changes));
            }
        }
        (Value::List(old), Value::List(new)) => {
            let paired = if place.is_unordered() { pair_unordered(old, new) } else { pair_ordered(old, new) };
            for (step, old, new) in paired {
                path.with(step, |path| compare(&old, &new, place.below(None), path, changes));
            }
        }
        _ if place.key != "UserData"
            && let Some(json) = json_text::parse(old, new) =>
        {
            let (old, new) = (canonical_at(&json.old, place), canonical_at(&json.new, place));
            compare(&old, &new, place.below(None), path, changes);
            is_only_layout = json.are_equal;
        }
        _ if let Some((old, new)) = old.argument_of("Fn::ToJsonString").zip(new.argument_of("Fn::ToJsonString")) => {
            compare(old, new, place.below(None), path, changes);
        }
        _ => {
            if let (Some([test, old_yes, old_no]), Some([new_test, yes, no])) = (old.choice(), new.choice())
                && test == new_test
            {
                path.with(Step::Branch(true), |path| compare(old_yes, yes, place, path, changes));
                path.with(Step::Branch(false), |path| compare(old_no, no, place, path, changes));
            }
        }
    }
    if changes.len() == found {
        changes.push(Change { path: path.clone(), old: old.clone(), new: new.clone(), is_only_layout });
    }
}

type Paired = Vec<(Step, Value, Value)>;

fn pair_ordered(old: &[Value], new: &[Value]) -> Paired {
    let mut paired = Vec::new();
    for (removed, added) in edits(old, new) {
        for offset in 0..removed.len().max(added.len()) {
            let indices = (removed.clone().nth(offset), added.clone().nth(offset));
            let item = |items: &[Value], index: Option<usize>| {
                index.and_then(|index| items.get(index)).cloned().unwrap_or_default()
            };
            let (old, new) = (item(old, indices.0), item(new, indices.1));
            push_pair(&mut paired, old, new, indices.1.or(indices.0));
        }
    }
    paired
}

/// Both lists are sorted. Items that differ go together if they have the same label, or are the only ones left.
fn pair_unordered(old: &[Value], new: &[Value]) -> Paired {
    let mut surplus: BTreeMap<&Value, isize> = BTreeMap::new();
    old.iter().for_each(|item| *surplus.entry(item).or_default() -= 1);
    new.iter().for_each(|item| *surplus.entry(item).or_default() += 1);
    let mut by_label: BTreeMap<Option<&Text>, (Vec<&Value>, Vec<&Value>)> = BTreeMap::new();
    for (item, count) in surplus {
        let (removed, added) = by_label.entry(label(item)).or_default();
        if count < 0 { removed } else { added }.extend(std::iter::repeat_n(item, count.unsigned_abs()));
    }
    let mut paired = Vec::new();
    for (removed, added) in by_label.into_values() {
        if let ([old], [new]) = (&*removed, &*added) {
            push_pair(&mut paired, (*old).clone(), (*new).clone(), None);
        } else {
            removed.into_iter().for_each(|old| push_pair(&mut paired, old.clone(), Value::Null, None));
            added.into_iter().for_each(|new| push_pair(&mut paired, Value::Null, new.clone(), None));
        }
    }
    paired
}

/// Items with different labels are different things, and the label decides whether a value is a secret.
fn push_pair(paired: &mut Paired, old: Value, new: Value, index: Option<usize>) {
    if label(&old) == label(&new) || old.is_null() || new.is_null() {
        paired.push((item_step(if new.is_null() { &old } else { &new }, index), old, new));
    } else {
        paired.extend([(item_step(&old, index), old, Value::Null), (item_step(&new, index), Value::Null, new)]);
    }
}
