//! A program under test, with a folder of its own and no variables but those given, so that it finds no real cluster
//! or cloud.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::wait::{PATIENCE, until};

/// It is killed when this is dropped.
pub struct Program {
    child: Child,
    pub folder: TempDir,
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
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
    /// `arguments` are split at spaces.
    pub fn start(binary: &str, arguments: &str, variables: &[(&str, String)], files: &[(&str, &str)]) -> Result<Self> {
        let folder = folder_with(files)?;
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.path().join(name)));
        let mut command = Command::new(binary);
        command.args(arguments.split_whitespace()).current_dir(&folder).kill_on_drop(true).env_clear();
        command.env("HOME", folder.path()).env("AWS_EC2_METADATA_DISABLED", "true").envs(variables.iter().cloned());
        Ok(Self { child: command.stdout(stdout?).stderr(stderr?).spawn()?, folder })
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

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.child.id().context("it has ended")?.try_into()?), signal)?)
    }

    /// Requires that it was still running.
    pub async fn terminate(mut self) -> Result<Ended> {
        ensure!(self.child.try_wait()?.is_none(), "it had ended: {}", self.log());
        self.signal(Signal::SIGTERM)?;
        self.end().await
    }

    pub async fn end(mut self) -> Result<Ended> {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await.with_context(|| self.log())??;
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
