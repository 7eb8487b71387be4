//! The rules of `data/rules.tsv`, which explains their columns.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::value::{Text, Value};

static RULES: LazyLock<FxHashMap<&str, Vec<Rule>>> = LazyLock::new(|| {
    let mut rules: FxHashMap<&str, Vec<Rule>> = FxHashMap::default();
    for row in include_str!("../../data/rules.tsv").lines().filter(|row| row.starts_with("AWS::")) {
        let mut columns = row.split('\t');
        let [kind, paths, tests, effect, _, explanation] = [(); 6].map(|()| columns.next().unwrap_or_default());
        let effect = match effect {
            "update" => Effect::Update,
            "may-replace" => Effect::MayReplace,
            "replace" => Effect::Replace,
            "by-hand" => Effect::ByHand,
            _ => Effect::Unknown,
        };
        rules.entry(kind).or_default().extend(paths.split(' ').map(|path| Rule { path, tests, effect, explanation }));
    }
    rules
});

/// The keys that tell apart the items of the lists that rules look into.
const ITEM_NAMES: [&str; 3] = ["AttributeName", "ColumnName", "Name"];

pub struct Rule {
    pub path: &'static str,
    tests: &'static str,
    pub effect: Effect,
    /// Empty if the effect needs none.
    pub explanation: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Update,
    Unknown,
    MayReplace,
    Replace,
    /// The update fails, and only a new resource can have the value.
    ByHand,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It depends on a value that is not known.
    Maybe,
    Yes,
}

pub fn of(kind: &str) -> &'static [Rule] {
    RULES.get(kind).map_or(&[], Vec::as_slice)
}

impl Rule {
    /// Takes a resource's attributes. With `is_linked`, a reference at the path gets a new value under the same text.
    pub fn fit(&self, old: &Value, new: &Value, is_linked: bool) -> Fit {
        if self.tests == "always" {
            return Fit::Yes;
        }
        let pairs = values_at(old.get("Properties"), new.get("Properties"), self.path);
        let changed = pairs.iter().filter(|(before, after)| before != after || (is_linked && has_symbol(after)));
        let fit = |values: &(&Value, &Value)| self.tests.split(' ').map(|test| fit_of(test, *values, (old, new))).min();
        changed.filter_map(fit).max().unwrap_or(Fit::No)
    }

    /// Such as "shrinks from 100 to 20 GiB".
    pub fn shrinkage(&self, old: &Value, new: &Value) -> Option<String> {
        let unit = self.tests.split(' ').find_map(|test| test.strip_prefix("shrinks="))?;
        Some(format!("shrinks from {} to {} {unit}", old.text()?, new.text()?))
    }

    /// The other properties that its tests read.
    pub fn other_properties(&self) -> impl Iterator<Item = &'static str> {
        let operands = self.tests.split(' ').filter_map(|test| test.split_once('=')?.0.split_once('.'));
        operands.filter(|(side, _)| *side != "policy").map(|(_, name)| name)
    }
}

fn has_symbol(value: &Value) -> bool {
    value.any(&|value| value.symbol().is_some())
}

/// The deployed and the desired value at a path, for each item of a list on the way.
fn values_at<'a>(old: &'a Value, new: &'a Value, path: &str) -> Vec<(&'a Value, &'a Value)> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    if let Some(([test, old_yes, old_no], [new_test, yes, no])) = old.choice().zip(new.choice())
        && test == new_test
    {
        return [values_at(old_yes, yes, path), values_at(old_no, no, path)].concat();
    }
    if first.is_empty() || old.symbol().is_some() || new.symbol().is_some() {
        return vec![(old, new)];
    }
    if first != "*" {
        return values_at(old.get(first), new.get(first), rest);
    }
    let name = |item: &'a Value| {
        ITEM_NAMES.iter().find_map(|key| if let Value::Text(name) = item.get(key) { Some(name) } else { None })
    };
    let by_name = |list: &'a Value| list.items().iter().map(|item| (name(item), item)).collect();
    let [before, after]: [FxHashMap<Option<&Text>, &Value>; 2] = [old, new].map(by_name);
    let kept_or_removed = old.items().iter().map(|item| (item, *after.get(&name(item)).unwrap_or(&&Value::Null)));
    let added = new.items().iter().filter(|item| !before.contains_key(&name(item))).map(|item| (&Value::Null, item));
    kept_or_removed.chain(added).flat_map(|(old, new)| values_at(old, new, rest)).collect()
}

fn fit_of(test: &str, (before, after): (&Value, &Value), (old, new): (&Value, &Value)) -> Fit {
    let (operand, alternatives) = test.split_once('=').unwrap_or((test, ""));
    let value = match operand.split_once('.').unwrap_or((operand, "")) {
        ("shrinks", _) => return shrinks(before, after),
        ("old", "") => before,
        ("new", "") => after,
        ("old", name) => old.at(&["Properties", name]),
        ("new", name) => new.at(&["Properties", name]),
        _ if new.get("UpdatePolicy").symbol().is_some() => return Fit::Maybe,
        (_, name) => new.at(&["UpdatePolicy", name]),
    };
    is_one_of(value, alternatives)
}

fn is_one_of(value: &Value, alternatives: &str) -> Fit {
    if let Some([_, yes, no]) = value.choice() {
        let (yes, no) = (is_one_of(yes, alternatives), is_one_of(no, alternatives));
        return if yes == no { yes } else { Fit::Maybe };
    }
    let value = value.revealed();
    let is_absent = value.is_null() || value.is("");
    let fit = |alternative: &str| match alternative {
        "-" if is_absent => Fit::Yes,
        "*" if !is_absent => Fit::Yes,
        "-" | "*" => Fit::No,
        _ if value.text().is_some_and(|text| text.eq_ignore_ascii_case(alternative)) => Fit::Yes,
        _ if value.symbol().is_some() => Fit::Maybe,
        _ => Fit::No,
    };
    alternatives.split('|').map(fit).max().unwrap_or(Fit::No)
}

/// Compares the numbers in two texts as far as both go, so `8.0.35` to `8.0` is no step back. A value that is not known
/// is taken to grow: if it does not, the update fails and destroys nothing.
fn shrinks(before: &Value, after: &Value) -> Fit {
    let Some((before, after)) = before.revealed().text().zip(after.revealed().text()) else { return Fit::No };
    let [(old_product, old), (new_product, new)] = [before, after].map(|text| {
        let numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok());
        (text.split(|c: char| c.is_ascii_digit()).next(), numbers.collect::<Vec<_>>())
    });
    let first_difference = old.into_iter().zip(new).find(|(old, new)| old != new);
    if old_product == new_product && first_difference.is_some_and(|(old, new)| new < old) { Fit::Yes } else { Fit::No }
}
