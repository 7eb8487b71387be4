//! Lists the objects that each job marks.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use kube::core::GroupVersionKind;
use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use stanchion_control::paging;
use stanchion_control::write::DEADLINE;
use stanchion_etcd::api::Kind;
use stanchion_etcd::api::names::{CLUSTER_LABEL, MEMBER_LABEL};
use stanchion_federation::api::kind::TYPE_CONFIG;

use super::removal::{self, ListedObject, Removal};
use crate::job::Job;

const PAGE: u32 = 500;

pub async fn removals(client: &Client, job: Job) -> Result<Vec<Removal>> {
    Ok(match job {
        Job::Etcd => {
            let (services, pods, budgets, nodes) = tokio::try_join!(
                list(client, of::<Service>(), ""),
                list(client, of::<Pod>(), MEMBER_LABEL),
                list(client, of::<PodDisruptionBudget>(), CLUSTER_LABEL),
                list(client, of::<Node>(), ""),
            )?;
            if let Some(pod) = removal::excluded_member(&services, &pods) {
                let (namespace, name) = (pod.object.namespace().unwrap_or_default(), pod.object.name_any());
                bail!(
                    "the etcd member {namespace}/{name} is joining or leaving, and would get clients: run the operator \
                     until its cluster is Ready, or delete that pod"
                );
            }
            let mut clusters = Vec::new();
            for kind in Kind::CLUSTERS {
                clusters.extend(list(client, kind.resource(), "").await?);
            }
            // The annotation goes first, since only the budget makes an eviction safe.
            let mut removals = removal::of_safe_to_evict(&clusters, &pods);
            removals.extend(removal::of_etcd(&services, &pods, &budgets, &nodes));
            removals
        }
        Job::Fip => removal::of_fip(&list(client, of::<Node>(), "").await?),
        // Its marks are removed by the roll's own planner.
        Job::Maintenance => Vec::new(),
        Job::Fed => {
            let mut removals = Vec::new();
            for resource in federated_kinds(client).await? {
                removals.extend(removal::of_fed(&list(client, resource, "").await?));
            }
            removals
        }
    })
}

/// Found by their CRDs, since objects keep their finalizer when their type config is deleted. FederatedTypeConfig is included.
async fn federated_kinds(client: &Client) -> Result<Vec<ApiResource>> {
    let configs = GroupVersionKind::gvk(&TYPE_CONFIG.group, &TYPE_CONFIG.version, &TYPE_CONFIG.name);
    let configs = list(client, ApiResource::from_gvk(&configs), "").await?;
    let configured: BTreeSet<_> = configs.iter().filter_map(|it| it.text("/spec/federatedType/kind")).collect();
    let resource = |crd: &ListedObject| {
        let kind = crd.text("/spec/names/kind").filter(|it| it.starts_with("Federated") || configured.contains(it))?;
        let mut versions = crd.object.data.pointer("/spec/versions")?.as_array()?.iter();
        let version = versions.find(|version| version.get("served") == Some(&Value::Bool(true)))?.get("name")?;
        let kind = GroupVersionKind::gvk(crd.text("/spec/group")?, version.as_str()?, kind);
        Some(ApiResource::from_gvk_with_plural(&kind, crd.text("/spec/names/plural")?))
    };
    Ok(list(client, of::<CustomResourceDefinition>(), "").await?.iter().filter_map(resource).collect())
}

fn of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// In all namespaces. Empty if the kind is not installed.
async fn list(client: &Client, resource: ApiResource, labels: &str) -> Result<Vec<ListedObject>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let mut listed = Vec::new();
    let add = |mut object: DynamicObject| {
        object.managed_fields_mut().clear();
        listed.push(ListedObject { resource: resource.clone(), object });
    };
    match paging::for_each(&api, ListParams::default().labels(labels).limit(PAGE), DEADLINE, add).await {
        Err(error) if error.code() != Some(404) => Err(error).context(format!("cannot list {}", resource.plural)),
        _ => Ok(listed),
    }
}
