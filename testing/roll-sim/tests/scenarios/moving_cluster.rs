//! The autoscaler, the spot market and the user go on while a roll runs.

use crate::support::*;

fn three_workers() -> Cluster {
    kops().workers("nodes", 3).deployment("web", 3, |_| {}).outdated()
}

#[test]
fn a_target_that_vanishes_is_done() {
    for (moment, lost) in [("taint", "i-01"), ("detach", "i-03"), ("cordon node i-01", "i-01"), ("terminate", "i-02")] {
        scenario(three_workers(), async |simulation| {
            simulation.when(move |cluster| has_written(cluster, moment), move |cluster| cluster.power_off(lost));
            roll_cleanly(simulation, &Options::default()).await;
            assert!(!ended(&simulation.cluster()).contains(&lost.to_owned()), "{moment}");
        });
    }
}

#[test]
fn a_replacement_that_vanishes_is_waited_for_again() {
    scenario(three_workers(), async |simulation| {
        simulation.when(
            |cluster| ended(cluster).len() == 1,
            |cluster| {
                let newest = cluster.machines.iter().rfind(|machine| cluster.nodes.contains_key(&machine.id));
                cluster.power_off(&newest.unwrap().id.clone());
            },
        );
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn instances_from_a_scale_up_are_not_targets_even_under_force() {
    scenario(kops().workers("nodes", 2).running(), async |simulation| {
        simulation.when(|cluster| has_written(cluster, "cordon"), |cluster| cluster.pools[0].desired += 2);
        roll_cleanly(simulation, &forced()).await;
        assert_eq!(simulation.cluster().machines.len(), 4);
    });
}

#[test]
fn replacements_are_shielded_from_a_scale_down_which_takes_an_old_node_instead() {
    scenario(three_workers(), async |simulation| {
        simulation.when(
            |cluster| ended(cluster).len() == 1,
            |cluster| {
                let removable =
                    |id: &str| cluster.nodes.get(id).is_some_and(|node| !node.scale_down_disabled && !node.cordoned);
                let newest =
                    cluster.machines.iter().rfind(|machine| machine.place == Place::Attached && removable(&machine.id));
                let victim = newest.unwrap().id.clone();
                assert_eq!(victim, "i-02");
                cluster.pools[0].desired -= 1;
                cluster.power_off(&victim);
            },
        );
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(simulation.cluster().machines.len(), 2);
    });
}

#[test]
fn a_users_own_scale_down_annotation_stays() {
    scenario(three_workers(), async |simulation| {
        simulation.cluster().pools[0].desired += 1;
        tokio::time::sleep(Duration::from_secs(10)).await;
        let theirs = simulation.cluster().machines[3].id.clone();
        simulation.cluster().nodes.get_mut(&theirs).unwrap().scale_down_disabled = true;
        assert_eq!(simulation.roll(&Options::default()).await.outcome, Outcome::Done);
        assert!(simulation.cluster().nodes[&theirs].scale_down_disabled);
    });
}

#[test]
fn without_capacity_nothing_more_goes_and_the_clouds_reason_is_given() {
    scenario(three_workers(), async |simulation| {
        simulation.when(|cluster| has_written(cluster, "cordon"), |cluster| cluster.pools[0].out_of_capacity = true);
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert_eq!(reasons, "2 of 3 instances exist; the last launch failed: InsufficientInstanceCapacity");
        assert_eq!(simulation.cluster().survivors(), ["i-02", "i-03"]);

        simulation.cluster().pools[0].out_of_capacity = false;
        roll_cleanly(simulation, &short_timeouts()).await;
    });
}

#[test]
fn a_second_change_mid_roll_replaces_the_replacements_too() {
    scenario(three_workers(), async |simulation| {
        simulation.when(
            |cluster| ended(cluster).len() == 1,
            |cluster| {
                cluster.pools[0].version += 1;
                cluster.old.extend(cluster.machines.iter().map(|machine| machine.id.clone()));
            },
        );
        roll_cleanly(simulation, &Options::default()).await;
        assert!(simulation.cluster().machines.iter().all(|machine| machine.version == 3));
    });
}

#[test]
fn reverting_a_bad_template_keeps_the_old_nodes_and_removes_the_bad_one() {
    for defect in [Defect::NotReady, Defect::NeverJoins, Defect::DaemonFails, Defect::CriticalPodFails] {
        scenario(three_workers(), async |simulation| {
            simulation.cluster().pools[0].defect = Some(defect);
            stop(&simulation.roll(&short_timeouts()).await);
            {
                let mut cluster = simulation.cluster();
                (cluster.pools[0].defect, cluster.pools[0].version) = (None, 1);
                cluster.old = ["i-03".into(), cluster.machines[3].id.clone()].into();
            }
            roll_cleanly(simulation, &short_timeouts()).await;
            assert!(["i-01", "i-02"].iter().all(|id| simulation.cluster().machine(id).is_some()));
        });
    }
}

#[test]
fn replacements_that_fail_their_health_check_never_get_the_last_healthy_target() {
    for (size, surge, unavailable) in [(1, 1, 0), (3, 1, 0), (4, 4, 0), (4, 0, 3), (5, 2, 2)] {
        let cluster = kops().pool("nodes", Role::Node, size, |pool| {
            pool.balancer = Some("web".into());
            pool.limit(surge, unavailable);
        });
        scenario(cluster.outdated(), async |simulation| {
            simulation.cluster().pools[0].defect = Some(Defect::FailsHealthCheck);
            let report = simulation.roll(&short_timeouts()).await;
            assert_harmless(simulation);
            let (_, reasons) = stop(&report);
            assert!(reasons.contains("is the last healthy target of load balancer web"), "{reasons}");
        });
    }
}

#[test]
fn one_failing_old_instance_does_not_switch_off_the_wait_for_balancers() {
    let mut cluster = kops().pool("nodes", Role::Node, 3, |pool| pool.balancer = Some("web".into())).outdated();
    cluster.machines[0].defect = Some(Defect::FailsHealthCheck);
    cluster.pools[0].defect = Some(Defect::FailsHealthCheck);
    scenario(cluster, async |simulation| {
        stop(&simulation.roll(&short_timeouts()).await);
        assert_harmless(simulation);
    });
}

#[test]
fn the_one_instance_that_serves_a_balancer_is_not_the_one_to_be_detached() {
    let mut cluster = kops().pool("nodes", Role::Node, 3, |pool| pool.balancer = Some("web".into())).outdated();
    cluster.machines[..2].iter_mut().for_each(|machine| machine.defect = Some(Defect::FailsHealthCheck));
    cluster.pools[0].max = 3;
    scenario(cluster, async |simulation| drop(roll_cleanly(simulation, &Options::default()).await));
}
