//! What is known of one object's copy in one cluster.

use std::sync::Arc;

use serde_json::Value;

use super::copy_health::{CopyHealth, assess};
use super::fields::{self, Ownership};
use super::render::config_digest_of;
use crate::api::status::Problem;
use crate::api::type_config::TypeSpec;
use crate::api::{Digest, JOB_FINALIZER, MANAGED, Meta, ORIGIN, ResourceVersion, Uid};

/// The conditions after which a Job starts no more pods.
const JOB_ENDINGS: [&str; 4] = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];

/// Who made an object. Only one that we created is ever deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Created,
    Adopted,
    /// It has our label, but neither a record nor other evidence. KubeFed and Stanchion 0.1.0 kept no record.
    #[default]
    Unknown,
}

impl Origin {
    /// The value of the [`ORIGIN`] annotation.
    pub fn annotation(self) -> Option<&'static str> {
        match self {
            Self::Created => Some("created"),
            Self::Adopted => Some("adopted"),
            Self::Unknown => None,
        }
    }

    fn of(meta: &Meta, object: &Value) -> Self {
        let recorded = meta.annotations.get(ORIGIN).map(String::as_str);
        match recorded {
            _ if meta.labels.get(MANAGED).is_none_or(|value| value != "true") => Self::Adopted,
            Some(_) if recorded == Self::Created.annotation() => Self::Created,
            Some(_) => Self::Adopted,
            None if fields::shows_our_creation(object) => Self::Created,
            None => Self::Unknown,
        }
    }
}

/// As much of an object in a member as planning needs, which is a few hundred bytes whatever its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedCopy {
    pub uid: Uid,
    pub resource_version: ResourceVersion,
    /// The value of the [`MANAGED`] label.
    pub managed: Option<bool>,
    pub origin: Origin,
    pub terminating: bool,
    /// It is a StatefulSet whose claims are deleted with it.
    pub deletes_claims: bool,
    /// It is a StatefulSet that deletes the claims of the replicas that it gives up.
    pub deletes_claims_when_scaled: bool,
    pub has_job_finalizer: bool,
    pub is_finished_job: bool,
    pub ownership: Ownership,
    pub replicas: Option<u64>,
    pub ready_replicas: u64,
    /// In JSON, if it is collected.
    pub status: Option<Box<str>>,
    pub generation: i64,
    pub health: CopyHealth,
    /// In JSON, while it is a workload that is not healthy.
    pub pod_selector: Option<Box<str>>,
    pub config_digest: Option<Digest>,
}

/// What the pods of one generation of a copy showed.
#[derive(Clone, PartialEq, Eq)]
pub struct Diagnosis {
    pub copy: Uid,
    pub generation: i64,
    pub cause: CopyHealth,
}

impl ObservedCopy {
    pub fn parse(json: &str, types: &TypeSpec) -> Self {
        // Only an object nested too deeply for a tree is no Value, and its metadata can still be read.
        let meta = Meta::of(json);
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        let count = |pointer| object.pointer(pointer).and_then(Value::as_u64);
        let status = object.get("status").filter(|status| types.collects_status() && status.is_object());
        let mut conditions = object.pointer("/status/conditions").and_then(Value::as_array).into_iter().flatten();
        let retention = object.pointer("/spec/persistentVolumeClaimRetentionPolicy");
        let deletes_claims = |when: &str| retention.is_some_and(|policy| policy[when] == "Delete");
        let health = assess(types, &object);
        let has_pods = health != CopyHealth::Healthy && object.pointer("/spec/template/spec/containers").is_some();
        Self {
            managed: meta.labels.get(MANAGED).and_then(|value| value.parse().ok()),
            origin: Origin::of(&meta, &object),
            terminating: meta.is_deleting(),
            deletes_claims: deletes_claims("whenDeleted"),
            deletes_claims_when_scaled: deletes_claims("whenScaled"),
            has_job_finalizer: meta.has_finalizer(JOB_FINALIZER),
            is_finished_job: conditions
                .any(|it| it["status"] == "True" && JOB_ENDINGS.iter().any(|ending| it["type"] == *ending)),
            uid: meta.uid,
            resource_version: meta.resource_version,
            ownership: Ownership::of(&object),
            replicas: count("/spec/replicas"),
            ready_replicas: count("/status/readyReplicas").unwrap_or(0),
            status: status.map(|status| status.to_string().into()),
            generation: meta.generation,
            health,
            pod_selector: object.pointer("/spec/selector").filter(|_| has_pods).map(|it| it.to_string().into()),
            config_digest: config_digest_of(&object),
        }
    }

