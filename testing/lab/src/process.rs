//! Running other programs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs a command to its end and returns what it printed. A failure carries the command and its output.
pub fn output(command: &mut Command) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.output().with_context(|| format!("starting `{line}`"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "`{line}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// A figure of `/proc/PID/status` in MiB, such as `VmHWM`, the most memory that the process has had resident.
pub fn memory(pid: u32, figure: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().nth(1));
    Ok(kibibytes.context("the process has ended")?.parse::<f64>()? / 1024.0)
}
