//! Elastic IPs, and the instances that they can be associated with.

use crate::client::entries_of;
use crate::query::Query;
use crate::xml::Element;
use crate::{Client, Result, Service, Tags};

/// Small pages keep a controller's memory small in a large account.
const HOSTS_PER_PAGE: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ElasticIp {
    pub allocation_id: String,
    pub public_ip: String,
    /// The region, or a Local Zone's group. The address cannot leave it.
    pub border_group: Option<String>,
    pub instance_id: Option<String>,
    /// Set without `instance_id` for a NAT gateway or a load balancer.
    pub interface_id: Option<String>,
    pub tags: Tags,
}

/// An instance, as far as addresses are concerned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressHost {
    pub instance_id: String,
    pub state: String,
    pub zone: String,
    pub private_dns_name: Option<String>,
    pub private_ip: Option<String>,
    pub public_ip: Option<String>,
    pub primary_interface_id: Option<String>,
}

impl Client {
    /// All of the region's. EC2 does not page this list.
    pub async fn elastic_ips(&self) -> Result<Vec<ElasticIp>> {
        let query = Query::new(Service::Ec2, "DescribeAddresses");
        let reply = self.call(&query).await?;
        Ok(entries_of(&query, &reply, "addressesSet")?.map(ElasticIp::decode).collect())
    }

    pub async fn address_hosts(&self) -> Result<Vec<AddressHost>> {
        let query = Query::new(Service::Ec2, "DescribeInstances").with("MaxResults", HOSTS_PER_PAGE);
        let decode = |group: &Element| group.list("instancesSet").map(AddressHost::decode).collect::<Vec<_>>();
        Ok(self.list(query, "reservationSet", decode).await?.into_iter().flatten().collect())
    }

    /// Takes the address from wherever it is. It displaces any other on the interface's primary private address.
    ///
    /// An instance ID would do only for an instance with one interface, which a Kubernetes node seldom is.
    pub async fn associate_address(&self, allocation_id: &str, interface_id: &str) -> Result<()> {
        let query = Query::new(Service::Ec2, "AssociateAddress")
            .with("AllocationId", allocation_id)
            .with("NetworkInterfaceId", interface_id)
            .with("AllowReassociation", true);
        self.call(&query).await.map(drop)
    }
}

impl ElasticIp {
    fn decode(address: &Element) -> Self {
        Self {
            allocation_id: address.text("allocationId"),
            public_ip: address.text("publicIp"),
            border_group: address.optional("networkBorderGroup"),
            instance_id: address.optional("instanceId"),
            interface_id: address.optional("networkInterfaceId"),
            tags: address.list("tagSet").map(|tag| (tag.verbatim("key"), tag.verbatim("value"))).collect(),
        }
    }
}

impl AddressHost {
    fn decode(instance: &Element) -> Self {
        let is_primary = |interface: &&Element| interface.parsed("attachment/deviceIndex") == Some(0_u32);
        let primary = instance.list("networkInterfaceSet").find(is_primary);
        Self {
            instance_id: instance.text("instanceId"),
            state: instance.text("instanceState/name"),
            zone: instance.text("placement/availabilityZone"),
            private_dns_name: instance.optional("privateDnsName"),
            private_ip: instance.optional("privateIpAddress"),
            public_ip: instance.optional("ipAddress"),
            primary_interface_id: primary.and_then(|interface| interface.optional("networkInterfaceId")),
        }
    }

    /// `us-east-1a` is in `us-east-1`, and `us-west-2-lax-1a` in `us-west-2-lax-1`.
    pub fn border_group(&self) -> &str {
        self.zone.trim_end_matches(char::is_alphabetic)
    }
}
