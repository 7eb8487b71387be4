//! Reads the addresses and servers of Hetzner and AWS, in the planner's terms.

use std::net::{IpAddr, Ipv6Addr};

use kube::core::SelectorExt;
use stanchion_aws as aws;
use stanchion_hetzner as hetzner;

use super::aliases;
use crate::api::config::{Aliases, Scope, network_of};
use crate::cloud::{Cloud, CloudError, hetzner_id, permitted};
use crate::picture::{Address, AddressId, AddressKind, Inventory, Power, Server, ServerId};
use stanchion_control::selector;

impl Cloud {
    pub(crate) async fn check_credentials(&self) -> Result<(), CloudError> {
        match self {
            Self::Hetzner(client) => Ok(client.check_token().await?),
            Self::Aws(client, permit) => permitted(permit, client.elastic_ips()).await.map(drop),
        }
    }

    pub(crate) async fn inventory(&self, scope: &Scope, aliases: &Aliases) -> Result<Inventory, CloudError> {
        let selector = if let Scope::Selected(selector) = scope { Some(selector.as_str()) } else { None };
        let (mut inventory, located) = match self {
            Self::Hetzner(client) => {
                let has_floating_ips = *scope != Scope::Listed(Vec::new());
                let (addresses, networks, servers) = tokio::try_join!(
                    async { if has_floating_ips { client.floating_ips(selector).await } else { Ok(Vec::new()) } },
                    async { if aliases.ips.is_empty() { Ok(Vec::new()) } else { client.networks().await } },
                    client.servers(),
                )?;
                let located = aliases.ips.iter().map(|&ip| (ip, aliases::locate(ip, aliases, &networks, &servers)));
                let (located, addresses) = (located.collect(), addresses.into_iter().map(floating_ip).collect());
                let servers = servers.into_iter().map(|it| server(it, aliases)).collect();
                (Inventory { addresses, servers, ..Inventory::default() }, located)
            }
            Self::Aws(client, permit) => {
                let (addresses, hosts) = (client.elastic_ips(), client.address_hosts());
                let (addresses, hosts) = tokio::try_join!(permitted(permit, addresses), permitted(permit, hosts))?;
                (aws_inventory(addresses, hosts, scope), Vec::new())
            }
        };
        if let Scope::Listed(listed) = scope {
            keep_listed(&mut inventory, listed);
        }
        for (ip, found) in located {
            match found {
                Ok(address) => inventory.addresses.push(address),
                Err(cause) => _ = inventory.causes.insert(ip, cause),
            }
        }
        inventory.missing.extend(inventory.causes.keys());
        inventory.is_discovered = *scope == Scope::WholeProject;
        inventory.addresses.sort_by_key(|address| address.network);
        inventory.addresses.dedup_by_key(|address| address.network);
        Ok(inventory)
    }

    /// The server that has the address now.
    pub(crate) async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError> {
        match (self, address.kind) {
            (Self::Hetzner(client), AddressKind::Alias { network }) => {
                Ok(client.alias_holder(hetzner::NetworkId(network), address.network.addr()).await?.map(server_id))
            }
            (Self::Hetzner(client), _) => Ok(client.holder(hetzner_id(&address.id.0)?).await?.map(server_id)),
            (Self::Aws(client, permit), _) => {
                let all = permitted(permit, client.elastic_ips()).await?;
                let found = all.into_iter().find(|it| it.allocation_id == address.id.0);
                Ok(found.and_then(|it| it.instance_id.or(it.interface_id)).map(ServerId))
            }
        }
    }
}

/// Any address within a floating /64 selects it, and is one that nodes must answer at.
fn keep_listed(inventory: &mut Inventory, listed: &[IpAddr]) {
    inventory.addresses.retain(|address| listed.iter().any(|ip| address.network.contains(ip)));
    for Address { network, hosts, .. } in &mut inventory.addresses {
        let named: Vec<_> = listed.iter().filter(|&&ip| network.contains(&ip) && ip != network.addr()).collect();
        if !named.is_empty() {
            *hosts = named.into_iter().copied().collect();
        }
    }
    let is_found = |ip: &&IpAddr| inventory.addresses.iter().any(|address| address.network.contains(*ip));
    inventory.missing = listed.iter().filter(|ip| !is_found(ip)).copied().collect();
}

fn server_id(id: hetzner::ServerId) -> ServerId {
    ServerId(id.0.to_string())
}

