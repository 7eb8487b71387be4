//! Follows each secret back to where its value is written, so that it is hidden there and wherever else it goes.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::commands::Command;
use super::secrets::{Redactor, surely_names_secret};
use super::{NAMED_VALUES, NAMING_KEYS};
use crate::Stack;
use crate::template::{parse_yaml, substituted_names};
use crate::value::{Symbol, Text, Value};

/// The properties that are secrets under a harmless name.
const SECRET_PROPERTIES: [(&str, &str); 3] = [
    ("AWS::ApiGateway::ApiKey", "Value"),
    ("AWS::AppSync::ApiKey", "ApiKeyId"),
    ("AWS::ElastiCache::User", "Passwords"),
];

#[derive(Default)]
pub struct Secrets {
    /// The names of the parameters that are `NoEcho`, or feed a secret.
    pub parameters: BTreeSet<Text>,
    pub literals: BTreeSet<Text>,
    /// The three keys of the mapping entries that feed a secret. None stands for any key.
    entries: BTreeSet<[Option<Text>; 3]>,
}

struct Search<'a> {
    secrets: &'a mut Secrets,
    root: &'a Value,
    /// Whether each key names a secret. The same few keys are in every resource.
    keys: FxHashMap<Text, bool>,
}

impl Secrets {
    /// Also marks the entries of mappings. What is a secret on one side, or in one stack, is one everywhere.
    pub fn follow(stacks: Vec<&mut Stack>) -> Self {
        let mut secrets = Self::default();
        stacks.iter().for_each(|stack| secrets.search(stack));
        if !secrets.entries.is_empty() {
            stacks.into_iter().for_each(|stack| secrets.mark_entries(stack));
        }
        secrets
    }

    fn search(&mut self, stack: &Stack) {
        stack.children.values().flatten().for_each(|child| self.search(child));
        let root = &stack.template.root;
        let mut search = Search { secrets: self, root, keys: FxHashMap::default() };
        for (name, parameter) in root.get("Parameters").entries() {
            if parameter.get("NoEcho").text().is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
                search.secrets.parameters.insert(name.clone());
            } else if surely_names_secret(name) {
                search.feed_name(name);
            }
        }
        for (_, resource) in stack.template.resources() {
            search.scan(resource);
            for (_, property) in SECRET_PROPERTIES.iter().filter(|(kind, _)| resource.get("Type").is(kind)) {
                resource.at(&["Properties", property]).one_or_many().iter().for_each(|value| search.feed(value));
            }
        }
        // What a parent passes to a secret is a secret too.
        for (_, nested) in stack.template.nested_stacks() {
            for (name, value) in nested.at(&["Properties", "Parameters"]).entries() {
                if search.secrets.parameters.contains(name) {
                    search.feed(value);
                }
            }
        }
    }

    fn mark_entries(&mut self, stack: &mut Stack) {
        stack.children.values_mut().flatten().for_each(|child| self.mark_entries(child));
        let mappings = self.marked(stack.template.root.get("Mappings"), &mut Vec::new());
        stack.template.root.set(&["Mappings"], mappings);
    }

    fn marked(&mut self, table: &Value, path: &mut Vec<Text>) -> Value {
        if path.len() == 3 {
            let fits = |keys: &[Option<Text>; 3]| {
                keys.iter().zip(&*path).all(|(key, own)| key.as_ref().is_none_or(|key| key == own))
            };
            if !self.entries.iter().any(fits) || table.text().is_some_and(is_no_secret) {
                return table.clone();
            }
            self.literals.extend(table.one_or_many().iter().filter_map(Value::text).map(Text::from));
            return Symbol::Secret(table.clone()).into();
        }
        let marked = table.with_children(|key, row| {
            path.push(key?.clone());
            let marked = self.marked(row, path);
            path.pop();
            Some(marked)
        });
        marked.unwrap_or_else(|| table.clone())
    }
}

