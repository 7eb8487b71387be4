//! The few fields that we read. The API drops and adds others without notice.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatingIpId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkId(pub i64);

impl From<i64> for FloatingIpId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

impl From<i64> for ServerId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingIp {
    pub id: FloatingIpId,
    /// For IPv6, the first address of its /64.
    pub ip: IpAddr,
    pub server: Option<ServerId>,
    pub network_zone: Option<String>,
    /// Hetzner drops its traffic, as after an abuse report.
    pub blocked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub id: ServerId,
    pub name: Option<String>,
    /// Such as `running`, `off` or `migrating`.
    pub status: Option<String>,
    pub locked: bool,
    pub network_zone: Option<String>,
    /// Its primary IPs. For IPv6, the first address of its /64.
    pub public_ips: Vec<IpAddr>,
    /// Alias IPs included.
    pub private_ips: Vec<IpAddr>,
    pub attachments: Vec<Attachment>,
}

/// A server's addresses in one private network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub network: NetworkId,
    pub ip: Option<IpAddr>,
    pub aliases: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub id: NetworkId,
    pub name: String,
    pub subnets: Vec<IpNet>,
}

impl Network {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.subnets.iter().any(|subnet| subnet.contains(&ip))
    }

    pub(crate) fn decode(entry: &Value) -> Option<Self> {
        Some(Self {
            id: NetworkId(entry.get("id")?.as_i64()?),
            name: text(entry, "/name").unwrap_or_default(),
            subnets: list(entry, "subnets").filter_map(|subnet| text(subnet, "/ip_range")?.parse().ok()).collect(),
        })
    }
}

impl Attachment {
    fn decode(entry: &Value) -> Option<Self> {
        Some(Self {
            network: NetworkId(entry.get("network")?.as_i64()?),
            ip: entry.get("ip").and_then(ip),
            aliases: list(entry, "alias_ips").filter_map(ip).collect(),
        })
    }
}

impl FloatingIp {
    pub(crate) fn decode(entry: &Value) -> Option<Self> {
        let server = match entry.get("server") {
            None | Some(Value::Null) => None,
            // An unreadable holder must not count as "unassigned", which would move the address.
            Some(server) => Some(server.as_i64()?.into()),
        };
        Some(Self {
            id: entry.get("id")?.as_i64()?.into(),
            ip: ip(entry.get("ip")?)?,
            server,
            network_zone: text(entry, "/home_location/network_zone"),
            blocked: flag(entry, "blocked"),
        })
    }
}

impl Server {
    pub fn has_alias(&self, network: NetworkId, ip: IpAddr) -> bool {
        self.attachments.iter().any(|it| it.network == network && it.aliases.contains(&ip))
    }

    pub(crate) fn decode(entry: &Value) -> Option<Self> {
        let public = ["/public_net/ipv4/ip", "/public_net/ipv6/ip"].into_iter().filter_map(|path| entry.pointer(path));
        let private =
            list(entry, "private_net").flat_map(|net| net.get("ip").into_iter().chain(list(net, "alias_ips")));
        Some(Self {
            id: entry.get("id")?.as_i64()?.into(),
            name: text(entry, "/name"),
            status: text(entry, "/status"),
            locked: flag(entry, "locked"),
            network_zone: text(entry, "/location/network_zone")
                .or_else(|| text(entry, "/datacenter/location/network_zone")),
            public_ips: public.filter_map(ip).collect(),
            private_ips: private.filter_map(ip).collect(),
            attachments: list(entry, "private_net").filter_map(Attachment::decode).collect(),
        })
    }
}

pub(crate) fn text(entry: &Value, path: &str) -> Option<String> {
    entry.pointer(path)?.as_str().map(str::to_owned)
}

fn flag(entry: &Value, name: &str) -> bool {
    entry.get(name) == Some(&Value::Bool(true))
}

fn list<'a>(entry: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    entry.get(name).and_then(Value::as_array).into_iter().flatten()
}

fn ip(value: &Value) -> Option<IpAddr> {
    value.as_str()?.split('/').next()?.parse().ok()
}
