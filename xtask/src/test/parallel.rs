//! Runs several test binaries at once.
//!
//! Cargo runs them one after another, so the processors are idle whenever a binary waits for a server or for its last test.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::cargo::in_root;

/// The fields that we need of a line of `cargo --message-format json`.
#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Target {
    src_path: PathBuf,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

/// Runs all that `cargo_test` would, with its variables. It prints a line for each binary, and the output of those that fail.
pub fn run(cargo_test: impl Fn() -> Command) -> Result<()> {
    let mut doc_tests = cargo_test();
    doc_tests.arg("--doc");
    let mut jobs = vec![("documentation tests".to_owned(), doc_tests)];
    jobs.extend(build(cargo_test())?);

    println!("==> running the tests");
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().ok()?.next();
    let work = || std::iter::from_fn(next).filter_map(|(name, command)| run_one(&name, command).err()).collect();
    // Many tests mostly wait, so there are more workers than processors.
    let workers = 2 * thread::available_parallelism().map_or(1, NonZero::get);
    let failures: Vec<anyhow::Error> = thread::scope(|scope| {
        let workers: Vec<thread::ScopedJoinHandle<Vec<_>>> = (0..workers).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    let failures: Vec<_> = failures.iter().map(|failure| format!("{failure:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Each test binary's main source file, and the command that runs it as Cargo would.
fn build(mut cargo_test: Command) -> Result<Vec<(String, Command)>> {
    println!("==> building the tests");
    cargo_test.args(["--no-run", "--quiet", "--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit());
    let built = cargo_test.output().context("starting Cargo")?;
    ensure!(built.status.success(), "building the tests failed ({})", built.status);

    let root = cargo_test.get_current_dir().context("Cargo has no working folder")?.canonicalize()?;
    let lines = String::from_utf8(built.stdout)?;
    let artifacts = lines.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let binaries = artifacts.filter(|artifact| artifact.profile.test).map(|artifact| {
        let mut command = in_root(&artifact.executable);
        command.current_dir(artifact.manifest_path.with_file_name(""));
        command.envs(cargo_test.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let source = artifact.target.src_path;
        (source.strip_prefix(&root).unwrap_or(&source).display().to_string(), command)
    });
    let binaries: Vec<_> = binaries.collect();
    ensure!(!binaries.is_empty(), "Cargo named no test binary");
    Ok(binaries)
}

fn run_one(name: &str, mut command: Command) -> Result<()> {
    let started = Instant::now();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("starting {name}"))?;
    let mut stdout = io::stdout().lock();
    if !output.status.success() {
        stdout.write_all(&[output.stdout, output.stderr].concat())?;
    }
    let verdict = if output.status.success() { "ok" } else { "FAILED" };
    writeln!(stdout, "{verdict:6} {:3} s  {name}", started.elapsed().as_secs())?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In place of Cargo: it names one test binary for each program, and passes as the documentation tests.
    fn cargo_that_built(programs: &[&str]) -> Command {
        let artifact = |program| {
            let target = serde_json::json!({"src_path": format!("{program}.rs")});
            serde_json::json!({"executable": program, "manifest_path": "/Cargo.toml", "target": target, "profile": {"test": true}})
        };
        let lines: String = programs.iter().map(|program| format!("{}\n", artifact(program))).collect();
        let mut command = in_root("sh");
        command.args(["-c", r#"printf %s "$0""#, &lines]);
        command
    }

    #[test]
    fn every_binary_that_fails_is_named_and_fails_the_run() {
        run(|| cargo_that_built(&["true", "true"])).unwrap();
        let error = run(|| cargo_that_built(&["false", "true", "/nonexistent"])).unwrap_err().to_string();
        assert!(error.contains("false.rs failed") && error.contains("starting /nonexistent.rs"), "{error}");
        assert!(run(|| cargo_that_built(&[])).is_err());
    }
}
