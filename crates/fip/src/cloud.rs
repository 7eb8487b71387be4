//! Hetzner and AWS, in the planner's terms.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use kube::core::SelectorExt;
use stanchion_aws as aws;
use stanchion_hetzner as hetzner;

use crate::config::{Provider, Scope};
use crate::picture::{Address, Inventory, Power, Server};
use crate::selector;
use crate::world::Failure;

pub type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

const AWS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Cloud {
    Hetzner(hetzner::Client),
    Aws(aws::Client, Permit),
}

impl Cloud {
    /// Makes no request to the cloud's API.
    pub async fn new(provider: &Provider) -> Result<Self, Failure> {
        Ok(match provider {
            Provider::Hetzner { endpoint, token, backoff } => {
                Self::Hetzner(hetzner::Client::new(endpoint, token, *backoff)?)
            }
            Provider::Aws => {
                // The client's own retries would not ask the permit.
                let once = aws::Patience { attempts: 1, request_timeout: AWS_TIMEOUT, ..aws::Patience::default() };
                let settings = aws::Settings::from_env(None).await.with_patience(once);
                Self::Aws(aws::Client::new(&settings)?, Arc::new(|| true))
            }
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Hetzner(_) => "hetzner",
            Self::Aws(..) => "aws",
        }
    }

    #[must_use]
    pub fn permitted_while(&self, permit: Permit) -> Self {
        match self {
            Self::Hetzner(client) => Self::Hetzner(client.permitted_while(permit)),
            Self::Aws(client, _) => Self::Aws(client.clone(), permit),
        }
    }

    pub fn is_short_of_requests(&self) -> bool {
        matches!(self, Self::Hetzner(client) if client.is_short_of_requests())
    }

    pub async fn check_credentials(&self) -> Result<(), Failure> {
        match self {
            Self::Hetzner(client) => Ok(client.check_token().await?),
            Self::Aws(client, permit) => permitted(permit, client.elastic_ips()).await.map(drop),
        }
    }

    pub async fn inventory(&self, scope: &Scope) -> Result<Inventory, Failure> {
        let selector = if let Scope::Selected(selector) = scope { Some(selector.as_str()) } else { None };
        let mut inventory = match self {
            Self::Hetzner(client) => {
                let (addresses, servers) = tokio::try_join!(client.floating_ips(selector), client.servers())?;
                let addresses = addresses.into_iter().map(floating_ip).collect();
                Inventory { addresses, servers: servers.into_iter().map(server).collect(), ..Inventory::default() }
            }
            Self::Aws(client, permit) => {
                let (addresses, hosts) = (client.elastic_ips(), client.address_hosts());
                let (addresses, hosts) = tokio::try_join!(permitted(permit, addresses), permitted(permit, hosts))?;
                aws_inventory(addresses, hosts, scope)
            }
        };
        if let Scope::Listed(listed) = scope {
            keep_listed(&mut inventory, listed);
        }
        inventory.is_discovered = *scope == Scope::WholeProject;
        inventory.addresses.sort_by_key(|address| address.network);
        inventory.addresses.dedup_by_key(|address| address.network);
        Ok(inventory)
    }

    /// The ID of the server that has the address now.
    pub async fn holder(&self, address: &Address) -> Result<Option<String>, Failure> {
        match self {
            Self::Hetzner(client) => Ok(client.holder(hetzner_id(&address.id)?).await?.map(|id| id.to_string())),
            Self::Aws(client, permit) => {
                let all = permitted(permit, client.elastic_ips()).await?;
                let found = all.into_iter().find(|it| it.allocation_id == address.id);
                Ok(found.and_then(|it| it.instance_id.or(it.interface_id)))
            }
        }
    }

    pub async fn assign(&self, address: &Address, server: &Server) -> Result<(), Failure> {
        match self {
            Self::Hetzner(client) => Ok(client.assign(hetzner_id(&address.id)?, hetzner_id(&server.id)?).await?),
            Self::Aws(client, permit) => {
                // AWS would displace an address that the instance was given after the last listing.
                let all = permitted(permit, client.elastic_ips()).await?;
                let mut others = all.iter().filter(|other| other.allocation_id != address.id);
                if let Some(other) = others.find(|other| other.instance_id.as_ref() == Some(&server.id)) {
                    return Err(Failure::Failed(format!("its instance has the Elastic IP {} by now", other.public_ip)));
                }
                let interface = server.interface.as_deref().unwrap_or_default();
                permitted(permit, client.associate_address(&address.id, interface)).await
            }
        }
    }
}

fn hetzner_id(text: &str) -> Result<i64, Failure> {
    text.parse().map_err(|_| Failure::Unsent(format!("{text:?} is no Hetzner ID")))
}

async fn permitted<T>(permit: &Permit, call: impl Future<Output = aws::Result<T>>) -> Result<T, Failure> {
    if permit() { Ok(call.await?) } else { Err(Failure::Unsent("no longer the leader".to_owned())) }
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

/// Hetzner hands out IPv6 by the /64.
fn network_of(ip: IpAddr) -> IpNet {
    IpNet::new(ip, 64).map_or(ip.into(), |network| network.trunc())
}

fn floating_ip(address: hetzner::FloatingIp) -> Address {
    let first_host = match address.ip {
        IpAddr::V4(_) => address.ip,
        IpAddr::V6(prefix) => Ipv6Addr::from_bits(prefix.to_bits() | 1).into(),
    };
    Address {
        id: address.id.to_string(),
        network: network_of(address.ip),
        hosts: vec![first_host],
        server: address.server.map(|id| id.to_string()),
        zone: address.network_zone,
        blocked: address.blocked,
    }
}

fn server(server: hetzner::Server) -> Server {
    let takes = |family: fn(&IpAddr) -> bool| server.public_ips.iter().any(family);
    Server {
        id: server.id.to_string(),
        power: match server.status.as_deref() {
            Some("running") | None => Power::Running,
            Some("off" | "stopping" | "deleting" | "rebuilding") => Power::Off,
            Some(_) => Power::Unsettled,
        },
        takes_ipv4: takes(IpAddr::is_ipv4),
        takes_ipv6: takes(IpAddr::is_ipv6),
        networks: server.public_ips.iter().chain(&server.private_ips).copied().map(network_of).collect(),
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
        let (id, server, zone) =
            (address.allocation_id, address.instance_id.or(address.interface_id), address.border_group);
        Some(Address { id, network: ip.into(), hosts: vec![ip], server, zone, blocked: false })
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
        id: host.instance_id,
        name: host.private_dns_name,
        interface: host.primary_interface_id,
        ..Server::default()
    };
    Inventory {
        addresses: ours.into_iter().filter_map(address).collect(),
        missing: Vec::new(),
        servers: hosts.into_iter().map(server).collect(),
        is_discovered: false,
        one_a_server: true,
    }
}

impl From<hetzner::Error> for Failure {
    fn from(error: hetzner::Error) -> Self {
        let failure = match error.kind {
            hetzner::ErrorKind::Denied => Self::Denied,
            hetzner::ErrorKind::RateLimited => Self::RateLimited,
            _ => Self::Failed,
        };
        failure(error.to_string())
    }
}

impl From<aws::Error> for Failure {
    fn from(error: aws::Error) -> Self {
        match error.to_string() {
            message if error.is_denied() => Self::Denied(message),
            message if error.is_throttled() => Self::RateLimited(message),
            message => Self::Failed(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use stanchion_lab::aws as stand_in;

    use super::*;

    /// One instance, and a free address that is tagged `role=web`.
    async fn aws_account() -> (stand_in::StandIn, Cloud, Inventory) {
        let machines = Arc::new(stand_in::NoMachines::default());
        let account = stand_in::StandIn::start(machines, stand_in::Options::default()).unwrap();
        account.create_template("nodes", "").unwrap();
        account.create_group(stand_in::GroupSpec::new("nodes", 1, stand_in::Source::latest("nodes"))).unwrap();
        account.settle(stanchion_lab::wait::PATIENCE).await.unwrap();
        account.allocate_address([203, 0, 113, 10].into(), &[("role", "web")], None);
        let once = aws::Patience { attempts: 1, ..Default::default() };
        let cloud = Cloud::Aws(aws::Client::new(&account.settings().with_patience(once)).unwrap(), Arc::new(|| true));
        let inventory = cloud.inventory(&Scope::Selected("role=web".into())).await.unwrap();
        (account, cloud, inventory)
    }

    #[tokio::test]
    async fn an_elastic_ip_that_came_after_the_listing_is_not_displaced() {
        let (account, cloud, Inventory { addresses, servers, .. }) = aws_account().await;
        let (foreign, instance) = ([203, 0, 113, 11].into(), account.instances()[0].id().to_owned());
        account.allocate_address(foreign, &[], Some(&instance));
        let error = cloud.assign(&addresses[0], &servers[0]).await.unwrap_err();
        assert!(error.to_string().contains("has the Elastic IP 203.0.113.11"), "{error}");
        assert_eq!(
            (account.address_holder(foreign), cloud.holder(&addresses[0]).await.unwrap()),
            (Some(instance), None)
        );
    }

    #[tokio::test]
    async fn throttling_by_aws_blames_neither_the_credentials_nor_the_instance() {
        let (account, cloud, Inventory { addresses, servers, .. }) = aws_account().await;
        account.inject("AssociateAddress", 1, stand_in::Fault::Fail("RequestLimitExceeded"));
        assert!(matches!(cloud.assign(&addresses[0], &servers[0]).await, Err(Failure::RateLimited(_))));
        cloud.assign(&addresses[0], &servers[0]).await.unwrap();
        assert_eq!(cloud.holder(&addresses[0]).await.unwrap().as_ref(), Some(&servers[0].id));
    }

    #[test]
    fn any_address_in_a_floating_network_selects_it() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let floating =
            |text| hetzner::FloatingIp { id: 1, ip: ip(text), server: None, network_zone: None, blocked: false };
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
