//! `cargo xtask bench roll`. The method is in `docs/rolling-update.md`.

mod floor;
mod preview;

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use stanchion_lab::Lab;
use stanchion_lab::kops::{ClusterSpec, KopsCluster};
use stanchion_lab::load::Load;

use super::Scorecard;
use stanchion_lab::aws::Replacements;

const NAME: &str = "bench.example.com";
const REPLICAS: u32 = 9;
const REQUESTS_A_SECOND: u32 = 20;
const TIME_LIMIT: Duration = Duration::from_mins(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// Run one part alone
    #[arg(long, value_enum)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    TwelveNodes,
    Preview,
}

pub fn run(binary: &Path, Arguments { only }: Arguments) -> Result<()> {
    stanchion_lab::run(async |lab| {
        let mut scorecard = Scorecard::default();
        // The preview comes first because it leaves nothing running.
        if only != Some(Part::TwelveNodes) {
            preview::measure(&lab, binary, &mut scorecard).await?;
        }
        if only != Some(Part::Preview) {
            twelve_nodes(&lab, binary, &mut scorecard).await?;
        }
        scorecard.finish()
    })
}

async fn twelve_nodes(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    println!("Starting three masters and nine workers");
    let cluster = KopsCluster::start(lab, ClusterSpec::twelve_nodes(NAME)).await?;
    let load = Load::start(cluster.deploy_workload(REPLICAS).await?, "/", REQUESTS_A_SECOND, TIME_LIMIT)?;
    let old = cluster.cloud().instances();
    cluster.outdate_all()?;

    let mut roller = cluster.command(binary);
    roller.args(["rolling-update", "cluster", NAME, "--yes"]).stdout(Stdio::null());
    let started = Timestamp::now();
    let status = tokio::time::timeout(TIME_LIMIT, roller.status()).await??;
    let ended = Timestamp::now();
    ensure!(status.success(), "the roll failed ({status})");

    let (report, tally) = (load.stop().await?, Replacements::of(cluster.cloud(), &old));
    let wall = ended.duration_since(started).as_secs_f64();
    let floor = floor::of(&cluster.journal(), started, ended).as_secs_f64();
    scorecard.check("Nodes replaced", tally.replaced, "12, and no other", tally.is_exact());
    scorecard.note("Requests served", report.served);
    scorecard.check("Requests failed", report.failed, "0", report.failed == 0 && !report.ran_out);
    report.first_failures.iter().for_each(|failure| println!("  {:.3}  {}", failure.sent_at, failure.cause));
    scorecard.note("Wall time", format_args!("{wall:.1} s"));
    scorecard.note("Floor", format_args!("{floor:.1} s"));
    scorecard.check(
        "Wall time over floor",
        format_args!("{:.2}×", wall / floor),
        "at most 1.25×",
        wall <= 1.25 * floor,
    );
    Ok(())
}
