//! Living within the requests that the project shares.

use stanchion_fip::cloud::{CloudError, ErrorKind};

use crate::simulation::{Simulation, seconds};

/// The servers and the floating IPs, a page of each.
const REQUESTS_A_LISTING: usize = 2;

#[test]
fn an_idle_hour_takes_under_150_requests() {
    let sim = Simulation::new("a b c", "a b");
    sim.run_scenario(async || seconds(3600).await);
    let requests = sim.state().calls.len() * REQUESTS_A_LISTING;
    assert!((100..=150).contains(&requests), "{requests}");
}

#[test]
fn under_the_rate_limit_every_request_goes_to_the_assignment() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.state().assignment_errors.extend(vec![CloudError::new(ErrorKind::RateLimited, "429"); 60]);
        sim.state().calls.clear();
        sim.silence("a");
        while sim.holders() == "a" {
            seconds(1).await;
        }
        assert_eq!(sim.state().calls, ["1 to b"; 61]);
    });
}

#[test]
fn a_failed_listing_is_reported_and_neither_empties_the_job_nor_stops_a_failover() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.state().listing_failure = Some(CloudError::new(ErrorKind::Failed, "bad gateway"));
        seconds(600).await;
        assert_eq!((sim.holds(), sim.state().record.problems.clone()), ("a:1".into(), vec!["bad gateway".into()]));
        assert!(sim.state().calls.len() < 30);
        sim.silence("a");
        seconds(3).await;
        assert_eq!(sim.holders(), "b");
    });
}

#[test]
fn a_move_that_keeps_failing_is_tried_ever_less_often_but_never_given_up() {
    let sim = Simulation::new("a b", "-");
    sim.state().assignment_errors.extend(vec![CloudError::new(ErrorKind::Failed, "locked"); 20]);
    sim.run_scenario(async || {
        seconds(300).await;
        assert!((10..20).contains(&sim.assignments().len()), "{:?}", sim.assignments());
        seconds(300).await;
    });
    assert_ne!(sim.holders(), "-");
}

#[test]
fn while_others_have_spent_the_quota_an_idle_leader_asks_no_more_than_usual() {
    let sim = Simulation::new("a b", "a");
    sim.run_scenario(async || {
        sim.state().listing_failure = Some(CloudError::new(ErrorKind::RateLimited, "429"));
        seconds(3600).await;
    });
    assert!(sim.state().calls.len() * REQUESTS_A_LISTING <= 150, "{}", sim.state().calls.len());
}

#[test]
fn two_servers_that_refuse_do_not_hide_a_third() {
    let sim = Simulation::new("a b c", "-");
    sim.state().assignment_errors.extend(vec![CloudError::new(ErrorKind::Failed, "locked"); 2]);
    sim.run_scenario(async || seconds(60).await);
    assert_eq!(sim.assignments(), ["1 to a", "1 to b", "1 to c"]);
}

#[test]
fn a_move_that_was_never_sent_is_not_held_against_its_server() {
    let sim = Simulation::new("a b c", "-");
    sim.state().assignment_errors.extend(vec![CloudError::new(ErrorKind::NotSent, "no answer"); 2]);
    sim.run_scenario(async || seconds(60).await);
    assert_eq!(sim.assignments(), ["1 to a"; 3]);
}
