//! The user's `--replace-with` command.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use stanchion_input::go::format_duration;

use crate::picture::Node;

#[derive(Clone, Debug)]
pub struct Command {
    /// Shell text, exactly as the user gave it. A kubelet chooses its node's values, so they are never put into it.
    pub line: String,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("sh did not start: {0}")]
    Start(io::Error),
    #[error(transparent)]
    Wait(io::Error),
    #[error("it ended with {0}")]
    Failed(ExitStatus),
    #[error("it was killed after {} (--replace-timeout)", format_duration(*.0))]
    TimedOut(Duration),
}

impl Command {
    pub(super) async fn run(&self, group: &str, node: &Node) -> Result<(), CommandError> {
        let mut shell = tokio::process::Command::new("sh");
        shell.arg("-c").arg(&self.line).envs([
            ("STANCHION_NODE_NAME", node.name.as_str()),
            ("STANCHION_NODE_GROUP", group),
            ("STANCHION_NODE_PROVIDER_ID", &node.provider_id),
            ("STANCHION_NODE_INSTANCE_ID", node.instance_id().unwrap_or("")),
            ("STANCHION_NODE_INTERNAL_IP", &node.internal_ip),
            ("STANCHION_NODE_EXTERNAL_IP", &node.external_ip),
            ("STANCHION_NODE_ZONE", node.zone()),
        ]);
        // Our stdout carries results. In a process group of its own, Ctrl-C does not cut the command short.
        shell.stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0);
        let mut child = shell.spawn().map_err(CommandError::Start)?;
        match tokio::time::timeout(self.timeout, child.wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(CommandError::Failed(status)),
            Ok(Err(error)) => Err(CommandError::Wait(error)),
            Err(_) => {
                if let Some(leader) = child.id().and_then(|id| i32::try_from(id).ok()) {
                    let _ =
                        nix::sys::signal::killpg(nix::unistd::Pid::from_raw(leader), nix::sys::signal::Signal::SIGKILL);
                }
                let _ = child.wait().await;
                Err(CommandError::TimedOut(self.timeout))
            }
        }
    }
}
