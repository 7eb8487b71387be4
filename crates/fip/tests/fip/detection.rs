//! What probes may and may not cause.

use stanchion_fip::picture::Power;
use stanchion_fip::reason::Reason;
use stanchion_fip::record::Health;

use crate::simulation::{Simulation, seconds};

#[test]
fn a_silent_holder_loses_its_address_within_seconds_and_does_not_get_it_back() {
    let sim = Simulation::new("a b c", "a").led_from("c");
    sim.run_scenario(async || {
        assert_eq!(sim.first().health, Health::Healthy);
        sim.silence("a");
        seconds(3).await;
        assert_eq!(sim.holders(), "b");
        sim.silence("");
        seconds(600).await;
    });
    let last = sim.first().last_move.unwrap();
    assert_eq!((sim.assignments().len(), last.reason, last.from.as_deref()), (1, Reason::ProbeFailed, Some("a")));
}

#[test]
fn a_kubelet_that_restarts_keeps_its_address_until_the_machine_falls_silent() {
    let sim = Simulation::new("a b c", "a");
    sim.run_scenario(async || {
        sim.refuse("a");
        // Not even a listing that calls its server off outweighs the machine's own answer.
        sim.server("a").power = Power::Off;
        seconds(120).await;
        assert_eq!((sim.assignments().len(), sim.first().health), (0, Health::Healthy));
        sim.refuse("");
        sim.silence("a");
        seconds(3).await;
    });
    assert_eq!(sim.holders(), "b");
}

#[test]
fn a_refused_connection_makes_a_node_neither_healthy_nor_a_place_to_fail_over_to() {
    let sim = Simulation::new("a b c d", "a d");
    sim.refuse("d");
    sim.run_scenario(async || {
        sim.refuse("b d");
        sim.silence("a");
        seconds(5).await;
    });
    assert_eq!((sim.holders(), sim.state().record.addresses[1].health), ("c d".into(), Health::Unprobed));
}

#[test]
fn two_lost_probes_in_a_row_move_nothing_however_often() {
    let sim = Simulation::new("a b c", "a");
    sim.run_scenario(async || {
        for nodes in ["a", ""].repeat(50) {
            sim.silence(nodes);
            seconds(1).await;
        }
    });
    assert_eq!(sim.assignments(), [""; 0]);
}

#[test]
fn a_cut_off_leader_moves_nothing_not_even_to_its_own_node_or_as_the_network_returns() {
    let sim = Simulation::new("a b c d", "a b").led_from("d");
    sim.run_scenario(async || {
        sim.silence("a b c");
        seconds(120).await;
        assert!(sim.first().waiting.unwrap().contains("its own side"));
        sim.silence("a b");
        seconds(1).await;
        sim.silence("");
        seconds(60).await;
    });
    assert_eq!(sim.assignments(), [""; 0]);
}

#[test]
fn a_firewalled_port_moves_nothing_and_draws_nothing_to_the_leader() {
    let sim = Simulation::new("a b c", "a -").led_from("c");
    sim.silence("a b");
    sim.run_scenario(async || seconds(120).await);
    assert_eq!((sim.assignments(), sim.first().health), (vec!["2 to b".into()], Health::Unprobed));
}

#[test]
fn a_failover_goes_only_to_a_node_that_passes() {
    let sim = Simulation::new("a b c d", "a");
    sim.silence("b");
    sim.run_scenario(async || {
        sim.silence("a b c");
        seconds(5).await;
    });
    assert_eq!(sim.assignments(), ["1 to d"]);
}

#[test]
fn a_node_that_may_hold_no_address_still_vouches_for_the_leaders_network() {
    for (silent, holder) in [("a", "b"), ("a master", "a")] {
        let sim = Simulation::new("a b master", "a").led_from("b");
        sim.edit("master").is_tainted = true;
        sim.run_scenario(async || {
            sim.silence(silent);
            seconds(5).await;
        });
        assert_eq!(sim.holders(), holder);
    }
}

#[test]
fn in_a_cluster_of_two_the_leaders_node_takes_over() {
    let sim = Simulation::new("a b", "a").led_from("b");
    sim.run_scenario(async || {
        sim.silence("a");
        seconds(3).await;
    });
    assert_eq!(sim.holders(), "b");
}

#[test]
fn failovers_are_delayed_when_each_node_fails_once_it_gets_the_address() {
    let sim = Simulation::new("a b c d e f", "a");
    sim.run_scenario(async || {
        for _ in 0..600 {
            sim.silence(&sim.holders());
            seconds(1).await;
        }
        // Two at once, and then after 30, 60, 120 and 240 seconds.
        assert_eq!(sim.assignments().len(), 6);
        assert!(sim.first().waiting.unwrap().ends_with("is delayed by 4m"), "{:?}", sim.first());
        sim.edit(&sim.holders()).is_ready = false;
        seconds(2).await;
        assert_eq!(sim.assignments().len(), 7, "Kubernetes' verdict is not damped");
    });
}

#[test]
fn a_node_that_was_just_down_must_prove_itself() {
    let sim = Simulation::new("a b", "a").led_from("a");
    sim.run_scenario(async || {
        sim.silence("b");
        seconds(5).await;
        sim.silence("a");
        seconds(20).await;
        assert_eq!(sim.holders(), "a");
        seconds(15).await;
        assert_eq!(sim.holders(), "b");
    });
}

#[test]
fn without_the_api_server_addresses_stay_put() {
    let sim = Simulation::new("a b c", "a");
    sim.run_scenario(async || {
        sim.state().api_is_down = true;
        sim.silence("a");
        seconds(60).await;
        assert_eq!(sim.assignments(), [""; 0]);
        sim.state().api_is_down = false;
        seconds(2).await;
    });
    assert_eq!(sim.assignments().len(), 1);
}

#[test]
fn with_probes_off_only_kubernetes_decides() {
    let mut sim = Simulation::new("a b", "a -");
    sim.config.probe_failures = 0;
    sim.run_scenario(async || {
        sim.silence("a");
        seconds(60).await;
    });
    assert_eq!((sim.holders(), sim.state().record.probed.len()), ("a b".into(), 0));
}

#[test]
fn a_node_that_died_earlier_does_not_make_the_leader_doubt_its_own_network() {
    let sim = Simulation::new("a b c", "a").led_from("c");
    sim.run_scenario(async || {
        sim.silence("b");
        seconds(15).await;
        sim.silence("a b");
        seconds(3).await;
    });
    assert_eq!(sim.holders(), "c");
}

#[test]
fn many_addresses_fail_over_to_one_node_as_fast_as_one() {
    let sim = Simulation::new("a b", &["a"; 20].join(" ")).led_from("b");
    sim.run_scenario(async || {
        sim.silence("a");
        seconds(3).await;
        assert_eq!(sim.holders(), ["b"; 20].join(" "));
        seconds(1).await;
    });
    assert_eq!(sim.holds().matches("b:").count(), 20);
}
