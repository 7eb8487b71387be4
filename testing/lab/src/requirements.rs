//! What a test needs from the machine, and how it is skipped where that is absent.
//!
//! Rust's test runner cannot skip a test once it runs. So a skipped test passes, says why on the terminal, and adds a
//! line to the file that `cargo xtask test` prints at its end.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::tools::{self, Tool};

/// Names the file that collects a line for each skipped test.
pub const SKIPPED_FILE_VARIABLE: &str = "STANCHION_SKIPPED";
/// Set for the tests that run beside the others. Their labs take turns among themselves, and get less processor time.
pub const SIDE_LANE_VARIABLE: &str = "STANCHION_SIDE_LANE";
/// Set by `cargo xtask test --fast`, to skip the tests that take minutes.
pub const FAST_VARIABLE: &str = "STANCHION_FAST";
/// The reason that is recorded for those tests.
pub const FAST_REASON: &str = "--fast leaves it out";

/// A file or folder of the sample collection beside the checkout, or `None` after reporting the test as skipped.
pub fn samples(path: &str) -> Option<PathBuf> {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join("../shared/samples");
    if !samples.is_dir() {
        skip("../shared/samples is absent");
        return None;
    }
    Some(samples.join(path))
}

/// An installed tool, or `None` after reporting the test as skipped on a system that the tools are not pinned for.
pub fn tool(tool: Tool) -> Result<Option<PathBuf>> {
    if cfg!(target_os = "linux") {
        return tools::path(tool).map(Some);
    }
    skip_outside_ci(&format!("{tool:?} is installed on Linux only"))?;
    Ok(None)
}

/// The lock that lets one lab of a lane run at a time, or `None` after reporting the test as skipped.
///
/// [`crate::test`] calls this itself.
pub fn lab() -> Result<Option<File>> {
    if !lab_is_usable()? {
        return Ok(None);
    }
    let lock = File::create(tools::cache()?.join(if in_side_lane() { "side-lab.lock" } else { "lab.lock" }))?;
    crate::wait::for_lock(&lock, "another lab test")?;
    Ok(Some(lock))
}

/// Whether a lab can run. If not, this reports the test as skipped.
pub fn lab_is_usable() -> Result<bool> {
    if left_out_of_fast_run() {
        return Ok(false);
    }
    let Some(reason) = crate::unavailable() else { return Ok(true) };
    skip_outside_ci(&format!("the lab {reason}"))?;
    Ok(false)
}

/// For a test that takes minutes: whether this run is `--fast`. If so, this reports the test as skipped.
pub fn left_out_of_fast_run() -> bool {
    let is_fast = env::var_os(FAST_VARIABLE).is_some();
    if is_fast {
        record_skip(FAST_REASON);
    }
    is_fast
}

pub(crate) fn in_side_lane() -> bool {
    env::var_os(SIDE_LANE_VARIABLE).is_some()
}

pub fn in_ci() -> bool {
    env::var_os("CI").is_some_and(|value| value == "true")
}

fn skip_outside_ci(reason: &str) -> Result<()> {
    ensure!(!in_ci(), "{reason}, and CI=true forbids skipping");
    skip(reason);
    Ok(())
}

fn skip(reason: &str) {
    // Unlike `eprintln!`, this is not swallowed when the test passes.
    let _ = write!(io::stderr(), "SKIPPED {}", record_skip(reason));
}

/// Returns the line that it recorded.
fn record_skip(reason: &str) -> String {
    let scenario = crate::scenarios::CURRENT.try_with(String::clone).ok();
    let line = format!("{}: {reason}\n", scenario.as_deref().or(std::thread::current().name()).unwrap_or("a test"));
    if let Some(path) = env::var_os(SKIPPED_FILE_VARIABLE) {
        let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes()));
    }
    line
}
