//! `cargo xtask test`

mod parallel;

use std::fs::{self, File};
use std::io::{self, Seek};
use std::process::{Child, Command};
use std::time::Instant;

use anyhow::{Result, ensure};
use stanchion_lab::requirements::{FAST_REASON, FAST_VARIABLE, SIDE_LANE_VARIABLE, SKIPPED_FILE_VARIABLE};
use stanchion_lab::tools::{self, Tool};

use crate::cargo::{cargo, step};

/// Matches the lab tests that keep two cores busy or allow no slow request: they are in modules of this name. They run
/// one at a time, and spend much of it waiting, so all other tests run beside them.
const MAIN_LANE: &str = "main_lane::";
/// Matches the tests that compile for minutes at the lowest priority. In the side lane, they would hold up its labs.
const BUILD_LANE: &str = "build_lane::";

#[derive(clap::Args)]
pub struct Arguments {
    /// Leave out the tests that need a cluster or root, and the one that runs `cargo install`
    #[arg(long)]
    fast: bool,
    /// Passed to `cargo test`, such as part of a test's name
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    cargo_arguments: Vec<String>,
}

pub fn run(Arguments { fast, cargo_arguments }: Arguments) -> Result<()> {
    install_tools(fast)?;
    let skipped = tempfile::NamedTempFile::new()?;
    let tests = || {
        let mut tests = cargo();
        tests.args(["test", "--workspace", "--locked", "--no-fail-fast"]).env(SKIPPED_FILE_VARIABLE, skipped.path());
        tests.envs(fast.then_some((FAST_VARIABLE, "true")));
        tests
    };
    let outcome = if !cargo_arguments.is_empty() {
        step("cargo test", tests().args(cargo_arguments))
    } else if fast {
        parallel::run(tests)
    } else {
        in_lanes(tests)
    };

    let skipped = fs::read_to_string(skipped.path())?;
    let (left_out, mut skipped): (Vec<_>, Vec<_>) = skipped.lines().partition(|line| line.ends_with(FAST_REASON));
    if !left_out.is_empty() {
        println!("{} of the tests counted as passed were left out by --fast.", left_out.len());
    }
    skipped.sort_unstable();
    skipped.dedup();
    match skipped.len() {
        0 if left_out.is_empty() => println!("No test was skipped."),
        0 => println!("No other test was skipped."),
        count => println!("{count} of the tests counted as passed were skipped:\n  {}", skipped.join("\n  ")),
    }
    outcome
}

fn in_lanes(tests: impl Fn() -> Command) -> Result<()> {
    step("building the tests", tests().arg("--no-run"))?;
    let skip = ["--", "--skip", MAIN_LANE, "--skip", BUILD_LANE];
    let side = BackgroundLane::start("the side lane of tests", tests().args(skip).env(SIDE_LANE_VARIABLE, "true"))?;
    let build = BackgroundLane::start("the build lane of tests", tests().args(["--tests", "--", BUILD_LANE]))?;
    let main = step("the main lane of tests", tests().args(["--tests", "--", MAIN_LANE]));
    side.finish().and(build.finish()).and(main)
}

/// Its output is held back until it is finished.
struct BackgroundLane {
    name: &'static str,
    process: Child,
    printed: File,
}

impl BackgroundLane {
    fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let printed = tempfile::tempfile()?;
        let process = command.stdout(printed.try_clone()?).stderr(printed.try_clone()?).spawn()?;
        Ok(Self { name, process, printed })
    }

    fn finish(mut self) -> Result<()> {
        println!("==> {}", self.name);
        let waiting_since = Instant::now();
        let status = self.process.wait()?;
        self.printed.rewind()?;
        io::copy(&mut self.printed, &mut io::stdout())?;
        println!("Waiting for {} took {} s more.", self.name, waiting_since.elapsed().as_secs());
        ensure!(status.success(), "{} failed ({status})", self.name);
        Ok(())
    }
}

/// Tests would do this themselves, but amid their own output.
fn install_tools(fast: bool) -> Result<()> {
    match stanchion_lab::unavailable() {
        _ if fast => {}
        Some(reason) => println!("The lab {reason}, so the tests that need it cannot run."),
        None => stanchion_lab::install()?,
    }
    if cfg!(target_os = "linux") {
        let for_the_lab = (!fast).then_some(Tool::OldKubeApiserver);
        let others = [Tool::Etcd, Tool::Kubectl, Tool::Helm, Tool::SeaweedFs, Tool::Moto, Tool::Hcloud];
        for tool in others.into_iter().chain(for_the_lab) {
            tools::path(tool)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_in_any_lane_fails_the_run() {
        // In place of Cargo: it fails if its arguments end in these words.
        let cargo_failing_at = |words: &'static str| {
            move || {
                let mut command = Command::new("sh");
                command.args(["-c", r#"case "$*" in *"$0") exit 1; esac"#, words]);
                command
            }
        };
        in_lanes(cargo_failing_at("nothing")).unwrap();
        for (words, lane) in [("-- main_lane::", "main"), ("--skip build_lane::", "side"), ("-- build_lane::", "build")]
        {
            let error = in_lanes(cargo_failing_at(words)).unwrap_err().to_string();
            assert!(error.starts_with(&format!("the {lane} lane of tests failed")), "{error}");
        }
    }
}
