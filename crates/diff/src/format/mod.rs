//! Formats values for the report. Everything that a report quotes passes through here, and has its secrets removed.

mod commands;
mod invisible;
pub mod lines;
mod secrets;
pub mod sources;
pub mod user_data;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::report::{Detail, FileDiff};
use crate::resolve::CHANGED_DEFAULT;
use crate::value::{Symbol, Text, Value};
pub use secrets::HIDDEN;
use secrets::{MARK, Redactor, is_secret_file, is_secret_name};

/// The keys that name the value beside them.
const NAMING_KEYS: [&str; 5] = ["Key", "Name", "name", "OptionName", "ParameterKey"];
const NAMED_VALUES: [&str; 3] = ["Value", "value", "ParameterValue"];

pub struct Presenter<'a> {
    redactor: Redactor<'a>,
    no_echo: &'a BTreeSet<Text>,
    context: Option<usize>,
    /// How many more bytes of user data may be decompressed.
    allowance: Cell<usize>,
}

impl<'a> Presenter<'a> {
    pub fn new(
        secrets: impl Iterator<Item = &'a Text>,
        no_echo: &'a BTreeSet<Text>,
        context: Option<usize>,
    ) -> crate::Result<Self> {
        let redactor = Redactor::new(secrets)
            .map_err(|error| crate::Error::Request(format!("cannot hide the secrets: {error}")))?;
        Ok(Self { redactor, no_echo, context, allowance: Cell::new(user_data::MAX_TOTAL_BYTES) })
    }

    pub fn parameter_value(&self, name: &str, value: &str) -> String {
        let is_switch = matches!(value, "" | "true" | "false");
        if self.no_echo.contains(name) && !is_switch { HIDDEN.to_owned() } else { self.inline(&value.into()) }
    }

    pub fn is_secret_parameter(&self, name: &str) -> bool {
        self.no_echo.contains(name) || is_secret_name(name)
    }

    /// On one line.
    pub fn inline(&self, value: &Value) -> String {
        let mut text = String::new();
        self.write_inline(value, &mut text);
        text
    }

    /// A changed value, under these keys and labels. The path is left to the caller.
    pub fn change(&self, names: &[&str], old: &Value, new: &Value) -> Detail {
        let is_prose = matches!(names.last(), Some(&("Description" | "Type" | "ConstraintDescription")));
        let is_declaration = matches!(names.first(), Some(&("Parameters" | "Conditions")));
        let is_passed_to_secret = matches!(names, [_, "Parameters", name, ..] if self.no_echo.contains(*name));
        let is_secret_place =
            !is_prose && !is_declaration && (is_passed_to_secret || names.iter().any(|name| is_secret_key(name)));
        let is_secret = |value: &Value| {
            matches!(value.symbol(), Some(Symbol::Secret(_))) || (is_secret_place && may_reveal_secret(value))
        };
        let only = |summary: &str| Detail { summary: Some(summary.to_owned()), ..Detail::default() };
        let (before, after) = (spelled_out(old), spelled_out(new));
        let is_long = |value: &Value, text: &str| is_textual(value) && text.trim_end().contains('\n');
        if is_secret(old)
            || is_secret(new)
            || secrets::is_secret_document(&before)
            || secrets::is_secret_document(&after)
        {
            return only(match (old, new) {
                (Value::Null, _) => "added",
                (_, Value::Null) => "removed",
                _ if matches!(old.revealed().symbol(), Some(Symbol::Input(_))) => {
                    "may have changed: the deployed value is not known"
                }
                _ => "changed",
            });
        }
        if (is_long(old, &before) || is_long(new, &after))
            && [old, new].into_iter().all(|value| value.is_null() || is_textual(value))
        {
            let files =
                vec![FileDiff { name: String::new(), lines: Some(self.line_diff(&before, &after)), is_from_s3: false }];
            return if before == after { only("changed") } else { Detail { files, ..Detail::default() } };
        }
        let [mut before, mut after] = [old, new].map(|value| (!value.is_null()).then(|| self.inline(value)));
        if let Some((before, after)) = before.as_mut().zip(after.as_mut()) {
            invisible::tell_apart(before, after);
        }
        match before {
            Some(same) if after.as_ref() == Some(&same) && same == HIDDEN => only("changed"),
            Some(same) if after.as_ref() == Some(&same) => only(&format!("changed, within {same}")),
            _ => Detail { before, after, ..Detail::default() },
        }
    }

    fn line_diff(&self, old: &str, new: &str) -> Vec<String> {
        // Otherwise two lines that look the same would be all there is to see.
        let shown = |text: &str, other: &str| {
            let mut lines = self.redactor.lines(text);
            if let Some(last) = lines.last_mut().filter(|_| !text.ends_with('\n') && other.ends_with('\n')) {
                last.push_str("  (no final newline)");
            }
            lines
        };
        lines::diff((old, &shown(old, new)), (new, &shown(new, old)), self.context)
    }

