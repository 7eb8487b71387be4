//! Makes `releases/VERSION` with the real program: `cargo xtask test --test contract -- --ignored`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use stanchion_aws::TagFilter;
use stanchion_lab::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use stanchion_lab::etcd_fixture::{self, EtcdCluster, EtcdFixture, HELPER_IMAGE};
use stanchion_lab::federation::Rest;
use stanchion_lab::hetzner::{self, FloatingIp, Server, TOKEN};
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::Tool;
use stanchion_lab::wait::until;
use stanchion_lab::{Cluster, Lab};
use tokio::net::{TcpListener, TcpStream};

use crate::playback::BUCKET;
use crate::program::{Account, CLUSTER, STANCHION, run, stanchion};
use crate::release::Release;
use crate::{monitoring, outputs, source, stored};

const ETCD: (&str, &str) = ("etcd.database.coreos.com/v1beta2", "EtcdCluster EtcdBackup EtcdRestore");
const KINDS: [(&str, &str); 8] = [
    ETCD,
    ("v1", "Node Pod PersistentVolumeClaim Service Endpoints ConfigMap"),
    ("policy/v1", "PodDisruptionBudget"),
    ("coordination.k8s.io/v1", "Lease"),
    ("core.kubefed.io/v1beta1", "KubeFedCluster KubeFedConfig FederatedTypeConfig"),
    ("types.kubefed.io/v1beta1", "FederatedNamespace FederatedConfigMap FederatedDeployment FederatedService"),
    ("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference"),
    ("multiclusterdns.kubefed.io/v1alpha1", "Domain ServiceDNSRecord IngressDNSRecord DNSEndpoint"),
];

const BESIDE_THE_STOREFRONT: &str = "
{apiVersion: core.kubefed.io/v1beta1, kind: KubeFedConfig, metadata: {name: kubefed, namespace: kube-federation-system},
 spec: {scope: Cluster}}
---
{apiVersion: multiclusterdns.kubefed.io/v1alpha1, kind: IngressDNSRecord, metadata: {name: web, namespace: storefront},
 spec: {hosts: [shop.example.com]}}
---
{apiVersion: types.kubefed.io/v1beta1, kind: FederatedConfigMap, metadata: {name: misfit, namespace: storefront},
 spec: {placement: {clusterSelector: {}}, template: {data: {'not a key': a}}}}
";

#[tokio::test]
#[ignore = "it writes fixtures"]
async fn record_what_needs_no_cluster() -> Result<()> {
    let release = Release::current();
    release.add("names.txt", stored::stored_names());
    release.add("metrics.txt", monitoring::registered());

    let roll = format!("rolling-update cluster {CLUSTER} --cloudonly --force --node-interval 1h --yes");
    let (kops, tagged) = tokio::try_join!(Account::start(), Account::start())?;
    let _rollers = (kops.stanchion(&roll).spawn()?, tagged.stanchion(&roll).arg("--state=").spawn()?);
    let file = until("a roll to be under way", || async {
        let text = fs::read_to_string(kops.home.path().join(CLUSTER).join("backups/stanchion/roll.json"))?;
        ensure!(text.contains("leaving"), "{text}");
        Ok(text)
    });
    let tags = until("a roll to be under way", || async {
        let mut tags: BTreeMap<_, _> =
            tagged.cloud.instances().into_iter().map(|it| (it.launch.instance_id, json!(it.tags))).collect();
        let groups = tagged.cloud.client()?.groups_tagged(TagFilter::Key("KubernetesCluster")).await?;
        tags.insert("group".to_owned(), json!(groups[0].tags));
        ensure!(json!(tags).to_string().contains("leaving"), "{tags:?}");
        Ok(json!(tags))
    });
    let (file, tags) = tokio::try_join!(file, tags)?;
    release.add("roll.json", [file]);
    release.add("roll-tags.json", [format!("{tags:#}")]);
    Ok(())
}

