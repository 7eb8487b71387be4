//! Mutated templates and settings, through reading, projecting, comparing and rendering.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use stanchion_diff::{Error, Side};
use stanchion_fault_injection::mutation::{documents_in, every_field, every_field_briefly, examples};
use stanchion_lab::requirements;

use crate::projection::project;
use crate::properties::survives;
use crate::support::*;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// With the long form of each tag.
fn template(file: &Path) -> Option<Value> {
    let long =
        |tag: &str| Some(if ["Ref", "Condition"].contains(&tag) { tag.to_owned() } else { format!("Fn::{tag}") });
    let documents = stanchion_input::parse_tagged("", &std::fs::read_to_string(file).ok()?, long).ok()?;
    Value::deserialize(documents.first()?).ok().filter(|root| root["Resources"].is_object())
}

#[test]
fn damage_to_any_field_of_an_example_is_compared_or_located() {
    let whole = template(&examples("diff/deployed.yaml")).unwrap();
    every_field_briefly(&template(&examples("diff/desired.yaml")).unwrap(), |damaged| survives(&whole, &damaged.value));
}

/// Whole templates would take many minutes. So each entry of a section is damaged in a template of its own,
/// and of those below a kilobyte only the first of each resource type and size.
#[test]
fn damage_to_any_field_of_a_sample_is_compared_or_located() {
    let Some(folder) = requirements::samples("diff") else { return };
    let mut seen = HashSet::new();
    for whole in files_in(&folder).iter().filter_map(|file| template(file)) {
        for (section, content) in whole.as_object().unwrap() {
            let entries =
                content.as_object().map(|entries| entries.iter().map(|(id, entry)| json!({id: entry})).collect());
            for piece in entries.unwrap_or_else(|| vec![content.clone()]) {
                let alone = |piece: &Value| {
                    let mut template = json!({"Resources": {}});
                    template[section] = piece.clone();
                    template.to_string()
                };
                let intact = alone(&piece);
                let kind = piece.as_object().and_then(|entry| entry.values().next()).map(|it| it["Type"].to_string());
                if intact.len() < 1_000 && seen.insert((section.clone(), kind, intact.len().ilog2())) {
                    every_field_briefly(&piece, |damaged| {
                        match try_diff(&intact, &alone(&damaged.value), &options()) {
                            Ok(report) => assert!(!text(&report).is_empty()),
                            Err(error) => assert!(error.to_string().starts_with("t.yaml:1: "), "{error}"),
                        }
                    });
                }
            }
        }
    }
    assert!(seen.len() > 50);
}

fn is_projected_or_located(settings: &Value) {
    match project(&settings.to_string(), Side::default(), None) {
        Ok(report) => assert!(report.has_changes()),
        Err(Error::Input(error)) => assert!(error.line.is_some() && !error.field.is_empty(), "{error}"),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn damage_to_any_key_of_a_cluster_yaml_is_projected_or_located() {
    let sizes = json!({"minSize": 1, "maxSize": 2, "rollingUpdateMinInstancesInService": 1});
    let settings = json!({
        "clusterName": "a",
        "subnets": [{"name": "a", "availabilityZone": "eu-west-1a"}],
        "etcd": {"count": 2, "version": "v3.3.17", "dataVolume": {"size": 9}},
        "controller": {"count": 2, "subnets": [{"name": "a"}]},
        "worker": {"nodePools": [{"name": "a", "autoScalingGroup": sizes}]},
    });
    every_field(&settings, |damaged| is_projected_or_located(&damaged.value));
}

#[test]
fn damage_to_any_key_of_a_sample_cluster_yaml_is_projected_or_located() {
    let Some(folder) = requirements::samples("diff") else { return };
    for settings in ["cluster-yaml", "kube-aws-exported/v0.14.3"].iter().flat_map(|it| documents_in(&folder.join(it))) {
        every_field_briefly(&settings, |damaged| is_projected_or_located(&damaged.value));
    }
}
