//! The parts of a template besides its resources.

use std::collections::BTreeSet;

use super::changes::{self, Change};
use super::resource_pair::ResourcePairs;
use crate::resolve::{Resolved, SSM_TYPE};
use crate::schema::Schema;
use crate::template::substituted_names;
use crate::value::{Symbol, Text, Value};

pub fn changes(
    old: &Resolved<'_>,
    new: &Resolved<'_>,
    resource_pairs: &ResourcePairs,
    is_secret: impl Fn(&str) -> bool,
) -> Vec<Change> {
    let declared = |side: &Resolved<'_>, outputs: Value| {
        // There has only ever been one format version.
        let root = &side.root;
        let mut declared = root.filtered(|key, _| !matches!(key, "Resources" | "AWSTemplateFormatVersion"));
        declared.set(&["Outputs"], outputs);
        if !old.stack.settings.is_null() && !new.stack.settings.is_null() {
            declared.set(&["Stack"], side.stack.settings.clone());
        }
        declared.set(&["Transform"], Value::list(root.get("Transform").one_or_many().iter().cloned()));
        let hidden = |key: Option<&Text>, value: &Value| {
            matches!(&**key?, "Default" | "AllowedValues").then(|| Symbol::Secret(value.clone()).into())
        };
        let parameters = root
            .get("Parameters")
            .with_children(|name, it| it.with_children(hidden).filter(|_| name.is_some_and(|name| is_secret(name))));
        parameters.into_iter().for_each(|parameters| declared.set(&["Parameters"], parameters));
        declared.filtered(|_, section| section.text().is_some() || section.children().next().is_some())
    };
    let (old, new) =
        (declared(old, resource_pairs.following_renames(&old.outputs)), declared(new, new.outputs.clone()));
    let mut found = changes::between(&old, &new, &Schema::default());
    found.retain(|change| !change.is_only_layout);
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

/// The SSM-typed parameters that resources use, and the dynamic references to SSM without a version.
pub fn read_from_ssm(side: &Resolved<'_>) -> Vec<String> {
    let template = &side.stack.template;
    if !template.mentions(SSM_TYPE) && !template.mentions("{{resolve:ssm:") {
        return Vec::new();
    }
    let is_from_ssm =
        |name: &&str| side.root.at(&["Parameters", name, "Type"]).text().is_some_and(|kind| kind.starts_with(SSM_TYPE));
    let mut names = BTreeSet::new();
    side.root.get("Resources").walk(&mut |value| {
        let text = value.text().unwrap_or_default();
        names.extend(value.get("Ref").text().into_iter().chain(substituted_names(text)).filter(is_from_ssm));
        let paths = text.split("{{resolve:ssm:").skip(1).filter_map(|rest| rest.split("}}").next());
        let is_pinned = |path: &str| path.rsplit_once(':').is_some_and(|(_, last)| last.parse::<u32>().is_ok());
        names.extend(paths.filter(|path| !is_pinned(path)));
    });
    names.into_iter().map(str::to_owned).collect()
}

/// Resources and outputs that are edited, but only where these parameter values switch them off.
pub fn edits_under_false_conditions<'a>(
    old: &'a Resolved<'_>,
    new: &'a Resolved<'_>,
    is_reported: impl Fn(&str, &str) -> bool,
) -> Vec<&'a str> {
    let (before, after) = (&old.root, &new.root);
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
