//! The five jobs together, on real kubelets. Starting the clusters is slow, so all scenarios share them.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::print_stderr)]

mod holds;

use std::path::Path;

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, ListParams};
use stanchion_e2e::{Maintenance, Stage, Watchman};
use stanchion_lab::wait;

const SEED: u64 = 7;

#[test]
fn five_jobs_cooperate() -> Result<()> {
    stanchion_e2e::install()?;
    stanchion_lab::test(async |lab| {
        let stage = Stage::start(&lab, Path::new(env!("CARGO_BIN_EXE_stanchion"))).await?;
        a_maintenance_under_faults_fails_no_request_and_loses_no_write(&stage).await?;
        stage.explained(holds::a_dead_controllers_hold_stops_the_roll_and_is_named(&stage)).await?;
        stage.explained(holds::a_roll_with_no_spare_node_for_a_member_ends(&stage)).await?;
        stage.explained(holds::kubectl_drain_keeps_etcd_safe(&stage)).await?;
        the_watchman_reports_a_drain_that_does_not_wait(&stage).await
    })
}

/// The demo's story, and one round of the soak.
async fn a_maintenance_under_faults_fails_no_request_and_loses_no_write(stage: &Stage) -> Result<()> {
    stage.misbehave(&mut fastrand::Rng::with_seed(SEED)).await;
    let measured = Maintenance::new(stage, |line| eprintln!("{line}")).perform().await?;
    stage.behave().await;
    eprintln!("{measured}");
    measured.require_clean()?;
    assert_eq!((measured.nodes.replaced, measured.kills), (3, 2));
    let faults = stage.faults_dealt().await;
    assert_eq!(faults.len(), 6, "some kind of fault never came: {faults:?}");
    Ok(())
}

/// The control: without it, an invariant that held might be one that cannot break.
async fn the_watchman_reports_a_drain_that_does_not_wait(stage: &Stage) -> Result<()> {
    let (pods, web) = (stage.etcd.pod_api(), ListParams::default().labels("app=web"));
    let evict = async {
        pods.delete_collection(&DeleteParams::default(), &web).await?;
        wait::until("the web servers to go", || async {
            ensure!(pods.list(&web).await?.iter().all(|pod| pod.metadata.deletion_timestamp.is_none()));
            Ok(())
        })
        .await
    };
    let breaches = Watchman::new(stage, 4).during(evict).await?.1.join("\n");
    assert!(
        breaches.contains("was drained under the etcd member") && breaches.contains("etcd was down to"),
        "{breaches}"
    );
    Ok(())
}
