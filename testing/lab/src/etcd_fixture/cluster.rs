//! One etcd cluster of the operator's, as its user sees it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod, Secret};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::core::GroupVersionKind;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use stanchion_etcd_client::{Client, Tls};

use crate::{pod_is_ready, wait};

const DEADLINE: Duration = Duration::from_secs(8);

/// Or any other object of the operator's, as far as its methods make sense for that.
#[derive(Clone)]
pub struct EtcdCluster {
    pub namespace: String,
    pub name: String,
    pub(super) kube: kube::Client,
    resource: ApiResource,
    /// The Secret with a client certificate, if the members ask for one.
    pub client_secret: Option<String>,
}

impl EtcdCluster {
    pub fn new(kube: kube::Client, namespace: &str, name: &str) -> Self {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("etcd.database.coreos.com", "v1beta2", "EtcdCluster"));
        Self { namespace: namespace.to_owned(), name: name.to_owned(), kube, resource, client_secret: None }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, kind: &str, name: &str) -> Self {
        let (group, version) =
            if kind == "Cluster" { ("etcd.coreos.com", "v1beta1") } else { ("etcd.database.coreos.com", "v1beta2") };
        Self {
            name: name.to_owned(),
            resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
            ..self.clone()
        }
    }

    pub fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.kube.clone(), &self.namespace, &self.resource)
    }

    pub fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.kube.clone(), &self.namespace)
    }

    /// Waits for the operator to install the CRD, if it has not yet.
    pub async fn create(&self, spec: Value) -> Result<()> {
        wait::until("the CRD", || async { Ok(self.api().list(&ListParams::default()).await?) }).await?;
        let object = DynamicObject::new(&self.name, &self.resource).data(json!({"spec": spec}));
        Ok(self.api().create(&PostParams::default(), &object).await.map(drop)?)
    }

    pub async fn change(&self, spec: Value) -> Result<()> {
        Ok(self
            .api()
            .patch(&self.name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec})))
            .await
            .map(drop)?)
    }

    pub async fn delete(&self) -> Result<()> {
        Ok(self.api().delete(&self.name, &DeleteParams::default()).await.map(drop)?)
    }

    /// Fails while the status is of an earlier spec.
    pub async fn status(&self) -> Result<Value> {
        let object = self.api().get(&self.name).await?;
        let status = object.data.get("status").cloned().unwrap_or_default();
        ensure!(
            status.get("observedGeneration") == Some(&json!(object.metadata.generation)),
            "the status is behind: {status}"
        );
        Ok(status)
    }

    pub fn condition(status: &Value, kind: &str) -> Value {
        let mut conditions = status.get("conditions").and_then(Value::as_array).into_iter().flatten();
        conditions.find(|condition| condition.get("type") == Some(&json!(kind))).cloned().unwrap_or_default()
    }

    /// Waits for a status that passes.
    pub async fn until(&self, what: &str, passes: impl Fn(&Value) -> bool) -> Result<Value> {
        wait::until(&format!("{}/{} {what}", self.namespace, self.name), || async {
            let status = self.status().await?;
            ensure!(passes(&status), "its status is {status}");
            Ok(status)
        })
        .await
    }

    /// Waits for the Ready condition to have this reason, and these words in its message.
    pub async fn until_reason(&self, reason: &str, words: &str) -> Result<Value> {
        self.until(&format!("to be {reason} with {words:?}"), |status| {
            let ready = Self::condition(status, "Ready");
            let message = ready.get("message").and_then(Value::as_str).unwrap_or_default();
            ready.get("reason") == Some(&json!(reason)) && message.contains(words)
        })
        .await
    }

    /// Waits until the operator says so, and exactly the members that it names are Ready pods.
    pub async fn until_healthy(&self) -> Result<Value> {
        wait::until(&format!("{}/{} to be healthy", self.namespace, self.name), || async {
            let (status, pods) = (self.status().await?, self.pods().await?);
            ensure!(Self::condition(&status, "Ready").get("status") == Some(&json!("True")), "its status is {status}");
            let ready: Vec<_> = pods.iter().filter(|pod| pod_is_ready(pod)).map(ResourceExt::name_any).collect();
            ensure!(
                status.pointer("/members/ready") == Some(&json!(ready)),
                "{ready:?} are Ready, and its status is {status}"
            );
            Ok(status)
        })
        .await
    }

    pub(super) fn selector(&self) -> String {
        format!("app=etcd,etcd_cluster={}", self.name)
    }

    /// Without those that are being deleted.
    pub async fn pods(&self) -> Result<Vec<Pod>> {
        let pods = self.pod_api().list(&ListParams::default().labels(&self.selector())).await?;
        Ok(pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
    }

    pub async fn claims(&self) -> Result<Vec<PersistentVolumeClaim>> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.kube.clone(), &self.namespace);
        let claims = claims.list(&ListParams::default().labels(&self.selector())).await?;
        Ok(claims.into_iter().filter(|claim| claim.metadata.deletion_timestamp.is_none()).collect())
    }

    pub async fn delete_pods(&self, pods: &[Pod]) -> Result<()> {
        let (api, options, names) =
            (self.pod_api(), DeleteParams::default(), pods.iter().map(ResourceExt::name_any).collect::<Vec<_>>());
        Ok(futures::future::try_join_all(names.iter().map(|name| api.delete(name, &options))).await.map(drop)?)
    }

    /// The reasons of its Events.
    pub async fn events(&self) -> Result<Vec<String>> {
        let about = ListParams::default()
            .fields(&format!("involvedObject.name={},involvedObject.kind={}", self.name, self.resource.kind));
        let events = Api::<Event>::namespaced(self.kube.clone(), &self.namespace).list(&about).await?;
        Ok(events.into_iter().filter_map(|event| event.reason).collect())
    }

    pub async fn tls(&self) -> Result<Option<Tls>> {
        let Some(name) = &self.client_secret else { return Ok(None) };
        let data =
            Api::<Secret>::namespaced(self.kube.clone(), &self.namespace).get(name).await?.data.unwrap_or_default();
        let file = |name: &str| {
            Ok::<_, anyhow::Error>(String::from_utf8(data.get(name).context("a key is missing")?.0.clone())?)
        };
        let server_name = Some(format!("{}-client.{}.svc", self.name, self.namespace));
        Ok(Some(Tls {
            ca: file("etcd-client-ca.crt")?,
            certificate: file("etcd-client.crt")?,
            key: file("etcd-client.key")?,
            server_name,
        }))
    }

    pub fn connect(pod: &Pod, tls: Option<&Tls>) -> Result<Client> {
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).context("the pod has no address")?;
        Ok(Client::new(&format!("{}://{ip}:2379", if tls.is_some() { "https" } else { "http" }), tls, DEADLINE)?)
    }

    /// A client for each pod.
    pub async fn members(&self) -> Result<Vec<Client>> {
        let tls = self.tls().await?;
        self.pods().await?.iter().map(|pod| Self::connect(pod, tls.as_ref())).collect()
    }

    pub async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        wait::until("a write", || async {
            Ok(self.members().await?.first().context("no member")?.put(key, value).await?)
        })
        .await
    }

    /// Those that begin with a small letter.
    pub async fn keys(&self) -> Result<Vec<String>> {
        wait::until("a read", || async {
            Ok(self.members().await?.first().context("no member")?.keys("a", "{").await?)
        })
        .await
    }
}
