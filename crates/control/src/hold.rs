//! How jobs cooperate through the Node: leaving is the signal, and a hold is the answer.
//!
//! A hold is the annotation `hold.stanchion.dev/NAME`. A controller writes
//! `{"reason": "...", "lease": "NAMESPACE/NAME"}`, adding `"permanent": true` if it will not let go. Any other value is
//! a user's own hold, with that text as its reason.

use std::fmt;

use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;

pub const ANNOTATION_PREFIX: &str = "hold.stanchion.dev/";
/// With the value `true` on a pod or a claim, its owner lets a roll destroy it with its node.
pub const DISPOSABLE: &str = "roll.stanchion.dev/disposable";

/// Karpenter's taint since 1.0, its earlier one, and cluster-autoscaler's.
const REMOVAL_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

/// A reason not to drain a node yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The annotation's key without its prefix.
    pub name: String,
    pub reason: String,
    /// The Lease of the controller that set it. A user's hold has none.
    pub lease: Option<LeaseName>,
    /// Waiting is useless, as when the node has the last copy of the data.
    pub permanent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for LeaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Hold {
    /// `None` if the key is not a hold's. No value is invalid: a hold that we cannot read still holds.
    pub fn from_annotation(key: &str, value: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Written {
            reason: String,
            lease: Option<String>,
            permanent: Option<bool>,
        }

        let name = key.strip_prefix(ANNOTATION_PREFIX)?.to_owned();
        let written = serde_json::from_str::<Written>(value).ok().filter(|_| value.trim_start().starts_with('{'));
        let Some(Written { reason, lease, permanent }) = written else {
            return Some(Self { name, reason: value.trim().to_owned(), lease: None, permanent: false });
        };
        let lease = lease
            .as_deref()
            .and_then(|lease| lease.split_once('/'))
            .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty() && !name.contains('/'))
            .map(|(namespace, name)| LeaseName { namespace: namespace.to_owned(), name: name.to_owned() });
        Some(Self { name, reason, lease, permanent: permanent.unwrap_or(false) })
    }

    /// What a controller writes under [`ANNOTATION_PREFIX`] and the hold's name.
    pub fn annotation_value(&self) -> String {
        let lease = self.lease.as_ref().map(LeaseName::to_string);
        match self.permanent {
            true => serde_json::json!({"reason": self.reason, "lease": lease, "permanent": true}),
            false => serde_json::json!({"reason": self.reason, "lease": lease}),
        }
        .to_string()
    }
}

/// The holds on a node, by name.
pub fn holds(node: &Node) -> Vec<Hold> {
    node.metadata.annotations.iter().flatten().filter_map(|(key, value)| Hold::from_annotation(key, value)).collect()
}

/// Whether the node is cordoned, being deleted, or tainted for removal by Karpenter or cluster-autoscaler.
pub fn is_leaving(node: &Node) -> bool {
    node.metadata.deletion_timestamp.is_some()
        || node.spec.as_ref().is_some_and(|spec| {
            spec.unschedulable == Some(true)
                || spec.taints.iter().flatten().any(|taint| REMOVAL_TAINTS.contains(&taint.key.as_str()))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(value: Value) -> Node {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_controllers_hold_names_its_reason_and_owner() {
        let node = node(json!({"metadata": {"annotations": {
            "hold.stanchion.dev/etcd-main": r#"{"reason": "last copy", "lease": "ops/etcd", "permanent": true, "new": 1}"#,
            "example.com/other": "not a hold",
        }}}));
        let lease = Some(LeaseName { namespace: "ops".into(), name: "etcd".into() });
        assert_eq!(
            holds(&node),
            [Hold { name: "etcd-main".into(), reason: "last copy".into(), lease, permanent: true }]
        );
    }

    #[test]
    fn a_hold_reads_back_as_it_was_written() {
        for permanent in [false, true] {
            let lease = Some(LeaseName { namespace: "ops".into(), name: "fip".into() });
            let hold = Hold { name: "x".into(), reason: "a \"quoted\" reason".into(), lease, permanent };
            assert_eq!(Hold::from_annotation("hold.stanchion.dev/x", &hold.annotation_value()), Some(hold));
        }
    }

    #[test]
    fn any_other_value_is_a_users_hold() {
        for value in ["batch job until Friday", "", "true", "{}", r#"{"reason": 5}"#, r#"["a", "b/c", true]"#] {
            let expected = Hold { name: "mine".into(), reason: value.into(), lease: None, permanent: false };
            assert_eq!(Hold::from_annotation("hold.stanchion.dev/mine", value), Some(expected));
        }
    }

    #[test]
    fn a_hold_with_an_unusable_lease_still_holds() {
        for lease in [json!("etcd"), json!("/etcd"), json!("a/b/c"), Value::Null] {
            let value = json!({"reason": "why", "lease": lease}).to_string();
            let hold = Hold::from_annotation("hold.stanchion.dev/x", &value).unwrap();
            assert_eq!((hold.reason.as_str(), hold.lease), ("why", None));
        }
    }

    #[test]
    fn only_a_node_marked_for_removal_is_leaving() {
        let tainted = |key: &str| node(json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}));
        assert!(is_leaving(&node(json!({"spec": {"unschedulable": true}}))));
        assert!(is_leaving(&node(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))));
        assert!(is_leaving(&tainted("karpenter.sh/disrupted")));
        assert!(is_leaving(&tainted("ToBeDeletedByClusterAutoscaler")));

        assert!(!is_leaving(&Node::default()));
        assert!(!is_leaving(&tainted("DeletionCandidateOfClusterAutoscaler")));
        assert!(!is_leaving(&tainted("kops.k8s.io/scheduled-for-update")));
    }
}
