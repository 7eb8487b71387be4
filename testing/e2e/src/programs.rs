//! Running the product against the fixture.

use std::ffi::OsStr;
use std::process::Output;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use stanchion_lab::{process, wait};
use tokio::process::{Child, Command};

use crate::{ADDRESS, Fixture, NAME};

/// A program that goes on in the background, until it is dropped.
pub(crate) struct Running {
    pub log_name: String,
    pub child: Child,
}

impl Fixture {
    /// Any program, with what an operator of these clusters has in their environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.east.command(program);
        command.current_dir(&self.folder).env("KUBECONFIG", self.kubeconfig());
        command.env("AWS_ENDPOINT_URL", self.proxies.cloud.url()).env("AWS_ELASTIC_IPS", ADDRESS.to_string());
        command
    }

    fn stanchion(&self, words: &str) -> Command {
        let mut command = self.command(&self.binary);
        command.args(words.split_whitespace());
        command
    }

    /// Runs `stanchion` with these words, to its end.
    pub async fn output(&self, words: &str) -> Result<Output> {
        let output = tokio::time::timeout(wait::DEFAULT_TIMEOUT * 2, self.stanchion(words).output()).await;
        Ok(output.with_context(|| format!("`stanchion {words}` did not end"))??)
    }

    /// The same, for a command that must succeed. Returns its stdout.
    pub async fn run(&self, words: &str) -> Result<String> {
        let Output { status, stdout, stderr } = self.output(words).await?;
        let (stdout, stderr) = (String::from_utf8(stdout)?, String::from_utf8(stderr)?);
        ensure!(status.success(), "`stanchion {words}` failed:\n{stdout}{stderr}");
        Ok(stdout)
    }

    fn spawn(&self, role: &str, command: &mut Command) -> Result<Running> {
        static STARTS: AtomicU32 = AtomicU32::new(1);
        let log_name = format!("{role}-{}", STARTS.fetch_add(1, Ordering::Relaxed));
        Ok(Running { child: self.lab.spawn(&log_name, command)?, log_name })
    }

    pub(crate) fn start_roller(&self) -> Result<Running> {
        let mut roll = self.stanchion(&format!("rolling-update cluster {NAME} --yes"));
        self.spawn("roller", roll.env("KUBECONFIG", self.east.kubeconfig()))
    }

    /// Does nothing if they are running.
    pub async fn start_controllers(&self) -> Result<()> {
        let mut controllers = self.controllers.lock().await;
        if controllers.is_none() {
            *controllers = Some(self.spawn("controllers", &mut self.stanchion("run etcd fip fed"))?);
        }
        Ok(())
    }

    /// With SIGKILL. It is an error if they had ended by themselves.
    pub async fn kill_controllers(&self) -> Result<()> {
        let Some(Running { mut child, log_name }) = self.controllers.lock().await.take() else { return Ok(()) };
        ensure!(child.try_wait()?.is_none(), "the controllers had ended:\n{}", self.lab.log(&log_name));
        Ok(child.kill().await?)
    }

    /// Does the work, and adds the end of the controllers' log to its error.
    pub async fn with_controllers_log<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = work.await;
        let log = self.controllers.lock().await.as_ref().map(|running| self.lab.log(&running.log_name));
        outcome.map_err(|error| anyhow!("{error:#}\n\nThe controllers:\n{}", last_lines(&log.unwrap_or_default())))
    }

    /// The controllers' resident memory in MiB, without the pages of the program itself.
    pub async fn controllers_memory(&self) -> Result<f64> {
        let id = self.controllers.lock().await.as_ref().and_then(|running| running.child.id());
        process::memory(id.context("no controllers are running")?, "RssAnon")
    }
}

pub(crate) fn last_lines(log: &str) -> String {
    const SHOWN: usize = 30;
    log.lines().skip(log.lines().count().saturating_sub(SHOWN)).collect::<Vec<_>>().join("\n")
}
