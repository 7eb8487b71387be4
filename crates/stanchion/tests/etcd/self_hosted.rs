//! A real API server that keeps its state in the etcd that its own pods run.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_etcd_client::Client;
use stanchion_lab::etcd_fixture::{self, EtcdCluster, EtcdFixture, WriteChecker};
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{Cluster, Lab, Node, manual, wait};
use tokio::process::Command;

use crate::fixture::*;

const NAME: &str = "main-etcd";
const IMAGE: &str = "quay.io/coreos/etcd:v3.1.0";
/// The lab numbers its nodes from 1.
const MEMBERS: &str = "http://10.77.1.1:2379,http://10.77.1.2:2379,http://10.77.1.3:2379,http://10.77.1.4:2379";

/// Runs the lines of a section of the runbook on a node, each with the words that it must print.
async fn follow_on(fixture: &Fixture<'_>, node: &Node, heading: &str, expected: &[&str]) -> Result<()> {
    let folders = std::fs::read_dir(node.var_lib().join("stanchion/etcd"))?.flatten();
    let newest = folders.max_by_key(|folder| folder.metadata().and_then(|it| it.modified()).ok());
    let data_dir = format!("/var/lib/stanchion/etcd/{}", newest.context("no member was here")?.file_name().display());
    let manifests = node.manifests().display().to_string();
    let variables =
        [("NAME", NAME), ("DATA_DIR", &data_dir), ("IMAGE", IMAGE), ("MANIFESTS", &manifests), ("ENDPOINTS", MEMBERS)];
    let variables = [&variables[..], &[("FILE", "survivor.db")]].concat();
    let lines = manual::lines("etcd-recovery", heading)?;
    assert_eq!(lines.len(), expected.len(), "{lines:?}");
    for (line, words) in lines.iter().zip(expected) {
        fixture.follow(node.command("sh")?, line, &variables).await?.says(words)?;
    }
    Ok(())
}

async fn until_members(node: &Node, wanted: usize) -> Result<()> {
    wait::until(&format!("{wanted} members, all of them pods"), || async {
        let members = Client::new(&format!("http://{}:2379", node.address()), None, std::time::Duration::from_secs(5))?
            .members()
            .await?;
        ensure!(members.len() == wanted && members.iter().all(|member| member.name.starts_with(NAME)), "{members:?}");
        Ok(())
    })
    .await
}

/// The static pod that restarted the node's member is either there, with the member's own pod locked out, or neither.
async fn until_served(etcd: &EtcdCluster, node: &Node, by_static_pod: bool) -> Result<()> {
    wait::until(if by_static_pod { "the kubelet to report" } else { "the member's own pod to take over" }, || async {
        let (all, ending) = (etcd.pod_api().list(&Default::default()).await?, format!("-restart-{}", node.name()));
        ensure!(all.iter().any(|pod| pod.name_any().ends_with(&ending)) == by_static_pod, "the mirror pod is behind");
        let own = etcd.pods().await?.into_iter().find(|pod| node_of(pod) == node.name()).context("no pod")?;
        ensure!(stanchion_lab::pod_is_ready(&own) != by_static_pod, "{}", json!(own.status));
        Ok(())
    })
    .await
}

