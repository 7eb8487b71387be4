//! A workload keeps the ready pods that its own rollout would.

use crate::support::*;

/// Both pods start on `i-01`.
fn pair(cluster: Cluster, adjust: impl FnOnce(&mut Deployment)) -> Cluster {
    let mut cluster = cluster.deployment("pair", 2, adjust);
    cluster.deployments[0].pinned_to = Some("i-01".into());
    let mut cluster = cluster.outdated();
    cluster.deployments[0].pinned_to = None;
    cluster
}

#[test]
fn a_single_replica_stays_ready_with_or_without_a_budget() {
    for (cluster, budget) in [(bare_metal(), None), (bare_metal(), Some(1)), (kops().workers("nodes", 1), Some(1))] {
        let mut cluster = cluster.deployment("solo", 1, surging).outdated();
        cluster.deployments[0].min_available = budget;
        scenario(cluster, async |simulation| {
            let first = &simulation.preview(&Options::default()).unwrap().instances[0];
            assert_eq!(texts(&first.forecast.surges), ["Deployment default/solo"]);
            assert!(first.blockers.is_empty() && first.forecast.downtime.is_empty(), "{first:?}");
            assert_eq!(warnings(&roll_cleanly(simulation, &Options::default()).await), [""; 0]);
        });
    }
}

#[test]
fn pods_on_one_node_surge_no_more_than_their_strategy_allows() {
    scenario(pair(bare_metal(), surging), async |simulation| drop(roll_cleanly(simulation, &Options::default()).await));
}

#[test]
fn pods_that_cannot_surge_go_one_at_a_time_also_from_two_nodes_at_once() {
    let two_at_once = Cluster::new(Source::Nodes).pool("nodes", Role::Node, 5, |pool| pool.limit(0, 2));
    let spread = two_at_once.deployment("spread", 5, |it| (it.never_below, it.startup) = (4, 9)).running();
    for cluster in [pair(bare_metal(), |it| (it.never_below, it.startup) = (1, 9)), spread] {
        scenario(cluster, async |simulation| {
            roll_cleanly(simulation, &Options::default()).await;
            assert!(!has_written(&simulation.cluster(), "start a successor"));
        });
    }
}

#[test]
fn pods_with_nowhere_to_go_do_not_wait_for_each_other_for_ever() {
    let cluster = bare_metal().deployment("tied", 2, |it| it.pinned_to = Some("i-01".into()));
    scenario(cluster.running(), async |simulation| {
        let named = ["Deployment default/tied has no ready pod for a while: its strategy is Recreate"];
        assert_eq!(texts(&simulation.preview(&Options::default()).unwrap().instances[0].forecast.downtime), named);
        assert_eq!(warnings(&roll_cleanly(simulation, &Options::default()).await), named);
    });
}

#[test]
fn the_downtime_of_a_workload_that_must_not_run_twice_is_named_before_and_when_it_happens() {
    scenario(bare_metal().deployment("db", 1, |_| {}).running(), async |simulation| {
        let named = ["Deployment default/db has no ready pod for a while: its strategy is Recreate"];
        assert_eq!(texts(&simulation.preview(&Options::default()).unwrap().instances[0].forecast.downtime), named);
        assert_eq!(warnings(&roll_cleanly(simulation, &Options::default()).await), named);
    });
}

fn without_room() -> Cluster {
    let mut cluster = bare_metal().deployment("solo", 1, surging).running();
    (cluster.deployments[0].has_no_room, cluster.deployments[0].never_below) = (true, 0);
    cluster
}

#[test]
fn a_pod_whose_successor_gets_no_node_is_put_back_and_evicted() {
    scenario(without_room(), async |simulation| {
        let report = roll_cleanly(simulation, &Options::default()).await;
        let returned = time_of(simulation, "return pod");
        assert!(returned >= time_of(simulation, "start a successor") + 120 && time_of(simulation, "evict") >= returned);
        assert!(warnings(&report).iter().any(|it| it.ends_with("for a while: no other node takes its pods")));
    });
}

#[test]
fn a_pod_that_is_put_back_is_still_protected_by_its_budget() {
    let mut cluster = without_room();
    cluster.deployments[0].min_available = Some(1);
    scenario(cluster, async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert_eq!(reasons, "PodDisruptionBudget default/solo allows no eviction of pod default/solo-4");
        assert_harmless(simulation);
    });
}

#[test]
fn a_successor_that_never_gets_ready_does_not_cost_the_pod_that_works() {
    let mut cluster = bare_metal().deployment("solo", 1, surging).running();
    // The pod that runs has started long enough ago.
    cluster.now += 10_000;
    cluster.deployments[0].startup = 10_000;
    scenario(cluster, async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert_eq!(reasons, "the successor of pod default/solo-4 is not ready yet");
        assert_eq!(simulation.roll(&aborting()).await.outcome, Outcome::Done);
        assert_unmarked(simulation);
        assert_harmless(simulation);
    });
}

#[test]
fn a_persons_cordon_stays_and_the_roll_says_what_cannot_return() {
    let mut cluster = bare_metal().deployment("gpu", 1, |it| it.pinned_to = Some("i-01".into())).running();
    let node = cluster.nodes.get_mut("i-01").unwrap();
    (node.cordoned, node.cordoned_by_others) = (true, true);
    scenario(cluster, async |simulation| {
        let said = |workload| {
            format!(
                "node i-01 was cordoned before the roll, and stays cordoned, so {workload} cannot return to it until you uncordon it"
            )
        };
        let preview = simulation.preview(&Options::default()).unwrap();
        assert_eq!(texts(&preview.instances[0].warnings), [said("Deployment default/gpu")]);
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert!(reasons.ends_with(&said("ReplicaSet default/gpu-5d")), "{reasons}");
        assert!(!has_written(&simulation.cluster(), "uncordon"));
    });
}
