//! Holds and budgets where there is no easy way out. Each of the three nodes has an etcd member, which may not share one.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use serde_json::json;
use stanchion_e2e::{Fixture, InvariantChecker, NAME};
use stanchion_lab::etcd_fixture::WriteChecker;
use stanchion_lab::federation::Rest;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait;

const HOLD: &str = "etcd.default.store";
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";

async fn leaders_node(fixture: &Fixture) -> Result<String> {
    let status = fixture.etcd.until_healthy().await?;
    let pod = fixture.etcd.pod_api().get(status["leader"].as_str().unwrap()).await?;
    Ok(pod.spec.unwrap().node_name.unwrap())
}

async fn mark_outdated(fixture: &Fixture, node: &str) -> Result<()> {
    let outdated = json!({"metadata": {"annotations": {NEEDS_UPDATE: ""}}});
    Rest::new(fixture.east.kubernetes()).merge(&format!("nodes//{node}"), &outdated).await.map(drop)
}

fn roll(flags: &str) -> String {
    format!("rolling-update cluster {NAME} --context east --yes --max-surge 0 --max-unavailable 1 {flags}")
}

pub async fn a_dead_controllers_hold_stops_the_roll_and_is_named(fixture: &Fixture) -> Result<()> {
    let (node, members) = (leaders_node(fixture).await?, fixture.etcd.pods().await?);
    mark_outdated(fixture, &node).await?;
    fixture.kill_controllers().await?;

    let output = fixture.output(&roll("--drain-timeout 5s")).await?;
    let stderr = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    for words in [format!("node {node} has the hold {HOLD}"), format!("the owner of hold {HOLD} is not running")] {
        assert!(stderr.contains(&words), "{stderr}");
    }
    let uids = |pods: &[Pod]| pods.iter().map(ResourceExt::uid).collect::<Vec<_>>();
    assert_eq!(uids(&fixture.etcd.pods().await?), uids(&members));
    fixture.start_controllers().await
}

/// It resumes the roll that the scenario above stopped. Run alone, it starts one.
pub async fn a_roll_with_no_spare_node_for_a_member_ends(fixture: &Fixture) -> Result<()> {
    let nodes = Api::<Node>::all(fixture.east.kubernetes().client()).list(&Default::default()).await?;
    if !nodes.iter().any(|node| node.annotations().contains_key(NEEDS_UPDATE)) {
        mark_outdated(fixture, &leaders_node(fixture).await?).await?;
    }
    let (write_checker, before) = (WriteChecker::start(&fixture.etcd, 10).await?, fixture.east.instance_ids("nodes")?);
    let (_, violations) = InvariantChecker::new(fixture, 2).allowing_releases().during(fixture.run(&roll(""))).await?;
    assert_eq!(violations, [""; 0]);
    fixture.etcd.until_healthy().await?;
    let after = fixture.east.instance_ids("nodes")?;
    assert_eq!((after.len(), after.iter().filter(|id| before.contains(id)).count()), (3, 2));
    write_checker.verify().await.map(drop)
}

/// kubectl knows nothing of holds. The budget keeps it waiting until the leader has handed over and been released.
pub async fn kubectl_drain_keeps_etcd_safe(fixture: &Fixture) -> Result<()> {
    let (write_checker, first) = (WriteChecker::start(&fixture.etcd, 10).await?, leaders_node(fixture).await?);
    let claims = async || anyhow::Ok(fixture.etcd.claims().await?.iter().map(ResourceExt::uid).collect::<Vec<_>>());
    let before = claims().await?;
    let kubectl = async |words: String| {
        let mut command = fixture.command(tools::path(Tool::Kubectl)?);
        let output = tokio::time::timeout(wait::DEFAULT_TIMEOUT, command.args(words.split(' ')).output()).await??;
        anyhow::Ok((output.status.success(), String::from_utf8(output.stderr)?))
    };
    let drain = async {
        let flags = "--ignore-daemonsets --delete-emptydir-data --pod-selector app=etcd";
        fixture.kill_controllers().await?;
        let (succeeded, stderr) = kubectl(format!("drain {first} {flags} --timeout 4s")).await?;
        ensure!(!succeeded && stderr.contains("would violate the pod's disruption budget"), "{stderr}");
        fixture.start_controllers().await?;
        let (succeeded, stderr) = kubectl(format!("drain {first} {flags}")).await?;
        ensure!(succeeded, "{stderr}");
        Ok(())
    };
    let ((), violations) = InvariantChecker::new(fixture, 2).during(drain).await?;
    assert_eq!(violations, [""; 0]);
    assert!(fixture.etcd.pods().await?.iter().all(|pod| pod.spec.as_ref().unwrap().node_name.as_ref() != Some(&first)));

    assert!(kubectl(format!("uncordon {first}")).await?.0);
    fixture.etcd.until_healthy().await?;
    assert_eq!(claims().await?, before);
    write_checker.verify().await.map(drop)
}
