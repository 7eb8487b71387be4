//! Planned moves, and the holds and labels on nodes.

use stanchion_control::hold::Hold;
use stanchion_fip::cloud::{CloudError, ErrorKind};

use crate::simulation::{Simulation, seconds, server_id};

#[test]
fn a_cordon_moves_the_addresses_and_then_frees_the_node() {
    let sim = Simulation::new("a b c", "a a");
    sim.run_scenario(async || {
        assert_eq!((sim.holds(), sim.labels()), ("a:1 a:2".into(), "a:1 a:2".into()));
        sim.edit("a").is_leaving = true;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        assert_eq!((sim.holders(), sim.holds()), ("a a".into(), "a:1 a:2 b:1 c:2".into()));
        seconds(1).await;
    });
    assert_eq!((sim.holders(), sim.holds(), sim.labels()), ("b c".into(), "b:1 c:2".into(), "b:1 c:2".into()));
}

#[test]
fn a_cordon_finds_an_address_that_was_just_moved_there_by_hand() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.state().cloud.addresses[0].server = Some(server_id("b"));
        sim.edit("b").is_leaving = true;
        seconds(3).await;
    });
    assert_eq!(sim.assignments(), ["1 to a"]);
}

#[test]
fn two_addresses_can_go_to_one_node_at_once() {
    let sim = Simulation::new("a b", "a a");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(2).await;
    });
    assert_eq!((sim.assignments().len(), sim.holds()), (2, "b:1 b:2".into()));
}

#[test]
fn a_target_that_is_cordoned_at_the_last_moment_gets_no_address() {
    let sim = Simulation::new("a b c", "a");
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        while sim.first().moving.is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        // Between the leader's reading of the node and its write.
        tokio::time::sleep(std::time::Duration::from_millis(60)).await;
        sim.edit("b").is_leaving = true;
        seconds(3).await;
    });
    assert_eq!((sim.assignments(), sim.holds()), (vec!["1 to c".into()], "c:1".into()));
}

#[test]
fn only_the_last_candidate_is_held_for_good() {
    let sim = Simulation::new("a master", "a");
    sim.edit("master").is_tainted = true;
    sim.run_scenario(async || {
        sim.edit("a").is_leaving = true;
        seconds(5).await;
        assert_eq!(sim.holds(), "a:1!");
        sim.add_node("b");
        sim.edit("b").is_ready = false;
        seconds(10).await;
        assert_eq!(sim.holds(), "a:1", "waiting for b is worth it");
        sim.edit("b").is_ready = true;
        seconds(10).await;
        assert_eq!(sim.holds(), "b:1");
    });
}

#[test]
fn a_working_address_is_not_moved_to_a_dead_node_for_a_drain() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.silence("b");
        seconds(5).await;
        sim.edit("a").is_leaving = true;
        seconds(30).await;
    });
    assert_eq!((sim.holders(), sim.holds()), ("a".into(), "a:1".into()));
}

#[test]
fn the_hold_stays_while_the_move_fails_and_another_node_is_tried() {
    let sim = Simulation::new("a b c", "a");
    sim.run_scenario(async || {
        sim.state().assignment_errors.push_back(CloudError::new(ErrorKind::Failed, "the action failed"));
        sim.edit("a").is_leaving = true;
        seconds(1).await;
        assert_eq!(sim.first().waiting.unwrap(), "the move to b failed: the action failed");
        assert!(sim.holds().starts_with("a:1"));
        seconds(5).await;
    });
    assert_eq!((sim.assignments(), sim.holds()), (vec!["1 to b".into(), "1 to c".into()], "c:1".into()));
}

#[test]
fn our_marks_for_an_address_that_is_gone_are_swept_and_nobody_elses() {
    let sim = Simulation::new("a b", "a b");
    let foreign = |name: &str, value| Hold::from_annotation(&format!("hold.stanchion.dev/{name}"), value).unwrap();
    sim.edit("b").holds =
        vec![foreign("fip-203.0.113.9", r#"{"reason": "", "lease": "ops/other"}"#), foreign("mine", "")];
    sim.run_scenario(async || {
        assert_eq!(sim.holds(), "a:1 b:2 b:9 b:mine");
        sim.state().cloud.addresses.pop();
        seconds(61).await;
    });
    assert_eq!((sim.holds(), sim.labels()), ("a:1 b:9 b:mine".into(), "a:1".into()));
}
