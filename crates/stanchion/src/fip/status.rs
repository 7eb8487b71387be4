//! `fip status`

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use stanchion_fip::observe::status::{self, Status};
use stanchion_fip::record::{AddressStatus, LastMove, left_alone};

use crate::controller::KubeFlags;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    cluster: KubeFlags,
    /// The controller's namespace. Default: all
    #[arg(short, long, env = "NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Only the deployment with this Lease
    #[arg(long, value_name = "NAME")]
    lease_name: Option<String>,
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

impl Flags {
    pub async fn run(self) -> Result<()> {
        let namespace = self.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let read = status::read(self.cluster.client().await?, namespace).await;
        let mut deployments = read.context("cannot list Leases; with a role for one namespace, give --namespace")?;
        if let Some(name) = &self.lease_name {
            deployments.retain(|status| status.lease.ends_with(&format!("/{name}")));
        }
        if deployments.is_empty() {
            let place = namespace.map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
            bail!("found no such Lease with a status in {place}: `stanchion fip run` writes one once it leads");
        }
        terminal::result(match self.output {
            Format::Json => serde_json::to_string_pretty(&deployments)?,
            Format::Table => deployments.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
        });
        Ok(())
    }
}

fn describe(Status { lease, stale, record }: &Status) -> String {
    let place = record.leader_node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let rows: Vec<_> = record.addresses.iter().map(row).collect();
    let mut lines = vec![
        format!("Lease {lease}, led by {}{place}", record.leader),
        terminal::table(&["ADDRESS", "NODE", "HEALTH", "LAST MOVE"], &rows),
    ];
    lines.extend(stale.iter().map(|why| format!("This may be out of date: {why}.")));
    for AddressStatus { address, services, health, detail, moving, waiting, .. } in &record.addresses {
        lines.extend((!services.is_empty()).then(|| format!("{address} serves {}.", services.join(", "))));
        lines.extend(detail.iter().map(|why| format!("{address} is {}: {why}.", health.word())));
        lines.extend(moving.iter().map(|intent| format!("{address} is moving to {}.", intent.to)));
        lines.extend(waiting.iter().map(|why| format!("{address} waits: {why}.")));
    }
    lines.extend(record.refused_services.iter().map(|(service, why)| format!("Service {service} waits: {why}.")));
    lines.extend(record.foreign.iter().map(|(address, server)| format!("{}.", left_alone(address, server))));
    lines.extend(record.skipped.iter().map(|(node, why)| format!("Node {node} is skipped: {why}.")));
    lines.extend(record.problems.iter().map(|problem| format!("Problem: {problem}.")));
    lines.join("\n")
}

fn row(status: &AddressStatus) -> Vec<String> {
    let server = status.server.as_ref().map(|id| format!("(server {id})"));
    let last_move = status.last_move.as_ref().map(|LastMove { at, from, reason, .. }| {
        let from = from.as_ref().map(|node| format!(" from {node}")).unwrap_or_default();
        format!("{} ago{from}: {reason}", age(*at))
    });
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    vec![status.address.clone(), or_dash(status.node.clone().or(server)), status.health.word(), or_dash(last_move)]
}

fn age(at: Timestamp) -> String {
    match Timestamp::now().duration_since(at).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
