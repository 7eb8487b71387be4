//! What one changed value does to its resource, by the rules of its type and then by the marks of its schema.

use super::cascade::Link;
use super::changes::Change;
use super::path::{Overlap, Path};
use super::resource_pair::ResourcePair;
use crate::report::Action;
use crate::schema::rules::{Effect, Fit, Rule};
use crate::template::is_macro_key;
use crate::value::{Symbol, Value};

/// The attributes that CloudFormation or SAM defines, besides `Properties`. Any other is for a macro.
const ATTRIBUTES: [&str; 9] = [
    "Condition",
    "Connectors",
    "CreationPolicy",
    "DeletionPolicy",
    "DependsOn",
    "Description",
    "Metadata",
    "UpdatePolicy",
    "UpdateReplacePolicy",
];

/// A changed value or a link, which count the same.
pub struct Difference<'a> {
    pub path: &'a Path,
    pub change: Option<&'a Change>,
    pub is_certain: bool,
    cause: &'a str,
}

pub struct Rating {
    pub action: Action,
    /// The rule that decides, if one does.
    pub rule: Option<&'static Rule>,
}

impl<'a> From<&'a Change> for Difference<'a> {
    fn from(change: &'a Change) -> Self {
        let is_certain = change.is_certain();
        let cause = if is_certain { "changes" } else { "may change" };
        Self { path: &change.path, change: Some(change), is_certain, cause }
    }
}

impl<'a> From<&'a Link> for Difference<'a> {
    fn from(link: &'a Link) -> Self {
        Self { path: &link.path, change: None, is_certain: link.is_certain, cause: &link.cause }
    }
}

impl Difference<'_> {
    pub fn reaches(&self, property: &str) -> bool {
        match (self.path.overlap(property), self.change) {
            (Overlap::Apart, _) => false,
            (Overlap::Above(rest), Some(change)) => found_at(&change.old, rest) != found_at(&change.new, rest),
            (Overlap::Within | Overlap::Above(_), _) => true,
        }
    }

    pub fn rate(&self, resource_pair: &ResourcePair) -> Rating {
        let action = match self.path.keys().next() {
            Some("Properties") if resource_pair.schema.is_known && !self.is_for_macro() => {
                return self.rate_property(resource_pair);
            }
            Some(attribute) if ATTRIBUTES.contains(&attribute) => Action::Update,
            _ => Action::Unknown,
        };
        Rating { action, rule: None }
    }

    fn is_for_macro(&self) -> bool {
        let is_macro = |value: &Value| {
            matches!(value.symbol(), Some(Symbol::Call(name, _)) if is_macro_key(name))
                || value.entries().iter().any(|(key, _)| is_macro_key(key))
        };
        self.path.keys().any(is_macro_key)
            || self.change.is_some_and(|it| it.old.any(&is_macro) || it.new.any(&is_macro))
    }

    /// A value that holds several properties may reach several rules and marks. The most severe decides.
    fn rate_property(&self, resource_pair: &ResourcePair) -> Rating {
        let (schema, (old, new)) = (&resource_pair.schema, resource_pair.bodies());
        // The paths for which a rule fits, and those for which one may.
        let (mut decided, mut doubted) = (Vec::new(), Vec::new());
        let mut rating = Rating { action: Action::Update, rule: None };
        for rule in schema.rules {
            if is_within(rule.path, &decided) || !self.reaches(rule.path) {
                continue;
            }
            match rule.fit(old, new, self.change.is_none()) {
                Fit::No => continue,
                Fit::Maybe => doubted.push(rule.path),
                Fit::Yes => decided.push(rule.path),
            }
            let action = match rule.effect {
                Effect::Update => Action::Update,
                Effect::Unknown => Action::Unknown,
                Effect::Replace | Effect::ByHand if self.is_certain && !is_within(rule.path, &doubted) => {
                    Action::Replace
                }
                _ => Action::MayReplace,
            };
            if action > rating.action || rating.rule.is_none() {
                rating = Rating { action, rule: Some(rule) };
            }
        }
        let is_marked = |path: &str| self.reaches(path) && !is_within(path, &decided);
        let by_marks = if schema.create_only().any(is_marked) {
            if self.is_certain { Action::Replace } else { Action::MayReplace }
        } else if schema.conditionally_create_only().any(is_marked) {
            Action::MayReplace
        } else {
            Action::Update
        };
        if by_marks > rating.action { Rating { action: by_marks, rule: None } } else { rating }
    }
}

fn is_within(path: &str, others: &[&str]) -> bool {
    others.iter().any(|other| path.strip_prefix(other).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
}

/// The values at the rest of a schema's path. One that is not known may hide anything.
fn found_at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    match (value, first) {
        (Value::Null, _) => Vec::new(),
        (Value::Symbol(_), _) | (_, "") => vec![value],
        (_, "*") => value.children().flat_map(|child| found_at(child, rest)).collect(),
        _ => found_at(value.get(first), rest),
    }
}

/// The first few differences as a clause. Without `in_full` a link's own cause is left out, so chains stay short.
pub fn summary<'a>(differences: impl Iterator<Item = &'a Difference<'a>>, in_full: bool) -> String {
    const SHOWN: usize = 3;
    let clause = |difference: &Difference<'_>| match difference.change {
        None if !in_full => format!("{} {}", difference.path, difference.cause.split(',').next().unwrap_or_default()),
        _ => format!("{} {}", difference.path, difference.cause),
    };
    let mut clauses: Vec<String> = differences.take(SHOWN + 1).map(clause).collect();
    if let Some(rest) = clauses.get_mut(SHOWN) {
        *rest = "more".to_owned();
    }
    let last = clauses.pop().unwrap_or_default();
    if clauses.is_empty() { last } else { format!("{} and {last}", clauses.join(", ")) }
}
