//! Which Service gets which address. The simulation checks on every write that no two have the same port of one.

use stanchion_fault_injection::sweep;
use stanchion_fip::picture::{Address, AddressId};
use stanchion_fip::service::Family;

use crate::services::{ip, ports};
use crate::simulation::{AFTER_ONE_FAULT, Simulation, seconds};

fn pool(numbers: &[u8]) -> Simulation {
    Simulation::new("a b", "a b a").serving(numbers)
}

#[test]
fn only_listed_addresses_are_given_and_the_rest_wait_for_a_free_one() {
    let sim = pool(&[2]);
    sim.add_service("web");
    sim.add_service("second");
    sim.add_service("thief").requested = "203.0.113.1".into();
    sim.add_service("other").has_class = false;
    sim.run_scenario(async || {
        assert_eq!(sim.allocations(), "web:2 second:NoFreeAddress thief:AddressNotListed other:");
        assert!(sim.message("second").contains("service_addresses"));
        assert_eq!(sim.state().record.refused_services.len(), 2);
        sim.state().services.remove(0);
        seconds(2).await;
    });
    assert_eq!(sim.allocations(), "second:2 thief:AddressNotListed other:");
}

#[test]
fn a_request_goes_before_a_service_that_takes_any_and_never_displaces_one() {
    let sim = pool(&[1, 2]);
    sim.add_service("any");
    sim.add_service("first").requested = " 203.0.113.1 ".into();
    sim.run_scenario(async || {
        sim.add_service("team/late").requested = "203.0.113.2".into();
        sim.service("first").requested = "203.0.113.2".into();
        seconds(2).await;
    });
    assert_eq!(sim.allocations(), "any:2 first:1:AddressConflict late:AddressConflict");
    assert!(sim.message("first").contains("belongs to the Service any"));
    assert!(sim.message("late").contains("a Service of another namespace"));
}

#[test]
fn a_request_that_cannot_be_read_or_met_says_why() {
    for (requested, reason) in [
        ("203.0.113", "InvalidRequest"),
        ("203.0.113.1,203.0.113.2", "InvalidRequest"),
        ("2001:db8::1", "InvalidRequest"),
        ("203.0.113.9", "AddressNotManaged"),
    ] {
        let sim = pool(&[1, 2, 9]);
        sim.add_service("web").requested = requested.into();
        sim.settled();
        assert_eq!(sim.allocations(), format!("web:{reason}"));
        assert!(sim.state().record.problems[0].starts_with("203.0.113.9 is in service_addresses"));
    }
}

#[test]
fn sharing_takes_the_consent_of_both_and_different_ports() {
    for (first, second, port, outcome) in [
        ("team/dns", "default/web", 53, "1"),
        ("team/*", "x, default/*", 53, "1"),
        ("team/dns", "*/web", 53, "InvalidRequest"),
        ("team/dns", &"default/web,".repeat(200), 53, "InvalidRequest"),
        ("", "default/web", 53, "AddressConflict"),
        ("*", "default/web", 53, "AddressConflict"),
        ("team/dns", "web", 53, "AddressConflict"),
        ("team/dns", "default/web", 80, "AddressConflict"),
    ] {
        let sim = pool(&[1]);
        sim.add_service("web").shares_with = first.into();
        sim.settled();
        let mut dns = sim.add_service("team/dns");
        (dns.shares_with, dns.ports, dns.requested) = (second.into(), ports(&[port]), "203.0.113.1".into());
        drop(dns);
        sim.settled();
        assert_eq!(sim.allocations(), format!("web:1 dns:{outcome}"), "{first} and {second}");
    }
}

#[test]
fn of_two_that_share_the_one_that_takes_the_others_port_gives_way() {
    let sim = pool(&[1, 2]);
    sim.add_service("old").shares_with = "*".into();
    sim.add_service("new").shares_with = "*".into();
    sim.service("new").ports = ports(&[443]);
    sim.run_scenario(async || {
        assert_eq!(sim.allocations(), "old:1 new:1");
        sim.service("old").ports = ports(&[80, 443]);
        seconds(2).await;
    });
    assert_eq!(sim.allocations(), "old:2 new:1");
}

#[test]
fn narrower_settings_withdraw_an_address_but_a_lost_setting_does_not() {
    let mut sim = pool(&[1, 2]);
    sim.add_service("web");
    sim.add_service("team/shop");
    sim.settled();
    let listed = std::mem::take(&mut sim.config.service_addresses);
    sim.add_service("new");
    sim.settled();
    assert_eq!(sim.allocations(), "web:1 shop:2 new:NoServiceAddresses");
    (sim.config.service_addresses, sim.config.service_namespaces) = (listed, vec!["default".into()]);
    sim.settled();
    assert_eq!(sim.allocations(), "web:1 shop:NamespaceNotAllowed new:2");
    assert!(sim.message("shop").contains("service_namespaces"));
    sim.service("web").has_class = false;
    sim.service("web").addresses.clear();
    sim.config.service_addresses = vec![ip(3)];
    sim.settled();
    assert_eq!(sim.allocations(), "web: shop:NamespaceNotAllowed new:3");
}

