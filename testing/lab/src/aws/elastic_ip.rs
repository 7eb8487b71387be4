//! The account's Elastic IPs.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::FakeAws;

#[derive(Clone, Debug)]
pub struct ElasticIp {
    pub ip: Ipv4Addr,
    pub tags: BTreeMap<String, String>,
    pub instance_id: Option<String>,
}

impl ElasticIp {
    pub fn allocation_id(&self) -> String {
        format!("eipalloc-{:017x}", self.ip.to_bits())
    }
}

impl FakeAws {
    pub fn allocate_address(&self, ip: Ipv4Addr, tags: &[(&str, &str)], instance_id: Option<&str>) {
        let tags = tags.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        self.cloud.world().elastic_ips.push(ElasticIp { ip, tags, instance_id: instance_id.map(str::to_owned) });
    }

    /// The ID of the instance that has the address.
    pub fn address_holder(&self, ip: Ipv4Addr) -> Option<String> {
        self.cloud.world().elastic_ips.iter().find(|address| address.ip == ip)?.instance_id.clone()
    }
}
