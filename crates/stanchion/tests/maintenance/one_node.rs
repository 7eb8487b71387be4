//! A cluster in which the controller has nowhere to go.

use anyhow::Result;
use kube::api::{DeleteParams, ListParams};
use stanchion_lab::maintenance::MaintainedCluster;
use stanchion_lab::wait;

use crate::support::*;

#[test]
fn a_cluster_of_one_node_is_rebooted_and_put_back_into_service() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let site = MaintainedCluster::start(&lab, STANCHION.as_ref(), 1, &[]).await?;
        site.install(&[]).await?;
        site.remote.create_sentinel("node-1").await?;
        let mut reboots = site.remote.reboots();
        tokio::time::timeout(wait::DEFAULT_TIMEOUT, reboots.wait_for(|reboots| !reboots.is_empty())).await??;
        // A graceful shutdown ends the controller's pods for good, and their successors find the node cordoned.
        let controller = ListParams::default().labels("app.kubernetes.io/component=maintenance");
        site.pods().delete_collection(&DeleteParams::default().grace_period(0), &controller).await?;
        wait::until("the node to be back in service", || assert_unmarked(&site.rest)).await?;
        site.until_each_node("the end", |node| node["state"] == "UpToDate").await?;
        assert_eq!(*reboots.borrow(), ["node-1"]);
        Ok(())
    })
}
