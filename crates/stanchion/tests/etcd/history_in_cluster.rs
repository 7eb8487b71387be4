//! A continuous EtcdBackup, on real kubelets and a real S3 server.

use age::secrecy::ExposeSecret;
use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_etcd_client::Operation;
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{manual, wait};
use tokio::process::Command;

use crate::fixture::*;

fn is_true(status: &Value, kind: &str) -> bool {
    EtcdCluster::condition(status, kind)["status"] == "True"
}

pub async fn a_continuous_backup_is_verified_and_gives_back_keys_moments_and_a_lost_cluster(
    fixture: &Fixture<'_>,
) -> Result<()> {
    let (mut operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.create(json!({"size": 1, "version": "3.5.16", "pod": on_volumes()})).await?;
    etcd.until_healthy().await?;
    etcd.put("app/in-snapshot", b"").await?;

    let key = age::pq::Identity::generate();
    fixture.secret("age", json!({"key.txt": key.to_string().expose_secret()})).await?;
    let (backup, policy) = (
        etcd.sibling("EtcdBackup", "example"),
        json!({"continuous": true, "encryption": {"recipients": [key.to_public().to_string()]}}),
    );
    backup.create(json!({"clusterName": "example", "backupPolicy": policy, "s3": fixture.s3("history/")})).await?;
    let status = backup.until("to catch up", |now| is_true(now, "Ready") && is_true(now, "CaughtUp")).await?;
    assert!(message(&status, "Verified").contains("needs a key"), "{status}");
    let saved = async || {
        let revision = etcd.members().await?[0].revision().await?;
        backup.until("to have the last revision", |now| now["etcdRevision"] == revision).await.map(|_| revision)
    };

    // The claim grows in place, while the operator is killed and the next one goes on with the same history.
    let (pods, larger) = (etcd.pods().await?, json!({"resources": {"requests": {"storage": "1.5Gi"}}}));
    operator.kill().await?;
    etcd.put("app/in-segment", b"").await?;
    etcd.change(json!({"pod": {"persistentVolumeClaimSpec": larger}})).await?;
    let _operator = fixture.operator()?;
    let revision = saved().await?;
    let time = Timestamp::now();
    backup.change(json!({"backupPolicy": {"encryption": {"identitySecret": "age"}}})).await?;
    backup.until("to be verified", |now| message(now, "Verified").contains("equals the cluster's: 2 keys")).await?;
    wait::until("the claim to grow", || async {
        let claims = json!(etcd.claims().await?);
        ensure!(claims[0]["spec"]["resources"]["requests"]["storage"] == "1536Mi" && claims[1].is_null(), "{claims}");
        Ok(())
    })
    .await?;
    assert_eq!(uids(&etcd.pods().await?), uids(&pods));

    let member = &etcd.members().await?[0];
    member.transact(Vec::new(), vec![Operation::DeletePrefix { prefix: "app/".into() }]).await?;
    etcd.put("later", b"").await?;
    saved().await?;
    let (time, revision) = (time.to_string(), revision.to_string());
    let variables = [("NAME", "example"), ("PREFIX", "app/"), ("TIME", &time), ("REVISION", &revision)];
    for heading in ["Keys were deleted or changed by mistake", "Look at an earlier moment"] {
        for line in manual::lines("etcd-recovery", heading)? {
            fixture.follow(Command::new("sh"), &line, &variables).await?.succeeded()?;
        }
    }
    assert_eq!(etcd.keys().await?, ["app/in-segment", "app/in-snapshot", "later"]);
    assert_eq!(fixture.etcd("example-then").keys().await?, ["app/in-segment", "app/in-snapshot"]);
    fixture.etcd("example-then").delete().await?;
    // With a key on this machine, the replay is here too.
    let file = fixture.shared.lab.folder(&fixture.namespace)?.join("key.txt");
    std::fs::write(&file, key.to_string().expose_secret())?;
    let words = format!("restore example --to-revision {revision} --into here --identity {}", file.display());
    let mut restore = fixture.shared.command(&words);
    restore.args(["-n", &fixture.namespace]).env("PATH", tools::path(Tool::NewEtcd)?.with_file_name(""));
    run(&mut restore).await?.says(&format!("at revision {revision};"))?;
    assert_eq!(fixture.etcd("here").keys().await?, ["app/in-segment", "app/in-snapshot"]);
    fixture.etcd("here").delete().await?;
    fixture
        .cli("restore example --to-revision 999 --into never")
        .await?
        .fails_with("the nearest that can be restored")?;
    assert!(etcd.api().get_opt("never").await?.is_none());

    // With the member and its volume gone, only the history has the last write.
    etcd.put("last", b"").await?;
    let last = saved().await?;
    fixture.kubectl(&format!("delete pvc {} --wait=false", names(&pods)[0])).await?.succeeded()?;
    etcd.delete_pods(&pods).await?;
    etcd.until("to lose its quorum", |now| !is_true(now, "Available")).await?;
    backup.until("to be behind", |now| EtcdCluster::condition(now, "CaughtUp")["reason"] == "BackupLagging").await?;
    fixture.cli("recover example --yes").await?.says(&format!("at revision {last};"))?;
    assert_eq!(etcd.keys().await?, ["app/in-segment", "app/in-snapshot", "last", "later"]);
    let id = etcd.until_healthy().await?["clusterID"].clone();
    backup
        .until("to begin the new cluster's history", |now| now["clusterID"] == id && is_true(now, "CaughtUp"))
        .await?;
    Ok(())
}
