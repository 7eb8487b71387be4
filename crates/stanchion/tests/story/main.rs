//! The five jobs together, on real kubelets. Starting the clusters is slow, so all scenarios share them.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::print_stderr)]

mod holds;

use std::path::Path;

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, ListParams};
use stanchion_e2e::{Fixture, InvariantChecker, Maintenance};
use stanchion_fault_injection::seed;
use stanchion_lab::wait;

const SEED: u64 = 7;

stanchion_lab::scenarios! {
    mod main_lane;
    install stanchion_e2e::install();
    async |lab| {
        let fixture = Fixture::start(&lab, Path::new(env!("CARGO_BIN_EXE_stanchion"))).await?;
        in_turn [a_maintenance_under_faults_fails_no_request_and_loses_no_write(&fixture)];
        in_turn through with_controllers_log(&fixture) [
            holds::a_dead_controllers_hold_stops_the_roll_and_is_named,
            holds::a_roll_with_no_spare_node_for_a_member_ends,
            holds::kubectl_drain_keeps_etcd_safe,
        ];
        in_turn [the_invariant_checker_reports_a_drain_that_does_not_wait(&fixture)];
    }
}

/// The scenario before it may have failed while the controllers were killed or faults were injected.
async fn with_controllers_log(fixture: &Fixture, scenario: impl AsyncFnOnce(&Fixture) -> Result<()>) -> Result<()> {
    fixture.stop_faults().await;
    fixture.start_controllers().await?;
    fixture.with_controllers_log(scenario(fixture)).await
}

/// The demo's story, and one round of the soak.
async fn a_maintenance_under_faults_fails_no_request_and_loses_no_write(fixture: &Fixture) -> Result<()> {
    fixture.inject_faults(&mut seed::rng_or(SEED)).await;
    let measured = Maintenance::new(fixture, |line| eprintln!("{line}")).perform().await?;
    fixture.stop_faults().await;
    eprintln!("{measured}");
    measured.require_clean()?;
    assert_eq!((measured.nodes.replaced, measured.kills), (3, 2));
    let faults = fixture.fault_counts().await;
    assert_eq!(faults.len(), 6, "some kind of fault never came: {faults:?}");
    Ok(())
}

/// The control: without it, an invariant that held might be one that cannot break.
async fn the_invariant_checker_reports_a_drain_that_does_not_wait(fixture: &Fixture) -> Result<()> {
    let (pods, web) = (fixture.etcd.pod_api(), ListParams::default().labels("app=web"));
    let evict = async {
        pods.delete_collection(&DeleteParams::default(), &web).await?;
        wait::until("the web servers to go", || async {
            ensure!(pods.list(&web).await?.iter().all(|pod| pod.metadata.deletion_timestamp.is_none()));
            Ok(())
        })
        .await
    };
    let violations = InvariantChecker::new(fixture, 4).during(evict).await?.1.join("\n");
    assert!(
        violations.contains("was drained under the etcd member") && violations.contains("etcd was down to"),
        "{violations}"
    );
    Ok(())
}
