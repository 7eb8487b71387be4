//! Losing the quorum for good, and recovering.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::wait;
use tokio::process::Command;

use crate::fixture::*;

pub async fn the_runbook_recovers_from_a_survivor_and_from_a_file(fixture: &Fixture<'_>) -> Result<()> {
    let (mut operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    let follow = async |heading, id: &str, expected: &[&str]| {
        let lines = stanchion_lab::manual::lines("etcd-recovery", heading)?;
        assert_eq!(lines.len(), expected.len(), "{lines:?}");
        for (line, words) in lines.iter().zip(expected) {
            fixture.follow(Command::new("sh"), line, &[("NAME", "example"), ("CLUSTER_ID", id)]).await?.says(words)?;
        }
        anyhow::Ok(())
    };
    etcd.create(json!({"size": 2, "version": "3.4.16", "pod": {"ephemeral": true}})).await?;
    let id = etcd.until_healthy().await?["clusterID"].clone();
    etcd.put("first", b"").await?;
    follow("Before anything", "", &["Quorum:       yes", "verified"]).await?;
    fixture.cli("recover example --yes").await?.fails_with("has a quorum")?;
    etcd.put("second", b"").await?;

    // With the operator held back, or it would remove the member before its pod has gone.
    etcd.change(json!({"paused": true})).await?;
    etcd.until_reason("Paused", "").await?;
    let pods = etcd.pods().await?;
    etcd.delete_pods(&pods[..1]).await?;
    etcd.until("to be unavailable", |status| EtcdCluster::condition(status, "Available")["status"] == "False").await?;
    etcd.change(json!({"paused": false, "size": 1})).await?;
    let lost = etcd.until_reason("QuorumLost", "stanchion etcd recover example").await?;
    assert_eq!(lost["members"], json!({"ready": [], "unready": names(&pods)}));
    until_event(&etcd, "QuorumLost").await?;

    follow("The quorum is lost", "", &["answers, at revision 3", "any revisions after 3 are lost"]).await?;
    let recovered = etcd.until_healthy().await?["clusterID"].clone();
    assert_ne!(recovered, id);
    assert_eq!(etcd.keys().await?, ["first", "second"]);

    fixture
        .cli(&format!("restore example {}", fixture.shared.lab.folder(&fixture.namespace)?.join("before.db").display()))
        .await?
        .fails_with("give --confirm")?;
    follow("The data is wrong", recovered.as_str().unwrap(), &["revisions resume at 2000000003"]).await?;
    assert_eq!(etcd.keys().await?, ["first"]);

    etcd.until_healthy().await?;
    operator.kill().await?;
    etcd.delete_pods(&etcd.pods().await?).await?;
    let status = wait::until("the operator's Lease to lapse", || async {
        fixture.cli("status example").await?.says("none runs")
    });
    assert!(status.await?.contains("Ready:        Unknown (NoOperator)"));
    fixture.cli("recover example --yes").await?.fails_with("no operator runs")?;
    fixture.cli("restore example s3://backups/a --secret aws").await?.fails_with("no operator runs")?;
    Ok(())
}

/// A member that restarts without a quorum serves nobody, so only its volume can tell what it has.
pub async fn automatic_recovery_reads_a_silent_survivors_volume(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    let recovery = json!({"automatic": true, "automaticAfterInSecond": 10});
    etcd.create(json!({"size": 3, "version": "3.4.16", "pod": on_volumes(), "recovery": recovery})).await?;
    let id = etcd.until_healthy().await?["clusterID"].clone();
    etcd.put("kept", b"").await?;
    for member in etcd.members().await? {
        assert_eq!(member.keys("kept", "kept0").await?, ["kept"]);
    }

    let (pods, claims) = (etcd.pods().await?, etcd.claims().await?);
    etcd.change(json!({"paused": true})).await?;
    etcd.until_reason("Paused", "").await?;
    etcd.delete_pods(&pods).await?;
    // Beside two that are slow to stop, the survivor would restart into a quorum, and go on answering afterwards.
    wait::until("every member to have stopped", || async {
        let left = etcd.pod_api().list(&Default::default()).await?;
        ensure!(left.iter().all(|pod| pod.status.as_ref().and_then(|it| it.phase.as_deref()) != Some("Running")));
        Ok(())
    })
    .await?;
    for claim in &claims[..2] {
        let folder =
            fixture.shared.nodes.iter().find_map(|node| LocalVolumes::folder(node, claim)).context("no folder")?;
        // As a disk that was replaced and formatted.
        std::fs::rename(folder.join("data"), folder.join("lost+found"))?;
    }
    etcd.change(json!({"paused": false, "size": 1})).await?;

    let status = until_renewed(&etcd, &pods).await?;
    let origin = format!("restored from the volume of {} at revision 2", names(&claims)[2]);
    assert!(status["clusterID"] != id && message(&status, "Recovering").contains(&origin), "{status}");
    assert_eq!(etcd.keys().await?, ["kept"]);
    let kept = names(&etcd.claims().await?);
    assert!(names(&claims).iter().all(|claim| kept.contains(claim)), "{kept:?}");
    Ok(())
}
