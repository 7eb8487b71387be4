//! Where addresses go, and when they stay.

use stanchion_control::selector;
use stanchion_fip::picture::{Node, Power};
use stanchion_fip::reason::Reason;
use stanchion_fip::record::Health;

use crate::simulation::{Simulation, seconds, server_id};

#[test]
fn new_placements_are_spread_and_avoid_the_leader() {
    assert_eq!(Simulation::new("a b c", "- - - - - -").settled(), "a b c a b c");
    assert_eq!(Simulation::new("a b c", "- -").led_from("a").settled(), "b c");
    assert_eq!(Simulation::new("a b c", "a - -").settled(), "a b c");
}

#[test]
fn nothing_moves_for_balance_a_new_node_a_taint_or_the_controllers_own_rollout() {
    let sim = Simulation::new("a b", "a a a").led_from("a");
    sim.run_scenario(async || {
        sim.add_node("c");
        sim.edit("a").is_tainted = true;
        seconds(90).await;
        sim.run_pods_on("b c");
        seconds(90).await;
    });
    assert_eq!(sim.assignments(), [""; 0]);
}

#[test]
fn each_kind_of_unfit_node_is_passed_over_and_named() {
    let mut sim = Simulation::new("a b c d e f g h", "-");
    sim.config.node_selector = selector::parse("!gpu").unwrap();
    sim.edit("a").is_ready = false;
    sim.edit("b").is_leaving = true;
    sim.edit("c").is_tainted = true;
    sim.edit("d").labels.insert("gpu".into(), "yes".into());
    sim.server("e").zone = Some("us".into());
    sim.server("f").power = Power::Off;
    sim.server("g").takes_ipv4 = false;
    sim.state().cloud.servers.pop();
    sim.run_scenario(async || {
        assert_eq!(
            sim.first().waiting.unwrap(),
            "no other node can take it: 1 without a server, 1 not selected, 1 tainted NoSchedule, 1 in another network \
             zone, 1 without a primary IP of its family, 1 leaving, 1 not Ready, 1 with a server that is not running"
        );
        assert_eq!(sim.state().record.skipped.keys().collect::<Vec<_>>(), ["h"]);
        sim.add_node("i");
        seconds(10).await;
    });
    assert_eq!(sim.assignments(), ["1 to i"]);
}

#[test]
fn the_nodes_with_our_pod_are_the_candidates_even_if_tainted() {
    let sim = Simulation::new("a b master", "- - -");
    sim.edit("master").is_tainted = true;
    sim.run_pods_on("b master");
    assert_eq!(sim.settled(), "b master b");
}

#[test]
fn an_address_follows_the_pods_of_another_program() {
    let sim = Simulation::new("a b c", "a");
    sim.state().pod_nodes.are_followed = true;
    sim.run_pods_on("a c");
    sim.run_scenario(async || {
        sim.run_pods_on("");
        seconds(5).await;
        assert_eq!(sim.holders(), "a");
        sim.run_pods_on("c");
        seconds(5).await;
    });
    assert_eq!((sim.holders(), sim.first().last_move.unwrap().reason), ("c".into(), Reason::PodGone));
}

#[test]
fn a_node_that_is_not_ready_loses_its_address_although_its_pod_still_runs() {
    let sim = Simulation::new("a b", "a");
    sim.run_pods_on("a b");
    sim.silence("a b");
    sim.run_scenario(async || {
        sim.edit("a").is_ready = false;
        seconds(2).await;
    });
    assert_eq!((sim.holders(), sim.first().last_move.unwrap().reason), ("b".into(), Reason::NodeNotReady));
}

#[test]
fn an_address_leaves_and_avoids_a_node_that_kubernetes_says_cannot_carry_traffic() {
    let cases: [(fn(&mut Node), _); 3] = [
        (|node| node.is_network_unavailable = true, Reason::NetworkUnavailable),
        (|node| node.is_out_of_service = true, Reason::NodeOutOfService),
        (|node| node.is_excluded = true, Reason::NodeExcluded),
    ];
    for (change, reason) in cases {
        let sim = Simulation::new("a b c", "a");
        sim.run_pods_on("a b c");
        sim.run_scenario(async || {
            change(&mut sim.edit("a"));
            change(&mut sim.edit("b"));
            seconds(2).await;
        });
        assert_eq!((sim.assignments(), sim.first().last_move.unwrap().reason), (vec!["1 to c".into()], reason));
    }
}

