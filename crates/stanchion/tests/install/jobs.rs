//! Installing the chart, and each controller's main scenario under its own service account.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::hetzner::TOKEN;
use stanchion_lab::{manual, pod_is_ready, wait};

use crate::fixture::{ADDRESS, Fixture, IMAGE, JOBS};

pub const FEDERATED: &str = "federatedconfigmaps/shop/web";
pub const COPY: &str = "configmaps/shop/web";

pub struct Running {
    /// Three members with certificates, in a namespace that enforces `restricted`.
    pub etcd: EtcdCluster,
    /// One member on a claim, whose pod has our finalizer.
    pub durable: EtcdCluster,
}

pub async fn install_and_use(fixture: &Fixture) -> Result<Running> {
    for name in JOBS.map(|(_, namespace)| namespace).into_iter().chain(["db"]) {
        let metadata = json!({"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        fixture.host.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    }
    let settings =
        format!("--from-literal HCLOUD_API_TOKEN={TOKEN} --from-literal HCLOUD_ENDPOINT={}", fixture.cloud.endpoint());
    let address = format!("--from-literal HCLOUD_FLOATING_IP={ADDRESS}");
    fixture.run(&format!("kubectl -n fip-controller create secret generic stanchion-fip {settings} {address}")).await?;
    let install = async |(job, namespace)| {
        let for_etcd = &manual::lines("install", "With Helm")?[0];
        fixture.run(&for_etcd.replace("stanchion-system", namespace).replace("etcd", job)).await?;
        replicas(fixture, namespace, IMAGE).await
    };
    try_join_all(JOBS.map(install)).await?;

    // The cordon comes first, or it would move a member too.
    let fip_and_etcd = async {
        a_cordon_moves_the_address(fixture).await?;
        etcd_runs(fixture).await
    };
    let (running, ()) = tokio::try_join!(fip_and_etcd, an_object_is_propagated(fixture))?;
    for (job, namespace) in JOBS {
        let log =
            fixture.run(&format!("kubectl -n {namespace} logs -l app.kubernetes.io/name=stanchion --tail -1")).await?;
        assert!(!log.is_empty() && !["forbidden", "the role"].iter().any(|words| log.contains(words)), "{job}: {log}");
    }
    Ok(running)
}

/// Waits until there are just two, which are Ready, run this image, and have a node each.
pub async fn replicas(fixture: &Fixture, namespace: &str, image: &str) -> Result<Vec<Pod>> {
    wait::until(&format!("two replicas of {image} in {namespace}"), || async {
        let pods = fixture.pods(namespace).await?;
        let specs = pods.iter().filter(|pod| pod_is_ready(pod)).filter_map(|pod| pod.spec.as_ref());
        let current = specs.filter(|spec| spec.containers[0].image.as_deref() == Some(image));
        let nodes: BTreeSet<_> = current.map(|spec| &spec.node_name).collect();
        ensure!(pods.len() == 2 && nodes.len() == 2, "{}", json!(pods.iter().map(|it| &it.status).collect::<Vec<_>>()));
        Ok(pods)
    })
    .await
}

/// Waits until the only node with fip's hold is one that passes.
async fn held_node(fixture: &Fixture, passes: impl Fn(&str) -> bool) -> Result<()> {
    wait::until("fip's hold", || async {
        let nodes = fixture.host.list("nodes/").await?;
        let held =
            nodes.iter().filter(|node| node["metadata"]["annotations"].to_string().contains("stanchion.dev/fip-"));
        let held: Vec<_> = held.filter_map(|node| node["metadata"]["name"].as_str()).collect();
        ensure!(held.len() == 1 && passes(held[0]), "it is on {held:?}");
        Ok(())
    })
    .await
}

async fn a_cordon_moves_the_address(fixture: &Fixture) -> Result<()> {
    held_node(fixture, |node| node == "a").await?;
    assert!(fixture.cloud.moves().is_empty());
    fixture.run("kubectl cordon a").await?;
    held_node(fixture, |node| node != "a").await?;
    assert_eq!(fixture.cloud.moves().len(), 1);
    fixture.run("kubectl uncordon a").await.map(drop)
}

async fn etcd_runs(fixture: &Fixture) -> Result<Running> {
    let mut etcd = EtcdCluster::new(fixture.cluster.client(), "db", "main");
    etcd.client_secret = Some("main-client-tls".into());
    let user = json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
    etcd.create(json!({"size": 3, "version": "3.5.16", "TLS": {"issued": {}}, "pod": {"securityContext": user, "ephemeral": true}}))
        .await?;
    let durable = EtcdCluster::new(fixture.cluster.client(), "default", "durable");
    let pod = json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "1Gi"}}}});
    durable.create(json!({"size": 1, "version": "3.5.16", "pod": pod, "recovery": {"automatic": true}})).await?;
    tokio::try_join!(etcd.until_healthy(), durable.until_healthy())?;
    assert_eq!(etcd.pods().await?.len(), 3);
    Ok(Running { etcd, durable })
}

async fn an_object_is_propagated(fixture: &Fixture) -> Result<()> {
    wait::until("the default types", || fixture.host.list("federatedconfigmaps/shop")).await?;
    wait::until("the type of namespaces", || fixture.host.list("federatednamespaces/shop")).await?;
    fixture.run("stanchion fed join east && kubectl create namespace shop").await?;
    for (kind, name) in [("FederatedNamespace", "shop"), ("FederatedConfigMap", "web")] {
        let metadata = json!({"name": name, "namespace": "shop"});
        let spec = json!({"placement": {"clusterSelector": {}}, "template": {}});
        let object =
            json!({"apiVersion": "types.kubefed.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec});
        fixture.host.create(&object).await?;
    }
    propagate(fixture, "installed").await.map(drop)
}

/// Edits the federated object, and returns the member's copy once it has followed.
pub async fn propagate(fixture: &Fixture, word: &str) -> Result<Value> {
    fixture.host.merge(FEDERATED, &json!({"spec": {"template": {"data": {"word": word}}}})).await?;
    wait::until(&format!("{word:?} in the member"), || async {
        Some(fixture.member.get(COPY).await?).filter(|copy| copy["data"]["word"] == word).context("it is behind")
    })
    .await
}

impl Running {
    /// This changes when a member's pod is replaced, or its container restarts.
    pub async fn containers(&self) -> Result<Vec<String>> {
        let pods = [self.etcd.pods().await?, self.durable.pods().await?].concat();
        let container =
            |pod: &Pod| json!(pod.status)["containerStatuses"][0]["containerID"].as_str().unwrap().to_owned();
        Ok(pods.iter().map(|pod| format!("{} {}", pod.name_any(), container(pod))).collect())
    }
}
