//! Order, limits and waits.

use crate::support::*;

#[test]
fn groups_go_by_role_and_then_by_name() {
    let cluster = kops().workers("b", 1).workers("a", 1).masters(3).pool("z", Role::Bastion, 1, |_| {});
    scenario(cluster.outdated(), async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-06", "i-03", "i-04", "i-05", "i-02", "i-01"]);
    });
}

#[test]
fn one_canary_proves_itself_and_then_the_limits_are_used_in_full() {
    for (surge, unavailable) in [(1, 0), (3, 0), (0, 1), (0, 3), (2, 2)] {
        scenario(
            kops().pool("nodes", Role::Node, 10, |pool| pool.limit(surge, unavailable)).outdated(),
            async |simulation| {
                simulation.when(
                    |cluster| cluster.nodes.get("i-11").is_some_and(|canary| canary.is_ready()),
                    |cluster| assert!(cluster.machine("i-12").is_none() && cluster.most_cordoned <= 1),
                );
                let options = Options { post_drain_delay: Duration::from_secs(2), ..Options::default() };
                roll_cleanly(simulation, &options).await;
                assert_eq!(simulation.cluster().most_cordoned, surge + unavailable, "{}", write_log(simulation));
            },
        );
    }
}

#[test]
fn an_up_to_date_cluster_gets_no_write() {
    scenario(kops().masters(3).workers("nodes", 2).running(), async |simulation| {
        assert_eq!(simulation.roll(&Options::default()).await.outcome, Outcome::Done);
        assert_eq!(simulation.cluster().log, []);
        assert!(!simulation.has_record());
    });
}

#[test]
fn only_the_chosen_groups_and_annotated_nodes_go() {
    let mut cluster = kops().workers("a", 2).workers("b", 2).running();
    ["i-02", "i-03"].into_iter().for_each(|name| cluster.nodes.get_mut(name).unwrap().needs_update = true);
    cluster.old = ["i-02".into()].into();
    scenario(cluster, async |simulation| {
        let mut options = Options::default();
        options.selection.groups.insert("a".into());
        roll_cleanly(simulation, &options).await;
    });
}

#[test]
fn nothing_sleeps_unless_an_interval_is_given() {
    for interval in [0, 240] {
        scenario(kops().pool("nodes", Role::Node, 2, |pool| pool.limit(0, 1)).outdated(), async |simulation| {
            let mut options = short_timeouts();
            options.intervals.node = Duration::from_secs(interval);
            roll_cleanly(simulation, &options).await;
            let gap = time_of(simulation, "cordon node i-02") - time_of(simulation, "terminate i-01");
            assert!((interval..interval + 10).contains(&gap), "{}", write_log(simulation));
        });
    }
}

#[test]
fn validation_must_hold_for_validate_count_checks() {
    scenario(kops().workers("nodes", 1).outdated(), async |simulation| {
        let start = simulation.cluster().now;
        roll_cleanly(simulation, &Options { validate_count: 20, ..Options::default() }).await;
        let replacement_ready = simulation.cluster().machine("i-02").unwrap().booted + 3;
        assert!(time_of(simulation, "detach") >= start + 19);
        assert!(time_of(simulation, "cordon") >= replacement_ready + 19);
    });
}

#[test]
fn a_broken_node_in_another_worker_group_does_not_matter() {
    let mut cluster = kops().workers("a", 1).workers("b", 1).running();
    cluster.pools[0].version += 1;
    cluster.machines[1].defect = Some(Defect::NotReady);
    cluster.old.remove("i-02");
    scenario(cluster, async |simulation| drop(roll_cleanly(simulation, &short_timeouts()).await));
}

#[test]
fn without_drain_and_terminate_nodes_are_only_tainted_and_detached() {
    let cluster = kops().pool("nodes", Role::Node, 3, |pool| pool.settings.drain_and_terminate = Some(false));
    scenario(cluster.outdated(), async |simulation| {
        simulation.cluster().machines[0].defect = Some(Defect::NotReady);
        assert_eq!(simulation.roll(&Options::default()).await.outcome, Outcome::Done);
        let cluster = simulation.cluster();
        assert_eq!((cluster.survivors().len(), cluster.most_cordoned), (3, 0));
        assert_eq!(cluster.nodes.values().filter(|node| !node.taints.is_empty()).count(), 3);
        assert_eq!(cluster.machines.iter().filter(|machine| machine.place == Place::Detached).count(), 1);
    });
}

#[test]
fn without_fail_on_validate_error_the_roll_goes_on_after_each_timeout() {
    scenario(kops().workers("nodes", 2).outdated(), async |simulation| {
        simulation.cluster().pools[0].defect = Some(Defect::DaemonFails);
        let report = simulation.roll(&Options { fail_on_validate_error: false, ..short_timeouts() }).await;
        assert_finished(simulation, &report);
        assert!(warnings(&report)[0].starts_with("DaemonSet default/agent has no ready pod"));
        assert!(time_of(simulation, "cordon") >= time_of(simulation, "detach") + 180);
    });
}
