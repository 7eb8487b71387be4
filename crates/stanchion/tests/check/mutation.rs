//! No damage to a manifest crashes the command, or gives a finding without a place.

use serde_json::Value;
use stanchion_fault_injection::mutation::{documents_in, every_field_briefly, examples};
use stanchion_lab::requirements;

use crate::program::*;

fn damage(documents: Vec<Value>) {
    let mut lines = Vec::new();
    for document in documents.iter().filter(|document| document["kind"] != "CustomResourceDefinition") {
        every_field_briefly(document, |damaged| lines.push(damaged.value.to_string()));
    }
    let report = report(lines.join("\n"));
    assert_eq!(report["checked"].as_u64().unwrap() + report["skipped"].as_u64().unwrap(), lines.len() as u64);
    assert!(report["errors"] != 0);
    for finding in report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error") {
        assert!(finding["line"].is_u64() && finding["field"].is_string(), "{finding}");
    }
}

#[test]
fn damage_to_any_field_of_an_example_is_tolerated_or_located() {
    ["etcd", "federation", "maintenance"].into_iter().for_each(|job| damage(documents_in(&examples(job))));
}

#[test]
fn damage_to_any_field_of_a_sample_is_tolerated_or_located() {
    for folder in ["etcd", "federation"].into_iter().filter_map(requirements::samples) {
        damage(documents_in(&folder).into_iter().filter(|document| document["kind"].is_string()).collect());
    }
}
