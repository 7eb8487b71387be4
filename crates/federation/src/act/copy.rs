//! The writes to one copy. Each fails with a conflict if the copy is no longer what the plan saw.

use serde_json::{Map, Value, json};
use stanchion_control::write::RequestError;

use super::WriteResult;
use crate::api::{JOB_FINALIZER, Key, Kind, MANAGED, Meta, ORIGIN};
use crate::client::{ApiClient, parse};
use crate::plan::copy::ObservedCopy;
use crate::plan::fields::{as_merge_patch, claim};
use crate::plan::render::DesiredCopy;

/// Refusals that are about server-side apply and not about the object: a field that this member's version lacks, a
/// repeated name in a list, or a default that must go when the strategy changes.
const CANNOT_APPLY: [&str; 4] =
    ["failed to create typed", "failed to convert", "rollingUpdate: Forbidden", "only allowed for updateStrategy"];

pub struct CopyWriter<'a> {
    pub member: &'a ApiClient,
    /// At the version that is watched.
    pub kind: &'a Kind,
    pub key: &'a Key,
}

impl CopyWriter<'_> {
    pub async fn create(&self, desired: &DesiredCopy) -> WriteResult {
        self.member.create(&desired.kind(self.kind), self.key, &desired.body).await
    }

    pub async fn update(&self, desired: &DesiredCopy, copy: &ObservedCopy) -> WriteResult {
        let (kind, body) = (desired.kind(self.kind), desired.update_of(copy));
        match self.member.apply(&kind, self.key, &body).await {
            Err(error) if CANNOT_APPLY.iter().any(|words| error.to_string().contains(words)) => {
                let object = self.member.get_value(&kind, self.key).await?.unwrap_or_default();
                self.member.merge("update", &kind, self.key, &as_merge_patch(&object, body)).await
            }
            reply => reply,
        }
    }

    pub async fn claim(&self, copy: &ObservedCopy) -> WriteResult {
        let mut patch = claim(&parse(&self.read_unchanged(copy).await?)?);
        // The entries that this replaces may be the only evidence of who created the copy.
        if let Some(origin) = copy.origin.annotation().filter(|_| copy.is_managed())
            && let Some(metadata) = patch.get_mut("metadata").and_then(Value::as_object_mut)
        {
            metadata.insert("annotations".into(), json!({ORIGIN: origin}));
        }
        self.member.merge("take over the fields of", self.kind, self.key, &patch).await
    }

    pub async fn remove_job_finalizer(&self, copy: &ObservedCopy) -> WriteResult {
        let meta = Meta::of(&self.read_unchanged(copy).await?);
        self.member.set_finalizer(self.kind, &meta, JOB_FINALIZER, false).await
    }

    /// `options` are DeleteOptions.
    pub async fn delete(&self, copy: &ObservedCopy, options: Map<String, Value>) -> WriteResult {
        self.member.delete(self.kind, self.key, (&copy.uid, &copy.resource_version), options).await
    }

    pub async fn release(&self, copy: &ObservedCopy) -> WriteResult {
        let metadata =
            json!({"resourceVersion": copy.resource_version, "labels": {MANAGED: null}, "annotations": {ORIGIN: null}});
        self.member.merge("unlabel", self.kind, self.key, &json!({"metadata": metadata})).await
    }

    /// The whole object, of which the cache has only a summary.
    async fn read_unchanged(&self, copy: &ObservedCopy) -> Result<String, RequestError> {
        let json = self.member.get(self.kind, self.key).await?;
        let changed = || RequestError::Refused { code: 409, message: "the copy has changed".into() };
        json.filter(|json| Meta::of(json).resource_version == copy.resource_version).ok_or_else(changed)
    }
}
