//! `cargo xtask bench roll`. The method is in `docs/rolling-update.md`.

mod floor;
mod preview;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::Value;
use stanchion_lab::Lab;
use stanchion_lab::aws::Replacements;
use stanchion_lab::everyday::{Placement, Workloads};
use stanchion_lab::kops::{ClusterSpec, KopsCluster};
use stanchion_lab::load::Load;
use stanchion_lab::program::Program;

use super::{Parts, Scorecard};
use floor::Span;

const NAME: &str = "bench.example.com";
const REPLICAS: u32 = 9;
const REQUESTS_A_SECOND: u32 = 20;
const TIME_LIMIT: Duration = Duration::from_mins(30);
const MOST_OVER_FLOOR: f64 = 1.15;
/// The workload that must not run twice, so that no roll can keep it up.
const ONE_AT_MOST: &str = "db";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    TwelveNodes,
    Preview,
}

pub fn run(binary: &Path, parts: &Parts<Part>) -> Result<()> {
    stanchion_lab::run(async |lab| {
        let mut scorecard = Scorecard::default();
        // The preview comes first because it leaves nothing running.
        if parts.include(Part::Preview) {
            preview::measure(&lab, binary, &mut scorecard).await?;
        }
        if parts.include(Part::TwelveNodes) {
            twelve_nodes(&lab, binary, &mut scorecard).await?;
        }
        scorecard.finish()
    })
}

async fn twelve_nodes(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    println!("Starting three masters and nine workers");
    let cluster = KopsCluster::start(lab, ClusterSpec::twelve_nodes(NAME)).await?;
    let workers = cluster.instance_ids("nodes")?;
    let [pair, solo, ..] = workers.as_slice() else { bail!("the group `nodes` is too small") };
    let balancer = cluster.deploy_workload(REPLICAS).await?;
    let workloads = Workloads::deploy(cluster.kubernetes(), Placement { pair, solo, db: None }).await?;
    let (load, loads) = (Load::start(balancer, "/", REQUESTS_A_SECOND, TIME_LIMIT)?, workloads.start_load(TIME_LIMIT)?);
    let old = cluster.cloud().instances();
    cluster.outdate_all()?;

    let started = Timestamp::now();
    let events = tokio::time::timeout(TIME_LIMIT, roll(&cluster, binary, &workloads)).await??;
    let ended = Timestamp::now();

    let (mut reports, tally) = (loads.stop().await?, Replacements::of(cluster.cloud(), &old));
    reports.insert("the balancer", load.stop().await?);
    scorecard.check("Nodes replaced", tally.replaced, "12, and no other", tally.is_exact());
    let succeeded = workloads.job_has_succeeded().await?;
    scorecard.check("The Job succeeded", succeeded, "true", succeeded);
    for (service, report) in reports {
        let name = format!("Requests to {service} failed");
        let figure = format!("{} of {}", report.failed, report.failed + report.served);
        if service == ONE_AT_MOST {
            scorecard.note(&name, figure);
        } else {
            scorecard.check(&name, figure, "0", report.failed == 0 && !report.ran_out);
            report.first_failures.iter().for_each(|failure| println!("  {:.3}  {}", failure.sent_at, failure.cause));
        }
    }

    let idle = floor::idle_spans(&cluster.journal(), started, ended);
    let wall = seconds((started, ended));
    let floor = wall - idle.iter().copied().map(seconds).sum::<f64>();
    scorecard.note("Wall time", format_args!("{wall:.1} s"));
    scorecard.note("Floor", format_args!("{floor:.1} s"));
    for (activity, time) in by_activity(&idle, &events).into_iter().filter(|(_, time)| *time >= 0.5) {
        scorecard.note(&format!("  Over it, after {activity}"), format_args!("{time:.1} s"));
    }
    let (ratio, target) = (wall / floor, format!("at most {MOST_OVER_FLOOR}×"));
    scorecard.check("Wall time over floor", format_args!("{ratio:.2}×"), &target, ratio <= MOST_OVER_FLOOR);
    Ok(())
}

/// Rolls with the default flags but for the bare pod and the volume. Returns the time of each event, and its code, action or kind.
async fn roll(cluster: &KopsCluster, binary: &Path, workloads: &Workloads) -> Result<Vec<(Timestamp, String)>> {
    let mut command = cluster.command(binary);
    command.args(["rolling-update", "cluster", NAME, "--yes", "-o", "json"]);
    // The lab has no network disks. A hostPath that all nodes share stands in for one, and looks like a local disk.
    command.arg("--allow-data-loss=everyday/bare,everyday/data-db-0");
    let (mut roller, mut events) = (Program::spawn(&mut command)?, Vec::new());
    while let Some(line) = roller.next_line().await? {
        let event: Value = serde_json::from_str(&line)?;
        let text = |field| event.get(field).and_then(Value::as_str);
        let (time, name) = (text("time").context("no time")?, text("code").or(text("action")).or(text("event")));
        println!("{time:.21}  {}", text("message").or(name).unwrap_or_default());
        events.push((time.parse()?, name.unwrap_or_default().to_owned()));
        workloads.unblock(&event).await?;
    }
    roller.end().await?.with(0).map(|_| events)
}

/// Divides the spans by the roll's latest event.
fn by_activity<'e>(spans: &[Span], events: &'e [(Timestamp, String)]) -> BTreeMap<&'e str, f64> {
    let ends = events.iter().skip(1).map(|(time, _)| *time).chain([Timestamp::MAX]);
    let mut totals = BTreeMap::new();
    for ((began, name), ended) in events.iter().zip(ends) {
        let overlaps = spans.iter().map(|&(from, to)| seconds((from.max(*began), to.min(ended))).max(0.0));
        *totals.entry(name.as_str()).or_default() += overlaps.sum::<f64>();
    }
    totals
}

fn seconds((from, to): Span) -> f64 {
    to.duration_since(from).as_secs_f64()
}
