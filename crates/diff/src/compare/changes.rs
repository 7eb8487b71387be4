//! The places where two values differ.

use std::collections::BTreeMap;

use super::canonical::Place;
use super::path::{Path, Step, item_step, label};
use crate::format::lines::edits;
use crate::schema::Schema;
use crate::value::{Symbol, Text, Value, side_by_side};

pub struct Change {
    pub path: Path,
    pub old: Value,
    pub new: Value,
}

impl Change {
    /// Whether the values differ whatever the unknown parameters and conditions turn out to be.
    pub fn is_certain(&self) -> bool {
        let is_open = |value: &Value, other: &Value| match value.revealed().symbol() {
            Some(Symbol::Input(_)) => !other.is_null(),
            Some(Symbol::Call(name, _)) => matches!(&**name, "Fn::If" | "Fn::FindInMap"),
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

fn compare(old: &Value, new: &Value, place: Place<'_>, path: &mut Path, changes: &mut Vec<Change>) {
    if old == new {
        return;
    }
    let is_item = matches!(path.0.last(), Some(Step::Item(_)));
    let found = changes.len();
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
        changes.push(Change { path: path.clone(), old: old.clone(), new: new.clone() });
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
