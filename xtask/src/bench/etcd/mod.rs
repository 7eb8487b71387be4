//! `cargo xtask bench etcd`. The method is in `docs/etcd.md`.

mod floor;
mod history;
mod snapshot;

use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{self, EtcdCluster, EtcdFixture, WriteChecker};
use stanchion_lab::tools::Tool;
use stanchion_lab::{Cluster, Lab, wait};
use tokio::process::Child;

use super::{Scorecard, peak_memory};

const SILENT_CLUSTERS: usize = 50;
const WRITES_A_SECOND: u32 = 100;
const POLL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Arguments {
    /// Run one part alone
    #[arg(long, value_enum)]
    only: Option<Part>,
    /// How many times each growth is timed. The median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Growth,
    Gaps,
    Snapshot,
    History,
}

pub fn run(binary: &Path, Arguments { only, rounds }: Arguments) -> Result<()> {
    // This program is the client whose writes a history is measured against.
    if cfg!(debug_assertions) && only.is_none_or(|only| only == Part::History) {
        return super::run_again_optimised();
    }
    etcd_fixture::install()?;
    stanchion_lab::run(async |lab| {
        let runs = |part| only.is_none_or(|only| only == part);
        let mut scorecard = Scorecard::default();
        // Before there is a Kubernetes cluster to share the processors with.
        if runs(Part::History) {
            history::measure(&lab, binary, &mut scorecard).await?;
        }
        if only == Some(Part::History) {
            return scorecard.finish();
        }
        let images = [etcd_fixture::etcd_image(&lab, Tool::Etcd)?, etcd_fixture::etcd_image(&lab, Tool::NewEtcd)?];
        let nodes = if only == Some(Part::Snapshot) { 0 } else { 3 };
        let fixture = EtcdFixture::start(&lab, Cluster::start(&lab, "bench").await?, binary, nodes, &images).await?;
        if runs(Part::Snapshot) {
            snapshot::measure(&fixture, &mut scorecard).await?;
        }
        if runs(Part::Gaps) {
            gaps(&fixture, &mut scorecard).await?;
        }
        if runs(Part::Growth) {
            growth(&fixture, rounds, &mut scorecard).await?;
        }
        scorecard.finish()
    })
}

fn etcd(fixture: &EtcdFixture, name: &str) -> EtcdCluster {
    EtcdCluster::new(fixture.cluster.client(), "default", name)
}

/// Lets it free its Lease, so that the next need not wait.
async fn stop(mut operator: Child) -> Result<()> {
    let id = nix::unistd::Pid::from_raw(operator.id().context("the operator has ended")?.try_into()?);
    nix::sys::signal::kill(id, nix::sys::signal::SIGTERM)?;
    Ok(tokio::time::timeout(wait::DEFAULT_TIMEOUT, operator.wait()).await?.map(drop)?)
}

/// Like [`wait::until`], but quick enough to time by.
async fn poll<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if started.elapsed() > wait::DEFAULT_TIMEOUT => {
                return Err(error.context(format!("waiting for {what}")));
            }
            Err(_) => tokio::time::sleep(POLL).await,
            done => return done,
        }
    }
}

async fn remove(etcd: &EtcdCluster) -> Result<()> {
    etcd.delete().await?;
    wait::until("its pods to go", || async {
        let pods = etcd
            .pod_api()
            .list(&kube::api::ListParams::default().labels(&format!("etcd_cluster={}", etcd.name)))
            .await?;
        ensure!(pods.items.is_empty());
        Ok(())
    })
    .await
}

async fn single_member(fixture: &EtcdFixture, name: String) -> Result<EtcdCluster> {
    let etcd = etcd(fixture, &name);
    etcd.create(json!({"size": 1, "version": Tool::NewEtcd.version(), "pod": {"ephemeral": true}})).await?;
    etcd.until_healthy().await?;
    Ok(etcd)
}

/// Seconds from the edit until the operator reports three healthy members, which it does once their pods are Ready.
async fn grow(etcd: &EtcdCluster) -> Result<f64> {
    let started = Instant::now();
    etcd.change(json!({"size": 3})).await?;
    let is_ready = |status: Value| EtcdCluster::condition(&status, "Ready").get("status") == Some(&json!("True"));
    poll("three members", async || {
        ensure!(is_ready(etcd.status().await?));
        Ok(())
    })
    .await?;
    let seconds = started.elapsed().as_secs_f64();
    etcd.until_healthy().await?;
    remove(etcd).await.map(|()| seconds)
}

fn median(scorecard: &Scorecard, name: &str, seconds: Vec<f64>) -> f64 {
    let median = super::median(seconds.iter().copied());
    scorecard.note(name, format_args!("{median:.2} s of {seconds:.2?}"));
    median
}

