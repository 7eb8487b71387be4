//! Picks a picture's fields out of Kubernetes objects. It cannot fail: an absent or mistyped field reads as its
//! default, so one odd object never hides the others, nor itself from a drain.

mod node;
mod pod;
mod service;
mod storage;
mod workload;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::picture::{Labels, NodeTerm, Requirement, Toleration, Workload};

pub trait Decode: PartialEq + Clone + std::fmt::Debug + Send + Sync + 'static {
    fn decode(object: &Value) -> Self;

    /// Swaps its parts for equal ones that are in memory already.
    fn intern(&mut self, _interner: &mut Interner) {}
}

#[derive(Default)]
pub struct Interner {
    labels: HashSet<Arc<Labels>>,
    workloads: HashSet<Arc<Workload>>,
}

pub fn text(value: &Value, path: &str) -> String {
    value.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned()
}

pub fn count(value: &Value, path: &str) -> Option<usize> {
    value.pointer(path)?.as_u64()?.try_into().ok()
}

fn flag(value: &Value, path: &str) -> bool {
    value.pointer(path) == Some(&Value::Bool(true))
}

pub fn list<'a>(value: &'a Value, path: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(path).and_then(Value::as_array).into_iter().flatten()
}

pub fn strings(value: &Value, path: &str) -> Labels {
    let entries = value.pointer(path).and_then(Value::as_object).into_iter().flatten();
    entries.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
}

/// The field `wanted` of the list's entry with that `type`.
fn of_type(object: &Value, path: &str, kind: &str, wanted: &str) -> String {
    list(object, path).find(|entry| text(entry, "/type") == kind).map(|entry| text(entry, wanted)).unwrap_or_default()
}

fn condition(object: &Value, kind: &str) -> String {
    of_type(object, "/status/conditions", kind, "/status")
}

fn tolerations(pod_spec: &Value, path: &str) -> Vec<Toleration> {
    let toleration = |entry| Toleration {
        key: text(entry, "/key"),
        value: (text(entry, "/operator") != "Exists").then(|| text(entry, "/value")),
        effect: text(entry, "/effect"),
    };
    list(pod_spec, path).map(toleration).collect()
}

pub fn time(value: &Value, path: &str) -> Option<Timestamp> {
    value.pointer(path)?.as_str()?.parse().ok()
}

/// Whether an annotation says yes, however people spell that.
fn is_true(annotations: &Labels, key: &str) -> bool {
    annotations.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

fn node_terms(object: &Value, path: &str) -> Vec<NodeTerm> {
    let requirement = |entry| Requirement {
        key: text(entry, "/key"),
        operator: text(entry, "/operator"),
        values: list(entry, "/values").filter_map(Value::as_str).map(str::to_owned).collect(),
    };
    let term = |entry| NodeTerm {
        labels: list(entry, "/matchExpressions").map(requirement).collect(),
        names: list(entry, "/matchFields").map(requirement).collect(),
    };
    list(object, path).map(term).collect()
}

/// An object's name alone.
impl Decode for String {
    fn decode(object: &Value) -> Self {
        text(object, "/metadata/name")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    use crate::picture::{Budget, Node, Pod};

    #[test]
    fn what_is_absent_never_reads_as_healthy() {
        for object in [json!({}), json!({"spec": null, "status": {"conditions": [null, {"type": "Ready"}]}})] {
            assert!(!Node::decode(&object).is_ready() && !Pod::decode(&object).ready);
            assert_eq!(Budget::decode(&object).disruptions_allowed, 0);
        }
    }
}