    fn write_inline(&self, value: &Value, out: &mut String) {
        match value {
            Value::Null => out.push_str("nothing"),
            Value::List(items) => separated(("[", "]"), items.iter(), out, |item, out| self.write_inline(item, out)),
            Value::Map(entries) => {
                let is_named_secret = NAMING_KEYS.iter().any(|key| value.get(key).text().is_some_and(is_secret_name));
                separated(("{", "}"), entries.iter(), out, |(key, value), out| {
                    let _ = write!(out, "{key}: ");
                    let is_secret = is_secret_key(key) || (is_named_secret && NAMED_VALUES.contains(&&**key));
                    if &**key == "UserData" || (is_secret && may_reveal_secret(value)) {
                        out.push_str(HIDDEN)
                    } else {
                        self.write_inline(value, out)
                    }
                });
            }
            Value::Text(_) | Value::Symbol(_) => match spelled_out(value) {
                text if secrets::is_secret_document(&text) => out.push_str(HIDDEN),
                text => {
                    // Quotes show where white space begins and ends.
                    let quote = if text.is_empty() || text.trim_ascii() != text { "\"" } else { "" };
                    let ending = if text.ends_with('\n') { "\\n" } else { "" };
                    out.extend([quote, &self.redactor.lines(&text).join("\\n"), ending, quote]);
                }
            },
        }
    }
}

fn is_secret_key(key: &str) -> bool {
    is_secret_name(key) || (key.starts_with('/') && is_secret_file(key))
}

fn is_textual(value: &Value) -> bool {
    matches!(value, Value::Text(_))
        || matches!(value.symbol(), Some(Symbol::Concat(_)))
        || value.argument_of("Fn::Base64").is_some()
}

/// Whether showing it could show a secret. A reference to one is none, and neither is a switch.
fn may_reveal_secret(value: &Value) -> bool {
    value.any(&|value| {
        value.text().is_some_and(|text| !matches!(text, "true" | "false") && !text.starts_with("{{resolve:"))
    })
}

/// Text as it is, and what is not known as in `Fn::Sub`. It still has to go through the [`Redactor`].
fn spelled_out(value: &Value) -> String {
    let mut text = String::new();
    if !value.is_null() {
        spell(value, &mut text);
    }
    text
}

fn spell(value: &Value, out: &mut String) {
    match value {
        Value::Null => out.push_str("nothing"),
        Value::Text(text) => out.push_str(text),
        Value::List(items) => separated(("[", "]"), items.iter(), out, spell),
        Value::Map(entries) => separated(("{", "}"), entries.iter(), out, |(key, value), out| {
            out.extend([key, ": "]);
            spell(value, out);
        }),
        Value::Symbol(symbol) => match &**symbol {
            Symbol::Resource(address, Some(attribute)) => out.extend(["${", &address.id, ".", attribute, "}"]),
            // It may have been passed on to another stack, so it says whose it is.
            Symbol::Input(address)
                if let Some(((_, stack), name)) =
                    address.stack.rsplit_once('/').zip(address.id.strip_prefix("AWS::")) =>
            {
                out.extend(["${", stack, ".", name, "}"]);
            }
            Symbol::Resource(address, None) | Symbol::Input(address) => out.extend(["${", &address.id, "}"]),
            Symbol::Concat(parts) => parts.iter().for_each(|part| spell(part, out)),
            // The digest makes a line with another secret another line. The redactor takes it out.
            Symbol::Secret(secret) => _ = write!(out, "{MARK}{:x}{MARK}", FxBuildHasher.hash_one(secret)),
            Symbol::Call(name, argument) if **name == *CHANGED_DEFAULT => {
                argument.items().iter().take(1).for_each(|parameter| spell(parameter, out));
            }
            Symbol::Call(name, argument) => {
                out.push_str(name.trim_start_matches("Fn::"));
                // The rest of a lookup is the mapping itself.
                let shown = if &**name == "Fn::FindInMap" { 3 } else { usize::MAX };
                separated(("(", ")"), argument.one_or_many().iter().take(shown), out, |argument, out| match argument {
                    Value::Text(text) if text.len() <= 1 => out.extend(["\"", text, "\""]),
                    _ => spell(argument, out),
                });
            }
        },
    }
}

fn separated<T>(
    (open, close): (&str, &str),
    items: impl Iterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String),
) {
    out.push_str(open);
    for (index, item) in items.enumerate() {
        out.push_str(if index == 0 { "" } else { ", " });
        write(item, out);
    }
    out.push_str(close);
}
