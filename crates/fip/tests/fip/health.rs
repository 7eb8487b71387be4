//! `Healthy` means that something shows the address to be answered.

use stanchion_fip::picture::AddressKind;
use stanchion_fip::record::Health;

use crate::services::ip;
use crate::simulation::{Simulation, seconds};

fn health(sim: &Simulation) -> Health {
    sim.settled();
    sim.first().health
}

/// The address is on `a`, the leader is on `b`, and neither accepts it.
fn not_set_up() -> Simulation {
    let mut sim = Simulation::new("a b", "a").led_from("b");
    sim.config.configures_interface = false;
    sim.accept_on("");
    sim
}

#[test]
fn an_address_on_nodes_that_nobody_has_set_up_is_not_healthy() {
    let sim = not_set_up();
    assert_eq!(health(&sim), Health::Unconfirmed);
    assert!(sim.first().detail.unwrap().contains("no Service, no configured interface and no port that answers"));
    assert_eq!(health(&not_set_up().serving(&[1])), Health::Unused);
}

#[test]
fn an_answer_from_the_holder_counts_until_it_stops() {
    let sim = not_set_up();
    sim.accept_on("a");
    sim.run_scenario(async || {
        assert_eq!(sim.first().health, Health::Healthy);
        sim.accept_on("");
        seconds(3).await;
    });
    assert_eq!((sim.first().health, sim.assignments().len()), (Health::Unanswered, 0));
}

#[test]
fn an_answer_from_the_leaders_own_node_is_no_evidence() {
    let mut sim = not_set_up();
    sim.accept_on("b");
    assert_eq!(health(&sim), Health::Unconfirmed);
    sim.config.probe_port = Some(80);
    assert_eq!(health(&sim), Health::Healthy, "the holder answers at the port that the user named");
}

#[test]
fn a_configured_interface_counts_on_a_node_with_a_ready_replica() {
    let mut sim = not_set_up();
    sim.config.configures_interface = true;
    sim.run_pods_on("a b");
    assert_eq!(health(&sim), Health::Healthy);
    sim.ready_pods_on("b");
    assert_eq!(health(&sim), Health::Unconfirmed);
}

#[test]
fn another_controllers_service_counts_and_an_elastic_ip_needs_nothing() {
    let sim = not_set_up();
    let mut service = sim.add_service("web");
    (service.has_class, service.external_ips) = (false, vec![ip(1)]);
    drop(service);
    assert_eq!(health(&sim), Health::Unconfirmed, "its node port is known, and does not answer");
    sim.accept_on("a");
    assert_eq!(health(&sim), Health::Healthy);
    let sim = not_set_up();
    sim.state().cloud.addresses[0].kind = AddressKind::Elastic;
    assert_eq!(health(&sim), Health::Healthy);
}

#[test]
fn a_service_without_endpoints_does_not_answer() {
    let sim = Simulation::new("a b", "a").serving(&[1]);
    sim.add_service("web");
    sim.place("web", "b?");
    assert_eq!(health(&sim), Health::Unanswered);
    assert_eq!(sim.first().detail.unwrap(), "the Service default/web has no ready endpoint");
}

#[test]
fn anybodys_external_ip_is_no_evidence_and_does_not_stop_the_probe() {
    let sim = not_set_up();
    let mut service = sim.add_service("web");
    (service.has_class, service.external_ips, service.node_port) = (false, vec![ip(1)], None);
    drop(service);
    assert_eq!(health(&sim), Health::Unconfirmed);
    sim.accept_on("a");
    assert_eq!(health(&sim), Health::Healthy);
}

#[test]
fn a_node_port_that_cannot_be_probed_is_no_evidence() {
    let (mut sim, host) = (Simulation::new("a b", "a"), "2001:db8::1".parse().unwrap());
    sim.config.service_addresses = vec![host];
    sim.state().cloud.addresses[0].network = "2001:db8::/64".parse().unwrap();
    sim.state().cloud.addresses[0].hosts = vec![host];
    sim.add_service("web").families = vec![stanchion_fip::service::Family::V6];
    assert_eq!(health(&sim), Health::Unconfirmed);
    assert!(sim.first().detail.unwrap().contains("lists no IPv6 address"));
}
