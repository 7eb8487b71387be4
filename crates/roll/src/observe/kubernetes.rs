//! Reads the cluster: from watches for the whole, and directly for the nodes that are about to go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use http::Method;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::sync::Notify;

use super::cache::Cache;
use super::connection::Connection;
use super::decode::{Decode, count, list, text};
use super::error::{ApiError, Error};
use crate::picture::{Attachment, Budget, Cluster, DaemonSet, Minor, Node, Pod, Service, Workload};
use crate::record::Record;

/// Enough for the first list of the largest cluster.
const LIST_TIMEOUT: Duration = Duration::from_mins(10);

pub struct Kubernetes {
    pub connection: Arc<Connection>,
    /// The label selector of `--replace-with`.
    selector: Option<String>,
    selected: BTreeSet<String>,
    caches: Option<Caches>,
    changed: Arc<Notify>,
    failed: bool,
}

struct Caches {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    budgets: Cache<Budget>,
    daemon_sets: Cache<DaemonSet>,
    attachments: Cache<Attachment>,
    services: Cache<Service>,
    selected: Option<Cache<String>>,
}

impl Kubernetes {
    pub fn new(connection: Arc<Connection>, selector: Option<String>) -> Self {
        Self { connection, selector, selected: BTreeSet::new(), caches: None, changed: Arc::default(), failed: false }
    }

    pub fn selector(&self) -> &str {
        self.selector.as_deref().unwrap_or_default()
    }

    pub fn selected_nodes(&self) -> &BTreeSet<String> {
        &self.selected
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// After any failure everything starts over: credentials, connections and lists.
    pub async fn cached(&mut self) -> Result<Cluster, Error> {
        if std::mem::take(&mut self.failed) {
            self.caches = None;
            self.connection.renew().await;
        }
        if self.caches.is_none() {
            self.connection.check_dns().await?;
        }
        let timed_out = |_| Err(ApiError::ListTimedOut(LIST_TIMEOUT));
        let cluster = tokio::time::timeout(LIST_TIMEOUT, self.snapshot()).await.unwrap_or_else(timed_out);
        cluster.map_err(|error| self.fail(error))
    }

    fn fail(&mut self, cause: ApiError) -> Error {
        self.failed = true;
        Error::Kubernetes { server: self.connection.config().cluster_url.to_string(), cause }
    }

    async fn snapshot(&mut self) -> Result<Cluster, ApiError> {
        // Also the proof that the API answers now, which a quiet watch is not.
        let version = self.connection.request(Method::GET, "/version", None).await?;
        let version = Minor::parse(&text(&version, "/gitVersion"));
        let caches = match &mut self.caches {
            Some(caches) => caches,
            none => none.insert(Caches::start(&self.connection, version, self.selector.as_deref(), &self.changed)),
        };
        if let Some(selected) = &mut caches.selected {
            self.selected = selected.objects().await?.iter().map(|name| String::clone(name)).collect();
        }
        // Pods take longest to list, so they are awaited first and the rest is no older.
        let pods = caches.pods.objects().await?;
        Ok(Cluster {
            version,
            pods,
            nodes: caches.nodes.objects().await?.into_iter().map(|node| (node.name.clone(), node)).collect(),
            budgets: caches.budgets.objects().await?,
            daemon_sets: caches.daemon_sets.objects().await?,
            attachments: caches.attachments.objects().await?,
            services: caches.services.objects().await?,
            ..Cluster::default()
        })
    }

    /// Replaces what the caches say of `nodes` and their pods, and adds what only a drain needs to know.
    pub async fn refresh(&mut self, cluster: &mut Cluster, nodes: &[String], record: &Record) -> Result<(), Error> {
        let connection = &*self.connection;
        let evicted = record.groups.values().flat_map(|group| group.baseline.evicted.values()).flatten();
        let workloads: BTreeSet<&Workload> = evicted.map(|before| &before.workload).collect();
        let read = async {
            let fresh = try_join_all(nodes.iter().map(|name| node_with_pods(connection, name))).await?;
            for (name, (node, pods)) in nodes.iter().zip(fresh) {
                cluster.nodes.remove(name);
                cluster.nodes.extend(node.map(|node| (name.clone(), Arc::new(node))));
                cluster.pods.retain(|pod| pod.node != *name);
                if cluster.attachments.iter().any(|attachment| attachment.node == *name) {
                    cluster.claims.extend(volumes(connection, &pods).await?);
                }
                cluster.pods.extend(pods.into_iter().map(Arc::new));
            }
            let replicas = try_join_all(workloads.into_iter().map(|workload| replicas(connection, workload))).await?;
            cluster.replicas = replicas.into_iter().flatten().collect();
            Ok::<_, ApiError>(())
        };
        read.await.map_err(|error| self.fail(error))
    }
}

impl Caches {
    fn start(connection: &Connection, version: Option<Minor>, selector: Option<&str>, changed: &Arc<Notify>) -> Self {
        let resource = |group, stable_since, kind| {
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, api_version(version, stable_since), kind))
        };
        let always = Minor(1, 0);
        let client = connection.client();
        Self {
            nodes: Cache::watch(client.clone(), resource("", always, "Node"), None, changed.clone()),
            pods: Cache::watch(client.clone(), resource("", always, "Pod"), None, changed.clone()),
            budgets: Cache::watch(
                client.clone(),
                resource("policy", Minor(1, 21), "PodDisruptionBudget"),
                None,
                changed.clone(),
            ),
            daemon_sets: Cache::watch(client.clone(), resource("apps", always, "DaemonSet"), None, changed.clone()),
            attachments: Cache::watch(
                client.clone(),
                resource("storage.k8s.io", Minor(1, 13), "VolumeAttachment"),
                None,
                changed.clone(),
            ),
            services: Cache::watch(client.clone(), resource("", always, "Service"), None, changed.clone()),
            selected: selector
                .map(|labels| Cache::watch(client, resource("", always, "Node"), Some(labels), changed.clone())),
        }
    }
}

