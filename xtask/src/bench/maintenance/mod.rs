//! `cargo xtask bench maintenance`. The method is in `docs/maintenance.md`.

mod load;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use stanchion_lab::maintenance::MaintainedCluster;
use stanchion_lab::maintenance::journal::Journal;
use stanchion_lab::{Lab, wait};

use super::{Parts, Scorecard};

const NODES: usize = 12;
const TIME_LIMIT: Duration = Duration::from_mins(30);
const MOST_OVER_FLOOR: f64 = 1.15;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    TwelveNodes,
    ApiLoad,
}

pub fn run(binary: &Path, parts: &Parts<Part>) -> Result<()> {
    stanchion_lab::run(async |lab| {
        let mut scorecard = Scorecard::default();
        if parts.include(Part::ApiLoad) {
            load::measure(&lab, binary, &mut scorecard).await?;
        }
        if parts.include(Part::TwelveNodes) {
            twelve_nodes(&lab, binary, &mut scorecard).await?;
        }
        scorecard.finish()
    })
}

/// With the default flags and no policy.
async fn twelve_nodes(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    println!("Starting {NODES} nodes");
    let site = MaintainedCluster::start(lab, binary, NODES, &[]).await?;
    site.install(&[]).await?;
    let services = site.deploy_services(NODES).await?;
    let (journal, loads) = (Journal::start(&site.cluster, &site.remote).await?, services.start_loads(TIME_LIMIT)?);
    for node in &site.nodes {
        site.remote.create_sentinel(node).await?;
    }
    let mut reboots = site.remote.reboots();
    for count in 1..=NODES {
        let rebooted =
            tokio::time::timeout(wait::DEFAULT_TIMEOUT, reboots.wait_for(|nodes| nodes.len() >= count)).await;
        println!("Rebooting {}", rebooted.context("no further node was rebooted")??.last().map_or("", String::as_str));
    }
    site.until_each_node("the end", |node| node.get("state").is_some_and(|state| state == "UpToDate")).await?;

    let (mut served, mut failed) = (0, 0);
    for load in loads {
        let report = load.stop().await?;
        (served, failed) = (served + report.served, failed + report.failed);
    }
    scorecard.check("Failed requests", format_args!("{failed} of {}", served + failed), "0", failed == 0);
    let (entries, reboots) = (journal.entries(), reboots.borrow().len());
    let counts = [entries.cordons.len(), reboots, entries.most_out];
    scorecard.check(
        "Drains, reboots, most out at once",
        format_args!("{counts:?}"),
        "[12, 12, 1]",
        counts == [NODES, NODES, 1],
    );
    let (started, ended) = entries.first_cordon.zip(entries.last_activity).context("nothing was done")?;
    let (wall, floor) = ((ended - started).as_secs_f64(), entries.busy.as_secs_f64());
    scorecard.note("Wall time", format_args!("{wall:.1} s"));
    scorecard.note("Floor", format_args!("{floor:.1} s"));
    let (ratio, target) = (wall / floor, format!("at most {MOST_OVER_FLOOR}×"));
    scorecard.check("Wall time over floor", format_args!("{ratio:.2}×"), &target, ratio <= MOST_OVER_FLOOR);
    Ok(())
}
