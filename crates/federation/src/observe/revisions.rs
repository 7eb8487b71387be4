//! Reads the Secrets in which [`Record`]s are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use stanchion_control::write::RequestError;

use super::Query;
use crate::api::federated::FederatedSpec;
use crate::api::revision::{Index, Record, part_name, record_name};
use crate::api::{Digest, Key, Meta, ROLLOUT_LABEL, ROLLOUT_POLICY, ResourceVersion, Spec, kind};
use crate::client::{ApiClient, parse};

/// The names of each policy's Secrets.
pub async fn list(host: &ApiClient, namespace: &str) -> Result<BTreeMap<Key, BTreeSet<String>>, RequestError> {
    let labels = Some(format!("{ROLLOUT_LABEL}=true"));
    let query = Query { labels, metadata_only: true, ..Query::new(&kind::SECRET, namespace) };
    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for meta in host.list(&query, Meta::of).await? {
        let policy = meta.annotations.get(ROLLOUT_POLICY).and_then(|key| key.split_once('/'));
        let policy = policy.map(|(namespace, name)| Key::new(namespace, name));
        if let Some(policy) = policy.filter(|policy| meta.name.starts_with(&record_name(policy))) {
            names.entry(policy).or_default().insert(meta.name);
        }
    }
    Ok(names)
}

pub struct RecordReader<'a> {
    pub host: &'a ApiClient,
    /// Ours.
    pub namespace: &'a str,
    pub policy: &'a Key,
}

impl RecordReader<'_> {
    /// Specs among `known` are not read again, and are in memory only once.
    pub async fn read(
        &self,
        known: &BTreeMap<Digest, FederatedSpec>,
    ) -> Result<Option<(Record, ResourceVersion)>, RequestError> {
        let name = record_name(self.policy);
        let Some((bytes, _, version)) = self.secret(&name).await? else { return Ok(None) };
        let mut record: Record = serde_json::from_slice(&bytes).map_err(|_| self.damaged(&name))?;
        let (mut specs, salt) = (BTreeMap::new(), record.salt);
        for revision in &mut record.revisions {
            let damaged = |digest| self.damaged(&part_name(self.policy, salt, digest, 0));
            let objects: Index =
                parse(&self.content(salt, revision.index).await?).map_err(|_| damaged(revision.index))?;
            for digest in objects.values().map(|entry| entry.spec) {
                let spec = match known.get(&digest) {
                    _ if specs.contains_key(&digest) => continue,
                    Some(spec) => spec.clone(),
                    None => FederatedSpec::read(&self.content(salt, digest).await?, &Meta::default())
                        .map_err(|_| damaged(digest))?,
                };
                specs.insert(digest, spec);
            }
            revision.objects = Arc::new(objects);
        }
        record.specs = Arc::new(specs);
        Ok(Some((record, version)))
    }

    async fn content(&self, salt: Digest, digest: Digest) -> Result<String, RequestError> {
        let (mut content, mut part) = (Vec::new(), 0);
        loop {
            let name = part_name(self.policy, salt, digest, part);
            let (bytes, is_continued, _) = self.secret(&name).await?.ok_or_else(|| self.damaged(&name))?;
            content.extend(bytes);
            if !is_continued {
                return String::from_utf8(content).map_err(|_| self.damaged(&name));
            }
            part += 1;
        }
    }

    /// Its content, and whether another part follows.
    async fn secret(&self, name: &str) -> Result<Option<(Vec<u8>, bool, ResourceVersion)>, RequestError> {
        let Some(json) = self.host.get(&kind::SECRET, &Key::new(self.namespace, name)).await? else { return Ok(None) };
        let mut data = parse::<Secret>(&json)?.data.unwrap_or_default();
        let content = data.remove("content").ok_or_else(|| self.damaged(name))?;
        Ok(Some((content.0, data.contains_key("continued"), Meta::of(&json).resource_version)))
    }

    fn damaged(&self, name: &str) -> RequestError {
        let (namespace, record) = (self.namespace, record_name(self.policy));
        RequestError::Failed(format!(
            "the Secret {namespace}/{name} is missing or damaged: restore it, or delete the Secret {record} \
             there to begin a new history"
        ))
    }
}
