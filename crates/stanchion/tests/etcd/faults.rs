//! Nodes that fail or leave, under concurrent writers and an operator that keeps being killed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{self, EtcdCluster, EtcdFixture, WriteChecker};
use stanchion_lab::tools::Tool;
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::{Cluster, wait};

use crate::fixture::*;

// Each runs on nodes of its own.
stanchion_lab::scenarios! {
    mod main_lane;
    install etcd_fixture::install();
    async |lab| {
        let (old, new) = (etcd_fixture::etcd_image(&lab, Tool::Etcd)?, etcd_fixture::etcd_image(&lab, Tool::NewEtcd)?);
        let (both, with_helper) = ([old.clone(), new], [old, etcd_fixture::helper_image(&lab, STANCHION.as_ref())?]);
        let shared = EtcdFixture::start(&lab, Cluster::start(&lab, "main").await?, STANCHION.as_ref(), 0, &[]).await?;
        in_turn [a_new_cluster_waits_for_a_default_storage_class(&shared)];
        together [
            no_write_is_lost_in_scaling_an_upgrade_a_partition_and_a_power_cut(&shared, &both),
            no_write_or_claim_is_lost_in_drains_a_reboot_and_a_minority(&shared, &with_helper)
        ];
    }
}

async fn a_new_cluster_waits_for_a_default_storage_class(shared: &EtcdFixture) -> Result<()> {
    let fixture = Fixture::new(shared, None, "classless").await?;
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    let set_default = async |is_default| {
        let annotation = format!("storageclass.kubernetes.io/is-default-class={is_default}");
        fixture.kubectl(&format!("annotate --overwrite storageclass local {annotation}")).await?.says("annotated")
    };
    set_default(false).await?;
    let waiting = async {
        etcd.create(json!({"size": 3})).await?;
        etcd.until_reason("NoStorageClass", "spec.pod.ephemeral").await?;
        ensure!(etcd.claims().await?.is_empty() && etcd.pods().await?.is_empty());
        etcd.delete().await
    };
    let outcome = fixture.guard(waiting).await;
    set_default(true).await?;
    outcome
}

async fn no_write_is_lost_in_scaling_an_upgrade_a_partition_and_a_power_cut(
    shared: &EtcdFixture,
    images: &[PathBuf],
) -> Result<()> {
    let fixture = Fixture::new(shared, None, "faults").await?;
    fixture.guard(scaling_upgrade_partition_and_power_cut(&fixture, images)).await
}

async fn no_write_or_claim_is_lost_in_drains_a_reboot_and_a_minority(
    shared: &EtcdFixture,
    images: &[PathBuf],
) -> Result<()> {
    let fixture = Fixture::new(shared, None, "drain").await?;
    fixture.guard(drains_a_reboot_and_a_minority(&fixture, images)).await
}

/// Nodes named after the namespace, and a `pod` policy that keeps one member on each of them at most.
async fn own_nodes(
    fixture: &Fixture<'_>,
    count: usize,
    images: &[PathBuf],
) -> Result<(Vec<stanchion_lab::Node>, Value)> {
    let add = async |number| {
        let node = fixture.shared.add_node(&format!("{}-{number}", fixture.namespace), images).await?;
        patch_node(fixture, node.name(), json!({"metadata": {"labels": {"scenario": fixture.namespace}}})).await?;
        anyhow::Ok(node)
    };
    let mut pod = on_volumes();
    (pod["nodeSelector"], pod["antiAffinity"]) = (json!({"scenario": fixture.namespace}), json!(true));
    Ok((futures::future::try_join_all((1..=count).map(add)).await?, pod))
}

async fn patch_node(fixture: &Fixture<'_>, name: &str, patch: Value) -> Result<()> {
    Ok(Api::<Node>::all(fixture.shared.cluster.client())
        .patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(drop)?)
}

/// Kills the operator at a random moment after it has begun to act, and starts another, for ever.
async fn keep_killing(fixture: &Fixture<'_>, kills: &std::cell::Cell<u32>) -> Result<()> {
    let leases = fixture.api::<k8s_openapi::api::coordination::v1::Lease>();
    let mut random = stanchion_fault_injection::seed::rng();
    loop {
        let mut operator = fixture.operator()?;
        fixture.until_logged("leading as").await?;
        tokio::time::sleep(Duration::from_millis(random.u64(200..12_000))).await;
        operator.kill().await?;
        kills.set(kills.get() + 1);
        // Its successor would otherwise spend most of the test waiting for the Lease to lapse.
        leases.delete("stanchion-etcd", &Default::default()).await?;
    }
}

