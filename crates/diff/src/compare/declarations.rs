//! The parts of a template besides its resources.

use std::collections::BTreeSet;

use super::changes::{self, Change};
use super::resource_pair::ResourcePairs;
use crate::resolve::{Resolved, SSM_TYPE};
use crate::schema::Schema;
use crate::template::is_macro_key;
use crate::value::{Symbol, Value};

pub fn changes(
    old: &Resolved<'_>,
    new: &Resolved<'_>,
    resource_pairs: &ResourcePairs,
    is_secret: impl Fn(&str) -> bool,
) -> Vec<Change> {
    let declared = |side: &Resolved<'_>, outputs: Value| {
        // There has only ever been one format version.
        let root = &side.stack.template.root;
        let mut declared = root.filtered(|key, _| !matches!(key, "Resources" | "AWSTemplateFormatVersion"));
        declared.set(&["Outputs"], outputs);
        declared.set(&["Transform"], Value::list(root.get("Transform").one_or_many().iter().cloned()));
        for (name, parameter) in root.get("Parameters").entries().iter().filter(|(name, _)| is_secret(name)) {
            for key in ["Default", "AllowedValues"].into_iter().filter(|key| !parameter.get(key).is_null()) {
                declared.set(&["Parameters", name, key], Symbol::Secret(parameter.get(key).clone()).into());
            }
        }
        declared.filtered(|_, section| section.text().is_some() || section.children().next().is_some())
    };
    let (old, new) =
        (declared(old, resource_pairs.following_renames(&old.outputs)), declared(new, new.outputs.clone()));
    let mut found = changes::between(&old, &new, &Schema::default());
    // A parameter, output or condition that is added or removed is one change, not one for each of its fields.
    for change in &mut found {
        let entry: Vec<&str> = change.path.keys().take(2).collect();
        if let ["Parameters" | "Outputs" | "Mappings" | "Conditions", _] = *entry {
            let (before, after) = (old.at(&entry), new.at(&entry));
            if before.is_null() || after.is_null() || change.path.is_in("Conditions") {
                (change.old, change.new) = (before.clone(), after.clone());
                change.path.0.truncate(2);
            }
        }
    }
    found.dedup_by(|a, b| a.path == b.path && a.old == b.old && a.new == b.new);
    found
}

/// The transforms and macros that a template uses.
pub fn transforms(side: &Resolved<'_>) -> Vec<String> {
    let template = &side.stack.template;
    let name =
        |transform: &Value| transform.text().or(transform.get("Name").text()).unwrap_or("Fn::Transform").to_owned();
    let mut names: Vec<String> = template.root.get("Transform").one_or_many().iter().map(name).collect();
    if template.mentions("Transform") || template.mentions("Fn::ForEach") {
        template.root.walk(&mut |value| {
            for (key, value) in value.entries().iter().filter(|(key, _)| is_macro_key(key)) {
                match &**key {
                    "Fn::Transform" => names.extend(value.one_or_many().iter().map(name)),
                    _ => names.push("Fn::ForEach".to_owned()),
                }
            }
        });
    }
    names.sort();
    names.dedup();
    names
}

/// The SSM-typed parameters, and the dynamic references to SSM without a version.
pub fn read_from_ssm(side: &Resolved<'_>) -> Vec<String> {
    let template = &side.stack.template;
    let is_from_ssm = |parameter: &Value| parameter.get("Type").text().is_some_and(|kind| kind.starts_with(SSM_TYPE));
    let parameters = template.root.get("Parameters").entries().iter().filter(|(_, it)| is_from_ssm(it));
    let mut names: BTreeSet<String> = parameters.map(|(name, _)| name.to_string()).collect();
    if template.mentions("{{resolve:ssm:") {
        template.root.get("Resources").walk(&mut |value| {
            let references = value.text().unwrap_or_default().split("{{resolve:ssm:").skip(1);
            let paths = references.filter_map(|rest| rest.split("}}").next());
            let is_pinned = |path: &str| path.rsplit_once(':').is_some_and(|(_, last)| last.parse::<u32>().is_ok());
            names.extend(paths.filter(|path| !is_pinned(path)).map(str::to_owned));
        });
    }
    names.into_iter().collect()
}

/// Resources and outputs that are edited, but only where these parameter values switch them off.
pub fn edits_under_false_conditions<'a>(
    old: &Resolved<'a>,
    new: &Resolved<'a>,
    is_reported: impl Fn(&str, &str) -> bool,
) -> Vec<&'a str> {
    let (before, after) = (&old.stack.template.root, &new.stack.template.root);
    if before.get("Conditions").is_null() && after.get("Conditions").is_null() {
        return Vec::new();
    }
    let mut edited = Vec::new();
    for section in ["Resources", "Outputs"] {
        for (id, was, is) in crate::value::side_by_side(before.get(section), after.get(section)) {
            let exists = |side: &Resolved<'_>| match section {
                "Resources" => side.resources.contains_key(id),
                _ => !side.outputs.get(id).is_null(),
            };
            let is_off = !exists(old) && !exists(new);
            if was != is && (is_off || (choices(was) != choices(is) && exists(new) && !is_reported(section, id))) {
                edited.push(&**id);
            }
        }
    }
    edited
}

fn choices(value: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    value.walk(&mut |value| found.extend(value.get("Fn::If").items()));
    found
}
