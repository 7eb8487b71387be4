//! `cargo xtask bench diff`: whole processes, ours and the CDK's library, on the same files in turn.

mod templates;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use stanchion_lab::process::output;
use stanchion_lab::{requirements, tools};

use super::Scorecard;

const CDK_PACKAGE: &str = "@aws-cdk/cloudformation-diff";
const CDK_VERSION: &str = "2.187.8";
/// What `cdk diff` does with two templates: compare them, and print the result.
const CDK_PROGRAM: &str = "const [library, ...files] = process.argv.slice(1), cdk = require(library); \
    cdk.formatDifferences(process.stdout, cdk.fullDiff(...files.map(file => JSON.parse(fs.readFileSync(file)))))";
const CHANGES: i32 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// How often to run each program on each input; the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run this once, and print its seconds, peak KiB and exit status. A process only learns the peak of all its
    /// children together, so each run needs a parent of its own
    #[arg(last = true, hide = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mebibytes: f64,
}

struct Bench<'a> {
    binary: &'a Path,
    library: PathBuf,
    folder: tempfile::TempDir,
    runs: u32,
    card: Scorecard,
}

pub fn run(binary: &Path, Arguments { runs, command }: Arguments) -> Result<()> {
    if let Some((program, arguments)) = command.split_first() {
        let started = Instant::now();
        let status = Command::new(program).args(arguments).stdout(Stdio::null()).status()?;
        let (seconds, peak) = (started.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss());
        println!("{seconds} {peak} {}", status.code().unwrap_or(-1));
        return Ok(());
    }
    let mut bench =
        Bench { binary, library: install_cdk()?, folder: tempfile::tempdir()?, runs, card: Scorecard::default() };
    bench.card.note(
        "Peer",
        format_args!("{CDK_PACKAGE} {CDK_VERSION}, Node {}", output(Command::new("node").arg("--version"))?.trim()),
    );
    match requirements::samples("diff") {
        Some(samples) => bench.race(
            "sample pair",
            &[samples.join("etcd-deployed.json"), samples.join("etcd-renamed.json")],
            4,
            50.0,
        )?,
        None => bench.card.note("sample pair", "not measured: the samples are absent"),
    }
    // A new image replaces the launch configurations, a quarter of the resources.
    for (change, stem, image, one_in) in [("all renamed", "Etcdv3dot3i", "ami-1", 1), ("new image", "Etcd", "ami-2", 4)]
    {
        let (small, large) = (bench.pair(500, stem, image)?, bench.pair(5_000, stem, image)?);
        bench.race(&format!("500, {change}"), &small, 500 / one_in, 20.0)?;
        bench.check_answer(&large, 5_000 / one_in)?;
        let [small, large] = bench.in_turn([(bench.ours(&small), CHANGES), (bench.ours(&large), CHANGES)])?;
        bench.card.note(
            &format!("5,000, {change}"),
            format_args!("{:.1} ms, {:.1} MiB", large.seconds * 1e3, large.mebibytes),
        );
        let growth = large.seconds / small.seconds;
        bench.card.check("  time, against 500", format_args!("{growth:.1}x"), "at most 15x", growth <= 15.0);
    }
    bench.card.finish()
}

impl Bench<'_> {
    fn pair(&self, resources: usize, stem: &str, image: &str) -> Result<[PathBuf; 2]> {
        let write = |side: &str, stem, image| -> Result<PathBuf> {
            let file = self.folder.path().join(format!("{side}-{resources}.json"));
            fs::write(&file, templates::of_size(resources, stem, image))?;
            Ok(file)
        };
        Ok([write("deployed", "Etcd", "ami-1")?, write("desired", stem, image)?])
    }

    fn race(&mut self, name: &str, files: &[PathBuf; 2], replaced: usize, speedup: f64) -> Result<()> {
        self.check_answer(files, replaced)?;
        let node = ["node", "-e", CDK_PROGRAM].map(OsString::from).into_iter();
        let theirs = node.chain([&self.library].into_iter().chain(files).map(OsString::from)).collect();
        let [ours, theirs] = self.in_turn([(self.ours(files), CHANGES), (theirs, 0)])?;
        let [shown, shown_theirs] =
            [ours, theirs].map(|cost| format!("{:.1} ms, {:.1} MiB", cost.seconds * 1e3, cost.mebibytes));
        let size = fs::metadata(files.first().context("no file")?)?.len() / 1000;
        self.card.note(&format!("{name} ({size} KB)"), format_args!("{shown}; the CDK {shown_theirs}"));
        let (faster, smaller) = (theirs.seconds / ours.seconds, theirs.mebibytes / ours.mebibytes);
        self.card.check(
            "  times faster",
            format_args!("{faster:.0}x"),
            &format!("at least {speedup}x"),
            faster >= speedup,
        );
        self.card.check("  times less memory", format_args!("{smaller:.1}x"), "at least 5x", smaller >= 5.0);
        Ok(())
    }

    fn ours(&self, [deployed, desired]: &[PathBuf; 2]) -> Vec<OsString> {
        vec![self.binary.into(), "diff".into(), deployed.into(), desired.into()]
    }

    /// A fast wrong answer is worth nothing.
    fn check_answer(&self, files: &[PathBuf; 2], replaced: usize) -> Result<()> {
        let printed = Command::new(self.binary).arg("diff").args(files).args(["-o", "json"]).output()?.stdout;
        let report: serde_json::Value = serde_json::from_slice(&printed)?;
        let counts = report.get("counts").context("the report has no counts")?;
        let is = |name, count: usize| counts.get(name) == Some(&count.into());
        ensure!(
            is("replace", replaced) && is("create", 0) && is("delete", 0),
            "expected {replaced} replaced: {counts}"
        );
        Ok(())
    }

    /// The medians of two commands, each with the exit status that it must have. The first round only warms caches.
    fn in_turn(&self, commands: [(Vec<OsString>, i32); 2]) -> Result<[Cost; 2]> {
        let mut costs = [Vec::new(), Vec::new()];
        for round in 0..=self.runs {
            for ((command, status), costs) in commands.iter().zip(&mut costs) {
                let cost = self.measure(command, *status)?;
                costs.extend((round > 0).then_some(cost));
            }
        }
        Ok(costs.map(|costs| Cost {
            seconds: median(&costs, |it| it.seconds),
            mebibytes: median(&costs, |it| it.mebibytes),
        }))
    }

    fn measure(&self, command: &[OsString], status: i32) -> Result<Cost> {
        let mut parent = Command::new(std::env::current_exe()?);
        let printed = output(parent.args(["bench", "--binary"]).arg(self.binary).args(["diff", "--"]).args(command))?;
        let figures = printed.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let &[seconds, kibibytes, exited] = figures.as_slice() else { anyhow::bail!("unexpected figures: {printed}") };
        ensure!(exited == f64::from(status), "{command:?} exited with {exited}");
        Ok(Cost { seconds, mebibytes: kibibytes / 1024.0 })
    }
}

fn median(costs: &[Cost], figure: fn(&Cost) -> f64) -> f64 {
    super::median(costs.iter().map(figure))
}

fn install_cdk() -> Result<PathBuf> {
    let prefix = tools::cache()?.join("tools").join(format!("cloudformation-diff-{CDK_VERSION}"));
    let flags = ["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline", "--prefix"];
    let installed = output(Command::new("npm").args(flags).arg(&prefix).arg(format!("{CDK_PACKAGE}@{CDK_VERSION}")));
    installed.context("this benchmark needs Node.js and npm")?;
    Ok(prefix.join("node_modules").join(CDK_PACKAGE))
}