async fn leader_of(etcd: &EtcdCluster) -> Result<k8s_openapi::api::core::v1::Pod> {
    let leader = etcd.until_healthy().await?["leader"].clone();
    etcd.pods().await?.into_iter().find(|pod| pod.name_any() == leader).context("no leader")
}

async fn scaling_upgrade_partition_and_power_cut(fixture: &Fixture<'_>, images: &[PathBuf]) -> Result<()> {
    let ((mut nodes, pod), etcd, kills) =
        (own_nodes(fixture, 5, images).await?, fixture.etcd("example"), Default::default());
    let work = async {
        etcd.create(json!({"size": 1, "version": "3.4.16", "pod": pod, "recovery": {"replaceAfterInSecond": 600}}))
            .await?;
        let id = etcd.until_healthy().await?["clusterID"].clone();
        let write_checker = WriteChecker::start(&etcd, 30).await?;
        for change in [json!({"size": 3}), json!({"size": 5}), json!({"size": 3}), json!({"version": "3.5.16"})] {
            etcd.change(change).await?;
            etcd.until_healthy().await?;
        }

        // The leader is cut off while it takes writes, and comes back.
        let leader = leader_of(&etcd).await?;
        let node = nodes.iter().find(|node| node.name() == node_of(&leader)).context("no node")?;
        node.set_connected(false).await?;
        etcd.until("to have a member down", |status| status["members"]["unready"] == json!([leader.name_any()]))
            .await?;
        write_checker.until_more().await?;
        node.set_connected(true).await?;

        let leader = leader_of(&etcd).await?;
        let index = nodes.iter().position(|node| node.name() == node_of(&leader)).context("no node")?;
        nodes.remove(index).power_off().await?;
        etcd.change(json!({"recovery": {"replaceAfterInSecond": 10}})).await?;
        etcd.until("to drop the dead member", |now| !now["members"].to_string().contains(&leader.name_any())).await?;
        let status = until_renewed(&etcd, &[leader]).await?;
        assert_eq!(
            (&status["clusterID"], &status["currentVersion"], &status["size"]),
            (&id, &json!("3.5.16"), &json!(3))
        );
        write_checker.verify().await
    };
    let writes = tokio::select! {
        writes = work => writes?,
        ended = keep_killing(fixture, &kills) => return ended,
    };
    eprintln!("{writes:?}, with the operator killed {} times", kills.get());
    assert!(kills.get() > 1 && writes.acknowledged > 100);
    Ok(())
}

async fn claim_uids(etcd: &EtcdCluster) -> Result<Vec<Option<String>>> {
    Ok(etcd.claims().await?.iter().map(ResourceExt::uid).collect())
}

async fn drain(fixture: &Fixture<'_>, etcd: &EtcdCluster, node: &str) -> Result<()> {
    fixture.kubectl(&format!("drain {node} --pod-selector app=etcd --timeout 5m")).await?.says("drained")?;
    etcd.until_reason("WaitingForNode", "keeps its data").await.map(drop)
}

