//! `cargo xtask bench JOB`. Each benchmark measures against a floor from the same run, and fails if it misses a target.

mod diff;
mod etcd;
mod fed;
mod fip;
mod maintenance;
mod roll;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cargo::{self, Profile};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    job: Job,
    /// Measure this program instead of a fresh release build
    #[arg(long, global = true, value_name = "PATH")]
    binary: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Compare templates of up to 5,000 resources, beside the CDK's library
    Diff(diff::Arguments),
    /// Grow, upgrade and back up real etcd clusters
    Etcd(etcd::Arguments),
    /// Roll twelve real nodes under load, and preview 5,000
    Roll(Parts<roll::Part>),
    /// Reboot twelve real nodes under load, and count the requests for 1,000
    Maintenance(Parts<maintenance::Part>),
    /// Cut the power of nodes with floating IPs, cordon them, and leave them alone
    Fip(fip::Arguments),
    /// Propagate 1,000 and 10,000 objects to three real members
    Fed(fed::Arguments),
}

#[derive(clap::Args)]
pub struct Parts<Part: clap::ValueEnum + Send + Sync + 'static> {
    /// Run one part alone
    #[arg(long, value_enum)]
    only: Option<Part>,
}

impl<Part: clap::ValueEnum + Send + Sync + Copy + PartialEq> Parts<Part> {
    pub fn include(&self, part: Part) -> bool {
        self.only.is_none_or(|only| only == part)
    }
}

pub fn run(Arguments { job, binary }: Arguments) -> Result<()> {
    let binary = binary.map_or_else(|| cargo::stanchion(Profile::Release), |path| Ok(path.canonicalize()?))?;
    match job {
        Job::Diff(arguments) => diff::run(&binary, arguments),
        Job::Etcd(arguments) => etcd::run(&binary, arguments),
        Job::Fip(arguments) => fip::run(&binary, arguments),
        Job::Roll(parts) => roll::run(&binary, &parts),
        Job::Maintenance(parts) => maintenance::run(&binary, &parts),
        Job::Fed(arguments) => fed::run(&binary, arguments),
    }
}

/// For a benchmark in which this program's own speed is part of the floor.
fn run_again_optimised() -> Result<()> {
    let again = ["run", "--workspace", "--bin", "xtask", "--locked", "--release", "--"];
    cargo::step("the benchmark, optimised", cargo::cargo().args(again).args(std::env::args_os().skip(1)))
}

/// Prints each figure beside its target as it is measured.
#[derive(Default)]
pub struct Scorecard {
    missed: Vec<String>,
}

impl Scorecard {
    pub fn note(&self, name: &str, figure: impl Display) {
        println!("{name:<44}{figure}");
    }

    pub fn check(&mut self, name: &str, figure: impl Display, target: &str, met: bool) {
        self.note(
            name,
            format_args!("{:<16}target {target}: {}", figure.to_string(), if met { "met" } else { "MISSED" }),
        );
        self.missed.extend((!met).then(|| name.to_owned()));
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.missed.is_empty(), "missed: {}", self.missed.join("; "));
        Ok(())
    }
}

/// Of an even number, the higher of the middle two.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The most memory that a running process has had resident, in MiB.
pub fn peak_memory(pid: u32) -> Result<f64> {
    stanchion_lab::process::memory(pid, "VmHWM")
}