#[test]
#[ignore = "it writes fixtures"]
fn record_a_cluster_and_then_the_outputs() -> Result<()> {
    let release = Release::current();
    if release.has("cluster.jsonl") {
        return tokio::runtime::Runtime::new()?.block_on(outputs::record(&release));
    }
    etcd_fixture::install()?;
    stanchion_lab::test(async |lab| {
        let images =
            [etcd_fixture::etcd_image(&lab, Tool::NewEtcd)?, etcd_fixture::helper_image(&lab, STANCHION.as_ref())?];
        let fixture =
            EtcdFixture::start(&lab, Cluster::start(&lab, "host").await?, STANCHION.as_ref(), 2, &images).await?;
        let history = RefCell::new(Vec::new());
        let (objects, backups) = tokio::select! {
            left = use_every_job(&fixture) => left?,
            () = follow_etcd(&fixture.cluster, &history) => anyhow::bail!("it follows for ever"),
        };
        release.add("history.jsonl", history.take());
        release.add("backup-names.txt", backups);
        release.add("cluster.jsonl", objects);
        outputs::record(&release).await
    })
}

/// Returns the objects and the backups' names, as they are while a roll waits for a hold.
async fn use_every_job(fixture: &EtcdFixture) -> Result<(Vec<Value>, Vec<String>)> {
    let (cluster, api, home) = (&fixture.cluster, Rest::new(&fixture.cluster), fixture.lab.folder("home")?);
    let command = |arguments: &str| {
        let mut command = stanchion(arguments, &home);
        command.env("KUBECONFIG", cluster.kubeconfig());
        command
    };
    let succeed = async |arguments: &str| run(&mut command(arguments)).await?.succeeded().map(drop);
    let cloud = hetzner::FakeHetzner::start(hetzner::Options::default()).await?;
    cloud.add_server(Server::new("node-1", 1));
    cloud.add_server(Server::new("node-2", 2));
    cloud.add_floating_ip(FloatingIp::new([203, 0, 113, 10]), None).await?;
    succeed("fed join host --host-cluster-context host").await?;
    let mut controllers = command(&format!("run etcd fip fed --etcd-helper-image {HELPER_IMAGE}"));
    controllers.env("HCLOUD_ENDPOINT", cloud.endpoint()).env("HCLOUD_TOKEN", TOKEN);
    let _controllers = controllers.env("HCLOUD_FLOATING_IPS", "203.0.113.10").spawn()?;

    let storefront = source::read("examples/federation/storefront.yaml")
        .replace("totalReplicas: 6", "totalReplicas: 1")
        .replace("image: nginx", "image: nginx\n              imagePullPolicy: Never");
    let federated = format!("{storefront}\n---{BESIDE_THE_STOREFRONT}");
    until("the federation's CRDs", || cluster.apply(&federated)).await?;
    succeed("fed disable jobs.batch").await?;
    succeed("fed orphaning-deletion enable FederatedConfigMap web -n storefront").await?;

    let (etcd, backups) = back_up_and_restore(cluster).await?;
    let taken = etcd.pods().await?.remove(0).spec.and_then(|spec| spec.node_name).context("no node")?;
    let node = if taken == "node-1" { "node-2" } else { "node-1" };
    let marks =
        json!({"labels": {"os": "old"}, "annotations": {"hold.stanchion.dev/batch": "a job runs until Friday"}});
    api.merge(&format!("nodes//{node}"), &json!({"metadata": marks})).await?;
    let mut roll = command("rolling-update cluster --replace-with true -l os=old --validate-count 1 --yes");
    let _roller = roll.stdout(Stdio::null()).spawn()?;
    until("the node to be cordoned, and free of the address", || async {
        let marks = api.get(&format!("nodes//{node}")).await?["metadata"]["annotations"].to_string();
        ensure!(marks.contains("draining") && !marks.contains("/fip-"), "{marks}");
        Ok(())
    })
    .await?;
    etcd.until_healthy().await?;

    let mut objects = Vec::new();
    for kinds in KINDS {
        objects.extend(list(cluster, kinds).await?);
    }
    Ok((objects, backups))
}

