//! etcd's authentication, and whose certificate is root's.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use stanchion_etcd::tls::{Keys, Use};
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{program, wait};
use tokio::process::Command;

use crate::fixture::*;

const ENABLE_AUTHENTICATION: [&str; 3] = ["user add root:hunter2", "user grant-role root root", "auth enable"];

/// Runs etcdctl against one member, with the cluster's client certificate if it has one.
async fn etcdctl(etcd: &EtcdCluster, words: &str) -> Result<program::Ended> {
    let (pod, tls) = (etcd.pods().await?.remove(0), etcd.tls().await?);
    let ip = pod.status.and_then(|status| status.pod_ip).context("the pod has no address")?;
    let (mut command, folder) = (Command::new(tools::path(Tool::Etcdctl)?), tempfile::tempdir()?);
    command.arg(format!("--endpoints={}://{ip}:2379", if tls.is_some() { "https" } else { "http" }));
    if let Some(tls) = tls {
        std::fs::write(folder.path().join("both.pem"), tls.certificate + &tls.key)?;
        command.args(["--insecure-skip-tls-verify", "--cert=both.pem", "--key=both.pem"]);
    }
    command.args(["--dial-timeout=30s", "--command-timeout=30s"]).args(words.split(' '));
    program::run(command.current_dir(&folder)).await
}

pub async fn a_cluster_with_a_password_is_scaled_backed_up_and_restored(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.create(json!({"size": 1, "version": "3.5.16", "pod": on_volumes()})).await?;
    let id = etcd.until_healthy().await?["clusterID"].as_str().unwrap().to_owned();
    etcd.put("before", b"").await?;
    for words in ENABLE_AUTHENTICATION {
        etcdctl(&etcd, words).await?.succeeded()?;
    }
    etcd.until_reason("AccessDenied", "authentication").await?;
    fixture.cli("recover example --yes").await?.fails_with("has a quorum")?;
    fixture.cli("status example").await?.says("in a quorum, but etcd denied the request")?;
    let backup = etcd.sibling("EtcdBackup", "once");
    backup.create(json!({"clusterName": "example", "s3": fixture.s3("once")})).await?;
    backup.until_reason("BackupFailed", "spec.authentication.secret").await?;

    fixture.secret("root", json!({"username": "root", "password": "hunter2\n"})).await?;
    etcd.change(json!({"authentication": {"secret": "root"}, "size": 2})).await?;
    assert_eq!(etcd.until_healthy().await?["size"], 2);
    backup.until_reason("Succeeded", "").await?;
    etcdctl(&etcd, "--user=root:hunter2 put after value").await?.succeeded()?;

    etcd.change(json!({"size": 1})).await?;
    etcd.until_healthy().await?;
    let (source, endpoint) = (format!("s3://{BUCKET}/{}/once", fixture.namespace), &fixture.bucket.unwrap().endpoint);
    let restore = format!("restore example {source} --confirm {id} --secret aws --store-endpoint {endpoint}");
    fixture.cli(&restore).await?.says("is healthy")?;
    let keys = etcdctl(&etcd, "--user=root:hunter2 get --keys-only a z").await?.succeeded()?;
    assert_eq!(keys.trim(), "before");
    let events = etcd.events().await?;
    assert!(!events.iter().any(|event| event == "QuorumLost"), "{events:?}");
    assert!(!fixture.log().contains("hunter2"));
    Ok(())
}

async fn until_user(fixture: &Fixture<'_>, secret: &str, user: &str) -> Result<()> {
    wait::until(&format!("Secret {secret} to be for {user}"), || async {
        let keys = Keys::fetch(&fixture.api(), secret, Use::Client).await?;
        ensure!(keys.info.common_name.as_deref() == Some(user), "it is for {:?}", keys.info.common_name);
        Ok(())
    })
    .await
}

/// Leaves the Secrets as 0.1.0 made them: root's certificate for the applications, and none for the operator.
async fn share_roots_certificate(fixture: &Fixture<'_>, etcd: &EtcdCluster) -> Result<()> {
    etcd.change(json!({"paused": true})).await?;
    etcd.until_reason("Paused", "").await?;
    let secrets = fixture.api::<Secret>();
    let roots = Patch::Merge(json!({"data": secrets.get("example-operator-tls").await?.data}));
    secrets.patch("example-client-tls", &PatchParams::default(), &roots).await?;
    secrets.delete("example-operator-tls", &Default::default()).await?;
    fixture.cli("status example").await?.says("Quorum:       yes")?;
    etcd.change(json!({"paused": false})).await?;
    until_user(fixture, "example-operator-tls", "root").await
}

pub async fn applications_get_a_certificate_of_their_own_and_are_never_locked_out(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, mut etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.client_secret = Some("example-client-tls".into());
    etcd.create(json!({"size": 1, "version": "3.5.16", "TLS": {"issued": {"validityInSecond": 3600}}})).await?;
    etcd.until_healthy().await?;
    let pods = etcd.pods().await?;
    until_user(fixture, "example-client-tls", "example-client").await?;

    share_roots_certificate(fixture, &etcd).await?;
    until_user(fixture, "example-client-tls", "example-client").await?;
    for words in ENABLE_AUTHENTICATION {
        etcdctl(&etcd, words).await?.succeeded()?;
    }
    etcdctl(&etcd, "put key value").await?.fails_with("permission denied")?;

    share_roots_certificate(fixture, &etcd).await?;
    // An hour is now less than a third of the validity, so it is renewed.
    let shared = etcd.tls().await?.unwrap().certificate;
    etcd.change(json!({"TLS": {"issued": {"validityInSecond": 36000}}})).await?;
    assert!(message(&etcd.until_healthy().await?, "Robust").contains("makes applications root"));
    assert_ne!(etcd.tls().await?.unwrap().certificate, shared);
    etcdctl(&etcd, "put key value").await?.succeeded()?;

    fixture.api::<Secret>().delete("example-client-tls", &Default::default()).await?;
    until_user(fixture, "example-client-tls", "example-client").await?;
    assert_eq!(uids(&etcd.pods().await?), uids(&pods));
    Ok(())
}
