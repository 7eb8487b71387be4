//! The user's `--replace-with` command.

mod terminal;

use std::io::{self, IsTerminal};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use stanchion_input::go::format_duration;

use crate::picture::Node;
use terminal::Terminal;

/// Runs its first argument with the keyboard's signals ignored, which the programs in it inherit.
const IGNORING_THE_KEYBOARD: &str = r#"trap '' INT QUIT; exec sh -c "$1""#;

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
    #[error("it could not be given the terminal: {0}")]
    Terminal(io::Error),
    #[error("it ended with {0}")]
    Failed(ExitStatus),
    #[error("it was killed after {} (--replace-timeout)", format_duration(*.0))]
    TimedOut(Duration),
}

impl Command {
    /// Dropping the future kills the command and its children, and takes the terminal back.
    pub(super) async fn run(&self, group: &str, node: &Node) -> Result<(), CommandError> {
        let terminal = Terminal::open();
        let mut shell = tokio::process::Command::new("sh");
        shell.arg("-c");
        if terminal.is_some() {
            shell.args([IGNORING_THE_KEYBOARD, "sh"]);
        }
        shell.arg(&self.line).envs([
            ("STANCHION_NODE_NAME", node.name.as_str()),
            ("STANCHION_NODE_GROUP", group),
            ("STANCHION_NODE_PROVIDER_ID", &node.provider_id),
            ("STANCHION_NODE_INSTANCE_ID", node.instance_id().unwrap_or("")),
            ("STANCHION_NODE_INTERNAL_IP", &node.internal_ip),
            ("STANCHION_NODE_EXTERNAL_IP", &node.external_ip),
            ("STANCHION_NODE_ZONE", node.zone()),
        ]);
        // `ssh -t` asks on its input. Any other input is ours, such as the rest of a script that is piped to a shell.
        let input = if terminal.is_some() && io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
        // Our stdout carries results. In a process group of its own, Ctrl-C does not cut the command short.
        shell.stdin(input).stdout(io::stderr()).process_group(0);
        let mut running = Running::start(&mut shell).map_err(CommandError::Start)?;

        let process_group = running.process_group;
        let questions = async {
            match &terminal {
                Some(terminal) => terminal.lend_on_demand(process_group, &node.name).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            status = running.shell.wait() => match status.map_err(CommandError::Wait)? {
                status if status.success() => Ok(()),
                status => Err(CommandError::Failed(status)),
            },
            Err(error) = questions => Err(CommandError::Terminal(error)),
            () = tokio::time::sleep(self.timeout) => Err(CommandError::TimedOut(self.timeout)),
        }
    }
}

struct Running {
    shell: tokio::process::Child,
    process_group: Pid,
}

impl Running {
    fn start(shell: &mut tokio::process::Command) -> io::Result<Self> {
        let shell = shell.spawn()?;
        let id = shell.id().and_then(|id| i32::try_from(id).ok()).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { shell, process_group: Pid::from_raw(id) })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // What a command that has ended left running, such as a delayed reboot, is meant to go on.
        if self.shell.id().is_some() {
            let _ = killpg(self.process_group, Signal::SIGKILL);
        }
    }
}
