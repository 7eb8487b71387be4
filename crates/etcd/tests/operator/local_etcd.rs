//! A real etcd of one member, on a loopback address of its own so that the usual ports are free.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use stanchion_etcd_client::{Client, Error};
use stanchion_lab::{process, wait};
use tokio::process::{Child, Command};

pub struct LocalEtcd {
    pub url: String,
    pub client: Client,
    program: PathBuf,
    command: Command,
    process: Child,
}

impl LocalEtcd {
    pub async fn start(program: &Path, data: &Path, flags: &[&str]) -> Result<Self> {
        let url = format!("http://127.{}.{}.1:23790", fastrand::u8(1..255), fastrand::u8(..));
        let mut command = Command::new(program);
        command.arg("--data-dir").arg(data).args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &url.replace(":23790", ":23800")]).args(flags);
        let process = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let client = Client::new(&url, None, Duration::from_secs(30))?;
        let etcd = Self { url, client, program: program.to_owned(), command, process };
        etcd.until_serving().await?;
        Ok(etcd)
    }

    async fn until_serving(&self) -> Result<()> {
        wait::until("etcd", || async {
            let health = self.client.check_health().await;
            ensure!(health.as_ref().err().is_none_or(Error::follows_consensus), "{health:?}");
            Ok(())
        })
        .await
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.process = self.command.spawn()?;
        self.until_serving().await
    }

    /// Runs etcd's own client, with version 2 or 3 of the API.
    pub fn etcdctl(&self, api: u8, words: &str) -> Result<String> {
        let mut command = std::process::Command::new(self.program.with_file_name("etcdctl"));
        let patient = if api == 2 {
            ["--no-sync", "--total-timeout=30s"]
        } else {
            ["--dial-timeout=30s", "--command-timeout=30s"]
        };
        command.env("ETCDCTL_API", api.to_string()).args(["--endpoints", &self.url]).args(patient);
        process::output(command.args(words.split(' ')))
    }
}
