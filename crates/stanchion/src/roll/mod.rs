//! `rolling-update cluster` and `validate cluster`.

mod cluster_flags;
pub mod drain_flags;
mod live_view;
pub mod preview;
mod progress;
mod update;
mod update_flags;
mod validate;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum RollingUpdate {
    /// Show which instances are outdated and why; with --yes, replace them
    Cluster(Box<update_flags::UpdateFlags>),
}

#[derive(Subcommand)]
pub enum Validate {
    /// Check the cluster once, or until it is healthy
    Cluster(Box<validate::ValidateFlags>),
}

impl RollingUpdate {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Cluster(flags) = self;
        update::run(*flags).await
    }
}

impl Validate {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Cluster(flags) = self;
        validate::run(*flags).await
    }
}

/// kops's `-v` always has a level. Without one it means 1, also where the cluster's name follows.
fn with_levels(arguments: &[OsString]) -> Vec<OsString> {
    let is_level = |text: &OsString| text.to_str().is_some_and(|text| text.parse::<u8>().is_ok());
    let following = arguments.iter().skip(1).map(Some).chain([None]);
    let complete = |(argument, next): (&OsString, Option<&OsString>)| {
        if argument == "-v" && !next.is_some_and(is_level) { "-v=1".into() } else { argument.clone() }
    };
    arguments.iter().zip(following).map(complete).collect()
}

/// kops takes its global flags anywhere, as in `kops --name NAME rolling-update cluster`. This moves them behind the
/// two command words, so that no other command has to know them.
pub fn with_commands_first(arguments: Vec<OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 7] = ["--state", "--name", "--config", "--kubeconfig", "--context", "-v", "--v"];
    let (mut words, mut flags) = (Vec::new(), Vec::new());
    let mut rest = with_levels(&arguments).into_iter();
    while words.len() < 3
        && let Some(argument) = rest.next()
    {
        let takes_value = WITH_VALUE.iter().any(|flag| argument == *flag);
        if argument.as_encoded_bytes().starts_with(b"-") { &mut flags } else { &mut words }.push(argument);
        flags.extend(rest.by_ref().take(takes_value.into()));
    }
    match words.as_slice() {
        [_, command, _] if command == "rolling-update" || command == "validate" => {
            words.into_iter().chain(flags).chain(rest).collect()
        }
        _ => arguments,
    }
}
