//! `stanchion run`. A job's panic is tested beside the code that catches it.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kube::core::Request;
use stanchion_lab::hetzner::TOKEN;
use stanchion_lab::wait::until;

use crate::fixture::{Fixture, HOLD, LEASES, as_admin};
use crate::support::{self, Program, contains};

const JOBS: [&str; 3] = ["etcd", "fip", "fed"];

async fn leads(process: &Program, job: &str) -> Result<()> {
    process.serves("/metrics", &format!("\nstanchion_leader{{controller=\"{job}\"}} 1\n")).await?;
    process.serves("/metrics", &format!("\nstanchion_job_ready{{controller=\"{job}\"}} 1\n")).await.map(drop)
}

/// The fewest and the most that are open within a second: a watch is closed for a moment whenever it is renewed, and
/// that of a killed process lingers.
async fn node_watches(fixture: &Fixture) -> Result<(u32, u32)> {
    let (mut fewest, mut most) = (u32::MAX, 0);
    for _ in 0..4 {
        let request = Request::new("").get("metrics", &Default::default())?;
        let metrics = fixture.cluster.client().request_text(request).await?;
        let words = ["apiserver_longrunning_requests{", "resource=\"nodes\"", "verb=\"WATCH\""];
        let series = metrics.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        let open = series.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum();
        (fewest, most) = (fewest.min(open), most.max(open));
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok((fewest, most))
}

async fn until_node_watches(fixture: &Fixture, expected: u32) -> Result<()> {
    until(&format!("{expected} watches on nodes"), || async {
        let open = node_watches(fixture).await?;
        ensure!(open == (expected, expected), "there are {open:?}");
        Ok(())
    })
    .await
}

pub async fn three_jobs_share_a_listener_and_a_node_watch_and_sigterm_frees_each_lease(
    fixture: &Fixture,
) -> Result<()> {
    let variables = [fixture.variables(), vec![("HEALTH_CHECK_ADDRESS", "127.0.0.1:0".to_owned())]].concat();
    let process = support::start("run etcd fip fed fip", &variables)?;
    try_join_all(JOBS.map(|job| leads(&process, job))).await?;
    process.serves("/readyz", "200 OK").await?;
    process.serves("/metrics", "\nfip_controller_leader 1\n").await?;
    process.serves("/metrics", "\nstanchion_fed_cluster_ready{cluster=\"host\"} 1\n").await?;

    // etcd sweeps a hold whose cluster is gone, so both jobs have seen a change to a Node.
    let orphan = r#"{"reason": "a member", "lease": "stanchion-system/stanchion-etcd"}"#;
    fixture.annotate("node-2", "hold.stanchion.dev/etcd.default.gone", Some(orphan)).await?;
    fixture.until_held("node-0", HOLD, true).await?;
    fixture.address_leaves_a_cordoned_node().await?;
    fixture.until_held("node-2", "hold.stanchion.dev/etcd.default.gone", false).await?;
    let (_, watches) = node_watches(fixture).await?;
    let metrics = process.serves("/metrics", "# EOF").await?;
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        ensure!(include_str!("../../../../docs/monitoring.md").contains(&format!("| `{name}")), "{name} has no row");
    }

    let log = process.terminate().await?.with(0)?;
    // Counted afterwards, since the watches of the cluster's own controllers may still have been open at the start.
    until_node_watches(fixture, watches - 1).await?;
    assert_eq!(try_join_all(LEASES.map(|lease| fixture.holder_of(lease))).await?, ["", "", ""]);
    assert_eq!(log.matches("serving /healthz").count(), 1, "{log}");
    for job in JOBS {
        assert_eq!(log.matches(&format!(" {job}: leading as ")).count(), 1, "{log}");
    }
    Ok(())
}

pub async fn the_two_forms_compete_for_the_same_leases(fixture: &Fixture) -> Result<()> {
    let variables = fixture.variables();
    let singles = JOBS.map(|job| fixture.controller(&format!("{job} run"), &variables).unwrap());
    try_join_all(singles.iter().map(|single| single.says("leading as"))).await?;
    let joint = fixture.controller("run etcd fip fed", &variables)?;
    for (job, lease) in JOBS.into_iter().zip(LEASES) {
        joint.says(&format!("{job}: standing by: {} leads", fixture.holder_of(lease).await?)).await?;
    }
    joint.serves("/readyz", "200 OK").await?;
    assert!(!joint.log().contains("leading as"));

    for ended in try_join_all(singles.map(Program::terminate)).await? {
        ended.with(0)?;
    }
    try_join_all(JOBS.map(|job| leads(&joint, job))).await?;
    joint.terminate().await?.with(0).map(drop)
}

pub async fn a_job_with_bad_settings_stops_no_other_and_starts_once_they_are_mended(fixture: &Fixture) -> Result<()> {
    let variables = [as_admin(&fixture.cluster), vec![("HCLOUD_ENDPOINT", fixture.cloud.endpoint())]].concat();
    let process = fixture.controller("run etcd fip fed --kubefed-config absent.yaml", &variables)?;
    leads(&process, "etcd").await?;
    let page = process.serves("/readyz", "\nfip: no Hetzner API token is set").await?;
    ensure!(page.contains("503") && !page.contains("etcd"), "{page}");
    process.serves("/readyz", "\nfed: absent.yaml").await?;
    process.serves("/healthz", "200 OK").await?;
    process.serves("/metrics", "\nstanchion_job_ready{controller=\"fip\"} 0\n").await?;
    process.says("fip: failed, and starts again in 2s: no Hetzner API token is set").await?;

    let folder = process.folder.path().join("config");
    fs::create_dir(&folder)?;
    fs::write(folder.join("config.json"), format!(r#"{{"hcloud_api_token": "{TOKEN}"}}"#))?;
    leads(&process, "fip").await?;
    let metrics = process.serves("/metrics", "\nstanchion_job_failures_total{controller=\"etcd\"} 0\n").await?;
    ensure!(
        !metrics.contains("failures_total{controller=\"fip\"} 0")
            && metrics.contains("failures_total{controller=\"fip\"}")
    );
    ensure!(!process.serves("/readyz", "fed: ").await?.contains("fip"));

    // fed is still pausing between attempts.
    process.terminate().await?.with(0)?;
    assert_eq!(try_join_all(LEASES[..2].iter().map(|lease| fixture.holder_of(lease))).await?, ["", ""]);
    Ok(())
}

pub async fn a_job_without_permission_stops_no_other_and_starts_once_it_is_granted(fixture: &Fixture) -> Result<()> {
    let old_fip_role = [
        "{apiGroups: [''], resources: [nodes], verbs: [get, list]}",
        "{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}",
    ];
    let process = fixture.controller("run etcd fip", &fixture.user("narrow", &old_fip_role).await?)?;
    process.serves("/readyz", "\netcd: the role may not watch etcdclusters").await?;
    process.says("without `watch` on nodes, they are polled every second").await?;
    leads(&process, "fip").await?;
    fixture.address_leaves_a_cordoned_node().await?;

    let (watches, _) = node_watches(fixture).await?;
    fixture.user("narrow", &["{apiGroups: ['*'], resources: ['*'], verbs: ['*']}"]).await?;
    leads(&process, "etcd").await?;
    process.serves("/readyz", "200 OK").await?;
    // etcd's permission ends the polling.
    until_node_watches(fixture, watches + 1).await?;
    contains(&process.terminate().await?.with(0)?, "etcd: failed, and starts again in 1s")
}
