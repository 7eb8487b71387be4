//! `orphaning-deletion`, `abandon` and `confirm`: the commands that decide whether copies are deleted.

use serde_json::{Value, json};

use super::discovery::Catalog;
use super::{Error, Federation, Result};
use crate::api::federated::Federated;
use crate::api::state::Cause;
use crate::api::status::{Code, Entry};
use crate::api::type_config::TypeSpec;
use crate::api::{ABANDON, Key, Kind, ORPHAN};
use crate::observe::Query;
use crate::plan::step::DELETES_DATA;

impl Federation {
    /// `type_name` may name the federated kind or its target.
    async fn object(&self, type_name: &str, key: &Key) -> Result<(Kind, Federated)> {
        let catalog = Catalog::read(&self.host, None).await?;
        let named = catalog.find(type_name)?;
        let spec =
            self.enabled_types().await?.into_iter().find(|spec| spec.federated.is(named) || spec.target.is(named));
        let spec = spec.ok_or_else(|| Error::TypeNotEnabled { type_name: named.qualified() })?;
        let (key, kind) = (spec.federated_key(key), spec.federated);
        let json = self.host.get(&kind, &key).await?;
        let object = json.ok_or_else(|| Error::NoSuchObject { object: kind.describe(&key) })?;
        Ok((kind, Federated::parse(&object)))
    }

    /// The enabled types that can have objects in `namespace`, or all of them if it is empty.
    pub(super) async fn types_in(&self, namespace: &str) -> Result<Vec<TypeSpec>> {
        let mut types = self.enabled_types().await?;
        types.retain(|spec| namespace.is_empty() || spec.federated.is_namespaced());
        Ok(types)
    }

    async fn all_objects(&self, namespace: &str) -> Result<Vec<(Kind, Federated)>> {
        let mut all = Vec::new();
        for TypeSpec { federated: kind, .. } in self.types_in(namespace).await? {
            let objects = self.list(&Query::new(&kind, namespace), Federated::parse).await?;
            all.extend(objects.into_iter().map(|object| (kind.clone(), object)));
        }
        Ok(all)
    }

    async fn annotate(&self, kind: &Kind, object: &Federated, name: &str, value: Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": object.meta.uid, "annotations": {name: value}}});
        Ok(self.host.merge("annotate", kind, &object.meta.key(), &patch).await.map(drop)?)
    }

    pub async fn orphans(&self, type_name: &str, key: &Key) -> Result<bool> {
        Ok(self.object(type_name, key).await?.1.orphans())
    }

    pub async fn set_orphaning(&self, type_name: &str, key: &Key, orphans: bool) -> Result<()> {
        let (kind, object) = self.object(type_name, key).await?;
        self.annotate(&kind, &object, ORPHAN, orphans.then_some("true").into()).await
    }

    /// Lets deletions finish without that cluster: that of one object, or all that wait for it. Returns the objects.
    pub async fn abandon(
        &self,
        cluster: &str,
        namespace: Option<&str>,
        only: Option<(&str, &Key)>,
    ) -> Result<Vec<String>> {
        self.cluster(cluster).await?;
        let waits = |object: &Federated| {
            let is_paused = |entry: &Entry| Code::RemovalPaused.is(&entry.status);
            object.meta.is_deleting() && object.status.entry(cluster).is_some_and(|entry| !is_paused(entry))
        };
        let objects = match only {
            Some((type_name, key)) => vec![self.object(type_name, key).await?],
            None => self
                .all_objects(namespace.unwrap_or(self.served_namespace().await?))
                .await?
                .into_iter()
                .filter(|(_, object)| waits(object))
                .collect(),
        };
        for (kind, object) in &objects {
            let clusters: Vec<_> = object.abandoned().filter(|other| *other != cluster).chain([cluster]).collect();
            self.annotate(kind, object, ABANDON, clusters.join(",").into()).await?;
        }
        Ok(objects.iter().map(|(kind, object)| kind.describe(&object.meta.key())).collect())
    }

    /// A removal that no status shows as paused cannot be confirmed.
    pub async fn confirm(&self, cause: &Cause) -> Result<Confirmed> {
        let mut confirmed = Confirmed::default();
        for (kind, object) in self.all_objects(self.served_namespace().await?).await? {
            for entry in object.status.clusters.iter().filter(|entry| entry.paused_by().as_ref() == Some(cause)) {
                confirmed.copies += 1;
                if entry.message.starts_with(DELETES_DATA) {
                    confirmed.with_data.push(format!("{} in {}", kind.describe(&object.meta.key()), entry.name));
                }
            }
        }
        if confirmed.copies == 0 {
            return Err(Error::NothingToConfirm(cause.clone()));
        }
        self.record_in_state(cause.confirmed_entry()).await?;
        Ok(confirmed)
    }
}

/// The removals that the statuses showed as paused.
#[derive(Default)]
pub struct Confirmed {
    pub copies: usize,
    /// Those that delete a claim or a volume.
    pub with_data: Vec<String>,
}
