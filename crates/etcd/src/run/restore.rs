//! Reads EtcdRestores, and writes their status. Their cluster's planner carries them out.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DynamicObject, PostParams};
use serde_json::json;
use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::RequestError;

use super::{Reconcile, status};
use crate::api::names::SCOPE_ANNOTATION;
use crate::api::{Grants, Key, Kind, RestoreSpec, Source};
use crate::observe::list;
use crate::picture::{Request, RequestId, Uid};
use crate::reason::{Reason, ReasonCode};
use crate::record::Restored;
use crate::{Context, Result};

const WHILE_CLUSTER_IS_MISSING: Action = Action::Requeue(Duration::from_secs(10));

/// An EtcdRestore that has not succeeded yet.
pub(super) struct Open<'a> {
    pub request: Request,
    reconcile: Reconcile<'a>,
}

impl Open<'_> {
    pub async fn report(
        &mut self,
        reason: &Reason,
        restored: Option<&Restored>,
    ) -> std::result::Result<(), RequestError> {
        self.reconcile.report_restore(reason, restored.filter(|restored| restored.request == self.request.id)).await
    }
}

impl<'a> Reconcile<'a> {
    fn has_succeeded(&self) -> bool {
        self.status().get("succeeded") == Some(&json!(true))
    }

    async fn report_restore(
        &mut self,
        reason: &Reason,
        restored: Option<&Restored>,
    ) -> std::result::Result<(), RequestError> {
        let fields = json!({
            "succeeded": reason.is_good(),
            "reason": reason.code.is_trouble().then_some(&reason.message),
            "etcdRevision": restored.map(|restored| restored.revision),
        });
        self.report(None, fields, vec![status::ready(reason)]).await
    }

    /// While a cluster is reconciled: the EtcdRestores that name it, oldest first.
    pub(super) async fn open_restores(&self) -> Result<Vec<Open<'a>>> {
        let (operator, namespace) = (self.operator, &self.key.namespace);
        if !(operator.permissions.kinds.contains(&Kind::EtcdRestore)
            && operator.cache.may_have(Kind::EtcdRestore, namespace))
        {
            return Ok(Vec::new());
        }
        let mut objects = match list(&Kind::EtcdRestore.api(&operator.client, Some(namespace)), "").await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            listed => listed.context("cannot list EtcdRestores")?,
        };
        objects.sort_by_key(ResourceExt::creation_timestamp);
        let mut open = Vec::new();
        for object in objects.into_iter().filter(|object| object.metadata.deletion_timestamp.is_none()) {
            let key = Key::of(Kind::EtcdRestore, &object);
            let Some(spec) = read_granted(&key, &object, &operator.settings.grants)
                .ok()
                .filter(|spec| spec.cluster == self.key.name)
            else {
                continue;
            };
            let RestoreSpec { source, confirmation, ignores_v2_keys, .. } = spec;
            let request = Request { id: RequestId::Object(Uid::of(&object)), source, confirmation, ignores_v2_keys };
            let mut reconcile = Reconcile { operator, key, object, permit: self.permit.clone() };
            if !reconcile.has_succeeded() {
                // The old restore operator may be about to delete the cluster, so nothing is done until it has gone.
                let begun = operator.begin(reconcile.key, reconcile.object).await;
                reconcile = begun
                    .context("the old restore operator is running, and an EtcdRestore names this cluster: stop it")?;
                open.push(Open { request, reconcile });
            }
        }
        Ok(open)
    }

    /// Reconciles an EtcdRestore itself: checks it, and queues its cluster.
    pub(super) async fn admit_restore(&mut self) -> Action {
        let (reason, next) = match read_granted(&self.key, &self.object, &self.operator.settings.grants) {
            _ if self.has_succeeded() && !status::conditions(&self.status()).is_empty() => return Action::AwaitChange,
            _ if self.has_succeeded() => {
                (ReasonCode::Succeeded.because("the old operator reported success"), Action::AwaitChange)
            }
            Err(error) => (ReasonCode::InvalidSpec.because(error), Action::AwaitChange),
            Ok(spec) => match self.find_or_create_cluster(&spec).await {
                Ok(cluster) => {
                    self.operator.queue.push(cluster, Priority::Edited);
                    return Action::AwaitChange;
                }
                Err(error) => (ReasonCode::Obstructed.because(error), WHILE_CLUSTER_IS_MISSING),
            },
        };
        if self.report_restore(&reason, None).await.is_ok() { next } else { Action::RETRY }
    }

    async fn find_or_create_cluster(&self, spec: &RestoreSpec) -> Result<Key> {
        if let Some((key, _)) = self.find_cluster(std::slice::from_ref(&spec.cluster)).await? {
            return Ok(key);
        }
        let key = Key::new(Kind::EtcdCluster, &self.key.namespace, &spec.cluster);
        let cluster_spec = spec
            .cluster_spec
            .as_ref()
            .context(format_args!("there is no {key}: create it, or give spec.clusterSpec"))?;
        let mut cluster = DynamicObject::new(&key.name, &key.kind.resource()).data(json!({"spec": cluster_spec}));
        cluster.annotations_mut().extend(self.object.annotations().clone().remove_entry(SCOPE_ANNOTATION));
        let api = key.api(&self.operator.client);
        self.executor()
            .write("create", &key, api.create(&PostParams::default(), &cluster))
            .await
            .context(format_args!("cannot create {key}"))?;
        Ok(key)
    }
}

/// A source without a Secret is read with the credentials of the seed's node, so it needs a grant.
fn read_granted(key: &Key, object: &DynamicObject, grants: &Grants) -> Result<RestoreSpec> {
    let spec = RestoreSpec::read(key, &object.data)?;
    if let Some(location) = spec.source.as_ref().and_then(Source::location) {
        grants.check_store(&key.namespace, location)?;
    }
    Ok(spec)
}
