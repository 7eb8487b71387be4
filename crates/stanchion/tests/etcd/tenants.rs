//! What one namespace's objects may borrow of the operator's rights. It needs an API server and no node.

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_etcd::api::names::RECORD_ANNOTATION;
use stanchion_etcd::record::ClusterId;
use stanchion_etcd_client::Client;
use stanchion_lab::aws::ACCESS_KEY_ID;
use stanchion_lab::program::contains;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::fixture::*;

/// What the operator that serves all namespaces is started with.
pub const GRANTS: &str = "--grant-endpoint team-a=127.0.0.9:23790 --grant-store team-a=s3://backups/team-a";
/// In its environment, as for a kops state store.
pub const VARIABLES: [(&str, &str); 3] = [
    ("S3_ENDPOINT", "http://127.0.0.1:9000"),
    ("S3_ACCESS_KEY_ID", "operators-key"),
    ("S3_SECRET_ACCESS_KEY", "dummy"),
];
/// One etcd listens on all of these addresses, so only the operator's check tells them apart.
const ADDRESSES: [&str; 5] = ["127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5", "127.0.0.9"];

/// With no node, nothing runs it or changes its status.
async fn pod(fixture: &Fixture<'_>, name: &str, ip: &str, phase: &str, on_host: bool) -> Result<()> {
    let container = json!({"name": "etcd", "image": "none", "ports": [{"name": "client", "containerPort": 23790}]});
    let spec = json!({"hostNetwork": on_host, "schedulerName": "none", "containers": [container]});
    let metadata = json!({"name": name, "labels": {"app": name}});
    fixture.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
    let status = Patch::Merge(json!({"status": {"phase": phase, "podIP": ip, "podIPs": [{"ip": ip}]}}));
    fixture.api::<Pod>().patch_status(name, &PatchParams::default(), &status).await?;
    service(fixture, name, json!({"selector": {"app": name}})).await
}

async fn service(fixture: &Fixture<'_>, name: &str, mut spec: Value) -> Result<()> {
    spec["ports"] = json!([{"port": 2379, "targetPort": "client"}]);
    fixture.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})).await
}

pub async fn a_backup_reaches_only_pods_of_its_own_namespace(fixture: &Fixture<'_>) -> Result<()> {
    let (shared, urls) = (fixture.shared, ADDRESSES.map(|ip| format!("http://{ip}:23790,http://{ip}:2379")).join(","));
    let mut etcd = Command::new(tools::path(Tool::Etcd)?);
    etcd.arg("--data-dir").arg(shared.lab.folder("tenants")?).args(["--listen-peer-urls", "http://127.0.0.2:23800"]);
    let _etcd = shared
        .lab
        .spawn("tenants-etcd", etcd.args(["--listen-client-urls", &urls, "--advertise-client-urls", &urls]))?;
    let (ours, theirs) = tokio::try_join!(Fixture::new(shared, None, "team-a"), Fixture::new(shared, None, "team-b"))?;
    pod(&ours, "own", "127.0.0.2", "Running", false).await?;
    pod(&theirs, "theirs", "127.0.0.3", "Running", false).await?;
    pod(&ours, "on-host", "127.0.0.4", "Running", true).await?;
    pod(&ours, "ended", "127.0.0.5", "Failed", false).await?;
    service(
        &ours,
        "alias",
        json!({"type": "ExternalName", "externalName": "theirs.team-b.svc", "selector": {"app": "own"}}),
    )
    .await?;
    service(&ours, "by-hand", json!({})).await?;
    let cluster_ip = ours.api::<Service>().get("own").await?.spec.unwrap().cluster_ip.unwrap();

    // One that has found a member in a quorum goes on to look for its Secret.
    let (reached, refused) = ("Secret absent does not exist", "--grant-endpoint");
    let cases = [
        (&ours, "own:2379", reached),
        (&ours, "own.team-a.svc.cluster.local:2379", reached),
        (&ours, &format!("{cluster_ip}:2379"), reached),
        (&ours, "127.0.0.2:23790", reached),
        (&ours, "127.0.0.9:23790", reached),
        (&theirs, "127.0.0.9:23790", refused),
        (&ours, "theirs.team-b:2379", refused),
        (&ours, "theirs.team-b.svc:2379", refused),
        (&ours, "127.0.0.3:23790", refused),
        (&ours, "alias:2379", refused),
        (&ours, "by-hand:2379", refused),
        (&ours, "on-host:2379", refused),
        (&ours, "127.0.0.4:23790", refused),
        (&ours, "127.0.0.5:23790", refused),
    ];
    let checks = cases.iter().enumerate().map(async |(number, (fixture, endpoint, words))| {
        let backup = fixture.etcd("").sibling("EtcdBackup", &format!("case-{number}"));
        backup.create(json!({"etcdEndpoints": [endpoint], "s3": {"path": "backups/a", "awsSecret": "absent"}})).await?;
        backup.until_reason("BackupFailed", words).await?;
        backup.delete().await
    });
    futures::future::try_join_all(checks).await?;
    a_cluster_on_the_hosts_network_is_not_backed_up(&ours).await?;
    a_secret_is_never_replaced_by_the_operators_key(&ours).await?;
    cloud_credentials_need_a_grant(&ours, &theirs).await
}

