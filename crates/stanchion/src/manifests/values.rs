//! The chart's values, and the user's files merged into them as Helm would.

use std::mem::discriminant;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use stanchion_input::Document;

const DEFAULTS: &[u8] = include_bytes!("../../../../deploy/chart/values.yaml");
/// The depth of `jobs.JOB.KEY`. Below it lie Kubernetes' own fields, which the API server checks.
const CHECKED_DEPTH: usize = 3;

pub fn read(files: &[PathBuf]) -> Result<Value> {
    let defaults: Value =
        stanchion_input::parse("values.yaml", DEFAULTS)?.first().context("no default values")?.decode()?;
    let mut values = defaults.clone();
    for file in files {
        for document in stanchion_input::read_file(file)? {
            let given = document.as_kubectl_reads_it()?.decode()?;
            check(&document, &defaults, &given, &[])?;
            merge(&mut values, given);
        }
    }
    Ok(values)
}

/// Helm ignores a misspelt key, and so installs something that was not meant.
fn check(document: &Document, default: &Value, given: &Value, path: &[&str]) -> Result<(), stanchion_input::Error> {
    if !given.is_null() && discriminant(given) != discriminant(default) {
        let kind = match default {
            Value::Object(_) => "a mapping",
            Value::Array(_) => "a list",
            Value::Number(_) => "a number",
            Value::Bool(_) => "true or false",
            Value::String(_) | Value::Null => "a string",
        };
        return Err(document.error(&path.join("."), format!("write {kind}")));
    }
    let Some((known, given)) = default.as_object().zip(given.as_object()).filter(|_| path.len() < CHECKED_DEPTH) else {
        return Ok(());
    };
    given.iter().try_for_each(|(name, value)| {
        let path = [path, &[name.as_str()]].concat();
        let names = || known.keys().cloned().collect::<Vec<_>>().join(", ");
        let unknown =
            || document.error(&path.join("."), format!("the chart has no such value; here it has {}", names()));
        check(document, known.get(name).ok_or_else(unknown)?, value, &path)
    })
}

/// Mappings are merged, a null removes a key, and anything else is replaced.
pub fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (name, value) in more {
                if value.is_null() {
                    fields.remove(&name);
                } else {
                    merge(fields.entry(name).or_insert(Value::Null), value);
                }
            }
        }
        (base, more) => *base = more,
    }
}
