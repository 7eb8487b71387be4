//! Alias IPs, whose move is two writes.

use stanchion_fault_injection::sweep;
use stanchion_fip::cloud::{CloudError, ErrorKind};
use stanchion_fip::picture::AddressKind;
use stanchion_fip::run::Environment;

use crate::simulation::{AFTER_ONE_FAULT, Simulation, seconds};

/// Each of `members` is in the network, with that many aliases of somebody else's.
fn private(sim: Simulation, members: &[(&str, usize)]) -> Simulation {
    sim.state().cloud.addresses.iter_mut().for_each(|address| address.kind = AddressKind::Alias { network: 7 });
    for &(server, others) in members {
        sim.server(server).other_aliases.insert(7, others);
        sim.server(server).takes_ipv4 = false;
    }
    sim
}

#[test]
fn an_alias_goes_only_to_a_server_in_its_network_that_has_room() {
    let sim = private(Simulation::new("a b c d", "- - -"), &[("b", 5), ("c", 4), ("d", 0)]);
    assert_eq!(sim.settled(), "c d d");
}

#[test]
fn a_listed_alias_is_ours_even_where_floating_ips_are_discovered() {
    let sim = private(Simulation::new("a", "mail").discovering_beside("mail"), &[("a", 0)]);
    assert_eq!(sim.settled(), "a");
}

#[test]
fn a_kill_between_taking_it_off_and_putting_it_on_heals() {
    let runs = sweep(async |injector| {
        let mut sim = private(Simulation::new("a b", "a"), &[("a", 0), ("b", 0)]);
        sim.injector = injector;
        sim.lead(async || {
            seconds(AFTER_ONE_FAULT).await;
            sim.edit("a").is_leaving = true;
            seconds(AFTER_ONE_FAULT).await;
        })
        .await;
        assert_eq!((sim.holders(), sim.holds()), ("b".into(), "b:1".into()));
    });
    assert!(runs > 20, "{runs}");
}

#[test]
fn an_alias_that_was_taken_off_before_a_refusal_is_found_though_it_need_no_longer_move() {
    for kind in [ErrorKind::RateLimited, ErrorKind::NotPermitted] {
        let sim = private(Simulation::new("a b", "a"), &[("a", 0), ("b", 0)]);
        sim.run_scenario(async || {
            sim.state().assignment_errors.push_back(CloudError::new(kind, "refused"));
            sim.edit("a").is_out_of_service = true;
            while sim.assignments().is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            sim.state().cloud.addresses[0].server = None;
            sim.edit("a").is_out_of_service = false;
            seconds(6).await;
        });
        assert_ne!(sim.holders(), "-", "{kind:?}");
    }
}

#[test]
fn a_lease_that_was_renewed_late_is_not_blamed_on_the_target() {
    let sim = private(Simulation::new("a b c", "a"), &[("a", 0), ("b", 0), ("c", 0)]);
    sim.run_scenario(async || {
        sim.state().assignment_errors.push_back(CloudError::new(ErrorKind::NotPermitted, "no longer the leader"));
        sim.edit("a").is_out_of_service = true;
        seconds(10).await;
    });
    assert_eq!(sim.assignments(), ["1 to b", "1 to b"]);
}

#[test]
fn a_doubt_about_one_alias_covers_the_others() {
    let sim = private(Simulation::new("a b", "a b"), &[("a", 0), ("b", 0)]);
    sim.settled();
    sim.state().record.addresses[0].in_doubt_until = jiff::Timestamp::from_second(i32::MAX.into()).ok();
    sim.run_scenario(async || {
        sim.state().cloud.addresses[1].server = None;
        seconds(4).await;
    });
    assert_eq!(sim.holders(), "a b");
}

#[test]
fn doubted_addresses_share_one_listing_and_a_handover_does_not_prolong_the_doubt() {
    let sim = Simulation::new("a b", &"a ".repeat(20));
    stanchion_fault_injection::run("the handover", async {
        sim.lead(async || seconds(5).await).await;
        let until = sim.now() + jiff::SignedDuration::from_secs(100);
        sim.state().record.addresses.iter_mut().for_each(|it| it.in_doubt_until = Some(until));
        sim.state().calls.clear();
        sim.lead(async || seconds(110).await).await;
    });
    let calls = sim.state().calls.clone();
    assert!((15..60).contains(&calls.len()) && calls.iter().all(|call| call == "list"), "{calls:?}");
    assert_eq!(sim.first().in_doubt_until, None);
}