    pub fn is_managed(&self) -> bool {
        self.managed == Some(true)
    }

    /// Whether the change from `earlier` can call for a write.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        let relevant = |it: &Self| (it.ownership.digest, it.replicas, it.terminating, it.origin, it.has_job_finalizer);
        relevant(self) != relevant(earlier)
    }
}

#[derive(Clone)]
pub enum Observation {
    /// The first list of the cluster's copies is under way.
    Starting,
    Failed(Problem),
    /// With the object of that name, if there is one.
    Known(Option<Arc<ObservedCopy>>),
}

impl Observation {
    pub fn copy(&self) -> Option<&ObservedCopy> {
        if let Self::Known(copy) = self { copy.as_deref() } else { None }
    }
}

/// What the last reconcile in that cluster found. Forgetting it costs at most one more write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LastSync {
    pub applied: Option<Digest>,
    /// With the generation that failed.
    pub failure: Option<Box<(i64, Problem)>>,
    /// A direct read found no copy after the object's deletion began. A cache may not have seen one just made.
    pub confirmed_gone: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Of an object that was created at second 10. Each writer has a manager, an operation and a second.
    fn origin(label: Option<&str>, record: Option<&str>, writers: &[(&str, &str, u32)]) -> Origin {
        let time = |second| format!("2026-01-01T00:00:{second}Z");
        let entry = |&(manager, operation, second): &(&str, &str, u32)| {
            let labels = json!({"f:metadata": {"f:labels": {"f:kubefed.io/managed": {}}}});
            let fields = if manager == "kubectl-create" { json!({"f:data": {}}) } else { labels };
            json!({"manager": manager, "operation": operation, "time": time(second), "fieldsV1": fields})
        };
        let mut object = json!({"metadata": {
            "creationTimestamp": time(10),
            "labels": {MANAGED: label},
            "annotations": {ORIGIN: record},
            "managedFields": writers.iter().map(entry).collect::<Vec<_>>(),
        }});
        crate::api::drop_nulls(&mut object);
        ObservedCopy::parse(&object.to_string(), &TypeSpec::defaults().next().unwrap()).origin
    }

    #[test]
    fn the_record_counts_only_on_a_labelled_object() {
        assert_eq!(origin(Some("true"), Some("created"), &[]), Origin::Created);
        assert_eq!(origin(Some("true"), Some("adopted"), &[("stanchion", "Update", 10)]), Origin::Adopted);
        assert_eq!(origin(Some("true"), Some("craeted"), &[]), Origin::Adopted);
        assert_eq!(origin(None, Some("created"), &[]), Origin::Adopted);
    }

    #[test]
    fn without_a_record_only_a_label_written_at_creation_is_evidence() {
        let cases: [(&[_], _); 7] = [
            (&[("stanchion", "Update", 10), ("stanchion", "Apply", 30)], Origin::Created),
            (&[("controller-manager", "Update", 10)], Origin::Created),
            (&[("controller-manager", "Update", 11)], Origin::Unknown),
            (&[("kubectl-create", "Update", 10), ("controller-manager", "Update", 10)], Origin::Unknown),
            (&[("stanchion", "Apply", 10)], Origin::Unknown),
            (&[("kubectl-label", "Update", 10)], Origin::Unknown),
            (&[], Origin::Unknown),
        ];
        for (writers, expected) in cases {
            assert_eq!(origin(Some("true"), None, writers), expected, "{writers:?}");
        }
    }
}