async fn growth(fixture: &EtcdFixture, rounds: u8, scorecard: &mut Scorecard) -> Result<()> {
    let (mut scripted, mut alone, mut crowded) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..rounds {
        let operator = fixture.operator("growth", "")?;
        alone.push(grow(&single_member(fixture, format!("alone-{round}")).await?).await?);
        let etcd = single_member(fixture, format!("floor-{round}")).await?;
        stop(operator).await?;
        scripted.push(floor::grow(&etcd).await?);
        remove(&etcd).await?;
    }
    let scripted = median(scorecard, "1 to 3 members, by a script", scripted);
    let alone = median(scorecard, "1 to 3 members, by the operator", alone);
    scorecard.check("  against the script", format_args!("{:.2}x", alone / scripted), "1.3x", alone <= 1.3 * scripted);

    // It takes connections and never answers, so that every call runs into its deadline.
    let _silence = TcpListener::bind((Lab::ADDRESS, 2379))?;
    let silent = silent_clusters(fixture).await?;
    let operator = fixture.operator("growth", "")?;
    for etcd in &silent {
        etcd.until_reason("QuorumLost", "did not answer").await?;
    }
    for round in 0..rounds {
        crowded.push(grow(&single_member(fixture, format!("crowded-{round}")).await?).await?);
    }
    let crowded = median(scorecard, &format!("1 to 3 members, beside {SILENT_CLUSTERS} silent clusters"), crowded);
    let (slower, memory) =
        (100.0 * (crowded / alone - 1.0), peak_memory(operator.id().context("the operator has ended")?)?);
    scorecard.check("  against the same alone", format_args!("{slower:+.1}%"), "+10%", slower <= 10.0);
    scorecard.check("  the operator's peak memory", format_args!("{memory:.1} MiB"), "64 MiB", memory < 64.0);
    Ok(())
}

/// Clusters of three pods that are Running, going by the API server, on a node that has no kubelet.
async fn silent_clusters(fixture: &EtcdFixture) -> Result<Vec<EtcdCluster>> {
    fixture.cluster.apply("{apiVersion: v1, kind: Node, metadata: {name: silent}, spec: {taints: [{key: silent, effect: NoSchedule}]}}").await?;
    let mut clusters = Vec::new();
    for number in 0..SILENT_CLUSTERS {
        let etcd = etcd(fixture, &format!("silent-{number}"));
        etcd.create(json!({"size": 3, "version": Tool::NewEtcd.version()})).await?;
        for name in (0..3).map(|member| format!("{}-{member:04}", etcd.name)) {
            let metadata =
                json!({"name": name, "labels": {"app": "etcd", "etcd_cluster": etcd.name, "etcd_node": name}});
            let containers = json!([{"name": "etcd", "image": "etcd"}]);
            let spec = json!({"nodeName": "silent", "tolerations": [{"operator": "Exists"}], "containers": containers});
            let pod = etcd
                .pod_api()
                .create(&PostParams::default(), &serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?)
                .await?;
            let running =
                json!({"name": "etcd", "image": "etcd", "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}});
            let status = json!({"status": {"phase": "Running", "podIP": Lab::ADDRESS, "containerStatuses": [running]}});
            etcd.pod_api().patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
        }
        clusters.push(etcd);
    }
    Ok(clusters)
}

async fn gaps(fixture: &EtcdFixture, scorecard: &mut Scorecard) -> Result<()> {
    let (operator, etcd) = (fixture.operator("gaps", "")?, etcd(fixture, "gaps"));
    let pod = json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "1Gi"}}}});
    etcd.create(json!({"size": 1, "version": Tool::Etcd.version(), "pod": pod})).await?;
    etcd.until_healthy().await?;
    let write_checker = WriteChecker::start(&etcd, WRITES_A_SECOND).await?;
    for change in [json!({"size": 5}), json!({"size": 3}), json!({"version": Tool::NewEtcd.version()})] {
        etcd.change(change).await?;
        etcd.until_healthy().await?;
    }
    let planned = write_checker.verify().await?;

    let (write_checker, leader) = (WriteChecker::start(&etcd, WRITES_A_SECOND).await?, etcd.until_healthy().await?);
    let pod = etcd.pod_api().get(leader.get("leader").and_then(Value::as_str).context("no leader")?).await?;
    let node = pod.spec.as_ref().and_then(|spec| fixture.node(spec.node_name.as_ref()?)).context("no node")?;
    node.kill_container(&pod)?;
    // Writes that were under way may still be acknowledged.
    tokio::time::sleep(Duration::from_millis(300)).await;
    let killed = write_checker.verify().await?;

    let (gap, baseline) = (planned.longest_gap, killed.longest_gap);
    scorecard.note("Longest gap in writes, leader killed", format_args!("{} ms", baseline.as_millis()));
    scorecard.note(
        "Longest gap in 1, 5, 3 and an upgrade",
        format_args!("{} ms in {} writes", gap.as_millis(), planned.acknowledged),
    );
    scorecard.check(
        "  against the kill",
        format_args!("{:.2}x", gap.div_duration_f64(baseline)),
        "under 1/3",
        gap * 3 < baseline,
    );
    remove(&etcd).await?;
    stop(operator).await
}