/// Its owner can write a pod and a record by which the node's own etcd passes for a member.
async fn a_cluster_on_the_hosts_network_is_not_backed_up(fixture: &Fixture<'_>) -> Result<()> {
    let id = Client::new("http://127.0.0.2:2379", None, wait::DEFAULT_TIMEOUT)?.status().await?.cluster_id;
    for (name, ip, on_host, words) in [
        ("in-pod", "127.0.0.2", false, "Secret absent does not exist"),
        ("in-node", "127.0.0.4", true, "--grant-endpoint"),
    ] {
        let (etcd, member) = (fixture.etcd(name), format!("{name}-0000"));
        etcd.create(json!({"size": 1, "paused": true})).await?;
        pod(fixture, &member, ip, "Running", on_host).await?;
        let labels = Patch::Merge(json!({"metadata": {"labels": {"app": "etcd", "etcd_cluster": name}}}));
        fixture.api::<Pod>().patch(&member, &PatchParams::default(), &labels).await?;
        let record = json!({"uid": etcd.api().get(name).await?.metadata.uid, "clusterID": ClusterId(id)});
        let annotations = Patch::Merge(json!({"metadata": {"annotations": {RECORD_ANNOTATION: record.to_string()}}}));
        etcd.api().patch(name, &PatchParams::default(), &annotations).await?;

        let backup = etcd.sibling("EtcdBackup", name);
        backup.create(json!({"clusterName": name, "s3": {"path": "backups/a", "awsSecret": "absent"}})).await?;
        backup.until_reason("BackupFailed", words).await?;
        tokio::try_join!(backup.delete(), etcd.delete())?;
        fixture.api::<Pod>().delete(&member, &Default::default()).await?;
    }
    Ok(())
}

/// `S3_ENDPOINT` is only the default for an object that names no endpoint.
async fn a_secret_is_never_replaced_by_the_operators_key(fixture: &Fixture<'_>) -> Result<()> {
    for (address, endpoint) in [("127.0.0.1:9001", Some("http://127.0.0.1:9001")), ("127.0.0.1:9000", None)] {
        let (store, name) = (TcpListener::bind(address).await?, address.replace([':', '.'], "-"));
        let backup = fixture.etcd("").sibling("EtcdBackup", &name);
        let s3 = json!({"path": format!("backups/{name}"), "awsSecret": "aws", "endpoint": endpoint});
        backup.create(json!({"etcdEndpoints": ["own:2379"], "s3": s3})).await?;
        let authorization = timeout(wait::DEFAULT_TIMEOUT, first_authorization(store)).await??;
        contains(&authorization, &format!("Credential={ACCESS_KEY_ID}/"))?;
        backup.delete().await?;
    }
    Ok(())
}

/// Refuses every request. The first asks for the bucket's region, and is not signed.
async fn first_authorization(store: TcpListener) -> Result<String> {
    let (sender, mut received) = mpsc::unbounded_channel();
    let refuse = move |headers: HeaderMap| async move {
        let _ = headers.get(header::AUTHORIZATION).map(|value| sender.send(value.clone()));
        StatusCode::FORBIDDEN
    };
    tokio::spawn(axum::serve(store, Router::new().fallback(refuse)).into_future());
    Ok(received.recv().await.context("the store has stopped")?.to_str()?.to_owned())
}

/// No cluster exists, so even an object that passes the check contacts no store.
async fn cloud_credentials_need_a_grant(ours: &Fixture<'_>, theirs: &Fixture<'_>) -> Result<()> {
    let granted = json!({"path": "backups/team-a/etcd"});
    let cases = [
        (ours, granted.clone(), "there is no"),
        (theirs, granted, "--grant-store team-b=s3://backups/team-a"),
        (ours, json!({"path": "backups/team-b/etcd"}), "--grant-store"),
        (ours, json!({"path": "backups/team-a/etcd", "endpoint": "http://127.0.0.1:1"}), "an endpoint needs a Secret"),
    ];
    for (number, (fixture, s3, words)) in cases.into_iter().enumerate() {
        for (kind, spec) in
            [("EtcdBackup", json!({"clusterName": "absent", "s3": s3})), ("EtcdRestore", json!({"s3": s3}))]
        {
            let object = fixture.etcd("").sibling(kind, &format!("store-{number}"));
            object.create(spec).await?;
            object.until(words, |status| message(status, "Ready").contains(words)).await?;
            object.delete().await?;
        }
    }
    let (copy, backup) = (theirs.etcd("copy"), json!({"s3": {"s3Bucket": "backups"}}));
    copy.create(json!({"size": 1, "pod": {"tmpfs": true}, "backup": backup, "restore": {}})).await?;
    copy.until_reason("Obstructed", "--grant-store").await?;
    ensure!(copy.pod_api().list(&Default::default()).await?.items.len() == 1, "a seed was started");
    copy.delete().await
}
