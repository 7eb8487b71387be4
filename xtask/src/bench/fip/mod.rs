//! `cargo xtask bench fip`. The method is in `docs/floating-ips.md`.

mod baseline;
mod cordon;
mod deployment;
mod failover;
mod soak;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use stanchion_lab::hetzner::boot_web_node;
use stanchion_lab::{Cluster, Node};

use super::Scorecard;

/// Each trial takes four of the numbers below 200 that set deployments apart.
const MOST_TRIALS: u8 = 50;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run these parts alone
    #[arg(long, value_enum)]
    only: Vec<Part>,
    /// Of each kind
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..=i64::from(MOST_TRIALS)))]
    trials: u8,
    /// How long to look for false moves
    #[arg(long, default_value_t = 10)]
    minutes: u64,
    /// Busy loops to run meanwhile. Default: one a processor
    #[arg(long)]
    burners: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Failover,
    Cordon,
    Soak,
}

/// A cluster with two nodes that stay.
struct Fixture {
    binary: PathBuf,
    cluster: Cluster,
    nodes: [Node; 2],
}

pub fn run(binary: &Path, Arguments { only, trials, minutes, burners }: Arguments) -> Result<()> {
    stanchion_lab::run(async |lab| {
        let cluster = Cluster::start(&lab, "bench").await?;
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: fip-controller}}").await?;
        let nodes = tokio::try_join!(boot_web_node(&cluster, "a"), boot_web_node(&cluster, "b"))?.into();
        let (fixture, mut scorecard) = (Fixture { binary: binary.to_owned(), cluster, nodes }, Scorecard::default());
        let wants = |part| only.is_empty() || only.contains(&part);
        if wants(Part::Cordon) {
            cordon::measure(&fixture, trials, &mut scorecard).await?;
        }
        if wants(Part::Failover) {
            failover::measure(&fixture, trials, &mut scorecard).await?;
        }
        if wants(Part::Soak) {
            let burners = burners.unwrap_or(std::thread::available_parallelism()?.get());
            soak::measure(&fixture, Duration::from_mins(minutes), burners, &mut scorecard).await?;
        }
        scorecard.finish()
    })
}

/// The seconds that each trial took.
#[derive(Default)]
struct Times(Vec<f64>);

impl Times {
    fn add(&mut self, from: jiff::Timestamp, to: jiff::Timestamp) {
        self.0.push(to.duration_since(from).as_secs_f64());
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> f64 {
        let at = |index: usize| self.0.get(index).copied().unwrap_or(f64::NAN);
        f64::midpoint(at(self.0.len().saturating_sub(1) / 2), at(self.0.len() / 2))
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, most] = [self.0.first(), self.0.last()].map(|time| time.copied().unwrap_or(f64::NAN));
        write!(f, "median {:.2} s, from {least:.2} to {most:.2} s, in {} trials", self.median(), self.0.len())
    }
}
