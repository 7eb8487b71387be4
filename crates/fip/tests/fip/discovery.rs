//! With no address listed or selected, only those that are unassigned or on a node are ours.

use stanchion_fault_injection::sweep;
use stanchion_fip::picture::Power;
use stanchion_fip::reason::Reason;
use stanchion_fip::record::Health;

use crate::simulation::{AFTER_ONE_FAULT, Simulation, seconds, server_id};

#[test]
fn an_address_on_a_server_outside_the_cluster_stays_there_in_any_state() {
    for power in [Power::Running, Power::Unsettled, Power::Off] {
        let sim = Simulation::new("a b", "mail - a").discovering_beside("mail");
        sim.server("mail").power = power;
        sim.run_scenario(async || seconds(600).await);
        assert_eq!((sim.holders(), sim.holds()), ("mail b a".into(), "a:3 b:2".into()), "{power:?}");
        // Replicas put the record's addresses on their interfaces, which would cut the nodes off from that server.
        let record = sim.state().record.clone();
        assert_eq!((record.status_of("203.0.113.1"), record.problems.len()), (None, 0));
        assert_eq!(record.foreign, [("203.0.113.1".into(), "mail".into())].into());
    }
}

#[test]
fn a_listed_address_is_taken_from_such_a_server() {
    let sim = Simulation::new("a b", "mail").discovering_beside("mail");
    sim.state().cloud.is_discovered = false;
    assert_eq!((sim.settled(), sim.first().last_move.unwrap().reason), ("a".into(), Reason::NotInCluster));
}

#[test]
fn a_cluster_with_only_foreign_addresses_says_what_to_do() {
    let sim = Simulation::new("a b", "mail").discovering_beside("mail");
    assert_eq!(sim.settled(), "mail");
    assert!(sim.state().record.problems[0].ends_with("list this cluster's in hcloud_floating_ips"));
}

#[test]
fn an_address_that_was_given_away_since_the_last_listing_is_not_taken_back_by_a_failover() {
    let sim = Simulation::new("a b c", "a").discovering_beside("mail");
    sim.run_scenario(async || {
        sim.state().cloud.addresses[0].server = Some(server_id("mail"));
        sim.silence("a");
        seconds(20).await;
        assert_eq!((sim.holders(), sim.holds(), sim.labels()), ("mail".into(), String::new(), String::new()));
        seconds(600).await;
    });
    assert_eq!(sim.assignments(), [""; 0]);
}

#[test]
fn the_address_of_a_deleted_node_moves_only_once_its_server_is_off() {
    let sim = Simulation::new("a b", "a").discovering_beside("");
    sim.run_scenario(async || {
        sim.state().nodes.remove(0);
        seconds(600).await;
    });
    assert_eq!((sim.holders(), sim.first().health), ("a".into(), Health::ShouldMove(Reason::NotInCluster)));
    assert!(sim.first().waiting.unwrap().starts_with("the server of the former node a still runs"));
    sim.server("a").power = Power::Off;
    assert_eq!(sim.settled(), "b", "a new leader knows from the record that the address is ours");
}

#[test]
fn no_crash_or_lost_reply_makes_the_leader_take_a_foreign_address() {
    let runs = sweep(async |injector| {
        let mut sim = Simulation::new("a b c d", "mail a b -").discovering_beside("mail db");
        sim.injector = injector;
        sim.lead(async || {
            seconds(AFTER_ONE_FAULT).await;
            sim.edit("a").is_leaving = true;
            seconds(AFTER_ONE_FAULT).await;
            sim.state().cloud.addresses[2].server = Some(server_id("db"));
            sim.silence("b");
            seconds(AFTER_ONE_FAULT).await;
        })
        .await;
        assert!(["mail d db c", "mail c db d"].contains(&sim.holders().as_str()), "{}", sim.holders());
    });
    assert!(runs > 30, "{runs}");
}