async fn drains_a_reboot_and_a_minority(fixture: &Fixture<'_>, images: &[PathBuf]) -> Result<()> {
    let ((mut nodes, pod), etcd, _operator) =
        (own_nodes(fixture, 3, images).await?, fixture.etcd("example"), fixture.operator()?);
    let cordon = async |node: &str, on| patch_node(fixture, node, json!({"spec": {"unschedulable": on}})).await;
    let until_free = async |node: &String| {
        wait::until("the hold to go", || async {
            ensure!(!fixture.held_nodes("example").await?.contains(node), "the status is {}", etcd.status().await?);
            Ok(())
        })
        .await
    };
    etcd.create(json!({"size": 1, "version": "3.4.16", "pod": pod, "recovery": {"replaceAfterInSecond": 600}})).await?;
    let (first, write_checker) = (node_of(&leader_of(&etcd).await?), WriteChecker::start(&etcd, 10).await?);
    // A hold that meets a newer version of its node is written by a later reconcile.
    wait::until("the hold", || async {
        let held = fixture.held_nodes("example").await?;
        ensure!(held == [first.as_str()], "it is on {held:?}");
        Ok(())
    })
    .await?;

    // The only member's data cannot follow it, so a replacement comes first.
    cordon(&first, true).await?;
    until_free(&first).await?;
    assert_ne!(node_of(&leader_of(&etcd).await?), first);
    cordon(&first, false).await?;
    etcd.change(json!({"size": 3})).await?;

    // With no room, cordons cost no member and no claim.
    let id = etcd.until_healthy().await?["clusterID"].clone();
    let claims = claim_uids(&etcd).await?;
    cordon(nodes[0].name(), true).await?;
    until_free(&nodes[0].name().to_owned()).await?;
    cordon(nodes[1].name(), true).await?;
    let status = etcd.until_reason("NoRoom", "is held while").await?;
    assert_eq!((status["members"]["ready"].as_array().unwrap().len(), claim_uids(&etcd).await?), (3, claims.clone()));
    cordon(nodes[1].name(), false).await?;

    // Each member is evicted in turn, and returns with its node.
    for node in &nodes {
        drain(fixture, &etcd, node.name()).await?;
        write_checker.until_more().await?;
        cordon(node.name(), false).await?;
        etcd.until_healthy().await?;
    }
    assert_eq!(claim_uids(&etcd).await?, claims);

    // One comes back with an empty disk.
    let pods = etcd.pods().await?;
    drain(fixture, &etcd, nodes[0].name()).await?;
    let folder = etcd.claims().await?.iter().find_map(|claim| LocalVolumes::folder(&nodes[0], claim));
    std::fs::remove_dir_all(folder.context("no volume is on the node")?.join("data"))?;
    cordon(nodes[0].name(), false).await?;
    let wiped =
        pods.iter().find(|pod| node_of(pod) == nodes[0].name()).context("no member was on the node")?.name_any();
    wait::until("the member to be added again, and its old claim to go", || async {
        let now = names(&etcd.claims().await?);
        ensure!(
            now.len() == 3 && !now.contains(&wiped),
            "the claims are {now:?}, and the status is {}",
            etcd.status().await?
        );
        Ok(())
    })
    .await?;
    etcd.until_healthy().await?;

    let pods = etcd.pods().await?;
    futures::future::try_join_all(nodes.iter_mut().map(stanchion_lab::Node::power_cycle)).await?;
    write_checker.until_more().await?;
    assert_eq!(
        (etcd.until_healthy().await?["clusterID"].clone(), names(&etcd.pods().await?)),
        (id.clone(), names(&pods))
    );

    // The operator is left with one member. The other two may be serving, for all that it knows.
    etcd.change(json!({"recovery": {"automatic": true, "automaticAfterInSecond": 2}})).await?;
    etcd.until_healthy().await?;
    write_checker.verify().await?;
    let far = nodes.split_off(1);
    futures::future::try_join_all(far.iter().map(|node| node.set_connected(false))).await?;
    etcd.change(json!({"size": 1})).await?;
    etcd.until_reason("QuorumLost", "not fenced").await?;
    for pod in pods.iter().filter(|pod| node_of(pod) != nodes[0].name()) {
        etcd.pod_api().delete(&pod.name_any(), &kube::api::DeleteParams::default().grace_period(0)).await?;
    }
    etcd.until_reason("QuorumLost", "its pod is being deleted").await?;
    // Several times the wait that the policy allows.
    tokio::time::sleep(Duration::from_secs(8)).await;
    assert_eq!(etcd.until_reason("QuorumLost", "not fenced").await?["clusterID"], id);

    let lines = stanchion_lab::manual::lines("etcd-recovery", "Automatic recovery is waiting")?;
    for node in far {
        let name = node.name().to_owned();
        node.power_off().await?;
        fixture.follow(tokio::process::Command::new("sh"), &lines[0], &[("NODE", &name)]).await?.says("tainted")?;
    }
    let status = until_renewed(&etcd, &pods).await?;
    assert!(
        status["clusterID"] != id && message(&status, "Recovering").contains("restored from member example-"),
        "{status}"
    );
    Ok(())
}
