//! Resources as the API shows them, with every field that its description requires.

use serde_json::{Value, json};

use super::NETWORK;
use super::project::{Change, Project};

const CREATED: &str = "2024-01-01T00:00:00Z";

pub(super) fn floating_ip(project: &Project, id: i64) -> Option<Value> {
    let (address, server) = project.floating_ips.get(&id)?;
    Some(json!({
        "id": id,
        "name": format!("address-{id}"),
        "description": null,
        "ip": address.network(),
        "type": if address.ip.is_ipv6() { "ipv6" } else { "ipv4" },
        "server": server,
        "dns_ptr": [],
        "home_location": location(address.network_zone),
        "blocked": false,
        "protection": {"delete": false},
        "labels": address.labels,
        "created": CREATED,
    }))
}

pub(super) fn server(project: &Project, id: i64) -> Option<Value> {
    let server = project.servers.get(&id)?;
    let held = project.floating_ips.iter().filter(|(_, (_, holder))| *holder == Some(id)).map(|(id, _)| id);
    let public_net = json!({
        "ipv4": server.ipv4.map(|ip| json!({"id": id, "ip": ip, "blocked": false, "dns_ptr": "server.example.com"})),
        "ipv6": server.ipv6.map(|ip| json!({"id": id, "ip": format!("{ip}/64"), "blocked": false, "dns_ptr": []})),
        "floating_ips": held.collect::<Vec<_>>(),
        "firewalls": [],
    });
    let private_net = server.private_ip.map(
        |ip| json!({"network": NETWORK, "ip": ip, "alias_ips": server.alias_ips, "mac_address": "86:00:00:00:00:01"}),
    );
    let datacenter = json!({
        "id": 1,
        "name": "lab1-dc1",
        "description": "The lab",
        "location": location(server.network_zone),
        "server_types": {"supported": [1], "available": [1], "available_for_migration": [1]},
    });
    Some(json!({
        "id": id,
        "name": server.name,
        "status": server.status,
        "created": CREATED,
        "public_net": public_net,
        "private_net": private_net.as_slice(),
        "server_type": server_type(),
        "location": location(server.network_zone),
        "datacenter": datacenter,
        "image": null,
        "iso": null,
        "rescue_enabled": false,
        "locked": project.is_locked(id),
        "backup_window": null,
        "outgoing_traffic": null,
        "ingoing_traffic": null,
        "included_traffic": null,
        "protection": {"delete": false, "rebuild": false},
        "labels": {},
        "volumes": [],
        "primary_disk_size": 40,
    }))
}

pub(super) fn network(project: &Project) -> Value {
    let attached = project.servers.iter().filter(|(_, server)| server.private_ip.is_some()).map(|(id, _)| id);
    json!({
        "id": NETWORK,
        "name": "private",
        "ip_range": "10.0.0.0/8",
        "subnets": [{"type": "cloud", "ip_range": "10.0.0.0/8", "network_zone": "eu-central", "gateway": "10.0.0.1"}],
        "routes": [],
        "servers": attached.collect::<Vec<_>>(),
        "load_balancers": [],
        "protection": {"delete": false},
        "labels": {},
        "created": CREATED,
        "expose_routes_to_vswitch": false,
    })
}

pub(super) fn action(project: &Project, id: i64) -> Option<Value> {
    let action = project.actions.get(&id)?;
    let (status, error) = match &action.ended {
        None => ("running", None),
        Some((_, None)) => ("success", None),
        Some((_, Some(message))) => ("error", Some(json!({"code": "action_failed", "message": message}))),
    };
    let (command, resource) = match action.change {
        Change::Assign(floating_ip) => ("assign_floating_ip", json!({"id": floating_ip, "type": "floating_ip"})),
        Change::SetAliases(_) => ("change_alias_ips", json!({"id": NETWORK, "type": "network"})),
    };
    Some(json!({
        "id": id,
        "command": command,
        "status": status,
        "progress": if action.ended.is_some() { 100 } else { 0 },
        "started": format!("{:.0}", action.started),
        "finished": action.ended.as_ref().map(|(at, _)| format!("{at:.0}")),
        "resources": [{"id": action.server, "type": "server"}, resource],
        "error": error,
    }))
}

fn location(network_zone: &str) -> Value {
    json!({
        "id": 1,
        "name": "lab1",
        "description": "The lab",
        "country": "DE",
        "city": "Lab",
        "latitude": 50.5,
        "longitude": 12.5,
        "network_zone": network_zone,
    })
}

fn server_type() -> Value {
    json!({
        "id": 1,
        "name": "small",
        "description": "Small",
        "cores": 2,
        "memory": 4.0,
        "disk": 40,
        "deprecated": false,
        "prices": [],
        "locations": [],
        "storage_type": "local",
        "cpu_type": "shared",
        "architecture": "x86",
    })
}
