//! `cargo xtask bench diff`: whole processes, ours and the CDK's library, on the same files in turn.

mod templates;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::Value;
use stanchion_lab::process::output;
use stanchion_lab::{requirements, tools};

use super::Scorecard;
use templates::Version;

const CDK_PACKAGE: &str = "@aws-cdk/cloudformation-diff";
const CDK_VERSION: &str = "2.187.8";
/// The CDK's own reader of YAML.
const YAML_PACKAGE: &str = "yaml@1.10.2";
/// What `cdk diff` does with two templates: compare them, and print the result.
const CDK_PROGRAM: &str = "const [modules, library, ...files] = process.argv.slice(1), cdk = require(`${modules}/${library}`); \
    const parse = files[0].endsWith('.json') ? JSON.parse : text => require(`${modules}/yaml`).parse(text, {schema: 'core'}); \
    cdk.formatDifferences(process.stdout, cdk.fullDiff(...files.map(file => parse(fs.readFileSync(file, 'utf8')))))";
const CHANGES: i32 = 2;
/// A run of ours is so short that it is repeated within each round.
const REPEATS: usize = 5;

const DEPLOYED: Version = ("Etcd", "ami-1");
/// Each with one in how many resources it replaces: a new image replaces the launch configurations.
const EDITS: [(&str, Version, usize); 2] =
    [("all renamed", ("Etcdv3dot3i", "ami-1"), 1), ("new image", ("Etcd", "ami-2"), 4)];

#[derive(clap::Args)]
pub struct Arguments {
    /// How many rounds to run on each input; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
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
    modules: PathBuf,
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
        Bench { binary, modules: install_cdk()?, folder: tempfile::tempdir()?, runs, card: Scorecard::default() };
    bench.card.note(
        "Peer",
        format_args!("{CDK_PACKAGE} {CDK_VERSION}, Node {}", output(Command::new("node").arg("--version"))?.trim()),
    );
    let samples = requirements::samples("diff");
    let sample = |name: &str| -> Result<Option<Value>> {
        samples.as_ref().map(|folder| Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?)).transpose()
    };
    let small_pair = sample("etcd-deployed.json")?.zip(sample("etcd-renamed.json")?);
    if small_pair.is_none() {
        bench.card.note("the small pair and its copies", "not measured: the samples are absent");
    }
    for format in ["json", "yaml"] {
        if let Some((deployed, desired)) = &small_pair {
            let files = bench.write("small", format, [deployed.clone(), desired.clone()])?;
            bench.race(&format!("{format}: the small pair"), &files, 4, 200.0)?;
        }
        for (edit, desired, one_in) in EDITS {
            let generated = |size| [DEPLOYED, desired].map(|version| templates::generated(size, version));
            let small = bench.write("500", format, generated(500))?;
            bench.race(&format!("{format}: 500 generated, {edit}"), &small, 500 / one_in, 100.0)?;
            let large = bench.write("5000", format, generated(5_000))?;
            bench.growth(
                &format!("{format}: 5,000 generated, {edit}"),
                [&small, &large],
                ("replace", 5_000 / one_in),
            )?;
            if let Some((sample, _)) = &small_pair {
                let copies = [templates::copied(sample, 500, DEPLOYED)?, templates::copied(sample, 500, desired)?];
                let copies = bench.write("copied", format, copies)?;
                bench.race(&format!("{format}: 500 copied, {edit}"), &copies, 500 / one_in, 100.0)?;
            }
        }
        let [_, (_, desired, one_in)] = EDITS;
        let conditional = |size| [DEPLOYED, desired].map(|version| templates::with_conditions(size, version));
        let (small, large) =
            (bench.write("500", format, conditional(500))?, bench.write("5000", format, conditional(5_000))?);
        bench.growth(&format!("{format}: 5,000 with conditions"), [&small, &large], ("mayReplace", 5_000 / one_in))?;
    }
    bench.general_yaml()?;
    bench.card.finish()
}

