//! What an administrator can do at a node: pull its cable, load an image, read its disk, run a program.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;

use super::{Node, link};
use crate::lab::ip;
use crate::process::output;

impl Node {
    /// A node that is not connected keeps running, and nobody hears from it.
    pub async fn set_connected(&self, connected: bool) -> Result<()> {
        ip(&[&format!("link set {} {}", link(self.number), if connected { "up" } else { "down" })]).await
    }

    /// Imports an archive from [`crate::image::of_programs`] into a node that has booted.
    pub async fn load_image(&self, archive: &Path) -> Result<()> {
        let mut import = self.command("ctr")?;
        import.args(["--namespace", "k8s.io", "images", "import"]).arg(archive);
        tokio::task::spawn_blocking(move || output(&mut import)).await?.map(drop)
    }

    /// Ends the kubelet, which starts again a second later. Containers go on, and the boot ID stays.
    pub async fn restart_kubelet(&self) -> Result<()> {
        let mut kill = self.command("sh")?;
        kill.args(["-c", r#"kill "$(cat /run/kubelet.pid)""#]);
        tokio::task::spawn_blocking(move || output(&mut kill)).await?.map(drop)
    }

    /// Ends the first container of one of its pods with SIGKILL.
    pub fn kill_container(&self, pod: &Pod) -> Result<()> {
        let container = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).next();
        let id = container.and_then(|container| container.container_id.as_ref()?.strip_prefix("containerd://"));
        let arguments = ["--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id.context("no container")?];
        output(self.command("ctr")?.args(arguments)).map(drop)
    }

    /// Where the rest of the lab finds the node's `/var/lib`.
    pub fn var_lib(&self) -> PathBuf {
        self.folder.join("lib")
    }

    /// The kubelet's folder of static pods, under the same path on the node and off it.
    pub fn manifests(&self) -> PathBuf {
        self.folder.join("manifests")
    }

    /// A program that sees the node's files, network and processes.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let outer = self.process.id().context("the node is off")?;
        let first = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children"))?;
        let mut command = Command::new("nsenter");
        command.args(["--target", first.trim(), "--mount", "--uts", "--net", "--pid"]).arg(program);
        Ok(command)
    }
}
