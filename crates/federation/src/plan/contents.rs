//! Whether a Namespace or a CRD in a member may be deleted, which would delete everything in it.
//!
//! Our own copies are never deleted that way. Each goes by its own rules first, so that a claim still waits for its
//! confirmation and an adopted object is still released.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::{Key, Kind, Labels, MANAGED, kind};

/// In the order of precedence: of several objects, the greatest decides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contents {
    /// It has only what Kubernetes put there.
    Empty,
    /// With an object that is ours, is being deleted, or goes with its owner.
    Leaving(String),
    /// With an object that is the member's own.
    Foreign(String),
}

/// The kinds by which contents are judged.
pub struct Kinds {
    /// Those whose copies we remove or release in this member.
    pub propagated: Vec<Kind>,
    /// Those that are being listed. An owner of such a kind is judged itself, or is gone.
    pub listed: Vec<Kind>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    labels: Labels,
    annotations: Labels,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owner {
    api_version: String,
    kind: String,
}

/// What one object makes of its Namespace or CRD. One that cannot be read is the member's.
pub fn judge(kind: &Kind, json: &str, kinds: &Kinds) -> Contents {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    let meta = serde_json::from_str::<Head>(json).map(|head| head.metadata).unwrap_or_default();
    if is_made_by_kubernetes(kind, &meta) {
        return Contents::Empty;
    }
    let is_listed = |owner: &Owner| {
        kinds.listed.iter().any(|kind| kind.name == owner.kind && kind.group == kind.at(&owner.api_version).group)
    };
    let is_dependent = !meta.owner_references.is_empty() && meta.owner_references.iter().all(is_listed);
    // Endpoints have their Service's labels, and go with it without naming it as their owner.
    let is_ours = meta.labels.get(MANAGED).is_some_and(|value| value == "true")
        && (kind.is(&kind::ENDPOINTS) || kinds.propagated.iter().any(|other| other.is(kind)));
    let object = kind.describe(&Key::new(&meta.namespace, &meta.name));
    if is_ours || is_dependent || meta.deletion_timestamp.is_some() {
        Contents::Leaving(object)
    } else {
        Contents::Foreign(object)
    }
}

fn is_made_by_kubernetes(kind: &Kind, meta: &Metadata) -> bool {
    // Before Kubernetes 1.24, each ServiceAccount got a Secret with a name such as `default-token-x7k2p`.
    let is_generated_token = || {
        let account = meta.annotations.get("kubernetes.io/service-account.name");
        let suffix = account.and_then(|account| meta.name.strip_prefix(account)?.strip_prefix("-token-"));
        suffix.is_some_and(|suffix| suffix.len() == 5)
    };
    kind.plural == "events" && ["", "events.k8s.io"].contains(&kind.group.as_ref())
        || kind.is(&kind::SERVICE_ACCOUNT) && meta.name == "default"
        || kind.is(&kind::CONFIG_MAP) && meta.name == "kube-root-ca.crt"
        || kind.is(&kind::SECRET) && is_generated_token()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_kubernetes_made_is_deleted_with_a_namespace() {
        let kinds = Kinds { propagated: vec![kind::SECRET.clone()], listed: vec![kind::JOB.clone()] };
        let labelled = json!({"name": "a", "labels": {MANAGED: "true"}});
        let owned = |version, kind| json!({"name": "a", "ownerReferences": [{"apiVersion": version, "kind": kind}]});
        let token = |name| json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}});
        let cases = [
            (&kind::SERVICE_ACCOUNT, json!({"name": "default"}), "Empty"),
            (&kind::CONFIG_MAP, json!({"name": "kube-root-ca.crt"}), "Empty"),
            (&kind::SECRET, token("default-token-x7k2p"), "Empty"),
            (&Kind::new("events.k8s.io", "v1", "Event", "events"), json!({"name": "a"}), "Empty"),
            (&kind::SECRET, labelled.clone(), "Leaving"),
            (&kind::ENDPOINTS, labelled.clone(), "Leaving"),
            (&kind::POD, owned("batch/v1", "Job"), "Leaving"),
            (&kind::POD, json!({"name": "a", "deletionTimestamp": "now"}), "Leaving"),
            (&Kind::new("example.com", "v1", "Event", "events"), json!({"name": "a"}), "Foreign"),
            (&kind::SECRET, token("ci-token"), "Foreign"),
            (&kind::SECRET, json!({"name": "default"}), "Foreign"),
            (&kind::CLAIM, labelled, "Foreign"),
            (&kind::POD, owned("example.com/v1", "Job"), "Foreign"),
            (&kind::POD, json!(3), "Foreign"),
        ];
        for (kind, metadata, expected) in cases {
            let contents = judge(kind, &json!({"metadata": metadata}).to_string(), &kinds);
            assert!(format!("{contents:?}").starts_with(expected), "{} {metadata}: {contents:?}", kind.name);
        }
    }
}
