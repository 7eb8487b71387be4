//! A program under test. It gets no variables but those given, so that it finds no real cluster or cloud.
//!
//! [`command`] prepares it. [`run`] runs it to its end, and [`Program`] runs it in the background.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::wait::until;

/// How long a program may take to end, or to print its next line. A roll of real nodes takes minutes.
const TIMEOUT: Duration = Duration::from_mins(10);

/// A program that runs in the background. It is killed when this is dropped.
pub struct Program {
    child: Child,
    unread_stdout: BufReader<File>,
    pub folder: TempDir,
}

/// What a program left when it ended.
#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that has `home` as its working and home folder, and no input. `arguments` are split at spaces.
pub fn command(binary: impl AsRef<OsStr>, arguments: &str, home: &Path) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments.split_whitespace()).current_dir(home).stdin(Stdio::null()).kill_on_drop(true);
    command.env_clear().env("HOME", home).env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// Runs any command to its end.
pub async fn run(command: &mut Command) -> Result<Ended> {
    run_with_input(command, &[]).await
}

pub async fn run_with_input(command: &mut Command, input: &[u8]) -> Result<Ended> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("starting {:?}", command.as_std().get_program()))?;
    let mut stdin = child.stdin.take().context("it has no stdin")?;
    // The write fails if the program stops reading, which it may.
    let write = async move { stdin.write_all(input).await };
    let ended = timeout(TIMEOUT, async { tokio::join!(write, child.wait_with_output()).1 });
    let output = ended.await.context("the command did not end")??;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ended { code: output.status.code(), stdout, stderr })
}

/// [`run_with_input`], for a test that is not async.
pub fn run_blocking(command: &mut Command, input: &[u8]) -> Result<Ended> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run_with_input(command, input))
}

/// A temporary folder with these files, each as its path and its text.
pub fn folder_with(files: &[(&str, &str)]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        fs::write(path, text)?;
    }
    Ok(folder)
}

impl Program {
    /// Starts [`command`] in a new folder that has these files.
    pub fn start(binary: &str, arguments: &str, variables: &[(&str, String)], files: &[(&str, &str)]) -> Result<Self> {
        let folder = folder_with(files)?;
        Self::spawn_in(command(binary, arguments, folder.path()).envs(variables.iter().cloned()), folder)
    }

    /// Starts any command.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_in(command, tempfile::tempdir()?)
    }

    fn spawn_in(command: &mut Command, folder: TempDir) -> Result<Self> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.path().join(name));
        let child = command.stdout(File::create(&stdout)?).stderr(File::create(stderr)?).kill_on_drop(true).spawn()?;
        Ok(Self { child, unread_stdout: BufReader::new(File::open(stdout)?), folder })
    }

    /// Waits for the next line on stdout. `None` once the program has ended and all lines are read.
    pub async fn next_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        let read = async {
            loop {
                let has_ended = self.child.try_wait()?.is_some();
                self.unread_stdout.read_until(b'\n', &mut line)?;
                if has_ended || line.ends_with(b"\n") {
                    return anyhow::Ok(());
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(TIMEOUT, read).await.context("the program printed no further line")??;
        let line = String::from_utf8(line)?;
        Ok(line.lines().next().map(str::to_owned))
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn log(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into_owned()
    }

    /// Waits for these words on stdout or stderr.
    pub async fn says(&self, words: &str) -> Result<()> {
        until(&format!("the program to say {words:?}"), || async { contains(&(self.stdout() + &self.log()), words) })
            .await
    }

    /// Waits until the reply to a GET, status line included, has these words.
    pub async fn serves(&self, path: &str, words: &str) -> Result<String> {
        let served = until("a page", || async {
            let log = self.log();
            let address = log.split_once("/metrics on ").and_then(|(_, rest)| rest.lines().next());
            let reply = get(address.context("it is not listening")?, path).await?;
            contains(&reply, words).map(|()| reply)
        });
        served.await.with_context(|| self.log())
    }

    pub fn id(&self) -> Result<u32> {
        self.child.id().context("it has ended")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id()?.try_into()?), signal)?)
    }

    /// Requires that it was still running.
    pub async fn terminate(mut self) -> Result<Ended> {
        ensure!(self.child.try_wait()?.is_none(), "it had ended: {}", self.log());
        self.signal(Signal::SIGTERM)?;
        self.end().await
    }

    /// Sends SIGKILL, and waits until it has ended.
    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    pub async fn end(mut self) -> Result<Ended> {
        let status = timeout(TIMEOUT, self.child.wait()).await.with_context(|| self.log())??;
        Ok(Ended { code: status.code(), stdout: self.stdout(), stderr: self.log() })
    }
}

impl Drop for Program {
    #[expect(clippy::print_stderr, reason = "the test runner shows this if the test fails")]
    fn drop(&mut self) {
        eprintln!("{}", self.log());
    }
}

impl Ended {
    /// Requires this exit code, and returns all that it printed.
    pub fn with(&self, code: i32) -> Result<String> {
        let printed = format!("{}{}", self.stdout, self.stderr);
        ensure!(self.code == Some(code), "it ended with {:?}: {printed}", self.code);
        Ok(printed)
    }

    /// Requires success, and returns stdout.
    pub fn succeeded(&self) -> Result<String> {
        self.says("")
    }

    /// Requires success and these words on stdout, which it returns.
    pub fn says(&self, words: &str) -> Result<String> {
        ensure!(self.code == Some(0) && self.stdout.contains(words), "expected success and {words:?} in {self:#?}");
        Ok(self.stdout.clone())
    }

    /// Requires exit code 1 and these words on stderr.
    pub fn fails_with(&self, words: &str) -> Result<()> {
        ensure!(self.code == Some(1) && self.stderr.contains(words), "expected failure and {words:?} in {self:#?}");
        Ok(())
    }

    /// Stdout as one JSON value, whatever the exit code.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected JSON in {self:#?}"))
    }
}

/// The whole reply, status line included.
pub async fn get(address: &str, path: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}

pub fn contains(text: &str, words: &str) -> Result<()> {
    ensure!(text.contains(words), "{words:?} is not in: {text}");
    Ok(())
}
