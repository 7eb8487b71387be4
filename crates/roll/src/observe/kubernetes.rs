//! Reads the cluster: from watches for the whole, and directly for the nodes that are about to go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use http::Method;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::Notify;

use super::balancers::NodeBalancers;
use super::cache::Cache;
use super::connection::Connection;
use super::decode::{Decode, count, list, text, time};
use super::error::{ApiError, Error};
use crate::picture::{
    Attachment, Budget, Claim, Cluster, DaemonSet, Deployment, Ingress, Kubelet, Minor, Node, Pod, Service, Volume,
    Workload,
};
use crate::record::Record;

/// Enough for the first list of the largest cluster.
const LIST_TIMEOUT: Duration = Duration::from_mins(10);

pub struct Kubernetes {
    pub connection: Arc<Connection>,
    pub(super) node_balancers: NodeBalancers,
    /// The label selector of `--replace-with`.
    selector: Option<String>,
    selected: BTreeSet<String>,
    caches: Option<Caches>,
    pub changed: Arc<Notify>,
    failed: bool,
}

struct Caches {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    budgets: Cache<Budget>,
    daemon_sets: Cache<DaemonSet>,
    deployments: Cache<Deployment>,
    claims: Cache<Claim>,
    volumes: Cache<Volume>,
    attachments: Cache<Attachment>,
    services: Cache<Service>,
    ingresses: Cache<Ingress>,
    selected: Option<Cache<String>>,
}

impl Kubernetes {
    pub fn new(connection: Arc<Connection>, selector: Option<String>) -> Self {
        Self {
            connection,
            node_balancers: NodeBalancers::default(),
            selector,
            selected: BTreeSet::new(),
            caches: None,
            changed: Arc::default(),
            failed: false,
        }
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

    pub fn fail(&mut self, cause: ApiError) -> Error {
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
            time: jiff::Timestamp::now(),
            version,
            pods,
            nodes: caches.nodes.objects().await?.into_iter().map(|node| (node.name.clone(), node)).collect(),
            budgets: caches.budgets.objects().await?,
            daemon_sets: caches.daemon_sets.objects().await?,
            deployments: caches.deployments.objects().await?,
            claims: caches.claims.objects().await?.into_iter().map(|claim| (claim.path.clone(), claim)).collect(),
            volumes: caches.volumes.objects().await?,
            attachments: caches.attachments.objects().await?,
            services: caches.services.objects().await?,
            ingresses: caches.ingresses.objects().await?,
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
                if let Some(node) = &node {
                    refresh_disposable_claims(connection, cluster, node, &pods).await?;
                    // Only nodes that are chosen by a selector are restarted by a command.
                    let is_upgraded = || record.targets().any(|(id, it)| id.as_str() == name && it.has_begun_upgrade());
                    if self.selector.is_some() || is_upgraded() {
                        cluster.kubelets.insert(name.clone(), kubelet(connection, name).await?);
                    }
                }
                cluster.nodes.remove(name);
                cluster.nodes.extend(node.map(|node| (name.clone(), Arc::new(node))));
                cluster.pods.retain(|pod| pod.node != *name);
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
        let ingresses = match version {
            Some(version) if version < Minor(1, 14) => resource("extensions", Minor(1, 19), "Ingress"),
            _ => resource("networking.k8s.io", Minor(1, 19), "Ingress"),
        };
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
            deployments: Cache::watch(client.clone(), resource("apps", always, "Deployment"), None, changed.clone()),
            claims: Cache::watch(client.clone(), resource("", always, "PersistentVolumeClaim"), None, changed.clone()),
            volumes: Cache::watch(client.clone(), resource("", always, "PersistentVolume"), None, changed.clone()),
            attachments: Cache::watch(
                client.clone(),
                resource("storage.k8s.io", Minor(1, 13), "VolumeAttachment"),
                None,
                changed.clone(),
            ),
            services: Cache::watch(client.clone(), resource("", always, "Service"), None, changed.clone()),
            ingresses: Cache::watch(client.clone(), ingresses, None, changed.clone()),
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

/// The owner of a local volume may take back its word that the data can go, so that is never read from a cache.
async fn refresh_disposable_claims(
    connection: &Connection,
    cluster: &mut Cluster,
    node: &Node,
    pods: &[Pod],
) -> Result<(), ApiError> {
    let on_node = cluster.volumes.iter().filter(|volume| volume.is_on(node, pods));
    for path in on_node.filter_map(|volume| volume.local_claim.as_ref()) {
        let Some((namespace, name)) = path.split_once('/') else { continue };
        if cluster.claims.get(path).is_some_and(|claim| claim.disposable) {
            let claim =
                connection.get(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")).await?;
            cluster.claims.extend(claim.map(|claim| (path.clone(), Arc::new(Claim::decode(&claim)))));
        }
    }
    Ok(())
}

/// A roll can do without either sign, so it needs no permission for them.
async fn kubelet(connection: &Connection, node: &str) -> Result<Kubelet, ApiError> {
    let read = async |path: String| match connection.get(&path).await {
        Err(error) if error.status() == Some(403) => Ok(Value::Null),
        reply => reply.map(Option::unwrap_or_default),
    };
    let selector = format!("involvedObject.kind%3DNode,involvedObject.name%3D{node},reason%3DStarting");
    let (events, lease) = tokio::try_join!(
        read(format!("/api/v1/namespaces/default/events?fieldSelector={selector}")),
        read(format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}")),
    )?;
    // kube-proxy reports its own start under the same reason.
    let starts = list(&events, "/items").filter(|event| text(event, "/source/component") == "kubelet");
    let started = starts.filter_map(|event| time(event, "/lastTimestamp")).max();
    Ok(Kubelet { started, heartbeat: time(&lease, "/spec/renewTime") })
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