impl Search<'_> {
    /// Looks for the places that hold a secret.
    fn scan(&mut self, value: &Value) {
        match value {
            Value::Map(_) if let Some((name, argument)) = value.function() => {
                // A text without these holds no command, assignment or URL.
                let is_phrase = |part: &Value| part.text().is_some_and(|text| text.contains([' ', '=', ':', '/']));
                if matches!(name, "Fn::Sub" | "Fn::Join") && argument.any(&is_phrase) {
                    self.scan_text(value);
                }
                match (name, argument.items()) {
                    // Its parts are pieces of a text, and not the words of a command.
                    ("Fn::Join", [_, parts]) => parts.one_or_many().iter().for_each(|part| self.scan(part)),
                    _ => self.scan(argument),
                }
            }
            Value::Map(entries) => {
                for (key, child) in entries.iter() {
                    let is_named =
                        || NAMING_KEYS.iter().any(|key| value.get(key).text().is_some_and(surely_names_secret));
                    if self.names_secret(key) || (NAMED_VALUES.contains(&&**key) && is_named()) {
                        self.feed(child);
                    }
                    self.scan(child);
                }
            }
            Value::List(items) => {
                if items.iter().any(|item| item.text().is_some_and(|text| text.starts_with('-') && text.len() > 1)) {
                    let words: Vec<&str> = items.iter().map(|item| item.text().unwrap_or("function")).collect();
                    let found = Command::default().passwords(&words);
                    found.into_iter().filter_map(|(index, _)| items.get(index)).for_each(|item| self.feed(item));
                }
                items.iter().filter(|item| item.text().is_none()).for_each(|item| self.scan(item));
            }
            _ => {}
        }
    }

    fn names_secret(&mut self, key: &Text) -> bool {
        match self.keys.get(key) {
            Some(is_secret) => *is_secret,
            None => *self.keys.entry(key.clone()).or_insert_with(|| surely_names_secret(key)),
        }
    }

    /// Whether a parameter or a mapping can be in the value.
    fn has_source(&self, function: &Value) -> bool {
        let (parameters, has_mappings) = (self.root.get("Parameters"), !self.root.get("Mappings").is_null());
        let is_parameter = |name: &str| !parameters.get(name).is_null();
        let is_source = |value: &Value| match value.function().map(|(name, argument)| (name, argument.one_or_many())) {
            Some(("Ref", [Value::Text(name)])) => is_parameter(name),
            Some(("Fn::Sub", [Value::Text(text), ..])) => substituted_names(text).any(is_parameter),
            Some((name, _)) => name == "Fn::FindInMap",
            None => false,
        };
        (has_mappings || !parameters.is_null()) && function.any(&is_source)
    }

    /// Finds the variables of a script or a URL that the redactor would hide if they were written out.
    fn scan_text(&mut self, function: &Value) {
        /// A line is read with the few before it, which may start its command or name its value.
        const CONTEXT: usize = 4;
        if !self.has_source(function) {
            return;
        }
        let (texts, variables) = pieces(function);
        let mut script = String::new();
        for (index, text) in texts.iter().enumerate() {
            let lines: Vec<&str> = text.split_inclusive('\n').collect();
            let is_near = |line: &usize| *line == 0 || line + CONTEXT >= lines.len();
            script.extend((0..lines.len()).filter(is_near).filter_map(|line| lines.get(line).copied()));
            script.extend((index < variables.len()).then(|| format!("variable{index}x")));
        }
        let shown = Redactor::default().lines(&script).concat();
        let left: BTreeSet<usize> =
            shown.split("variable").filter_map(|rest| rest.split_once('x')?.0.parse().ok()).collect();
        for (_, variable) in variables.iter().enumerate().filter(|(index, _)| !left.contains(index)) {
            self.feed(variable);
        }
    }

    /// Records what a secret's value comes from.
    fn feed(&mut self, value: &Value) {
        match (value, value.function().map(|(name, argument)| (name, argument.one_or_many()))) {
            (Value::Text(text), _) if !is_no_secret(text) => {
                self.secrets.literals.insert(text.clone());
                if text.starts_with('{') {
                    self.scan(&parse_yaml("", text).unwrap_or_default());
                }
            }
            (_, Some(("Ref", [Value::Text(name)]))) => self.feed_name(name),
            (_, Some(("Fn::If" | "Fn::Select" | "Fn::Split", [_, rest @ ..]) | ("Fn::Base64", rest))) => {
                rest.iter().flat_map(Value::one_or_many).for_each(|branch| self.feed(branch));
            }
            (_, Some(("Fn::FindInMap", [map, first, second, options @ ..]))) => {
                self.secrets.entries.insert([map, first, second].map(|key| key.text().map(Text::from)));
                options.iter().for_each(|options| self.feed(options.get("DefaultValue")));
            }
            (_, Some(("Fn::Sub" | "Fn::Join", _))) => {
                let (texts, variables) = pieces(value);
                if !texts.iter().any(|text| is_pointer(text)) {
                    variables.iter().for_each(|variable| self.feed(variable));
                    let words = texts.iter().filter(|text| text.len() > 5 && !text.contains([' ', '"', ':', '/']));
                    self.secrets.literals.extend(words.map(|text| Text::from(&**text)));
                }
            }
            _ => {}
        }
    }

    /// A parameter that lists its values, or names a secret's ARN, is none.
    fn feed_name(&mut self, name: &Text) {
        let parameter = self.root.at(&["Parameters", name]);
        let is_harmless = !parameter.get("AllowedValues").is_null()
            || name.to_ascii_lowercase().ends_with("arn")
            || parameter.get("Default").text().is_some_and(|default| !default.is_empty() && is_no_secret(default));
        if !parameter.is_null() && !is_harmless {
            self.secrets.parameters.insert(name.clone());
        }
    }
}

fn is_pointer(text: &str) -> bool {
    text.starts_with("arn:") || text.contains("{{resolve:")
}

fn is_no_secret(text: &str) -> bool {
    matches!(text, "" | "true" | "false") || is_pointer(text)
}

/// The texts of an `Fn::Sub` or an `Fn::Join`, and the variable that follows each but the last.
fn pieces(function: &Value) -> (Vec<String>, Vec<Value>) {
    let (mut texts, mut variables, mut current) = (Vec::new(), Vec::new(), String::new());
    match function.function().map(|(name, argument)| (name, argument.one_or_many())) {
        Some(("Fn::Sub", [Value::Text(text), own @ ..])) => {
            for (index, piece) in text.split("${").enumerate() {
                let whole = format!("${{{piece}");
                match substituted_names(&whole).next().zip(piece.split_once('}')).filter(|_| index > 0) {
                    Some((name, (_, after))) => {
                        let given = own.first().map(|own| own.get(name)).filter(|value| !value.is_null());
                        variables.push(given.cloned().unwrap_or_else(|| Value::map([("Ref", name.into())])));
                        texts.push(std::mem::replace(&mut current, after.to_owned()));
                    }
                    None => current.push_str(if index == 0 { piece } else { &whole }),
                }
            }
        }
        Some(("Fn::Join", [Value::Text(separator), items])) => {
            for (index, item) in items.one_or_many().iter().enumerate() {
                current.push_str(if index == 0 { "" } else { separator });
                match item.text() {
                    Some(text) => current.push_str(text),
                    None => {
                        variables.push(item.clone());
                        texts.push(std::mem::take(&mut current));
                    }
                }
            }
        }
        _ => {}
    }
    texts.push(current);
    (texts, variables)
}
