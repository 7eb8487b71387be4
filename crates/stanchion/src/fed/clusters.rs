//! `fed join`, `unjoin`, `drain` and `undrain`

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use stanchion_control::retry_transient;
use stanchion_federation::admin::{Error, JoinRequest};
use stanchion_input::go::{format_duration, parse_duration};
use stanchion_input::is_plain_name;
use tokio::time::{Instant, sleep};

use super::HostFlags;
use crate::controller::{connect, context_config, read_kubeconfig};
use crate::go_bool::GoBool;
use crate::terminal;

const DRAIN_POLL: Duration = Duration::from_secs(1);

#[derive(Args)]
struct MemberFlags {
    /// The name of its KubeFedCluster
    name: String,
    /// The member's context in the kubeconfig [default: NAME]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
    /// The host's name in the member's account [default: the host's context]
    #[arg(long, value_name = "NAME")]
    host_cluster_name: Option<String>,
}

impl MemberFlags {
    fn config(&self, host: &HostFlags) -> Result<kube::Config> {
        let context = self.cluster_context.as_ref().unwrap_or(&self.name);
        let config = context_config(&read_kubeconfig(host.kubeconfig.as_deref())?, Some(context));
        config.context("cannot find the member; name its context with --cluster-context")
    }

    fn host_name(&self, host: &HostFlags) -> Result<String> {
        let context = match (&self.host_cluster_name, &host.context) {
            (Some(name), _) => return Ok(name.clone()),
            (None, Some(context)) => Some(context.clone()),
            (None, None) => read_kubeconfig(host.kubeconfig.as_deref())?.current_context,
        };
        Ok(name_of(&context.context("set --host-cluster-context")?))
    }
}

/// kubeadm, EKS and GKE put characters into a context's name that an account's cannot have.
fn name_of(context: &str) -> String {
    if is_plain_name(context) {
        return context.to_owned();
    }
    let words = context.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

#[derive(Args)]
pub struct Join {
    #[command(flatten)]
    member: MemberFlags,
    /// The Secret on the host for the member's token [default: NAME-credentials]
    #[arg(long, value_name = "NAME")]
    secret_name: Option<String>,
    /// Fail if the cluster, its account or its Secret exists, instead of bringing them up to date
    #[arg(long, go_bool = true)]
    error_on_existing: bool,
    /// Join even if the context has insecure-skip-tls-verify, an http:// server, or credentials in its proxy's URL
    #[arg(long, go_bool = false)]
    allow_insecure: bool,
}

impl Join {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (name, federation, config) = (&self.member.name, host.federation().await?, self.member.config(host)?);
        if config.tls_server_name.is_some() && !config.accept_invalid_certs {
            terminal::note(
                "Warning: a KubeFedCluster has no tls-server-name; the certificate must carry the server's address",
            );
        }
        let request = JoinRequest {
            name,
            host_name: &self.member.host_name(host)?,
            member: &host.server(name, connect(config.clone())?),
            config: &config,
            secret_name: self.secret_name.as_deref(),
            error_on_existing: self.error_on_existing,
            allow_insecure: self.allow_insecure,
        };
        federation.join(&request).await?;
        host.done(format_args!("Cluster {name} has joined"));
        Ok(())
    }
}

#[derive(Args)]
pub struct Unjoin {
    #[command(flatten)]
    member: MemberFlags,
    /// Go on if the member cannot be reached, and leave the account in it
    #[arg(long, go_bool = false)]
    force: bool,
}

impl Unjoin {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (name, federation) = (&self.member.name, host.federation().await?);
        let (member, unknown) = match self.member.config(host).and_then(connect) {
            Ok(client) => (Some(host.server(name, client)), None),
            Err(error) if self.force => (None, Some(format!("{error:#}"))),
            Err(error) => return Err(error),
        };
        let failure = federation.unjoin(name, &self.member.host_name(host)?, member.as_ref(), self.force).await?;
        if let Some(why) = failure.map(|error| error.to_string()).or(unknown) {
            terminal::note(format_args!("Warning: the host's account is still in the member: {why}"));
        }
        host.done(format_args!("Cluster {name} has left. Its copies are still there"));
        Ok(())
    }
}

#[derive(Args)]
pub struct RotateToken {
    #[command(flatten)]
    member: MemberFlags,
}

impl RotateToken {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (name, federation) = (&self.member.name, host.federation().await?);
        let member = host.server(name, connect(self.member.config(host)?)?);
        let announce = |pause| {
            let pause = format_duration(pause);
            terminal::note(format_args!("The host has the new token. Waiting {pause} for the controller to read it"));
        };
        federation.rotate_token((name, &self.member.host_name(host)?), &member, announce).await?;
        host.done(format_args!("Cluster {name} has a new token, and the old one is revoked"));
        Ok(())
    }
}

#[derive(Args)]
pub struct Drain {
    cluster: String,
    /// Wait until everything has moved. The controller goes on either way
    #[arg(long, go_bool = true)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

impl Drain {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (cluster, federation) = (&self.cluster, host.federation().await?);
        retry_transient(async || federation.set_draining(cluster, true).await, Error::is_transient).await?;
        if !self.wait || host.dry_run {
            host.done(format_args!("Cluster {cluster} is draining"));
            return Ok(());
        }
        let (started, mut shown) = (Instant::now(), Vec::new());
        loop {
            let remaining = match federation.remaining_in(cluster).await {
                Err(error) if error.is_transient() => vec![error.to_string()],
                remaining => remaining?,
            };
            if remaining.is_empty() {
                host.done(format_args!("Cluster {cluster} is drained"));
                return Ok(());
            }
            if started.elapsed() >= self.timeout {
                let (timeout, remaining) = (format_duration(self.timeout), remaining.join("\n  "));
                bail!(
                    "{cluster} is not drained after {timeout}, and goes on draining until `fed undrain`:\n  {remaining}"
                );
            }
            remaining
                .iter()
                .filter(|line| !shown.contains(*line))
                .for_each(|line| terminal::note(format_args!("Waiting for {line}")));
            shown = remaining;
            sleep(DRAIN_POLL).await;
        }
    }
}

#[derive(Args)]
pub struct Undrain {
    cluster: String,
}

impl Undrain {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let federation = host.federation().await?;
        retry_transient(async || federation.set_draining(&self.cluster, false).await, Error::is_transient).await?;
        host.done(format_args!("Cluster {} takes replicas and traffic again", self.cluster));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_context_gives_the_host_a_name_and_one_that_kubefed_took_is_kept() {
        for (context, name) in [
            ("hub.example.com", "hub.example.com"),
            ("kubernetes-admin@kubernetes", "kubernetes-admin-kubernetes"),
            ("arn:aws:eks:eu-west-1:1:cluster/Hub", "arn-aws-eks-eu-west-1-1-cluster-hub"),
        ] {
            assert_eq!(super::name_of(context), name);
        }
    }
}
