//! EC2's actions on Elastic IPs.

use super::{Request, Xml};
use crate::aws::world::{Outcome, Refusal, World};
use crate::aws::{Instance, State};

fn interface_id(instance_id: &str, device: u8) -> String {
    instance_id.replacen("i-0", &format!("eni-{device}"), 1)
}

/// Two, as under the VPC network plugin. EC2 lists them in no particular order.
pub(super) fn interfaces(instance: &Instance) -> [Xml; 2] {
    [1, 0].map(|device| {
        Xml::new()
            .text("networkInterfaceId", interface_id(instance.id(), device))
            .child("attachment", Xml::new().text("deviceIndex", device))
    })
}

pub(super) fn describe(world: &World) -> Xml {
    let addresses = world.elastic_ips.iter().map(|address| {
        Xml::new()
            .text("publicIp", address.ip)
            .text("allocationId", address.allocation_id())
            .text("domain", "vpc")
            .optional("instanceId", address.instance_id.as_ref())
            .optional("networkInterfaceId", address.instance_id.as_ref().map(|id| interface_id(id, 0)))
            .text("networkBorderGroup", &world.region)
            .items("tagSet", address.tags.iter().map(|(key, value)| Xml::new().text("key", key).text("value", value)))
    });
    Xml::new().items("addressesSet", addresses)
}

pub(super) fn associate(world: &mut World, request: &Request) -> Outcome<Xml> {
    if request.get("InstanceId").is_some() {
        return Err(Refusal::new("InvalidInstanceID", "The instance has several interfaces: name one of them."));
    }
    let (allocation, interface): (String, String) =
        (request.required("AllocationId")?, request.required("NetworkInterfaceId")?);
    let host = world.instances.values().find(|instance| interface_id(instance.id(), 0) == interface);
    let host = host.ok_or_else(|| Refusal::new("InvalidNetworkInterfaceID.NotFound", "No such primary interface."))?;
    if host.state != State::Running {
        return Err(Refusal::new("IncorrectInstanceState", "The instance is not running."));
    }
    let host = Some(host.id().to_owned());
    let address = world.elastic_ips.iter().find(|address| address.allocation_id() == allocation);
    let address = address.ok_or_else(|| Refusal::new("InvalidAllocationID.NotFound", "No such allocation."))?;
    if address.instance_id.is_some() && request.get("AllowReassociation") == Some("false") {
        return Err(Refusal::new("Resource.AlreadyAssociated", "The address is associated already."));
    }
    for address in &mut world.elastic_ips {
        if address.allocation_id() == allocation {
            address.instance_id.clone_from(&host);
        } else if address.instance_id == host {
            address.instance_id = None;
        }
    }
    Ok(Xml::new().text("return", true).text("associationId", allocation.replacen("eipalloc", "eipassoc", 1)))
}
