//! A plain client that names objects as `PLURAL/NAMESPACE/NAME`, or `PLURAL//NAME` outside namespaces.

use anyhow::{Context, Result};
use axum::http::Request;
use futures::{AsyncBufReadExt, Stream, TryStreamExt};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::Cluster;

#[derive(Clone)]
pub struct Rest {
    client: kube::Client,
    manager: &'static str,
}

impl Rest {
    pub fn new(cluster: &Cluster) -> Self {
        Self { client: cluster.client(), manager: "lab" }
    }

    /// The same client under another name in `managedFields`.
    pub fn acting_as(&self, manager: &'static str) -> Self {
        Self { manager, ..self.clone() }
    }

    pub async fn get(&self, object: &str) -> Result<Value> {
        self.send("GET", &url(object), "", None).await
    }

    pub async fn exists(&self, object: &str) -> Result<bool> {
        match self.get(object).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(false)
            }
            found => found.map(|_| true),
        }
    }

    /// `objects` is `PLURAL/NAMESPACE`.
    pub async fn list(&self, objects: &str) -> Result<Vec<Value>> {
        let mut list = self.get(objects).await?;
        Ok(serde_json::from_value(list.get_mut("items").context("not a list")?.take())?)
    }

    /// The lines of a watch that starts now.
    pub async fn watch(&self, objects: &str) -> Result<impl Stream<Item = Result<String>> + use<>> {
        let list = self.send("GET", &format!("{}?limit=1", url(objects)), "", None).await?;
        let version = list.pointer("/metadata/resourceVersion").and_then(Value::as_str).context("no version")?;
        let request = Request::get(format!("{}?watch=1&resourceVersion={version}", url(objects))).body(Vec::new())?;
        Ok(self.client.request_stream(request).await?.lines().err_into())
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.send("POST", &self.managed(&collection(object)?), "application/json", Some(object)).await
    }

    pub async fn replace(&self, object: &Value) -> Result<Value> {
        let name = object.pointer("/metadata/name").and_then(Value::as_str).context("no name")?;
        self.send("PUT", &self.managed(&format!("{}/{name}", collection(object)?)), "application/json", Some(object))
            .await
    }

    /// Creates each of the YAML documents, and returns the last.
    pub async fn create_all(&self, yaml: &str) -> Result<Value> {
        let mut last = Value::Null;
        for object in serde_saphyr::from_multiple::<Value>(yaml)? {
            last = self.create(&object).await?;
        }
        Ok(last)
    }

    /// A JSON merge patch. `object` may end in a subresource.
    pub async fn merge(&self, object: &str, patch: &Value) -> Result<Value> {
        self.send("PATCH", &self.managed(&url(object)), "application/merge-patch+json", Some(patch)).await
    }

    pub async fn delete(&self, object: &str) -> Result<()> {
        self.send("DELETE", &url(object), "application/json", Some(&json!({}))).await.map(drop)
    }

    /// How many writes the API server has been sent by anybody, apart from those to Leases.
    pub async fn writes(&self) -> Result<f64> {
        let metrics = self.client.request_text(Request::get("/metrics").body(Vec::new())?).await?;
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| format!("verb=\"{verb}\""));
        let requests =
            metrics.lines().filter(|line| line.starts_with("apiserver_request_total") && !line.contains("\"leases\""));
        Ok(super::sum(requests.filter(|line| verbs.iter().any(|verb| line.contains(verb)))))
    }

    fn managed(&self, url: &str) -> String {
        format!("{url}?fieldManager={}", self.manager)
    }

    async fn send(&self, method: &str, url: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let request = Request::builder().method(method).uri(url).header("content-type", content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let reply = tokio::time::timeout(crate::wait::DEFAULT_TIMEOUT, self.client.request(request)).await?;
        reply.with_context(|| format!("{method} {url}"))
    }
}

fn collection(object: &Value) -> Result<String> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", text("/kind").context("no kind")?)).plural;
    Ok(path(text("/apiVersion").context("no apiVersion")?, text("/metadata/namespace").unwrap_or_default(), &plural))
}

fn url(object: &str) -> String {
    let mut parts = object.splitn(3, '/');
    let (plural, namespace) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let api_version = match plural {
        "kubefedclusters" | "kubefedconfigs" | "federatedtypeconfigs" => "core.kubefed.io/v1beta1",
        "federatedservicestatuses" => "core.kubefed.io/v1alpha1",
        "replicaschedulingpreferences" => "scheduling.kubefed.io/v1alpha1",
        "domains" | "servicednsrecords" | "ingressdnsrecords" | "dnsendpoints" => "multiclusterdns.kubefed.io/v1alpha1",
        _ if plural.starts_with("federated") => "types.kubefed.io/v1beta1",
        "daemonsets" | "deployments" | "replicasets" | "statefulsets" => "apps/v1",
        "jobs" | "cronjobs" => "batch/v1",
        "ingresses" => "networking.k8s.io/v1",
        "storageclasses" => "storage.k8s.io/v1",
        "leases" => "coordination.k8s.io/v1",
        "clusterroles" | "clusterrolebindings" | "roles" | "rolebindings" => "rbac.authorization.k8s.io/v1",
        "customresourcedefinitions" => "apiextensions.k8s.io/v1",
        "validatingwebhookconfigurations" => "admissionregistration.k8s.io/v1",
        "etcdclusters" => "etcd.database.coreos.com/v1beta2",
        "maintenancepolicies" | "nodereboots" | "rolloutpolicies" => "stanchion.dev/v1alpha1",
        "plans" => "upgrade.cattle.io/v1",
        "widgets" | "gadgets" => "example.com/v1",
        _ => "v1",
    };
    [path(api_version, namespace, plural)]
        .into_iter()
        .chain(parts.next().map(str::to_owned))
        .collect::<Vec<_>>()
        .join("/")
}

fn path(api_version: &str, namespace: &str, plural: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{plural}")
}
