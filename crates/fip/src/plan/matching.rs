//! Finds the server behind a node: by provider ID, then by address, then by name.

use std::net::IpAddr;

use crate::picture::{Node, Server};

/// Why a node has no server.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NoServer {
    #[error("it is a dedicated server, which floating IPs cannot reach")]
    Dedicated,
    #[error("no server has its provider ID")]
    UnknownProviderId,
    #[error("no server has its address or its name")]
    NoMatch,
}

/// `addresses` are the node's, without the floating ones.
pub fn server_of<'a>(node: &Node, addresses: &[IpAddr], servers: &'a [Server]) -> Result<&'a Server, NoServer> {
    match node.provider_id.as_deref().and_then(|id| id.split_once("://")) {
        Some(("hrobot", _)) => return Err(NoServer::Dedicated),
        Some(("hcloud", id)) if id.starts_with("bm-") => return Err(NoServer::Dedicated),
        // No falling back from here: a server with the name of a deleted one is another machine.
        Some(("hcloud" | "aws", path)) => {
            let id = path.rsplit('/').next();
            let found = servers.iter().find(|server| Some(server.id.0.as_str()) == id);
            return found.ok_or(NoServer::UnknownProviderId);
        }
        _ => {}
    }
    let with_address = |ip: &IpAddr| only(servers, |server| server.networks.iter().any(|own| own.contains(ip)));
    let has_same_name =
        |server: &Server| server.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&node.name));
    let found = addresses.iter().find_map(with_address).or_else(|| only(servers, has_same_name));
    found.ok_or(NoServer::NoMatch)
}

/// Two private networks may use the same address.
fn only(servers: &[Server], matches: impl Fn(&Server) -> bool) -> Option<&Server> {
    let mut found = servers.iter().filter(|server| matches(server));
    found.next().filter(|_| found.next().is_none())
}
