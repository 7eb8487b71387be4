//! Running the binary.

use anyhow::Result;
pub use stanchion_lab::program::{Ended, Program, contains};

pub type Variables = Vec<(&'static str, String)>;

pub fn start(arguments: &str, variables: &Variables) -> Result<Program> {
    Program::start(env!("CARGO_BIN_EXE_stanchion"), arguments, variables, &[])
}

/// Runs a command to its end.
pub async fn stanchion(arguments: &str, variables: &Variables) -> Result<Ended> {
    start(arguments, variables)?.end().await
}
