//! Day-2 work on self-managed Kubernetes. This crate has the arguments, the wiring and the terminal's output.

mod check;
#[cfg(test)]
mod cli_snapshot;
mod controller;
mod diff;
#[cfg(test)]
mod doc_commands;
mod etcd;
mod fed;
mod fip;
mod footer;
mod go_bool;
mod job;
mod logging;
mod maintenance;
mod manifests;
mod release;
mod roll;
mod run;
mod status;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Day-2 work on self-managed Kubernetes
#[derive(Parser)]
#[command(version, args_override_self = true, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Replace outdated nodes without failing a request
    #[command(subcommand)]
    RollingUpdate(roll::RollingUpdate),
    /// Reboot and upgrade nodes unattended, under one policy
    #[command(subcommand)]
    Maintenance(maintenance::Maintenance),
    /// Check that a cluster's machines, nodes and critical pods are healthy
    #[command(subcommand)]
    Validate(roll::Validate),
    /// Run and look after etcd clusters
    #[command(subcommand)]
    Etcd(Box<etcd::Etcd>),
    /// Keep floating IPs on healthy nodes
    #[command(subcommand)]
    Fip(fip::Fip),
    /// Propagate objects to several clusters, from KubeFed's manifests
    Fed(Box<fed::Fed>),
    /// Say what a change to CloudFormation stacks will destroy, replace and roll
    Diff(Box<diff::DiffFlags>),
    /// Check manifests and config files offline, by the controllers' own rules
    Check(check::Flags),
    /// Run several controllers in one process
    Run(Box<run::Run>),
    /// Show what is unhealthy, in progress or held, and why; exit 1 if something needs a person
    Status(status::Status),
    /// Print the RBAC and workloads of the controllers, for `kubectl apply -f -`
    Manifests(manifests::Flags),
    /// After uninstalling, remove Stanchion's holds, labels, finalizers and budgets, and nothing else
    Release(release::Release),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let arguments = roll::with_commands_first(fip::as_the_old_tool(std::env::args_os().collect()));
    let cli = match Cli::try_parse_from(etcd::as_the_old_operator(diff::with_command_first(arguments))) {
        Ok(cli) => cli,
        // clap would exit with 2, which pipelines take for "there are changes".
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    run(cli.command).unwrap_or_else(|error| {
        logging::fatal(&stanchion_control::error_chain(error.as_ref()));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::RollingUpdate(command) => block_on(command.run()),
        Command::Maintenance(command) => block_on(command.run()),
        Command::Validate(command) => block_on(command.run()),
        Command::Etcd(command) => block_on(command.run()),
        Command::Fip(command) => block_on(command.run()),
        Command::Fed(command) => block_on(command.run()),
        Command::Diff(flags) => diff::run(&flags),
        Command::Check(flags) => check::run(&flags),
        Command::Run(command) => block_on(command.run()),
        Command::Status(command) => block_on(command.run()),
        Command::Manifests(flags) => manifests::run(&flags),
        Command::Release(command) => block_on(command.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stanchion", &mut script);
            terminal::result(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Sets up TLS and the async runtime, and runs `work`.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A prompt may still be waiting for a line, or a name lookup for its reply.
    runtime.shutdown_background();
    result
}
