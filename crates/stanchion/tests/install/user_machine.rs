//! A user's machine, on which the program is installed.

use std::path::PathBuf;

use anyhow::Result;
use stanchion_lab::program;
use tokio::process::Command;

pub struct UserMachine {
    /// The working and the home folder. It comes first on the path.
    pub folder: PathBuf,
    /// The other folders on the path.
    pub tools: Vec<PathBuf>,
    pub variables: Vec<(&'static str, String)>,
}

impl UserMachine {
    pub fn shell(&self, script: &str) -> Result<Command> {
        let mut shell = program::command("/bin/sh", "-euc", &self.folder);
        shell.arg(script).envs(self.variables.iter().cloned());
        shell.env("PATH", std::env::join_paths([&self.folder].into_iter().chain(&self.tools))?);
        Ok(shell)
    }

    /// Returns stdout. An error has stderr too.
    pub async fn run(&self, script: &str) -> Result<String> {
        program::run(&mut self.shell(script)?).await?.succeeded().map_err(|error| anyhow::anyhow!("{script}: {error}"))
    }
}
