//! Expands `Fn::ForEach` wherever its collection is known.

use rustc_hash::FxHashMap;

use super::Scope;
use crate::template::LOOP;
use crate::value::{Text, Value};

impl Scope<'_, '_> {
    /// Replaces the root with its expansion. Returns the key of the loop that made each generated resource.
    pub(super) fn expand_loops(&mut self) -> FxHashMap<Text, Text> {
        let mut origins = FxHashMap::default();
        // A collection may depend on a condition that a loop makes.
        for section in ["Conditions", "Resources", "Outputs"] {
            let mut entries = Vec::new();
            for (key, value) in self.root.get(section).clone().entries() {
                let expanded = self.entries_for(key, value);
                if section == "Resources" && key.starts_with(LOOP) {
                    origins.extend(expanded.iter().map(|(id, _)| (id.clone(), key.clone())));
                }
                entries.extend(expanded);
            }
            if !self.root.get(section).is_null() {
                self.root.set(&[section], Value::map(entries));
            }
        }
        origins
    }

    /// What one entry of a map becomes.
    fn entries_for(&mut self, key: &Text, value: &Value) -> Vec<(Text, Value)> {
        if !key.starts_with(LOOP) {
            return vec![(key.clone(), self.with_loops_expanded(value))];
        }
        let unexpanded = || vec![(key.clone(), value.clone())];
        let [Value::Text(identifier), collection, body @ Value::Map(_)] = value.items() else { return unexpanded() };
        let collection = self.resolve(collection);
        let items: Option<Vec<&str>> = collection.items().iter().map(Value::text).collect();
        let Some(items) = items.filter(|_| matches!(collection, Value::List(_))) else { return unexpanded() };
        let mut entries = Vec::new();
        for item in items {
            for (key, value) in self.filled_in(with_item(body, identifier, item)).entries() {
                entries.extend(self.entries_for(key, value));
            }
            if self.resolver.fault.is_some() {
                break;
            }
        }
        entries
    }

    fn with_loops_expanded(&mut self, value: &Value) -> Value {
        match value {
            Value::Map(entries) => {
                Value::map(entries.iter().flat_map(|(key, value)| self.entries_for(key, value)).collect::<Vec<_>>())
            }
            Value::List(items) => Value::list(items.iter().map(|item| self.with_loops_expanded(item))),
            _ => value.clone(),
        }
    }
}

/// A loop's body for one item, which takes the identifier's place in keys, in `Ref` and in `Fn::Sub`.
fn with_item(value: &Value, identifier: &str, item: &str) -> Value {
    let filled = |text: &str| {
        let alphanumeric = item.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        text.replace(&format!("${{{identifier}}}"), item).replace(&format!("&{{{identifier}}}"), &alphanumeric)
    };
    match (value, value.function().map(|(name, argument)| (name, argument.one_or_many()))) {
        (_, Some(("Ref", [name]))) if name.is(identifier) => item.into(),
        (_, Some(("Fn::Sub", [Value::Text(text), variables @ ..]))) => match filled(text) {
            // Plain text can name a condition or a resource.
            text if !text.contains("${") => text.into(),
            text => {
                let variables = variables.iter().map(|variables| with_item(variables, identifier, item));
                Value::map([("Fn::Sub", Value::list([text.into()].into_iter().chain(variables)))])
            }
        },
        (Value::Map(entries), _) => {
            Value::map(entries.iter().map(|(key, value)| (filled(key), with_item(value, identifier, item))))
        }
        (Value::List(items), _) => Value::list(items.iter().map(|value| with_item(value, identifier, item))),
        _ => value.clone(),
    }
}
