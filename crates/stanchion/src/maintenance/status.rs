//! `maintenance status`

use anyhow::{Context, Result};
use serde::Serialize;
use stanchion_control::lease::{KubernetesLease, Owner, Store};
use stanchion_control::write::DEADLINE;
use stanchion_roll::api::keys::LEASE_NAMESPACE;
use stanchion_roll::maintenance::api::keys::LEASE;
use stanchion_roll::maintenance::report::{Explanation, NodeStatus, Report};

use crate::controller::KubeFlags;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    cluster: KubeFlags,
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Serialize)]
struct Status<'a> {
    /// `None` if no controller runs.
    leader: Option<&'a str>,
    nodes: Vec<Node<'a>>,
    troubles: &'a [Explanation],
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    #[serde(flatten)]
    status: &'a NodeStatus,
}

impl Flags {
    /// The report of a controller that has stopped would be out of date, so then this surveys the cluster itself.
    pub async fn run(self) -> Result<()> {
        let client = self.cluster.client().await?;
        let lease = KubernetesLease::new(client.clone(), LEASE_NAMESPACE, LEASE);
        let stored = tokio::time::timeout(DEADLINE, lease.read()).await.context("the cluster does not answer")??;
        let owner = crate::status::owner(&lease, stored.map(|stored| stored.record).unwrap_or_default()).await;
        let leader = if let Owner::Alive(holder) = &owner { Some(holder.as_str()) } else { None };
        let published = if leader.is_some() { Report::read(&client).await? } else { None };
        let report = match published {
            Some(report) => report,
            None => super::run::survey(&super::Flags::from_variables()?, &self.cluster).await?.report,
        };
        terminal::result(match (self.output, leader) {
            (Format::Json, _) => {
                serde_json::to_string_pretty(&Status { leader, nodes: nodes(&report), troubles: &report.troubles })?
            }
            (Format::Table, Some(_)) => render(&report),
            (Format::Table, None) => {
                format!(
                    "{}\n\nNo controller is running. This is what one with the default flags would find.",
                    render(&report)
                )
            }
        });
        Ok(())
    }
}

fn nodes(report: &Report) -> Vec<Node<'_>> {
    let nodes =
        report.entries.iter().flat_map(|entry| entry.nodes.iter().map(|name| Node { name, status: &entry.status }));
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_key(|node| (node.status.state, node.name));
    nodes
}

pub fn render(report: &Report) -> String {
    let row = |Node { name, status }: Node<'_>| {
        let waits: Vec<_> = status.waits_for.iter().map(|wait| wait.message.as_str()).collect();
        let window = status.next_window.map_or("open".to_owned(), |opens| format!("{opens:.0}"));
        let cells = [name.to_owned(), format!("{:?}", status.state), status.due.join(", "), window, waits.join("; ")];
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).to_vec()
    };
    let rows: Vec<_> = nodes(report).into_iter().map(row).collect();
    let table = terminal::table(&["NODE", "STATE", "DUE", "NEXT WINDOW", "WAITS FOR"], &rows);
    let troubles: Vec<_> = report.troubles.iter().map(|trouble| trouble.message.as_str()).collect();
    if troubles.is_empty() { table } else { format!("{table}\n\nNeeds a person:\n  {}", troubles.join("\n  ")) }
}