/// The version of an API that a cluster of this age serves.
pub fn api_version(cluster: Option<Minor>, stable_since: Minor) -> &'static str {
    if cluster.is_some_and(|cluster| cluster < stable_since) { "v1beta1" } else { "v1" }
}

/// The node first: once it shows the cordon, the list of pods is final.
async fn node_with_pods(connection: &Connection, name: &str) -> Result<(Option<Node>, Vec<Pod>), ApiError> {
    let node = connection.get(&format!("/api/v1/nodes/{name}")).await?;
    let pods =
        connection.request(Method::GET, &format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"), None).await?;
    if !pods.get("items").is_some_and(|items| items.is_array() || items.is_null()) {
        return Err(ApiError::UnexpectedReply("a list of pods"));
    }
    Ok((node.as_ref().map(Node::decode), list(&pods, "/items").map(Pod::decode).collect()))
}

/// The volumes of the pods that will stay on a node.
async fn volumes(connection: &Connection, pods: &[Pod]) -> Result<Vec<(String, String)>, ApiError> {
    let staying = pods.iter().filter(|pod| pod.tolerates_cordon || pod.mirror);
    let claims = staying.flat_map(|pod| pod.claims.iter().map(move |claim| (&pod.namespace, claim)));
    let volume = |(namespace, claim)| async move {
        let object = connection.get(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}")).await?;
        Ok::<_, ApiError>(object.map(|object| (format!("{namespace}/{claim}"), text(&object, "/spec/volumeName"))))
    };
    Ok(try_join_all(claims.map(volume)).await?.into_iter().flatten().collect())
}

async fn replicas(connection: &Connection, workload: &Workload) -> Result<Option<(Workload, usize)>, ApiError> {
    let Workload { api_version, kind, namespace, name } = workload;
    let (api, plural) = match (api_version.split('/').next(), kind.as_str()) {
        (Some("apps" | "extensions"), "ReplicaSet") => ("apis/apps/v1", "replicasets"),
        (Some("apps"), "StatefulSet") => ("apis/apps/v1", "statefulsets"),
        (Some("v1"), "ReplicationController") => ("api/v1", "replicationcontrollers"),
        _ => return Ok(None),
    };
    let object = connection.get(&format!("/{api}/namespaces/{namespace}/{plural}/{name}")).await?;
    Ok(object.map_or(Some(0), |object| count(&object, "/spec/replicas")).map(|replicas| (workload.clone(), replicas)))
}
