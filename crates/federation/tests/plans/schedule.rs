//! Dividing replicas.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use proptest::option::of as maybe;
use proptest::prelude::*;
use serde_json::{Value, json};
use stanchion_federation::api::config::Delays;
use stanchion_federation::api::preference::{ClusterPreference, PreferenceSpec, Share, ShareState};
use stanchion_federation::plan::replicas::{ClusterCapacity, divide};
use stanchion_federation::plan::schedule::{Candidate, Workload, schedule};

fn preference(total: u32, rebalance: bool, clusters: BTreeMap<String, ClusterPreference>) -> PreferenceSpec {
    PreferenceSpec {
        target_kind: String::new(),
        total_replicas: total,
        rebalance,
        intersect_with_cluster_selector: false,
        clusters,
    }
}

#[test]
fn kubefeds_own_cases() {
    let Some(path) = stanchion_lab::requirements::samples("federation/rsp-cases.json") else { return };
    let table: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let cases = table["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 40);
    for case in cases {
        let spec = json!({
            "targetKind": "",
            "totalReplicas": case["totalReplicas"],
            "rebalance": case["rebalance"],
            "clusters": case["preferences"],
        });
        let names = case["clusters"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        let capacity_of = |name| ClusterCapacity {
            name,
            running: case["currentReplicas"][name].as_u64().unwrap_or(0),
            capacity: case["estimatedCapacity"][name].as_u64(),
        };
        let allocations = divide(
            &serde_json::from_value(spec).unwrap(),
            case["key"].as_str().unwrap(),
            &names.map(capacity_of).collect::<Vec<_>>(),
        );
        let plan: Value = allocations.iter().map(|(name, allocation)| (*name, allocation.replicas)).collect();
        let overflow: Value = allocations
            .iter()
            .filter(|(_, allocation)| allocation.overflow > 0)
            .map(|(name, allocation)| (*name, allocation.overflow))
            .collect();
        assert_eq!((&plan, &overflow), (&case["expectedPlan"], &case["expectedOverflow"]), "{}", case["name"]);
    }
}

proptest! {
    #[test]
    fn no_limit_is_passed_and_no_number_overflows(
        total in prop_oneof![0..50u32, Just(u32::MAX)],
        rebalance: bool,
        clusters in prop::collection::vec(
            (prop_oneof![0..4u64, Just(u64::MAX)], 0..20u64, maybe(20..40u64), 0..60u64, maybe(0..40u64)),
            1..5,
        ),
    ) {
        let names = ["a", "b", "c", "d"];
        let wishes = names.iter().zip(&clusters).map(|(name, &(weight, min_replicas, max_replicas, ..))| {
            ((*name).to_owned(), ClusterPreference { weight, min_replicas, max_replicas })
        });
        let capacities = names.iter().zip(&clusters);
        let capacities: Vec<_> =
            capacities.map(|(name, &(.., running, capacity))| ClusterCapacity { name, running, capacity }).collect();
        let allocations = divide(&preference(total, rebalance, wishes.collect()), "key", &capacities);
        let placed: u64 = allocations.values().map(|allocation| allocation.replicas).sum();
        let has_room = clusters.iter().any(|&(weight, _, max, _, capacity)| weight > 0 && max.or(capacity).is_none());
        prop_assert!(placed == u64::from(total) || !has_room && placed < u64::from(total));
        for (allocation, &(_, _, max, _, capacity)) in allocations.values().zip(&clusters) {
            prop_assert!(max.into_iter().chain(capacity).all(|limit| allocation.replicas <= limit));
        }
    }
}

/// Each cluster is `READY/REPLICAS` or `down`, then any of `drain`, `out`, `for=SECONDS`, and `had`, `run`, `stuck`
/// or `fits` with `=COUNT`.
fn plan(total: u32, rebalance: bool, clusters: &[&str]) -> String {
    let now = Timestamp::from_second(1000).unwrap();
    let candidate = |(name, text): (&'static str, &&str)| {
        let number = |prefix| text.split(' ').find_map(|word| word.strip_prefix(prefix)?.parse::<u64>().ok());
        let counts = text.split(' ').next().unwrap().split_once('/');
        let had = number("had=").map(|replicas| Share { replicas, capacity: number("fits="), ..Share::default() });
        Candidate {
            name,
            workload: counts.map(|(ready, replicas)| Workload {
                ready: ready.parse().unwrap(),
                replicas: replicas.parse().unwrap(),
                running: number("run=").unwrap_or(ready.parse().unwrap()),
                unschedulable: number("stuck=").or(Some(0)),
            }),
            since: now - Duration::from_secs(number("for=").unwrap_or(999)),
            is_draining: text.contains("drain"),
            previous: had
                .or(text.contains("out").then(|| Share { state: ShareState::Unavailable, ..Share::default() })),
        }
    };
    let candidates: Vec<_> = ["a", "b", "c"].into_iter().zip(clusters).map(candidate).collect();
    let delays = Delays { available: Duration::from_secs(20), unavailable: Duration::from_secs(60) };
    let Some(schedule) = schedule(&preference(total, rebalance, BTreeMap::new()), "", &candidates, delays, now) else {
        return "stands".into();
    };
    let share = |share: &Share| match share.state {
        ShareState::Scheduled => share.replicas.to_string(),
        state => format!("{}:{state:?}", share.replicas),
    };
    let again = schedule.requeue_after.map(|pause| format!("again in {pause:?}"));
    schedule.shares.iter().map(share).chain(again).collect::<Vec<_>>().join(" ")
}

#[test]
fn replicas_leave_and_return_after_the_configured_delays() {
    assert_eq!(plan(6, true, &["3/3", "down had=3 for=45"]), "3 3 again in 15s");
    assert_eq!(plan(6, true, &["3/3", "down had=3 for=60"]), "6 0:Unavailable");
    assert_eq!(plan(6, true, &["0/0", "down for=1"]), "6 0:Unavailable");
    assert_eq!(plan(6, true, &["6/6", "3/3 out for=5"]), "6 0:Unavailable again in 15s");
    assert_eq!(plan(6, true, &["6/6", "3/3 out for=20"]), "3 3");
    assert_eq!(plan(6, true, &["down had=6", "3/3 out for=5"]), "0:Unavailable 6");
    assert_eq!(plan(6, true, &["down had=3", "down had=3"]), "stands");
}

#[test]
fn a_drain_takes_one_replica_for_each_that_is_ready_elsewhere() {
    assert_eq!(plan(6, true, &["3/3", "3/3 drain"]), "6 3:Draining");
    assert_eq!(plan(6, true, &["5/6", "3/3 drain"]), "6 1:Draining");
    assert_eq!(plan(6, true, &["6/6", "1/1 drain"]), "6 0:Draining");
    assert_eq!(plan(6, true, &["4/6", "0/0 drain"]), "6 0:Drained");
    assert_eq!(plan(6, true, &["5/6", "down drain"]), "6 0:Unavailable");
    assert_eq!(plan(6, true, &["6/6", "down drain"]), "6 0:Drained");
    assert_eq!(plan(6, true, &["3/3 drain", "3/3 drain"]), "3:Draining 3:Draining");
    assert_eq!(plan(6, false, &["2/2", "down had=2 for=1", "2/2 drain"]), "3 3 2:Draining again in 59s");
}

#[test]
fn pods_that_run_but_are_not_ready_stay_where_they_are() {
    assert_eq!(plan(6, false, &["4/6 run=6", "0/0"]), "6 0");
}

#[test]
fn a_full_cluster_is_not_tried_again_while_its_replicas_start_elsewhere() {
    assert_eq!(plan(6, true, &["3/3", "1/3 stuck=2"]), "5 3");
    assert_eq!(plan(6, false, &["3/3", "1/3 stuck=2"]), "5 1");
    assert_eq!(plan(6, false, &["3/5", "1/1 had=1 fits=1"]), "5 1");
    assert_eq!(plan(6, false, &["5/5", "1/1 had=1 fits=1"]), "5 1");
}
