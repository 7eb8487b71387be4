//! The holder is cordoned and then drained, under load, with a role that may watch and with one that must poll.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use stanchion_control::hold::holds;
use stanchion_lab::hetzner::{reset_by_moves, shell};
use stanchion_lab::load::Load;
use stanchion_lab::{Node, wait};
use tokio::time::sleep;

use super::deployment::Deployment;
use super::{Fixture, Scorecard, Times};

const REQUESTS_A_SECOND: u32 = 50;
const DRAINED_FOR: Duration = Duration::from_millis(700);
const OLD_ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: old}
rules:
- {apiGroups: [''], resources: [nodes, pods], verbs: [get, list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: old}
roleRef: {kind: ClusterRole, name: old}
subjects: [{kind: User, name: old}]
";

pub async fn measure(fixture: &Fixture, trials: u8, scorecard: &mut Scorecard) -> Result<()> {
    println!("Cordons");
    fixture.cluster.apply(OLD_ROLE).await?;
    let [a, b] = &fixture.nodes;
    let (nodes, api) = ([a, b], Api::<core::Node>::all(fixture.cluster.client()));
    let mut watching = Deployment::new(fixture, 200, &nodes, 1).await?;
    let mut polling = Deployment::new(fixture, 201, &nodes, 1).await?;
    polling.user = Some("old");
    tokio::try_join!(watching.start(&nodes), polling.start(&nodes))?;
    let cordon = async |node: &Node, is_cordoned: bool| {
        let patch = Patch::Merge(json!({"spec": {"unschedulable": is_cordoned}}));
        api.patch(node.name(), &PatchParams::default(), &patch).await
    };
    let load = || Load::start(watching.address, "/", REQUESTS_A_SECOND, wait::DEFAULT_TIMEOUT);

    let (mut when_watching, mut when_polling) = (Times::default(), Times::default());
    let (mut served, mut failed, mut reset) = (0, 0, 0);
    let mut holders = nodes.into_iter().cycle();
    for holder in holders.by_ref().take(trials.into()) {
        let (load, cordoned) = (load()?, Timestamp::now());
        cordon(holder, true).await?;
        wait::until("the hold to go", || async {
            ensure!(holds(&api.get(holder.name()).await?).is_empty(), "it is still there");
            Ok(())
        })
        .await?;
        drain(holder).await?;
        when_watching.add(cordoned, watching.assigned_since(cordoned).await?);
        when_polling.add(cordoned, polling.assigned_since(cordoned).await?);
        cordon(holder, false).await?;
        let report = load.stop().await?;
        let apart = reset_by_moves(&report, &watching.cloud.moves());
        (served, failed, reset) = (served + report.served, failed + report.failed - apart, reset + apart);
        // The lead follows each move to the other node, which is not what this measures.
        sleep(Duration::from_secs(4)).await;
    }
    scorecard.note("Cordon to assignment: watching", when_watching);
    scorecard.note("  polling", when_polling);
    scorecard.note("Requests served", served);
    scorecard.note("Connections open at a move, and reset", reset);
    scorecard.check("Requests failed", failed, "0", failed == 0);

    if let Some(holder) = holders.next() {
        let load = load()?;
        drain(holder).await?;
        let failed = load.stop().await?.failed;
        scorecard.check("  in one drain that does not wait", failed, "above 0", failed > 0);
    }
    tokio::try_join!(watching.stop(), polling.stop()).map(drop)
}

/// What a drain does for a client: nothing answers on the node any more.
async fn drain(node: &Node) -> Result<()> {
    let chain = "add chain inet drained c { type filter hook input priority 0; }";
    shell(node, &format!("nft 'add table inet drained; {chain}; add rule inet drained c tcp dport 80 reject'")).await?;
    sleep(DRAINED_FOR).await;
    shell(node, "nft delete table inet drained").await.map(drop)
}
