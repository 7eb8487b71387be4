//! `maintenance run`, `maintenance agent` and `maintenance status`.

mod agent;
mod flags;
mod run;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::controller::RunFlags;
pub use flags::Flags;
pub use run::{release, serve};

#[derive(Subcommand)]
pub enum Maintenance {
    /// Run the controller, which drains nodes for their reboots and Plans
    ///
    /// It takes kured's flags and KURED_* variables. So does the agent, and each uses its share.
    Run(Box<Arguments>),
    /// Report when this node needs a reboot, and reboot it once the controller has drained it
    Agent(Box<Arguments>),
    /// Show for each node what is due, what it waits for and when its next window opens
    Status(status::Flags),
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: RunFlags,
    #[command(flatten)]
    flags: Flags,
}

impl Maintenance {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(arguments) => run::run(arguments.prepared()?).await?,
            Self::Agent(arguments) => agent::run(arguments.prepared()?).await?,
            Self::Status(flags) => flags.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Arguments {
    /// Applies kured's flags for what every controller has flags of its own for.
    fn prepared(mut self) -> Result<Self> {
        self.common.log.or(self.flags.process.log_format).apply();
        if self.common.listen_addr.is_none() {
            self.common.listen_addr = self.flags.process.metrics_address()?;
        }
        Ok(self)
    }
}
