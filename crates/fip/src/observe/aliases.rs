//! Finds the network and the server of each listed alias IP.

use std::net::IpAddr;

use stanchion_hetzner::{Network, Server};

use crate::api::config::Aliases;
use crate::picture::{Address, AddressId, AddressKind, ServerId};

/// An alias IP exists only while a server has it, so one that no server has is unassigned, not missing.
pub fn locate(ip: IpAddr, aliases: &Aliases, networks: &[Network], servers: &[Server]) -> Result<Address, String> {
    let is_meant = |network: &&Network| {
        aliases.network.as_ref().is_none_or(|it| *it == network.name || *it == network.id.0.to_string())
    };
    let fitting: Vec<_> = networks.iter().filter(is_meant).filter(|network| network.contains(ip)).collect();
    let network = match (fitting.as_slice(), &aliases.network) {
        ([network], _) => network.id,
        ([], None) => return Err("no network of the project has a subnet with it".to_owned()),
        ([], Some(name)) => return Err(format!("the project has no network {name} that has a subnet with it")),
        (several, _) => {
            let names: Vec<_> = several.iter().map(|network| network.name.as_str()).collect();
            return Err(format!("it fits the networks {}: set hcloud_network", names.join(" and ")));
        }
    };
    let has_as_own = |server: &&Server| server.attachments.iter().any(|it| it.network == network && it.ip == Some(ip));
    if let Some(server) = servers.iter().find(has_as_own) {
        return Err(format!("it is the own address of the server {}", server.name.as_deref().unwrap_or("?")));
    }
    let holder = servers.iter().find(|server| server.has_alias(network, ip));
    Ok(Address {
        id: AddressId(format!("{}/{ip}", network.0)),
        kind: AddressKind::Alias { network: network.0 },
        network: ip.into(),
        hosts: vec![ip],
        server: holder.map(|server| ServerId(server.id.0.to_string())),
        zone: None,
        blocked: false,
    })
}