#[test]
fn two_deployments_leave_each_others_services_alone() {
    let mut sim = pool(&[1]);
    sim.add_service("web");
    sim.add_service("shop").requested = "203.0.113.2".into();
    sim.add_service("late").requested = "203.0.113.2".into();
    let mut turn = |lease: &str, number| {
        (sim.config.lease.name, sim.config.service_addresses) = (lease.to_owned(), vec![ip(number)]);
        sim.settled();
        (sim.allocations(), sim.state().service_writes)
    };
    turn("fip", 1);
    let settled = turn("other", 2);
    assert_eq!(settled.0, "web:1 shop:2 late:AddressConflict");
    assert_eq!([turn("fip", 1), turn("other", 2)], [settled.clone(), settled]);
}

#[test]
fn each_family_gets_an_address_and_one_network_serves_several_services() {
    let mut sim = pool(&[1]);
    let [first, second] = ["2001:db8::1", "2001:db8::2"].map(|text| text.parse().unwrap());
    sim.config.service_addresses.extend([first, second]);
    let (network, like) = ("2001:db8::/64".parse().unwrap(), sim.state().cloud.addresses[0].clone());
    sim.state().cloud.addresses.push(Address { id: AddressId("6".into()), network, hosts: vec![first], ..like });
    for name in ["both", "prefers", "requires"] {
        let mut service = sim.add_service(name);
        (service.families, service.prefers_dual_stack) = (vec![Family::V4, Family::V6], name == "prefers");
    }
    sim.settled();
    assert_eq!(sim.allocations(), "both:1:2001:db8::1 prefers:2001:db8::2 requires:NoFreeAddress");
}

#[test]
fn no_address_is_given_twice_while_the_watch_lags() {
    let sim = pool(&[1]);
    sim.run_scenario(async || {
        sim.add_service("web");
        let seen = sim.state().services.clone();
        sim.state().stale_services = Some(seen);
        seconds(2).await;
        sim.add_service("asks").requested = "203.0.113.1".into();
        let asks = sim.service("asks").clone();
        sim.state().stale_services.as_mut().unwrap().push(asks);
        seconds(30).await;
        sim.state().stale_services = None;
        seconds(2).await;
    });
    assert_eq!(sim.allocations(), "web:1 asks:AddressConflict");
}

#[test]
fn no_kill_or_lost_write_changes_an_allocation_and_a_restart_writes_nothing() {
    sweep(async |injector| {
        let mut sim = pool(&[1, 2]);
        sim.injector = injector;
        sim.add_service("web");
        sim.lead(async || {
            seconds(AFTER_ONE_FAULT).await;
            sim.add_service("asks").requested = "203.0.113.2".into();
            sim.add_service("late");
            seconds(AFTER_ONE_FAULT).await;
        })
        .await;
        let writes = sim.state().service_writes;
        sim.lead(async || seconds(10).await).await;
        assert_eq!(sim.allocations(), "web:1 asks:2 late:NoFreeAddress");
        assert_eq!(sim.state().service_writes, writes);
    });
}

#[test]
fn an_owner_that_ends_the_sharing_keeps_the_address_whatever_else_it_has_changed() {
    for change in ["port", "typo", "family"] {
        let mut sim = pool(&[1]);
        let host = "2001:db8::1".parse().unwrap();
        sim.config.service_addresses.push(host);
        let (network, like) = ("2001:db8::/64".parse().unwrap(), sim.state().cloud.addresses[0].clone());
        sim.state().cloud.addresses.push(Address { id: AddressId("6".into()), network, hosts: vec![host], ..like });
        sim.add_service("owner").shares_with = "*".into();
        sim.run_scenario(async || {
            sim.add_service("guest").shares_with = "*".into();
            sim.service("guest").ports = ports(&[53]);
            seconds(2).await;
            assert_eq!(sim.allocations(), "owner:1 guest:1");
            match change {
                "typo" => sim.service("owner").requested = "203.0.113".into(),
                "family" => sim.service("owner").families.push(Family::V6),
                _ => {}
            }
            seconds(2).await;
            sim.service("owner").requested.clear();
            seconds(2).await;
            sim.service("owner").shares_with = "".into();
            if change == "port" {
                sim.service("owner").ports = ports(&[80, 443]);
            }
            seconds(2).await;
        });
        assert_eq!(sim.allocations().replace(":2001:db8::1", ""), "owner:1 guest:NoFreeAddress", "{change}");
    }
}

#[test]
fn sixteen_services_share_an_address_and_twenty_are_written_in_a_second() {
    let sim = pool(&[1]);
    sim.run_scenario(async || {
        for number in 0..50 {
            let mut service = sim.add_service(&format!("s{number}"));
            (service.shares_with, service.ports) = ("*".into(), ports(&[number]));
        }
        seconds(1).await;
        assert_eq!(sim.state().service_writes, 20);
        sim.service("s49").requested = "203.0.113.1".into();
        seconds(5).await;
    });
    assert_eq!(sim.state().services.iter().filter(|it| !it.addresses.is_empty()).count(), 16);
    assert!(sim.message("s49").contains("16 Services share"));
}

#[test]
fn two_deployments_that_list_one_address_do_not_rewrite_each_others_status() {
    let mut sim = pool(&[1]);
    sim.add_service("web");
    sim.settled();
    sim.config.lease.name = "other".into();
    sim.settled();
    assert_eq!(sim.state().service_writes, 1);
}
