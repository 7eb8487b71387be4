//! `stanchion status` on what the real controllers and the real roller write. Its judgement has unit tests.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_lab::Cluster;
use stanchion_lab::wait::until;

use crate::fixture::{Fixture, HOLD, LEASES, as_admin};
use crate::support::{self, Variables, contains, stanchion};

/// The exit code, then a line for each section as `NAME STATE` and for each finding as `STATE SUBJECT: REASON`.
async fn outline(variables: &Variables) -> Result<(String, Value)> {
    let ended = stanchion("status -o json", variables).await?;
    let report: Value = serde_json::from_str(&ended.stdout).context(ended.stderr)?;
    assert_eq!(report["needsAttention"], ended.code == Some(1));
    let mut lines = format!("exit {}\n", ended.code.context("it was killed")?);
    for section in report["sections"].as_array().unwrap() {
        lines += &format!("{} {}\n", section["name"], section["state"]);
        for finding in section["findings"].as_array().unwrap() {
            lines += &format!("{} {}: {}\n", finding["state"], finding["subject"], finding["reason"]);
        }
    }
    Ok((lines.replace('"', ""), report))
}

/// Waits for an outline that has all these lines.
async fn shows(variables: &Variables, lines: &[&str]) -> Result<Value> {
    until("a status", || async {
        let (outline, report) = outline(variables).await?;
        lines.iter().try_for_each(|line| contains(&outline, &format!("{line}\n"))).with_context(|| report.clone())?;
        Ok(report)
    })
    .await
}

fn hold<'a>(report: &'a Value, name: &str) -> &'a Value {
    let findings = report["sections"].as_array().unwrap().iter().flat_map(|it| it["findings"].as_array().unwrap());
    findings.map(|finding| &finding["hold"]).find(|hold| hold["name"] == name).unwrap()
}

pub async fn jobs_that_are_not_installed_are_left_out(cluster: &Cluster) -> Result<()> {
    let text = stanchion("status", &as_admin(cluster)).await?.with(0)?;
    assert_eq!(text, "nodes  ok         0 nodes, 0 leaving, 0 held\n\nNothing needs a person.\n");
    Ok(())
}

pub async fn a_cluster_is_followed_from_health_through_holds_a_drain_and_a_roll_to_no_leader(
    fixture: &Fixture,
) -> Result<()> {
    let (admin, controllers) =
        (&as_admin(&fixture.cluster), fixture.controller("run etcd fip fed", &fixture.variables())?);
    let node = fixture.node_of_address()?;
    fixture.until_held(&node, HOLD, true).await?;
    let held = format!("held node {node}: Held");
    let report = shows(admin, &["exit 0", "nodes held", &held, "etcd ok", "fip ok", "fed ok"]).await?;
    let owner = json!({"lease": LEASES[1], "holder": fixture.holder_of(LEASES[1]).await?, "alive": true});
    assert_eq!(hold(&report, "fip-203.0.113.10")["owner"], owner);
    let watch = support::start("status --watch -o json", admin)?;
    watch.says("{\"needsAttention\":false").await?;

    stanchion("fed drain host", admin).await?.with(0)?;
    shows(admin, &["exit 0", "held cluster host: Drained"]).await?;
    stanchion("fed undrain host", admin).await?.with(0)?;

    let bare = "{apiVersion: etcd.database.coreos.com/v1beta2, kind: EtcdBackup, metadata: {name: b, namespace: default}, \
                spec: {clusterName: absent, s3: {path: bucket/key, awsSecret: aws, endpoint: 'http://127.0.0.1:1'}}}";
    fixture.cluster.apply(bare).await?;
    shows(admin, &["exit 1", "attention EtcdBackup default/b: BackupFailed", "fip ok", "fed ok"]).await?;
    watch.says("there is no cluster absent in this namespace").await?;
    let backups = stanchion_etcd::api::Kind::EtcdBackup.api(&fixture.cluster.client(), Some("default"));
    backups.delete("b", &Default::default()).await?;

    let other = if node == "node-2" { "node-1" } else { "node-2" };
    a_roll_waits_for_a_users_hold(fixture, other).await?;

    controllers.terminate().await?.with(0)?;
    let leaderless = LEASES.map(|lease| format!("attention Lease {lease}: NoLeader"));
    shows(admin, &["exit 1", &held, &leaderless[0], &leaderless[1], &leaderless[2]]).await?;
    fixture.cordon(&node, true).await?;
    let text = stanchion("status", admin).await?.with(1)?;
    contains(&text, "its owner fip-controller/fip is not running; the node is leaving")?;
    contains(&text, "\nNeeds a person: nodes, etcd, fip, fed.\n")?;
    fixture.cordon(&node, false).await?;

    watch.says("NoLeader").await?;
    let changes = watch.terminate().await?.with(1)?;
    let changes: Vec<Value> = changes.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(changes.windows(2).all(|pair| pair[0] != pair[1]), "a report was repeated");
    Ok(())
}

