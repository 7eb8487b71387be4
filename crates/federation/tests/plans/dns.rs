//! Which clusters get traffic.

use stanchion_federation::api::Key;
use stanchion_federation::api::cluster::Topology;
use stanchion_federation::api::dns::{Address, ClusterDns, LoadBalancer, ServiceSpec};
use stanchion_federation::plan::dns::{ClusterAddresses, Resolved, Serving, entries, service_endpoints};

fn at(ip: &str) -> LoadBalancer {
    LoadBalancer { ingress: vec![Address { ip: ip.into(), ..Address::default() }] }
}

/// Two clusters that both had the address `old`. Each is `up`, `empty`, `down` or `unknown`, and may `drain`.
fn traffic(states: [&str; 2]) -> String {
    let (names, topology) = (["a", "b"], Topology::default());
    let offer = |(cluster, state): (&'static str, &str)| ClusterAddresses {
        cluster,
        topology: &topology,
        is_draining: state.ends_with("drain"),
        serving: match state.split(' ').next().unwrap() {
            "up" => Serving::At(at("new")),
            "empty" => Serving::At(LoadBalancer::default()),
            "down" => Serving::Down,
            _ => Serving::Unknown,
        },
    };
    let stored =
        names.map(|name| ClusterDns { cluster: name.into(), load_balancer: at("old"), ..ClusterDns::default() });
    let entries = entries(&names.into_iter().zip(states).map(offer).collect::<Vec<_>>(), &stored);
    entries
        .iter()
        .map(|entry| entry.load_balancer.ingress.first().map_or("-", |address| &address.ip))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn traffic_leaves_a_cluster_only_if_it_has_somewhere_to_go() {
    assert_eq!(traffic(["up", "down"]), "new -");
    assert_eq!(traffic(["up", "unknown"]), "new old");
    assert_eq!(traffic(["empty", "down"]), "- old");
    assert_eq!(traffic(["down", "down"]), "old old");
    assert_eq!(traffic(["up drain", "up"]), "- new");
    assert_eq!(traffic(["up drain", "unknown"]), "- old");
    assert_eq!(traffic(["up drain", "empty"]), "new -");
    assert_eq!(traffic(["up drain", "down"]), "new -");
}

#[test]
fn an_external_name_replaces_the_services_and_addresses_beat_an_alias() {
    let topology = Topology { zones: vec!["z".into()], region: "r".into() };
    let entries = [LoadBalancer::default(), at("192.0.2.1")].map(|load_balancer| ClusterDns {
        load_balancer,
        topology: topology.clone(),
        ..ClusterDns::default()
    });
    let spec = ServiceSpec { domain_ref: "d".into(), external_name: "shop".into(), ..ServiceSpec::default() };
    let records = service_endpoints(&Key::new("ns", "web"), &spec, "test", &entries, &Resolved::new());
    let names: Vec<_> = records.iter().map(|record| format!("{} {}", record.record_type, record.dns_name)).collect();
    assert_eq!(names, ["A shop.ns.d.svc.r.test", "A shop.ns.d.svc.test", "A shop.ns.d.svc.z.r.test"]);
    assert!(records.iter().all(|record| record.labels["serviceName"] == "web"));
}