#[test]
fn addresses_that_are_meant_for_the_control_plane_fail_over_in_spite_of_its_exclusion_label() {
    let sim = Simulation::new("a b worker", "a");
    sim.run_pods_on("a b");
    sim.edit("a").is_excluded = true;
    sim.edit("b").is_excluded = true;
    sim.run_scenario(async || {
        assert_eq!(sim.first().health, Health::Healthy);
        sim.silence("a");
        seconds(3).await;
        assert_eq!(sim.holders(), "b");
        sim.silence("");
        seconds(60).await;
        sim.edit("b").is_leaving = true;
        seconds(3).await;
    });
    assert_eq!(sim.assignments(), ["1 to b", "1 to a"]);
}

#[test]
fn an_address_follows_only_the_ready_pods_of_another_program() {
    let sim = Simulation::new("a b c d", "b");
    sim.state().pod_nodes.are_followed = true;
    sim.run_pods_on("b c d");
    sim.run_scenario(async || {
        sim.ready_pods_on("");
        seconds(5).await;
        assert_eq!(sim.holders(), "b", "with no ready pod anywhere, a move gains nothing");
        sim.ready_pods_on("d");
        seconds(5).await;
    });
    assert_eq!(sim.assignments(), ["1 to d"]);
}

#[test]
fn a_node_whose_replica_is_not_ready_is_the_last_choice() {
    for (ready, holders) in [("a c", "c"), ("a", "b")] {
        let sim = Simulation::new("a b c", "a");
        sim.run_pods_on("a b c");
        sim.ready_pods_on(ready);
        sim.edit("a").is_leaving = true;
        assert_eq!(sim.settled(), holders);
    }
}

#[test]
fn with_no_eligible_node_the_address_stays() {
    let sim = Simulation::new("a b", "a");
    sim.edit("a").is_ready = false;
    sim.edit("b").is_leaving = true;
    assert_eq!(sim.settled(), "a");
    assert_eq!(sim.first().health, Health::ShouldMove(Reason::NodeNotReady));
}

#[test]
fn an_address_leaves_a_server_that_is_off_unselected_or_no_node() {
    let mut sim = Simulation::new("a b c d", "a b c");
    sim.config.node_selector = selector::parse("!gpu").unwrap();
    sim.server("a").power = Power::Off;
    sim.silence("a");
    sim.edit("b").labels.insert("gpu".into(), "yes".into());
    sim.state().nodes.remove(2);
    assert_eq!(sim.settled(), "d d d");
    let reasons: Vec<_> = sim.state().record.addresses.iter().map(|it| it.last_move.clone().unwrap().reason).collect();
    assert_eq!(reasons, [Reason::ServerOff, Reason::NodeNotSelected, Reason::NotInCluster]);
}

#[test]
fn a_server_that_is_migrating_or_missing_from_the_listing_keeps_its_address() {
    let sim = Simulation::new("a b", "a unlisted");
    sim.server("a").power = Power::Unsettled;
    assert_eq!(sim.settled(), "a unlisted");
}

#[test]
fn nodes_are_matched_by_provider_id_then_address_then_name() {
    let server_chosen = |provider_id: Option<&str>, addresses: &[&str]| {
        let sim = Simulation::new("a b c", "-");
        sim.server("b").networks.push("2001:db8:b::/64".parse().unwrap());
        sim.state().nodes.truncate(1);
        sim.edit("a").provider_id = provider_id.map(str::to_owned);
        sim.edit("a").addresses = addresses.iter().map(|ip| ip.parse().unwrap()).collect();
        sim.settled()
    };
    assert_eq!(server_chosen(Some("hcloud://c"), &["10.0.0.2"]), "c");
    assert_eq!(server_chosen(Some("aws:///us-east-1a/c"), &["10.0.0.2"]), "c");
    assert_eq!(server_chosen(Some("k3s://a"), &["172.16.0.9", "10.0.0.2"]), "b");
    assert_eq!(server_chosen(None, &["2001:db8:b::1"]), "b");
    assert_eq!(server_chosen(None, &["172.16.0.9"]), "a", "an overlay's address");
    assert_eq!(server_chosen(None, &[]), "a");
    for id in ["hcloud://deleted", "hrobot://1", "hcloud://bm-1"] {
        assert_eq!(server_chosen(Some(id), &["10.0.0.1"]), "-", "{id}");
    }
}

#[test]
fn at_aws_no_address_displaces_another() {
    let sim = Simulation::new("a b c", "a - -");
    sim.state().cloud.is_one_per_server = true;
    sim.server("b").occupied = true;
    assert_eq!(sim.settled(), "a c -");
}

#[test]
fn a_move_by_hand_is_noticed_and_respected() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.state().cloud.addresses[0].server = Some(server_id("b"));
        seconds(61).await;
    });
    assert_eq!((sim.assignments().len(), sim.holds()), (0, "b:1".into()));
    assert_eq!(sim.first().last_move.unwrap().reason, Reason::MovedByOthers);
}