async fn a_roll_waits_for_a_users_hold(fixture: &Fixture, node: &str) -> Result<()> {
    let admin = &as_admin(&fixture.cluster);
    fixture.annotate(node, "hold.stanchion.dev/batch", Some("a job runs until Friday")).await?;
    fixture.api.merge(&format!("nodes//{node}"), &json!({"metadata": {"labels": {"os": "old"}}})).await?;
    shows(admin, &["exit 0", &format!("held node {node}: Held")]).await?;

    let roll = "rolling-update cluster --replace-with true -l os=old --validate-count 1";
    let roller = support::start(&format!("{roll} --yes"), admin)?;
    let (draining, blocked) = (format!("progress node {node}: Draining"), format!("attention node {node}: HeldByUser"));
    let lines = ["exit 1", "roll progress", "progress the roll: Running", &draining, &blocked];
    let report = shows(admin, &lines).await.with_context(|| roller.log())?;
    let facts = json!({"name": "batch", "node": node, "leaving": true, "permanent": false, "owner": null});
    assert_eq!(*hold(&report, "batch"), facts);
    contains(&stanchion("status", admin).await?.with(1)?, "hold batch: a job runs until Friday")?;

    roller.terminate().await?;
    shows(admin, &["exit 1", "attention the roll: Stopped"]).await?;
    stanchion(&format!("{roll} --abort --yes"), admin).await?.with(0)?;
    fixture.annotate(node, "hold.stanchion.dev/batch", None).await?;
    ensure!(shows(admin, &["exit 0"]).await?["sections"][0]["name"] == "nodes", "the roll is still shown");
    Ok(())
}

pub async fn a_job_that_cannot_be_read_is_unknown_and_hides_no_other(fixture: &Fixture) -> Result<()> {
    let controllers = fixture.controller("run fip fed", &fixture.variables())?;
    let groups = "'', coordination.k8s.io, core.kubefed.io, types.kubefed.io, scheduling.kubefed.io, \
                  multiclusterdns.kubefed.io";
    let all_but_etcd = format!("{{apiGroups: [{groups}], resources: ['*'], verbs: [get, list]}}");
    let reader = fixture.user("reader", &[&all_but_etcd]).await?;
    shows(&reader, &["exit 1", "unknown EtcdCluster objects: Unreadable", "fip ok", "fed ok"]).await?;

    let stranger = fixture.variables_with("stranger", |user| user["as"] = "stranger".into())?;
    let unknown = ["roll unknown", "nodes unknown", "etcd unknown", "fip unknown", "fed unknown", "exit 1"];
    shows(&stranger, &unknown).await?;
    controllers.terminate().await?.with(0).map(drop)
}

pub async fn a_holders_life_is_told_by_its_renewals_whatever_its_clock_says(fixture: &Fixture) -> Result<()> {
    let at = |offset: i64| format!("{:.6}", Timestamp::now() + jiff::SignedDuration::from_secs(offset));
    for (name, offset) in [("behind", -3600), ("dead", -3600), ("dead-and-ahead", 3600)] {
        // `status` watches a Lease for a third of its duration. That must cover a renewal and a read on a busy machine.
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 30, "renewTime": at(offset)});
        let metadata = json!({"name": name, "namespace": "default"});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        fixture.api.create(&lease).await?;
        let value = json!({"reason": "why", "lease": format!("default/{name}")}).to_string();
        fixture.annotate("node-0", &format!("hold.stanchion.dev/{name}"), Some(&value)).await?;
    }
    let renew = async {
        while fixture.api.merge("leases/default/behind", &json!({"spec": {"renewTime": at(-3600)}})).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let admin = as_admin(&fixture.cluster);
    let (_, report) = tokio::select! {
        outline = outline(&admin) => outline?,
        () = renew => anyhow::bail!("a renewal failed"),
    };
    for (name, is_alive) in [("behind", true), ("dead", false), ("dead-and-ahead", false)] {
        assert_eq!(hold(&report, name)["owner"]["alive"], is_alive, "{name}");
        fixture.annotate("node-0", &format!("hold.stanchion.dev/{name}"), None).await?;
    }
    Ok(())
}
