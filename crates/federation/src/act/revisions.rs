//! Writes the Secrets in which a [`Record`] is stored: first what it refers to, then the record, and last the deletions.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stanchion_control::write::RequestError;

use crate::api::revision::{Record, part_name, record_name, salted};
use crate::api::{Digest, Key, Meta, ROLLOUT_LABEL, ROLLOUT_POLICY, ResourceVersion, kind};
use crate::client::ApiClient;

/// A Secret holds at most 1 MiB.
const PART_BYTES: usize = 768 << 10;

/// One policy's Secrets. After a failed write, they must be listed and read again.
pub struct RecordWriter {
    pub host: ApiClient,
    /// Ours.
    pub namespace: String,
    pub policy: Key,
    pub names: BTreeSet<String>,
    /// Of the record's Secret, if there is one.
    pub version: Option<ResourceVersion>,
}

impl RecordWriter {
    /// `stored` is the record that the host has.
    pub async fn store(&mut self, record: &Record, stored: Option<&Record>) -> Result<(), RequestError> {
        for (digest, spec) in record.specs.iter() {
            if !stored.is_some_and(|stored| stored.specs.contains_key(digest)) {
                self.store_content(record.salt, *digest, &spec.to_json()).await?;
            }
        }
        for revision in &record.revisions {
            if !stored.is_some_and(|stored| stored.revisions.iter().any(|it| it.index == revision.index)) {
                self.store_content(record.salt, revision.index, &json!(*revision.objects).to_string()).await?;
            }
        }
        let (name, data) = (record_name(&self.policy), json!({"content": BASE64_STANDARD.encode(record.to_json())}));
        let reply = match &self.version {
            Some(version) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
                self.host.merge("update", &kind::SECRET, &self.key(&name), &patch).await?
            }
            None => self.create(name, data).await?,
        };
        self.version = reply.map(|json| Meta::of(&json).resource_version).or(self.version.take());
        Ok(())
    }

    /// Deletes the Secrets that `record` does not refer to. Without one, the record's own goes first.
    pub async fn prune(&mut self, record: Option<&Record>) -> Result<(), RequestError> {
        let indexes = record.into_iter().flat_map(|record| record.revisions.iter().map(|revision| revision.index));
        let specs = record.into_iter().flat_map(|record| record.specs.keys().copied());
        let (used, own): (BTreeSet<String>, _) = (
            indexes.chain(specs).filter_map(|digest| Some(salted(record?.salt, digest))).collect(),
            record_name(&self.policy),
        );
        let is_used = |name: &String| match name.rsplit('-').nth(1) {
            _ if *name == own => record.is_some(),
            digest => digest.is_some_and(|digest| used.contains(digest)),
        };
        for name in self.names.iter().filter(|name| !is_used(name)).cloned().collect::<Vec<_>>() {
            self.host.delete_by_name(&kind::SECRET, &self.key(&name)).await?;
            self.names.remove(&name);
        }
        self.version.take_if(|_| record.is_none());
        Ok(())
    }

    async fn store_content(&mut self, salt: Digest, digest: Digest, content: &str) -> Result<(), RequestError> {
        let parts = content.len().div_ceil(PART_BYTES);
        for (part, bytes) in content.as_bytes().chunks(PART_BYTES).enumerate() {
            let name = part_name(&self.policy, salt, digest, part);
            if !self.names.contains(&name) {
                let continued = (part + 1 < parts).then(|| ("continued", BASE64_STANDARD.encode("true")));
                self.create(name, [("content", BASE64_STANDARD.encode(bytes))].into_iter().chain(continued).collect())
                    .await?;
            }
        }
        Ok(())
    }

    async fn create(&mut self, name: String, data: Value) -> super::WriteResult {
        let metadata =
            json!({"labels": {ROLLOUT_LABEL: "true"}, "annotations": {ROLLOUT_POLICY: self.policy.to_string()}});
        let key = self.key(&name);
        let secret = kind::SECRET.object(&key, json!({"metadata": metadata, "data": data}));
        let reply = self.host.create(&kind::SECRET, &key, &secret).await?;
        self.names.insert(name);
        Ok(reply)
    }

    fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }
}
