//! Where in a resource a value is.

use std::fmt;

use crate::value::{Text, Value};

/// The keys that tell the items of a list apart.
const LABELS: [&str; 11] = [
    "Key",
    "Name",
    "name",
    "OptionName",
    "ParameterKey",
    "DeviceName",
    "PolicyName",
    "Sid",
    "IndexName",
    "AttributeName",
    "Id",
];

#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    Key(Text),
    /// With the item's label or index. An item of an unordered list may have neither.
    Item(Text),
    /// A branch of an `Fn::If` whose condition is not known.
    Branch(bool),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Path(pub Vec<Step>);

/// How a path relates to a property path of a schema.
pub enum Overlap<'a> {
    Apart,
    Within,
    /// The schema's path is longer, by this remainder.
    Above(&'a str),
}

impl Path {
    /// Its keys, with `*` for an item.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Key(key) => Some(&**key),
            Step::Item(_) => Some("*"),
            Step::Branch(_) => None,
        })
    }

    /// Its keys and labels.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Key(name) | Step::Item(name) => Some(&**name),
            Step::Branch(_) => None,
        })
    }

    pub fn is_in(&self, attribute: &str) -> bool {
        self.keys().next() == Some(attribute)
    }

    pub fn is_certain(&self) -> bool {
        !self.0.iter().any(|step| matches!(step, Step::Branch(_)))
    }

    /// `property` is a path below `Properties`, such as `Spec/Items/*/Name`.
    pub fn overlap<'a>(&self, property: &'a str) -> Overlap<'a> {
        if !self.is_in("Properties") {
            return Overlap::Apart;
        }
        let mut rest = property;
        for key in self.keys().skip(1) {
            let (first, after) = rest.split_once('/').unwrap_or((rest, ""));
            match first {
                "" => break,
                _ if first == key || first == "*" => rest = after,
                _ => return Overlap::Apart,
            }
        }
        if rest.is_empty() { Overlap::Within } else { Overlap::Above(rest) }
    }

    pub fn with<T>(&mut self, step: Step, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.0.push(step);
        let result = visit(self);
        self.0.pop();
        result
    }
}

/// Without the leading `Properties`, which nearly every path has.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let implied = self.is_in("Properties") && matches!(self.0.get(1), Some(Step::Key(_)));
        for (index, step) in self.0.iter().skip(usize::from(implied)).enumerate() {
            match step {
                Step::Key(key) if index == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Item(label) => write!(f, "[{label}]")?,
                Step::Branch(holds) => write!(f, "(if {holds})")?,
            }
        }
        Ok(())
    }
}

pub fn label(item: &Value) -> Option<&Text> {
    LABELS.iter().find_map(|key| if let Value::Text(label) = item.get(key) { Some(label) } else { None })
}

pub fn item_step(item: &Value, index: Option<usize>) -> Step {
    Step::Item(label(item).cloned().unwrap_or_else(|| index.map(|index| index.to_string()).unwrap_or_default().into()))
}
