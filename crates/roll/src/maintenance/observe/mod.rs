//! Reads the NodeReboots, the Plans and their Jobs into an [`Inventory`].

mod channel;
mod decode;

use std::sync::Arc;

use futures::future::{OptionFuture, try_join_all};
use kube::api::ApiResource;
use serde_json::Value;
use tokio::sync::Notify;

use super::api::reboot::{self, NodeReboot};
use super::api::upgrade::{self, UpgradePlan, VersionSource};
use super::inventory::{Inventory, Job, ResolvedPlan};
use crate::api::keys::PLAN_STEP;
use crate::observe::decode::list;
use crate::observe::{ApiError, Cache, Connection, Decode};
use crate::record::Record;
use channel::Channels;

pub struct InventoryReader {
    namespace: String,
    changed: Arc<Notify>,
    caches: Option<Caches>,
    channels: Channels,
}

/// A kind whose CRD is absent has none. That is so in a dry run, which installs nothing.
struct Caches {
    reboots: Option<Cache<NodeReboot>>,
    plans: Option<Cache<UpgradePlan>>,
    jobs: Cache<Job>,
}

pub fn resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk_with_plural(&kube::core::GroupVersionKind::gvk(group, version, kind), plural)
}

impl InventoryReader {
    pub fn new(namespace: String, changed: Arc<Notify>) -> Self {
        Self { namespace, channels: Channels::new(Arc::clone(&changed)), changed, caches: None }
    }

    /// After a failure the watches start over.
    pub async fn read(&mut self, connection: &Connection, record: &Record) -> Result<Inventory, ApiError> {
        let mut caches = match self.caches.take() {
            Some(caches) => caches,
            None => self.start_watches(connection).await?,
        };
        let reboots = OptionFuture::from(caches.reboots.as_mut().map(Cache::objects)).await.transpose()?;
        let plans = OptionFuture::from(caches.plans.as_mut().map(Cache::objects)).await.transpose()?;
        let mut inventory = Inventory {
            reboots: reboots.into_iter().flatten().map(|reboot| (reboot.node.clone(), reboot)).collect(),
            jobs: caches.jobs.objects().await?,
            plans: self.resolve(connection, plans.unwrap_or_default()).await?,
        };
        self.refresh(connection, &mut inventory, record).await?;
        let is_whole = caches.reboots.is_some() && caches.plans.is_some();
        self.caches = is_whole.then_some(caches);
        Ok(inventory)
    }

    async fn start_watches(&self, connection: &Connection) -> Result<Caches, ApiError> {
        let (client, namespace, changed) =
            (|| connection.client(), Some(self.namespace.as_str()), || self.changed.clone());
        let (has_reboots, has_plans) = tokio::try_join!(
            connection.serves(reboot::API_VERSION, reboot::PLURAL),
            connection.serves(upgrade::API_VERSION, upgrade::PLURAL),
        )?;
        let reboots = resource(reboot::API_VERSION, reboot::KIND, reboot::PLURAL);
        let plans = resource(upgrade::API_VERSION, upgrade::KIND, upgrade::PLURAL);
        Ok(Caches {
            reboots: has_reboots.then(|| Cache::watch(client(), reboots, None, changed())),
            plans: has_plans.then(|| Cache::watch_in(client(), plans, namespace, None, changed())),
            jobs: Cache::watch_in(client(), resource("batch/v1", "Job", "jobs"), namespace, Some(PLAN_STEP), changed()),
        })
    }

    /// A cache can lag behind a task that has just begun, and its node would then be put back into service.
    async fn refresh(
        &self,
        connection: &Connection,
        inventory: &mut Inventory,
        record: &Record,
    ) -> Result<(), ApiError> {
        let begun = || record.targets().filter(|(_, target)| target.task.is_some() && !target.finished);
        let reboots = begun().map(async |(node, _)| {
            let reboot = connection.get(&format!("/apis/{}/{}/{node}", reboot::API_VERSION, reboot::PLURAL)).await?;
            Ok::<_, ApiError>(reboot.map(|reboot| (node.to_string(), Arc::new(NodeReboot::decode(&reboot)))))
        });
        inventory.reboots.extend(try_join_all(reboots).await?.into_iter().flatten());
        if begun().next().is_some() && !inventory.plans.is_empty() {
            let path = format!("/apis/batch/v1/namespaces/{}/jobs?labelSelector={PLAN_STEP}", self.namespace);
            let jobs = connection.get(&path).await?.ok_or(ApiError::UnexpectedReply("a list of Jobs"))?;
            inventory.jobs = list(&jobs, "/items").map(|job| Arc::new(Job::decode(job))).collect();
        }
        Ok(())
    }

    async fn resolve(
        &mut self,
        connection: &Connection,
        plans: Vec<Arc<UpgradePlan>>,
    ) -> Result<Vec<ResolvedPlan>, ApiError> {
        self.channels.refresh(plans.iter().filter_map(|plan| plan.spec.as_ref().ok())).await;
        try_join_all(plans.into_iter().map(|plan| self.resolve_one(connection, plan))).await
    }

    async fn resolve_one(&self, connection: &Connection, plan: Arc<UpgradePlan>) -> Result<ResolvedPlan, ApiError> {
        let unresolved =
            |why: String| Ok(ResolvedPlan { plan: Arc::clone(&plan), revision: Err(why), channel_failure: None });
        let spec = match &plan.spec {
            Ok(spec) => spec,
            Err(invalid) => return unresolved(invalid.to_string()),
        };
        let (version, channel_failure) = match &spec.source {
            VersionSource::Version(version) => (version.clone(), None),
            VersionSource::Channel(url) => match self.channels.version(url) {
                Ok(version) => (version, None),
                Err(why) if plan.status.latest_version.is_empty() => return unresolved(format!("spec.channel: {why}")),
                Err(why) => (plan.status.latest_version.clone(), Some(why)),
            },
        };
        // Its Jobs would get no pod, and keep their nodes out until their deadline.
        let account = &spec.job.service_account;
        if !account.is_empty() {
            match connection.get(&format!("/api/v1/namespaces/{}/serviceaccounts/{account}", self.namespace)).await {
                Ok(None) => {
                    return unresolved(format!("spec.serviceAccountName: there is no ServiceAccount {account}"));
                }
                Err(error) if error.status() != Some(403) => return Err(error),
                Ok(Some(_)) | Err(_) => {}
            }
        }
        let mut secrets: Vec<Value> = Vec::new();
        for name in spec.hashed_secrets() {
            match connection.get(&format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace)).await {
                Ok(Some(secret)) => secrets.push(secret),
                Ok(None) => return unresolved(format!("spec.secrets: there is no Secret {name}")),
                Err(error) if error.status() == Some(403) => return unresolved(format!("spec.secrets: {error}")),
                Err(error) => return Err(error),
            }
        }
        Ok(ResolvedPlan { revision: Ok(spec.revision(version, &secrets)), channel_failure, plan })
    }
}
