//! Holds and budgets where there is no easy way out. Each of the three nodes has an etcd member, which may not share one.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use stanchion_e2e::{NAME, Stage, Watchman};
use stanchion_lab::federation::Rest;
use stanchion_lab::operated::Ledger;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait;

const HOLD: &str = "etcd.default.store";

async fn leaders_node(stage: &Stage) -> Result<String> {
    let status = stage.etcd.until_healthy().await?;
    let pod = stage.etcd.pod_api().get(status["leader"].as_str().unwrap()).await?;
    Ok(pod.spec.unwrap().node_name.unwrap())
}

fn roll(flags: &str) -> String {
    format!("rolling-update cluster {NAME} --context east --yes --max-surge 0 --max-unavailable 1 {flags}")
}

pub async fn a_dead_controllers_hold_stops_the_roll_and_is_named(stage: &Stage) -> Result<()> {
    let (node, members) = (leaders_node(stage).await?, stage.etcd.pods().await?);
    let outdated = json!({"metadata": {"annotations": {"kops.k8s.io/needs-update": ""}}});
    Rest::new(stage.east.kubernetes()).merge(&format!("nodes//{node}"), &outdated).await?;
    stage.kill_controllers().await?;

    let output = stage.output(&roll("--drain-timeout 5s")).await?;
    let complaint = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1), "{complaint}");
    for words in [format!("node {node} has the hold {HOLD}"), format!("the owner of hold {HOLD} is not running")] {
        assert!(complaint.contains(&words), "{complaint}");
    }
    let uids = |pods: &[Pod]| pods.iter().map(ResourceExt::uid).collect::<Vec<_>>();
    assert_eq!(uids(&stage.etcd.pods().await?), uids(&members));
    stage.start_controllers().await
}

/// It goes on with the roll that has just stopped.
pub async fn a_roll_with_no_spare_node_for_a_member_ends(stage: &Stage) -> Result<()> {
    let (ledger, before) = (Ledger::start(&stage.etcd, 10).await?, stage.east.instance_ids("nodes")?);
    let (_, breaches) = Watchman::new(stage, 2).during(stage.run(&roll(""))).await?;
    assert_eq!(breaches, [""; 0]);
    stage.etcd.until_healthy().await?;
    let after = stage.east.instance_ids("nodes")?;
    assert_eq!((after.len(), after.iter().filter(|id| before.contains(id)).count()), (3, 2));
    ledger.verify().await.map(drop)
}

/// kubectl knows nothing of holds. The budget keeps it waiting until the leader has handed over and been removed.
pub async fn kubectl_drain_keeps_etcd_safe(stage: &Stage) -> Result<()> {
    let (ledger, first) = (Ledger::start(&stage.etcd, 10).await?, leaders_node(stage).await?);
    let kubectl = async |words: String| {
        let mut command = stage.command(tools::path(Tool::Kubectl)?);
        let output = tokio::time::timeout(wait::PATIENCE, command.args(words.split(' ')).output()).await??;
        anyhow::Ok((output.status.success(), String::from_utf8(output.stderr)?))
    };
    let drain = async {
        let flags = "--ignore-daemonsets --delete-emptydir-data --pod-selector app=etcd";
        let (succeeded, complaints) = kubectl(format!("drain {first} {flags}")).await?;
        ensure!(succeeded && complaints.contains("would violate the pod's disruption budget"), "{complaints}");
        Ok(())
    };
    let ((), breaches) = Watchman::new(stage, 2).during(drain).await?;
    assert_eq!(breaches, [""; 0]);
    assert!(stage.etcd.pods().await?.iter().all(|pod| pod.spec.as_ref().unwrap().node_name.as_ref() != Some(&first)));

    assert!(kubectl(format!("uncordon {first}")).await?.0);
    stage.etcd.until_healthy().await?;
    ledger.verify().await.map(drop)
}