fn floating_ip(address: hetzner::FloatingIp) -> Address {
    let first_host = match address.ip {
        IpAddr::V4(_) => address.ip,
        IpAddr::V6(prefix) => Ipv6Addr::from_bits(prefix.to_bits() | 1).into(),
    };
    Address {
        id: AddressId(address.id.0.to_string()),
        kind: AddressKind::Floating,
        network: network_of(address.ip),
        hosts: vec![first_host],
        server: address.server.map(server_id),
        zone: address.network_zone,
        blocked: address.blocked,
    }
}

fn server(server: hetzner::Server, ours: &Aliases) -> Server {
    let others = |it: &hetzner::Attachment| it.aliases.iter().filter(|ip| !ours.ips.contains(ip)).count();
    let takes = |family: fn(&IpAddr) -> bool| server.public_ips.iter().any(family);
    Server {
        id: server_id(server.id),
        power: match server.status.as_deref() {
            Some("running") | None => Power::Running,
            Some("off" | "stopping" | "deleting" | "rebuilding") => Power::Off,
            Some(_) => Power::Unsettled,
        },
        takes_ipv4: takes(IpAddr::is_ipv4),
        takes_ipv6: takes(IpAddr::is_ipv6),
        networks: server.public_ips.iter().chain(&server.private_ips).copied().map(network_of).collect(),
        other_aliases: server.attachments.iter().map(|it| (it.network.0, others(it))).collect(),
        name: server.name,
        locked: server.locked,
        zone: server.network_zone,
        ..Server::default()
    }
}

fn aws_inventory(addresses: Vec<aws::ElasticIp>, hosts: Vec<aws::AddressHost>, scope: &Scope) -> Inventory {
    let (ours, others): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|address| match scope {
        Scope::Listed(listed) => address.public_ip.parse().is_ok_and(|ip| listed.contains(&ip)),
        Scope::Selected(text) => selector::parse(text).is_ok_and(|selector| selector.matches(&address.tags)),
        // An account's other addresses are its NAT gateways' and bastions'.
        Scope::WholeProject => false,
    });
    let address = |address: aws::ElasticIp| {
        let ip: IpAddr = address.public_ip.parse().ok()?;
        let (id, server, zone) = (
            AddressId(address.allocation_id),
            address.instance_id.or(address.interface_id).map(ServerId),
            address.border_group,
        );
        Some(Address {
            id,
            kind: AddressKind::Elastic,
            network: ip.into(),
            hosts: vec![ip],
            server,
            zone,
            blocked: false,
        })
    };
    let server = |host: aws::AddressHost| Server {
        power: match host.state.as_str() {
            "running" => Power::Running,
            "stopping" | "stopped" | "shutting-down" | "terminated" => Power::Off,
            _ => Power::Unsettled,
        },
        zone: Some(host.border_group().to_owned()).filter(|zone| !zone.is_empty()),
        networks: [&host.private_ip, &host.public_ip]
            .into_iter()
            .filter_map(|ip| Some(ip.as_ref()?.parse::<IpAddr>().ok()?.into()))
            .collect(),
        takes_ipv4: host.primary_interface_id.is_some(),
        occupied: others.iter().any(|other| other.instance_id.as_ref() == Some(&host.instance_id)),
        id: ServerId(host.instance_id),
        name: host.private_dns_name,
        interface: host.primary_interface_id,
        ..Server::default()
    };
    Inventory {
        addresses: ours.into_iter().filter_map(address).collect(),
        servers: hosts.into_iter().map(server).collect(),
        is_one_per_server: true,
        ..Inventory::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_in_a_floating_network_selects_it() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let floating =
            |text| hetzner::FloatingIp { id: 1.into(), ip: ip(text), server: None, network_zone: None, blocked: false };
        let all = ["203.0.113.10", "203.0.113.11", "2001:db8:1::", "2001:db8:2::", "2001:db8:3::"];
        let mut inventory = Inventory { addresses: all.map(floating).map(floating_ip).into(), ..Inventory::default() };
        keep_listed(&mut inventory, &["203.0.113.10", "2001:db8:1::", "2001:db8:2::53", "192.0.2.1"].map(ip));

        let kept: Vec<_> = inventory.addresses.iter().map(|it| format!("{} {:?}", it.slug(), it.hosts)).collect();
        assert_eq!(
            kept,
            ["203.0.113.10 [203.0.113.10]", "2001-db8-1--64 [2001:db8:1::1]", "2001-db8-2--64 [2001:db8:2::53]"]
        );
        assert_eq!(inventory.missing, [ip("192.0.2.1")]);
    }
}