impl Bench<'_> {
    fn write(&self, name: &str, format: &str, [deployed, desired]: [Value; 2]) -> Result<[PathBuf; 2]> {
        let write = |side: &str, template: Value| -> Result<PathBuf> {
            let file = self.folder.path().join(format!("{side}-{name}.{format}"));
            fs::write(
                &file,
                if format == "json" { template.to_string() } else { serde_saphyr::to_string(&template)? },
            )?;
            Ok(file)
        };
        Ok([write("deployed", deployed)?, write("desired", desired)?])
    }

    fn race(&mut self, name: &str, files: &[PathBuf; 2], replaced: usize, speedup: f64) -> Result<()> {
        self.check_answer(files, ("replace", replaced))?;
        let node =
            ["node".as_ref(), "-e".as_ref(), CDK_PROGRAM.as_ref(), self.modules.as_os_str(), CDK_PACKAGE.as_ref()];
        let theirs = node.into_iter().map(OsString::from).chain(files.iter().map(OsString::from)).collect();
        let [ours, theirs] = self.in_turn([(self.ours(files), CHANGES, REPEATS), (theirs, 0, 1)])?;
        let size = fs::metadata(files.first().context("no file")?)?.len() / 1000;
        self.card.note(&format!("{name} ({size} KB) "), format_args!("{ours}; the CDK {theirs}"));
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

    fn growth(&mut self, name: &str, [small, large]: [&[PathBuf; 2]; 2], answer: (&str, usize)) -> Result<()> {
        self.check_answer(large, answer)?;
        let [small, large] = self.in_turn([(self.ours(small), CHANGES, REPEATS), (self.ours(large), CHANGES, 1)])?;
        self.card.note(name, format_args!("{large}; 500 take {small}"));
        let growth = large.seconds / small.seconds;
        self.card.check("  time, against 500", format_args!("{growth:.1}x"), "at most 12x", growth <= 12.0);
        Ok(())
    }

    /// One anchor sends a whole file to the general reader.
    fn general_yaml(&mut self) -> Result<()> {
        let [_, (edit, desired, one_in)] = EDITS;
        let templates = || [DEPLOYED, desired].map(|version| templates::generated(500, version));
        let (plain, anchored) =
            (self.write("plain", "yaml", templates())?, self.write("anchored", "yaml", templates())?);
        for file in &anchored {
            fs::write(file, format!("Description: &anchor x\n{}", fs::read_to_string(file)?))?;
        }
        self.check_answer(&anchored, ("replace", 500 / one_in))?;
        let [plain, anchored] = self.in_turn([plain, anchored].map(|files| (self.ours(&files), CHANGES, REPEATS)))?;
        self.card.note(&format!("yaml with an anchor: 500, {edit}"), format_args!("{anchored}; without it {plain}"));
        Ok(())
    }

    fn ours(&self, [deployed, desired]: &[PathBuf; 2]) -> Vec<OsString> {
        vec![self.binary.into(), "diff".into(), deployed.into(), desired.into()]
    }

    /// A fast wrong answer is worth nothing.
    fn check_answer(&self, files: &[PathBuf; 2], (action, count): (&str, usize)) -> Result<()> {
        let printed = Command::new(self.binary).arg("diff").args(files).args(["-o", "json"]).output()?.stdout;
        let report: Value = serde_json::from_slice(&printed)?;
        let counts = report.get("counts").context("the report has no counts")?;
        let is = |name, count: usize| counts.get(name) == Some(&count.into());
        ensure!(is(action, count) && is("create", 0) && is("delete", 0), "expected {count} as {action}: {counts}");
        Ok(())
    }

    /// The medians of two commands, each with the exit status that it must have and its runs in a round. The first
    /// round only warms caches.
    fn in_turn(&self, commands: [(Vec<OsString>, i32, usize); 2]) -> Result<[Cost; 2]> {
        let mut costs = [Vec::new(), Vec::new()];
        for round in 0..=self.runs {
            for ((command, status, repeats), costs) in commands.iter().zip(&mut costs) {
                // For a long run, the median does as well as a warm-up.
                for _ in (0..*repeats).filter(|_| round > 0 || *repeats > 1) {
                    let cost = self.measure(command, *status)?;
                    costs.extend((round > 0).then_some(cost));
                }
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

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1} ms, {:.1} MiB", self.seconds * 1e3, self.mebibytes)
    }
}

fn median(costs: &[Cost], figure: fn(&Cost) -> f64) -> f64 {
    super::median(costs.iter().map(figure))
}

/// Returns its `node_modules`.
fn install_cdk() -> Result<PathBuf> {
    let prefix = tools::cache()?.join("tools").join(format!("cloudformation-diff-{CDK_VERSION}"));
    let flags = ["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline", "--prefix"];
    let installed = output(
        Command::new("npm").args(flags).arg(&prefix).args([&format!("{CDK_PACKAGE}@{CDK_VERSION}"), YAML_PACKAGE]),
    );
    installed.context("this benchmark needs Node.js and npm")?;
    Ok(prefix.join("node_modules"))
}
