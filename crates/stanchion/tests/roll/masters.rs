//! Masters whose API server and etcd members die with their node.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stanchion_lab::aws::BalancerKind;
use stanchion_lab::kops::{ClusterSpec, InstanceGroup, KopsCluster};
use stanchion_lab::manual;

use crate::support::*;

mod main_lane {
    use super::*;

    /// The kubeconfig part is kops 6712.
    #[test]
    fn the_api_answers_throughout_a_roll_of_three_and_a_broken_kubeconfig_stops_nothing() -> Result<()> {
        stanchion_lab::test(async |lab| {
            let groups = ["us-east-1a", "us-east-1b", "us-east-1c"].map(InstanceGroup::master);
            let spec = ClusterSpec {
                api_deregistration_delay: Some(Duration::from_secs(4)),
                ..ClusterSpec::new(NAME, groups)
            };
            let cluster = KopsCluster::start(&lab, spec).await?;
            let old = all_instances(cluster.cloud());
            cluster.outdate_all()?;

            let roll = async {
                let mut roll = Roll::start(rolling_update(cluster.command(STANCHION), "--use-kubeconfig"))?;
                roll.until("replaced").await?;
                roll.until("terminate").await?;
                fs::write(cluster.kubeconfig(), "clusters: [")?;
                roll.ends("done").await
            };
            let (events, answers) = cluster.kubernetes().keeps_answering(Duration::from_millis(200), roll).await?;
            assert!(answers > 100, "only {answers} answers");
            assert_eq!(terminated(cluster.cloud()), old);

            let asked = "each member's pod must be ready, each member is asked, and leadership is moved away first";
            let checks = [
                "API servers: each is asked whether it is ready".into(),
                format!("etcd events: {asked}"),
                format!("etcd main: {asked}"),
            ];
            assert_eq!(events[0]["controlPlaneChecks"], json!(checks));
            for etcd in ["main", "events"] {
                assert!(events.iter().any(|event| event["action"] == "move-etcd-leader" && event["cluster"] == etcd));
            }
            Ok(())
        })
    }
}

/// kops 14172
#[test]
fn the_only_master_stays_in_its_balancer_and_the_roll_outlasts_the_api() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let spec = ClusterSpec::new(NAME, [InstanceGroup::master("us-east-1a")]);
        let cluster = KopsCluster::start(&lab, ClusterSpec { api_balancer: BalancerKind::Classic, ..spec }).await?;
        let (old, kubeconfig) = (all_instances(cluster.cloud()), fs::read(cluster.kubeconfig())?);

        let mut roll = Roll::start(rolling_update(cluster.command(STANCHION), "--force --use-kubeconfig"))?;
        roll.until("terminate").await?;
        // kops 6712 again: every failure makes the roll read it anew.
        fs::write(cluster.kubeconfig(), "clusters: [")?;
        let events = roll.ends("done").await?;
        assert!(events.iter().any(|event| event["code"] == "failed" && event["what"] == "read the cluster"));
        assert_eq!(cluster.cloud().calls_of("DeregisterInstancesFromLoadBalancer"), 0);
        assert_eq!(terminated(cluster.cloud()), old);

        fs::write(cluster.kubeconfig(), kubeconfig)?;
        the_manuals_commands_find_nothing_left_to_do(&cluster).await?;
        assert_eq!(terminated(cluster.cloud()), old);
        Ok(())
    })
}

async fn the_manuals_commands_find_nothing_left_to_do(cluster: &KopsCluster) -> Result<()> {
    let sections =
        [("from-kops", "Coming from kops"), ("from-kops", "A Kubernetes minor"), ("rolling-update", "Rolling")];
    for (page, heading) in sections {
        for line in manual::lines(page, heading)?.iter().filter(|line| !line.starts_with("kops ")) {
            let line = line.replacen("stanchion", STANCHION, 1).replace(" NAME", &format!(" {NAME}"));
            run(cluster.command("sh").args(["-c", &line])).await?.succeeded()?;
        }
    }
    Ok(())
}