async fn back_up_and_restore(cluster: &Cluster) -> Result<(EtcdCluster, Vec<String>)> {
    let (server, listener) = (S3Server::start().await?, TcpListener::bind((Lab::ADDRESS, 0)).await?);
    let (bucket, endpoint) = (server.create_bucket(BUCKET).await?, format!("http://{}", listener.local_addr()?));
    let inner = server.endpoint().replace("http://", "");
    // Pods do not reach the lab's loopback.
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&inner).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let key = format!("[default]\naws_access_key_id = {ACCESS_KEY_ID}\naws_secret_access_key = {SECRET_ACCESS_KEY}\n");
    let metadata = json!({"name": "aws", "namespace": "default"});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"credentials": key}});
    cluster.apply(&secret.to_string()).await?;
    let s3 = |key: &str| json!({"path": format!("{BUCKET}/{key}"), "awsSecret": "aws", "endpoint": endpoint});

    let etcd = EtcdCluster::new(cluster.client(), "default", "example");
    let claim = json!({"resources": {"requests": {"storage": "1Gi"}}});
    let pod = json!({"persistentVolumeClaimSpec": claim, "resources": {"requests": {"cpu": "200m"}}});
    etcd.create(json!({"size": 1, "version": "3.5.16", "pod": pod})).await?;
    let id = etcd.until_healthy().await?["clusterID"].take();
    // An empty cluster is restored without asking.
    etcd.put("key", b"").await?;
    let (backup, policy) =
        (etcd.sibling("EtcdBackup", "daily"), json!({"backupIntervalInSecond": 86400, "maxBackups": 7}));
    backup.create(json!({"clusterName": "example", "backupPolicy": policy, "s3": s3("example")})).await?;
    backup.until_reason("Succeeded", "").await?;
    let keys: Vec<_> = bucket.list(None).map_ok(|object| object.location.to_string()).try_collect().await?;

    let restore = etcd.sibling("EtcdRestore", "go-back");
    restore.create(json!({"etcdCluster": {"name": "example"}, "s3": s3(&keys[0])})).await?;
    restore.until_reason("ConfirmationRequired", "").await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    restore.change(json!({"confirmClusterID": id})).await?;
    restore.until_reason("Succeeded", "").await?;
    etcd.until_healthy().await?;
    Ok((etcd, keys))
}

/// Keeps each etcd object whenever its record or the reason of its first condition is new.
async fn follow_etcd(cluster: &Cluster, history: &RefCell<Vec<Value>>) {
    let gist = |it: &Value| json!([it["kind"], it["metadata"]["annotations"], it["status"]["conditions"][0]["reason"]]);
    loop {
        for object in list(cluster, ETCD).await.unwrap_or_default() {
            if !history.borrow().iter().any(|seen| gist(seen) == gist(&object)) {
                history.borrow_mut().push(object);
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Without what only Kubernetes itself wrote.
async fn list(cluster: &Cluster, (api_version, kinds): (&str, &str)) -> Result<Vec<Value>> {
    let ((group, version), mut objects) = (api_version.split_once('/').unwrap_or(("", api_version)), Vec::new());
    for kind in kinds.split(' ') {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        for mut object in Api::<DynamicObject>::all_with(cluster.client(), &resource).list(&Default::default()).await? {
            (object.metadata.managed_fields, object.types) = (None, None);
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            if kind == "Node" {
                object["status"] =
                    json!({"conditions": object["status"]["conditions"], "addresses": object["status"]["addresses"]});
            }
            let is_ours =
                ["stanchion", "etcd", "kubefed"].iter().any(|word| object["metadata"].to_string().contains(word));
            if is_ours || group.contains("kubefed") || group.contains("etcd") {
                objects.push(object);
            }
        }
    }
    Ok(objects)
}
