//! What needs an API server and no node: specs, scopes, the lock, and staying quiet.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{EtcdCluster, EtcdFixture, HELPER_IMAGE};
use stanchion_lab::program::contains;
use stanchion_lab::{Cluster, requirements, wait};
use tokio::process::Command;

use crate::fixture::*;
use crate::tenants;

async fn fetch(port: u16, path: &str) -> Result<String> {
    let get = || async {
        Ok(reqwest::get(format!("http://127.0.0.1:{port}{path}")).await?.error_for_status()?.text().await?)
    };
    wait::until(path, get).await
}

async fn until_metric(port: u16, words: &str) -> Result<()> {
    wait::until("a metric", || async { contains(&fetch(port, "/metrics").await?, words) }).await
}

#[test]
fn objects_are_checked_one_by_one_and_a_settled_operator_writes_nothing() -> Result<()> {
    stanchion_lab::etcd_fixture::install()?;
    let samples = requirements::samples("etcd");
    stanchion_lab::test(async |lab| {
        let shared = EtcdFixture::start(&lab, Cluster::start(&lab, "main").await?, STANCHION.as_ref(), 0, &[]).await?;
        let fixture = Fixture::new(&shared, None, "objects").await?;
        fixture
            .guard(async {
                let stored = objects_from_the_old_crd(&fixture).await?;
                scopes(&fixture).await?;
                let flags = format!("-v 2 --helper-image {HELPER_IMAGE} --listen-addr 127.0.0.1:8080");
                let mut command = shared.command(&format!("run {flags} {}", tenants::GRANTS));
                let mut operator = lab.spawn(&fixture.namespace, command.envs(tenants::VARIABLES))?;
                stored.until_reason("InvalidSpec", "spec.size: expected a whole number").await?;
                bad_specs(&fixture).await?;
                tenants::a_backup_reaches_only_pods_of_its_own_namespace(&fixture).await?;
                if let Some(folder) = &samples {
                    every_sample(&fixture, folder).await?;
                }
                until_metric(8080, r#"name="stored",reason="InvalidSpec"} 1"#).await?;

                let _standby = shared.operator("standby", "--listen-addr 127.0.0.1:8081")?;
                wait::until("the standby", || async {
                    ensure!(shared.log("standby").contains("standing by"));
                    Ok(())
                })
                .await?;
                fetch(8081, "/readyz").await?;
                operator.kill().await?;
                until_metric(8081, r#"name="unplaced",reason="MemberStuck"} 1"#).await?;
                tokio::time::sleep(Duration::from_secs(2)).await;
                let metrics = fetch(8081, "/metrics").await?;
                ensure!(
                    metrics.contains("stanchion_leader{controller=\"etcd\"} 1")
                        && !metrics.contains("stanchion_writes_total{"),
                    "{}",
                    shared.log("standby")
                );
                Ok(())
            })
            .await
    })
}

/// The old CRD had no schema, so what it stored may be anything.
async fn objects_from_the_old_crd(fixture: &Fixture<'_>) -> Result<EtcdCluster> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "etcd.database.coreos.com", "scope": "Namespaced", "names": {"kind": "EtcdCluster", "plural": "etcdclusters"},
        "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
    });
    let metadata = json!({"name": "etcdclusters.etcd.database.coreos.com"});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    fixture.shared.cluster.apply(&crd.to_string()).await?;
    let stored = fixture.etcd("stored");
    stored.create(json!({"size": "three"})).await?;
    Ok(stored)
}

/// Under the old CRD, whose status is part of the object.
async fn scopes(fixture: &Fixture<'_>) -> Result<()> {
    let (own, wide) = (fixture.etcd("unplaced"), fixture.etcd("wide"));
    for etcd in [&own, &wide] {
        // With a NetworkPolicy to create first, a dry run would get no further than that.
        etcd.create(json!({"size": 1, "networkPolicy": {"enabled": false}})).await?;
    }
    let annotation = json!({"metadata": {"annotations": {"etcd.database.coreos.com/scope": "clusterwide"}}});
    wide.api().patch("wide", &PatchParams::default(), &Patch::Merge(annotation)).await?;
    let preview = fixture.shared.operator("preview", "--dry-run")?;
    wait::until("the preview", || async {
        ensure!(fixture.shared.log("preview").contains("would create pod unplaced-"));
        Ok(())
    })
    .await?;
    drop(preview);
    ensure!(own.pods().await?.is_empty() && fixture.shared.log("preview").contains("would apply CRD"));

    let _namespaced =
        fixture.shared.operator(&fixture.namespace, &format!("-n {} -create-crd=false", fixture.namespace))?;
    own.until_reason("MemberStuck", "no nodes available").await?;
    ensure!(wide.pods().await?.is_empty() && wide.status().await.is_err());
    let _cluster_wide = fixture.shared.operator("wide", "-n default -cluster-wide -create-crd=false")?;
    wide.until_reason("MemberStuck", "no nodes available").await.map(drop)
}