/// The object as the old operator left it when it restarted during creation and forgot the cluster.
async fn create_failed(etcd: &EtcdCluster, boot: &str) -> Result<()> {
    etcd.create(json!({"size": 3, "version": "3.1.0", "selfHosted": {"bootMemberClientEndpoint": boot}})).await?;
    let status =
        json!({"conditions": null, "controlPaused": false, "currentVersion": "", "phase": "Failed", "size": 0});
    etcd.api().patch_status(NAME, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    Ok(())
}

#[test]
fn a_failed_self_hosted_cluster_resumes_and_survives_a_reboot_and_the_loss_of_two_members() -> Result<()> {
    etcd_fixture::install()?;
    stanchion_lab::test(async |lab| {
        let (boot, peer) = (format!("http://{}:12379", Lab::ADDRESS), format!("http://{}:12380", Lab::ADDRESS));
        let mut command = Command::new(tools::path(Tool::OldEtcd)?);
        command.args([
            "--name=boot-etcd",
            &format!("--data-dir={}", lab.folder("boot")?.display()),
            &format!("--initial-cluster=boot-etcd={peer}"),
        ]);
        command.args(["listen-client", "advertise-client"].map(|flag| format!("--{flag}-urls={boot}")));
        let _boot = lab.spawn(
            "boot-etcd",
            command.args(["listen-peer", "initial-advertise-peer"].map(|flag| format!("--{flag}-urls={peer}"))),
        )?;
        let cluster = Cluster::start_on_etcd(&lab, "main", &format!("{boot},{MEMBERS}")).await?;
        let mut shared =
            EtcdFixture::start(&lab, cluster, STANCHION.as_ref(), 3, &[etcd_fixture::etcd_image(&lab, Tool::OldEtcd)?])
                .await?;
        let mut nodes = std::mem::take(&mut shared.nodes);
        let fixture = Fixture::new(&shared, None, "kube-system").await?;
        fixture.guard(story(&fixture, &mut nodes, &boot)).await
    })
}

async fn story(fixture: &Fixture<'_>, nodes: &mut Vec<Node>, boot: &str) -> Result<()> {
    let etcd = fixture.etcd(NAME).sibling("Cluster", NAME);
    let crd = stanchion_etcd::api::definition(stanchion_etcd::api::Kind::Cluster, true);
    fixture.shared.cluster.apply(&crd.to_string()).await?;
    create_failed(&etcd, boot).await?;
    let _operator = fixture.shared.operator(&fixture.namespace, "")?;
    let status = etcd.until_healthy().await?;
    assert_eq!((&status["phase"], &status["size"]), (&json!("Running"), &json!(3)));
    until_members(&nodes[0], 3).await?;
    let (write_checker, pods) = (WriteChecker::start(&etcd, 10).await?, etcd.pods().await?);
    assert!(pods.iter().all(|pod| pod.owner_references().is_empty()), "deleting the object would delete its own store");

    // The API server dies with the nodes. If it kept running, it would give the kubelets their pods from its cache.
    let power_cut = async {
        futures::future::try_join_all(nodes.iter_mut().map(Node::power_cycle)).await?;
        for node in &nodes[..2] {
            wait::until("the node to boot", || async {
                node.manifests().with_file_name("run/containerd").metadata().context("it has not")
            })
            .await?;
            follow_on(fixture, node, "Self-hosted: every member is down", &["this directory", "Wrote"]).await?;
        }
        until_members(&nodes[0], 3).await
    };
    fixture.shared.cluster.without_control_plane(power_cut).await?;
    until_members(&nodes[2], 3).await?;
    for node in &nodes[..2] {
        // Until then, its pod is Ready from before the power cut.
        until_served(&etcd, node, true).await?;
        follow_on(fixture, node, "Self-hosted: afterwards", &[""]).await?;
        until_served(&etcd, node, false).await?;
    }
    assert_eq!(etcd.until_healthy().await?["clusterID"], status["clusterID"]);
    write_checker.verify().await?;

    fixture.secret("precious", json!({"made": "before the loss"})).await?;
    for member in etcd.members().await? {
        member.check_health().await?;
    }
    for node in nodes.split_off(1) {
        node.power_off().await?;
    }
    let expected = ["Quorum:       no", "verified", "Nothing was changed", "revisions resume at 1000"];
    let cluster = &fixture.shared.cluster;
    cluster.without_control_plane(follow_on(fixture, &nodes[0], "Self-hosted: the quorum is lost", &expected)).await?;

    // The operator carries on from the static pod, on a new node.
    let image = etcd_fixture::etcd_image(&fixture.shared.lab, Tool::OldEtcd)?;
    wait::until("the API server", || etcd.change(json!({"size": 1}))).await?;
    for lost in ["node-2", "node-3"] {
        fixture.kubectl(&format!("delete node {lost}")).await?.says("deleted")?;
    }
    nodes.push(fixture.shared.add_node("node-4", &[image]).await?);
    wait::until("the new node's member", || async {
        let pods = etcd.pods().await?;
        ensure!(pods.iter().any(|pod| node_of(pod) == "node-4" && stanchion_lab::pod_is_ready(pod)), "{}", json!(pods));
        Ok(())
    })
    .await?;
    // The API server has tried node-4's address since it started, and gRPC waits up to two minutes between attempts.
    let is_handed_over =
        |now: &Value| now["clusterID"] != status["clusterID"] && message(now, "Robust").contains("remove its manifest");
    etcd.until("to move off the static pod", is_handed_over).await?;
    follow_on(fixture, &nodes[0], "Self-hosted: afterwards", &[""]).await?;
    etcd.until_healthy().await?;
    until_members(&nodes[1], 1).await?;
    // The API server may still be connected to the member that has just been removed.
    wait::until("the Secret", || async { fixture.kubectl("get secret precious").await?.says("precious") }).await?;

    let expected = ["Stopped it", "from survivor.db"];
    cluster.without_control_plane(follow_on(fixture, &nodes[1], "Self-hosted: the data is wrong", &expected)).await?;
    let client = Client::new(&format!("http://{}:2379", nodes[1].address()), None, wait::DEFAULT_TIMEOUT)?;
    assert!(client.status().await?.revision > 2_000_000_000, "a revision was used twice");
    // It was deleted after the backup.
    fixture.kubectl("get nodes").await?.says("node-2").map(drop)
}
