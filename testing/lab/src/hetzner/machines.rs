//! Servers that are real nodes, and what a client sees of their addresses.

use std::net::Ipv6Addr;

use anyhow::Result;

use super::{Move, Server};
use crate::load::Report;
use crate::process::output;
use crate::{Cluster, Node};

/// A Ready node that answers `GET /` on port 80 with its name, at whatever addresses it has.
pub async fn boot_web_node(cluster: &Cluster, name: &str) -> Result<Node> {
    let node = cluster.add_node(name).await?;
    let own = ipv6(&node);
    let serve = "mkdir /run/web && hostname >/run/web/index.html && busybox httpd -h /run/web";
    let route = format!("ip address add {own}/64 dev eth0 nodad && ip route add default via {LAB_IPV6}");
    crate::lab::ip(&[&format!("address replace {LAB_IPV6}/64 dev lab nodad")]).await?;
    shell(&node, &format!("{route} && {serve}")).await?;
    Ok(node)
}

const LAB_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 1, 0);

fn ipv6(node: &Node) -> Ipv6Addr {
    Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, node.address().octets()[3].into())
}

/// Runs a script on the node, and returns what it printed.
pub async fn shell(node: &Node, script: &str) -> Result<String> {
    let mut command = node.command("sh")?;
    command.args(["-c", script]);
    tokio::task::spawn_blocking(move || output(&mut command)).await?
}

impl Server {
    /// The server behind a node from [`boot_web_node`].
    pub fn of(node: &Node) -> Self {
        let gateways = vec![node.address().into(), ipv6(node).into()];
        Self { private_ip: Some(node.address()), gateways, ..Self::new(node.name(), node.address().octets()[3]) }
    }
}

/// How many of the failures were connections that were open when the route changed, and so were reset.
pub fn reset_by_moves(report: &Report, moves: &[Move]) -> u64 {
    report.reset_by(&moves.iter().map(|done| done.rerouted).collect::<Vec<_>>())
}