async fn bad_specs(fixture: &Fixture<'_>) -> Result<()> {
    wait::until("the upgraded CRD to refuse a size", || async {
        fixture
            .kubectl(r#"patch etcd wide --dry-run=server --type=merge -p {"spec":{"size":8}}"#)
            .await?
            .fails_with("spec.size")
    })
    .await?;
    let cases = [
        ("half-tls", json!({"size": 1, "TLS": {"static": {"operatorSecret": "x"}}}), "InvalidSpec", "serverSecret"),
        (&"long".repeat(14), json!({"size": 1}), "InvalidSpec", "at most 52"),
        (
            "no-secret",
            json!({"size": 1, "TLS": {"static": {"member": {"peerSecret": "absent"}}}}),
            "Obstructed",
            "Secret absent does not exist",
        ),
    ];
    for (name, spec, reason, words) in cases {
        let etcd = fixture.etcd(name);
        etcd.create(spec).await?;
        etcd.until_reason(reason, words).await?;
        until_event(&etcd, reason).await?;
    }
    let mended = fixture.etcd("half-tls");
    mended.change(json!({"TLS": null, "podDisruptionBudget": true})).await?;
    ensure!(
        message(&mended.until_reason("MemberStuck", "").await?, "SpecSupported").contains("spec.podDisruptionBudget")
    );
    until_event(&mended, "Unsupported").await?;

    // The old operator's finalizer would keep a periodic backup for ever.
    let backup = mended.sibling("EtcdBackup", "periodic");
    let metadata = json!({"name": "periodic", "finalizers": ["backup-operator-periodic"]});
    fixture
        .apply(json!({"apiVersion": "etcd.database.coreos.com/v1beta2", "kind": "EtcdBackup", "metadata": metadata}))
        .await?;
    backup.until_reason("InvalidSpec", "spec: this field is required").await?;
    ensure!(backup.api().get("periodic").await?.finalizers().is_empty());

    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"etcd_cluster": "half-tls"}}});
    fixture.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "mine"}, "spec": budget})).await?;
    mended.change(json!({"size": 3})).await?;
    mended
        .until("to leave evictions to the user's budget", |status| {
            message(status, "Robust").contains("PodDisruptionBudget mine")
        })
        .await?;
    fixture.kubectl("get pdb half-tls-members").await?.fails_with("NotFound")
}

/// As they are, blanks and all: each is taken by the API server, and ends in a condition.
async fn every_sample(fixture: &Fixture<'_>, folder: &std::path::Path) -> Result<()> {
    let files = std::fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it != "tsv"));
    for (number, file) in files.enumerate() {
        let mut object: Value = match stanchion_input::read_file(&file) {
            Ok(documents) => documents[0].decode()?,
            // kubectl is the judge of a repeated key.
            Err(_) => {
                let text = fixture
                    .kubectl(&format!("create --dry-run=client --validate=false -o json -f {}", file.display()))
                    .await?;
                serde_json::from_str(&text.says("")?)?
            }
        };
        let name = format!("sample-{number}");
        object["metadata"] = json!({"name": name});
        fixture.apply(object.clone()).await?;
        let sample = fixture.etcd("").sibling(object["kind"].as_str().unwrap(), &name);
        let is_trouble = |status: &Value| {
            !matches!(EtcdCluster::condition(status, "Ready")["reason"].as_str(), None | Some("Creating"))
        };
        let status = sample.until(&file.display().to_string(), is_trouble).await?;
        eprintln!(
            "{}: {} {}",
            file.file_name().unwrap().display(),
            message(&status, "Ready"),
            message(&status, "SpecSupported")
        );
        sample.delete().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_mistake_on_the_command_line_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("notes.txt"), "not a snapshot")?;
    let cases = [
        ("backup only.db", "stanchion etcd backup NAME FILE"),
        ("backup --endpoints 127.0.0.1:1 a.db", "no member answers"),
        ("status --endpoints https://127.0.0.1:1", "needs a CA"),
        ("status --data-dir .", "holds no etcd data"),
        ("status", "kubeconfig"),
        ("restore example notes.txt", "not an etcd snapshot"),
        ("restore example ftp://bucket/key", "s3://, gs:// or az://"),
        ("recover example --snapshot notes.txt", "give --image"),
        ("recover example --snapshot notes.txt --image etcd:latest", "tag of --image"),
        ("recover example --restart", "--data-dir"),
        ("status --endpoints 127.0.0.1:1 --user root", "needs a password"),
        ("restore example s3://bucket/key --store-endpoint http://127.0.0.1:1", "--secret"),
        ("run --grant-store s3://bucket", "NAMESPACE=s3://BUCKET/PREFIX"),
        ("run -cluster-wide=perhaps", "true or false"),
    ];
    for (words, complaint) in cases {
        let mut command = Command::new(STANCHION);
        command.arg("etcd").args(words.split(' ')).env_clear().env("HOME", folder.path()).current_dir(&folder);
        run(&mut command).await?.fails_with(complaint)?;
    }
    assert_eq!(std::fs::read_dir(&folder)?.count(), 1, "a failed command left a file");
    Ok(())
}
