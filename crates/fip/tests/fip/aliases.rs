//! Alias IPs, whose move is two writes.

use stanchion_fault_injection::sweep;
use stanchion_fip::picture::AddressKind;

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
