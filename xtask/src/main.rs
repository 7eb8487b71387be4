//! The project's own commands.

#![expect(clippy::print_stdout, reason = "developer commands may stop when their reader has gone")]

mod bench;
mod cargo;
mod demo;
mod dist;
#[cfg(unix)]
mod lab;
mod lint;
mod picture;
mod schemas;
mod soak;
mod test;

use anyhow::Result;
use clap::Parser;

/// The project's own commands. Each installs the programs that it needs into a cache folder.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Replace every node of a real cluster, with all five jobs at work, under the failures that crashed the old tools
    Demo(demo::Arguments),
    /// Do the same again and again, under seeded faults and kills
    Soak(soak::Arguments),
    /// Draw the README's picture from the demo's output on standard input
    Picture,
    /// Measure a job against its targets
    Bench(bench::Arguments),
    /// Run every test that can run here, and list the others
    Test(test::Arguments),
    /// Check formatting, Clippy's lints, shell scripts, and the licences and bans of dependencies
    Lint,
    /// Build the release tarball and the container image
    Dist(dist::Arguments),
    /// Write the diff's table of resource types again, from the pinned cfn-lint
    Schemas,
    /// Keep a cluster running to try things on
    #[cfg(unix)]
    Lab(lab::Arguments),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(arguments) => demo::run(arguments),
        Task::Picture => picture::run(),
        Task::Soak(arguments) => soak::run(arguments),
        Task::Bench(arguments) => bench::run(arguments),
        Task::Test(arguments) => test::run(arguments),
        Task::Dist(arguments) => dist::run(arguments),
        Task::Schemas => schemas::run(),
        Task::Lint => lint::run(),
        #[cfg(unix)]
        Task::Lab(arguments) => lab::run(arguments),
    }
}
