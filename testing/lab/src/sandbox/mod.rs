//! Entering a lab: the calling program runs a second time, in new network, mount and PID namespaces.
//!
//! ```text
//! caller ─┬─ unshare ── sh (PID 1) ── the caller again ── control planes, nodes, programs under test
//!         └─ sweeper
//! ```
//!
//! Both branches read a pipe from the caller, which closes however the caller ends. The second run then exits, and
//! takes with it every process, link and mount of the lab, and its files, which are all in memory. Only cgroups outlive
//! namespaces, so the sweeper removes those.

pub(crate) mod cgroup;

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::process::output;
use crate::tools::{self, Tool};
use crate::{Lab, requirements};
use cgroup::Cgroup;

/// Set in the second run only. It holds the lab's cgroup.
const INSIDE: &str = "STANCHION_LAB_CGROUP";
/// Not 0, with which a test binary also exits when its filter matched no test.
const BODY_SUCCEEDED: i32 = 80;
const PROXY_VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// Runs the body of a plain `#[test]` in a lab of its own, or skips it where no lab can run.
///
/// The lab tests of a lane take turns, across processes too. What the test does before this call is done twice.
/// A test that keeps two cores busy, or that allows no slow request, goes in a module named `main_lane`.
pub fn test(body: impl AsyncFnOnce(Lab) -> Result<()>) -> Result<()> {
    if is_inside() {
        run_inside(body);
    }
    let Some(_lock) = requirements::lab()? else { return Ok(()) };
    run_this_test_again(&[])?.0
}

/// Runs the calling test in a lab, with more variables. Returns its outcome and its output, which is also printed.
pub(crate) fn run_this_test_again(variables: &[(&str, String)]) -> Result<(Result<()>, String)> {
    let name = thread::current().name().context("call this on the test's own thread")?.to_owned();
    let (printed, printer) = io::pipe()?;
    let relay = thread::spawn(|| BufReader::new(printed).split(b'\n').map_while(Result::ok).map(relay_line).collect());
    let arguments = [&name, "--exact", "--include-ignored", "--nocapture", "--quiet"].map(OsString::from);
    let outcome = run_again(&arguments, variables, printer.try_clone()?.into(), printer.into());
    Ok((outcome, relay.join().unwrap_or_default()))
}

#[expect(clippy::print_stderr, reason = "the test runner captures only what the macros print")]
fn relay_line(line: Vec<u8>) -> String {
    let line = format!("{}\n", String::from_utf8_lossy(&line));
    eprint!("{line}");
    line
}

/// Runs `body` in a lab, for a program that is not a test. What the program does before this call is done twice.
pub fn run(body: impl AsyncFnOnce(Lab) -> Result<()>) -> Result<()> {
    if is_inside() {
        run_inside(body);
    }
    if let Some(reason) = unavailable() {
        bail!("the lab {reason}");
    }
    run_again(&env::args_os().skip(1).collect::<Vec<_>>(), &[], Stdio::inherit(), Stdio::inherit())
}

/// Whether this is the second run, for work that only the first should do.
pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Why no lab can run here, as words that follow "the lab".
pub fn unavailable() -> Option<String> {
    if !cfg!(target_os = "linux") {
        return Some("needs Linux".into());
    }
    if !output(Command::new("id").arg("-u")).is_ok_and(|id| id.trim() == "0") {
        return Some("needs root".into());
    }
    if tools::on_path("apt-get").is_none() {
        return Some("needs Debian or Ubuntu".into());
    }
    if let Err(error) = output(unshare().arg("true")) {
        return Some(format!("cannot make namespaces: {}", format!("{error:#}").trim().replace('\n', " ")));
    }
    Cgroup::for_new_lab().err().map(|error| format!("cannot make cgroups: {error:#}"))
}

/// Installs the programs that clusters are made of. Entering a lab does this too.
pub fn install() -> Result<()> {
    tools::system_root()?;
    [Tool::KubeApiserver, Tool::Etcd, Tool::CoreDns].into_iter().try_for_each(|tool| tools::path(tool).map(drop))
}

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    unshare
}

fn run_again(arguments: &[OsString], variables: &[(&str, String)], stdout: Stdio, stderr: Stdio) -> Result<()> {
    let cache = tools::cache()?;
    let hidden = ["/run", "/var/lib", "/var/log"].into_iter().find(|folder| cache.starts_with(folder));
    ensure!(hidden.is_none(), "nodes cannot see {}: set STANCHION_CACHE to another folder", cache.display());
    install()?;
    let system = tools::system_root()?;
    let programs = ["usr/sbin", "usr/bin", "sbin", "bin"].map(|folder| system.join(folder));
    let libraries = ["usr/lib", "lib"].map(|folder| system.join(format!("{folder}/{}-linux-gnu", env::consts::ARCH)));

    let cgroup = Cgroup::for_new_lab()?;
    let _sweeper = cgroup.start_sweeper()?;
    cgroup.create()?;

    let mut command = unshare();
    // The shell stays as PID 1 to reap orphans.
    command.args(["sh", "-c", r#"mount -t tmpfs -o mode=755 lab /run && "$@"; exit"#, "lab"]);
    command.arg(env::current_exe()?).args(arguments).stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
    command.env(INSIDE, serde_json::to_string(&cgroup)?).envs(variables.iter().cloned());
    command.env("PATH", prepend(&programs, "PATH")?).env("LD_LIBRARY_PATH", prepend(&libraries, "LD_LIBRARY_PATH")?);
    for variable in PROXY_VARIABLES {
        command.env_remove(variable);
    }
    let mut lab = command.spawn().context("starting unshare")?;
    let _open_until_we_end = lab.stdin.take();
    let status = lab.wait()?;
    ensure!(status.code() == Some(BODY_SUCCEEDED), "the run in the lab failed ({status})");
    Ok(())
}

fn prepend(folders: &[PathBuf], variable: &str) -> Result<OsString> {
    let present = env::var_os(variable);
    Ok(env::join_paths(folders.iter().cloned().chain(present.iter().flat_map(env::split_paths)))?)
}

fn run_inside(body: impl AsyncFnOnce(Lab) -> Result<()>) -> ! {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // Dropping it would wait for blocked tasks, and the process is about to end.
        let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new()?));
        runtime.block_on(async { body(Lab::set_up(serde_json::from_str(&env::var(INSIDE)?)?).await?).await })
    }));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
    let kept = keep_logs();
    if let Err(error) = outcome.and(kept) {
        let _ =
            writeln!(io::stderr(), "Error: {error:?}\n\nTo keep the lab's logs, set STANCHION_LAB_LOGS to a folder.");
        process::exit(1);
    }
    process::exit(BODY_SUCCEEDED)
}

fn keep_logs() -> Result<()> {
    let Some(folder) = env::var_os("STANCHION_LAB_LOGS") else { return Ok(()) };
    output(Command::new("cp").args(["--recursive", "--no-target-directory", crate::lab::LOGS]).arg(folder)).map(drop)
}
