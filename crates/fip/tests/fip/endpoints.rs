//! An address goes where its Services can be served.

use stanchion_fip::reason::Reason;
use stanchion_fip::record::Health;

use crate::services::ports;
use crate::simulation::{Simulation, seconds};

/// The address is on `a`, and belongs to `web`, whose policy is `Local`.
fn local(nodes: &str, endpoints: &str) -> Simulation {
    let sim = Simulation::new(nodes, "a").serving(&[1]);
    sim.add_service("web").is_local = true;
    sim.place("web", endpoints);
    sim
}

#[test]
fn it_leaves_as_soon_as_the_last_local_endpoint_begins_to_terminate() {
    let sim = local("a b c", "a a");
    sim.run_scenario(async || {
        sim.place("web", "a a! c");
        seconds(10).await;
        assert_eq!((sim.holders(), sim.first().health), ("a".into(), Health::Healthy));
        sim.place("web", "a! b? c");
        seconds(1).await;
        assert_eq!(sim.holders(), "c");
        seconds(60).await;
    });
    assert_eq!((sim.assignments().len(), sim.first().last_move.unwrap().reason), (1, Reason::EndpointGone));
}

#[test]
fn it_follows_an_endpoint_to_a_tainted_node_without_a_replica_but_not_past_the_selector() {
    let mut sim = local("a b c", "c");
    sim.run_pods_on("a b");
    sim.edit("c").is_tainted = true;
    assert_eq!(sim.settled(), "c");
    sim.config.node_selector = stanchion_control::selector::parse("!private").unwrap();
    sim.edit("b").labels.insert("private".into(), String::new());
    sim.place("web", "b");
    assert_eq!((sim.settled(), sim.first().health), ("c".into(), Health::ShouldMove(Reason::EndpointGone)));
}

#[test]
fn a_failover_prefers_a_node_with_an_endpoint_and_does_not_return_to_the_dead_ones() {
    for (endpoints, holder) in [("a c", "c"), ("a", "b")] {
        let sim = local("a b c", endpoints);
        sim.run_scenario(async || {
            sim.silence("a");
            seconds(60).await;
        });
        assert_eq!(sim.assignments(), [format!("1 to {holder}")]);
    }
}

#[test]
fn a_drain_waits_for_an_endpoint_that_is_starting_elsewhere() {
    let sim = local("a b c", "a c?");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(30).await;
        assert_eq!((sim.holders(), sim.holds()), ("a".into(), "a:1".into()));
        sim.place("web", "a c");
        seconds(3).await;
    });
    assert_eq!((sim.holders(), sim.holds()), ("c".into(), "c:1".into()));
}

#[test]
fn the_only_endpoint_keeps_the_address_and_the_drain_may_begin_to_move_it() {
    let sim = local("a b c", "a");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(5).await;
        assert_eq!((sim.holders(), sim.holds()), ("a".into(), String::new()));
        sim.place("web", "a c?");
        seconds(1).await;
        assert_eq!(sim.holds(), "a:1", "a roll must not evict the old pod before the address has left");
        sim.place("web", "a! c?");
        seconds(5).await;
        assert_eq!(sim.holders(), "a");
        sim.place("web", "a! c");
        seconds(3).await;
    });
    assert_eq!((sim.assignments(), sim.holds()), (vec!["1 to c".into()], "c:1".into()));
}

#[test]
fn services_that_share_it_get_a_node_that_serves_both_and_no_flapping_where_none_does() {
    let sim = local("a b c", "a b");
    sim.service("web").shares_with = "*".into();
    let mut dns = sim.add_service("dns");
    (dns.shares_with, dns.ports, dns.is_local) = ("*".into(), ports(&[53]), true);
    drop(dns);
    sim.place("dns", "b c");
    sim.run_scenario(async || {
        assert_eq!(sim.holders(), "b");
        sim.place("dns", "c");
        seconds(120).await;
    });
    assert_eq!(sim.assignments().len(), 1);
    assert_eq!(sim.first().waiting.unwrap(), "no other node can take it: 2 without a ready endpoint of its Service");
}

#[test]
fn with_the_policy_cluster_a_drain_waits_for_a_node_whose_kube_proxy_answers() {
    let sim = local("a b", "a");
    sim.service("web").is_local = false;
    sim.accept_on("a");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(30).await;
        assert_eq!((sim.holders(), sim.holds()), ("a".into(), "a:1".into()));
        sim.accept_on("a b");
        seconds(2).await;
    });
    assert_eq!(sim.holders(), "b");
}

#[test]
fn a_node_port_that_keeps_failing_moves_it_only_if_another_answers() {
    let sim = local("a b c", "a b c");
    sim.run_scenario(async || {
        sim.accept_on("");
        seconds(60).await;
        assert_eq!((sim.holders(), sim.first().health), ("a".into(), Health::Unanswered));
        sim.accept_on("c");
        seconds(15).await;
    });
    assert_eq!((sim.holders(), sim.first().health), ("c".into(), Health::Healthy));
    assert_eq!(sim.first().last_move.unwrap().reason, Reason::NodePortFailed);
}

#[test]
fn a_firewall_on_the_node_ports_draws_nothing_to_the_leader_and_blocks_no_drain() {
    let sim = local("a b c", "a b c").led_from("c");
    sim.accept_on("c");
    sim.run_scenario(async || {
        seconds(120).await;
        assert_eq!((sim.holders(), sim.first().health), ("a".into(), Health::Unconfirmed));
        for node in ["a", "c"] {
            sim.edit(node).is_leaving = true;
            seconds(5).await;
        }
    });
    assert_eq!(sim.holders(), "b");
}

#[test]
fn endpoints_that_never_settle_cannot_spend_the_quota() {
    let sim = local("a b", "a");
    sim.run_scenario(async || {
        for second in 0..600 {
            sim.place("web", if sim.holders() == "a" { "b" } else { "a" });
            seconds(1).await;
            assert!(second >= 20 || sim.assignments().len() > second, "a rollout's moves are not delayed");
        }
    });
    assert!((35..=41).contains(&sim.assignments().len()), "{}", sim.assignments().len());
}

#[test]
fn it_avoids_excluded_nodes_even_if_only_they_run_the_controller() {
    let sim = local("a b c", "a b c");
    sim.run_pods_on("a b");
    for node in ["a", "b"] {
        sim.edit(node).is_excluded = true;
    }
    assert_eq!(sim.settled(), "c");
}

#[test]
fn a_drain_does_not_wait_for_ever_for_an_endpoint_that_never_becomes_ready() {
    let sim = local("a b c", "a c?");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(290).await;
        assert_eq!(sim.holds(), "a:1");
        seconds(20).await;
    });
    assert_eq!((sim.holders(), sim.holds()), ("a".into(), String::new()));
}

#[test]
fn a_network_with_other_hosts_on_the_interface_stays_with_the_replicas() {
    let sim = local("a b c", "c");
    sim.run_pods_on("a b");
    sim.state().cloud.addresses[0].network = "203.0.113.0/24".parse().unwrap();
    sim.state().cloud.addresses[0].hosts.push(crate::services::ip(2));
    assert_eq!(sim.settled(), "a");
    sim.state().cloud.addresses[0].hosts.pop();
    assert_eq!(sim.settled(), "c");
}
