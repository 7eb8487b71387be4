//! Failures that users of kops and its peers have reported. Those about launch templates and kubeconfigs are tested
//! against the stand-in cloud and in the lab, in the `stanchion` crate.

use crate::support::*;

/// kops 6712
#[test]
fn an_outage_after_the_second_master_is_waited_out_or_resumed_at_the_third() {
    for outage in [60, 600] {
        scenario(kops().masters(3).running(), async |simulation| {
            let options = Options { force: true, ..short_timeouts() };
            simulation.when(
                |cluster| ended(cluster).len() == 2,
                move |cluster| cluster.unreadable_until = cluster.now + outage,
            );
            if outage > 180 {
                let (flag, reasons) = stop(&simulation.roll(&options).await);
                assert_eq!(
                    (flag, &*reasons),
                    (Some("--validation-timeout"), "cannot read the cluster: connection refused")
                );
                simulation.cluster().unreadable_until = 0;
            }
            roll_cleanly(simulation, &options).await;
            assert_eq!(ended(&simulation.cluster()), ["i-01", "i-02", "i-03"]);
        });
    }
}

/// kops 11774
#[test]
fn an_instance_that_cannot_be_detached_only_lessens_the_surge() {
    for refused in ["i-01", "i-02", "i-03"] {
        scenario(kops().pool("nodes", Role::Node, 3, |pool| pool.limit(3, 0)).outdated(), async |simulation| {
            simulation.cluster().undetachable.insert(refused.into());
            roll_cleanly(simulation, &Options::default()).await;
        });
    }
}

/// kops 13758
#[test]
fn outdated_warm_instances_of_an_empty_group_go_without_any_surge() {
    let mut cluster = kops()
        .workers("other", 1)
        .pool("warm", Role::Node, 0, |pool| pool.settings.max_surge = Some(Amount::Percent(60)));
    let warm = [cluster.launch(1, Place::Warm), cluster.launch(1, Place::Warm)];
    let mut cluster = cluster.running();
    cluster.pools[1].version += 1;
    cluster.old = warm.clone().into();
    scenario(cluster, async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        let steps: Vec<_> = simulation.cluster().log.iter().map(|(_, step)| step.clone()).collect();
        assert_eq!(steps, warm.map(|id| Step::Terminate { instance: InstanceId::new(id) }));
    });
}

/// kops 7258
#[test]
fn replacements_that_never_get_healthy_stop_the_whole_roll() {
    for (defect, reason) in [
        (Defect::NeverJoins, "i-07 has not joined the cluster"),
        (Defect::NotReady, "node i-07 is not ready"),
        (Defect::DaemonFails, "DaemonSet default/agent has no ready pod on node i-07"),
    ] {
        scenario(kops().workers("a", 3).workers("b", 3).outdated(), async |simulation| {
            simulation.cluster().pools.iter_mut().for_each(|pool| pool.defect = Some(defect));
            // A rerun must not take the next group for a way round.
            for _ in 0..2 {
                assert_eq!(
                    stop(&simulation.roll(&short_timeouts()).await),
                    (Some("--validation-timeout"), reason.into())
                );
            }
            assert_eq!(simulation.cluster().survivors().len(), 6);
            assert_eq!(simulation.cluster().most_cordoned, 0);
        });
    }
}

/// kops 5410
#[test]
fn a_master_that_never_rejoins_etcd_keeps_the_second_safe_whatever_the_flags() {
    for options in [short_timeouts(), Options { validate_count: 0, fail_on_validate_error: false, ..short_timeouts() }]
    {
        scenario(kops().masters(3).outdated(), async |simulation| {
            simulation.cluster().pools[0].defect = Some(Defect::EtcdNeverRejoins);
            let (_, reasons) = stop(&simulation.roll(&options).await);
            assert_eq!(reasons, "etcd events: member i-04 has no leader; etcd main: member i-04 has no leader");
            assert_eq!(simulation.cluster().survivors(), ["i-02", "i-03"]);
            assert_harmless(simulation);
        });
    }
}

/// kops 8070
#[test]
fn a_new_master_counts_only_once_its_late_static_pod_runs() {
    scenario(kops().masters(3).outdated(), async |simulation| {
        simulation.cluster().pools[0].defect = Some(Defect::LateStaticPod);
        roll_cleanly(simulation, &Options::default()).await;
        let pod_ready = simulation.cluster().machine("i-04").unwrap().booted + 40;
        assert!(time_of(simulation, "cordon node i-02") > pod_ready, "{}", write_log(simulation));
    });
}

/// kops 14172
#[test]
fn the_only_api_server_stays_in_its_balancer_and_its_absence_is_waited_out() {
    scenario(kops().masters(1).workers("nodes", 2).running(), async |simulation| {
        let report = simulation.roll(&forced()).await;
        assert_finished(simulation, &report);
        assert!(!has_written(&simulation.cluster(), "deregister"));
        assert_eq!(harm(simulation), ["balancer api has no healthy target", "etcd has no quorum"]);
    });
}

/// aws-eks-asg-rolling-update-handler 22
#[test]
fn a_replacement_that_is_born_outdated_stops_the_roll() {
    scenario(kops().workers("nodes", 3).outdated(), async |simulation| {
        simulation.cluster().pools[0].defect = Some(Defect::OutdatedAtLaunch);
        let (flag, reasons) = stop(&simulation.roll(&Options::default()).await);
        assert!(
            flag.is_none() && reasons.starts_with("replacement i-04 was already outdated at its launch"),
            "{reasons}"
        );
        assert_eq!(simulation.cluster().machines.len(), 4);
        assert_eq!(simulation.cluster().survivors().len(), 3);
    });
}

/// kops 2537
#[test]
fn a_pod_that_never_goes_is_named_and_its_instance_kept() {
    let cluster = kops().workers("nodes", 1).deployment("stuck", 1, |stuck| stuck.shutdown = u64::MAX);
    scenario(cluster.outdated(), async |simulation| {
        let report = simulation.roll(&short_timeouts()).await;
        assert_eq!(stop(&report), (Some("--drain-timeout"), "pod default/stuck-2 has not left node i-01".into()));
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);

        simulation.cluster().deployments[0].shutdown = 1;
        roll_cleanly(simulation, &short_timeouts()).await;
    });
}

/// kops 11256
#[test]
fn an_instance_ends_only_after_it_has_drained_from_its_balancer_and_that_wait_has_a_deadline() {
    let cluster = |delay| {
        kops().pool("nodes", Role::Node, 2, |pool| (pool.balancer, pool.deregistration) = (Some("web".into()), delay))
    };
    scenario(cluster(90).outdated(), async |simulation| {
        roll_cleanly(simulation, &short_timeouts()).await;
        assert!(time_of(simulation, "terminate i-01") >= time_of(simulation, "deregister i-01") + 90);
    });
    scenario(cluster(u64::MAX).outdated(), async |simulation| {
        let report = simulation.roll(&short_timeouts()).await;
        assert_eq!(stop(&report), (Some("--deregister-timeout"), "i-01 is still draining in load balancer web".into()));
        assert_eq!(simulation.cluster().survivors().len(), 2);
    });
}

/// kops 12383
#[test]
fn the_taints_of_a_declined_roll_are_counted_and_an_abort_removes_them() {
    scenario(kops().workers("nodes", 3).outdated(), async |simulation| {
        let report = simulation.roll(&Options { interactive: true, ..Options::default() }).await;
        assert_eq!(report.outcome, Outcome::Declined);
        assert_eq!(simulation.cluster().survivors(), ["i-02", "i-03"]);
        assert_eq!(simulation.preview(&Options::default()).unwrap().marked_nodes, 4);

        assert_eq!(simulation.roll(&aborting()).await.outcome, Outcome::Done);
        assert_unmarked(simulation);
        assert_eq!(simulation.cluster().survivors(), ["i-02", "i-03"]);
    });
}

/// upgrade-manager 347
#[test]
fn a_surged_instance_is_finished_though_its_group_has_shrunk_to_nothing() {
    scenario(kops().workers("nodes", 1).outdated(), async |simulation| {
        let replacement_starts =
            |event: &Event| matches!(event, Event::Waiting { reason: Reason::NotJoined { .. }, .. });
        assert_eq!(simulation.roll_until(&Options::default(), replacement_starts).await.outcome, Outcome::Interrupted);
        simulation.cluster().pools[0].desired = 0;
        simulation.cluster().power_off("i-02");

        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-01"]);
    });
}

/// aws-ebs-csi-driver 1955
#[test]
fn an_instance_ends_after_its_volumes_have_detached_or_with_a_warning() {
    let cluster = |detach| kops().workers("nodes", 1).deployment("db", 1, |db| db.detach = Some(detach)).outdated();
    scenario(cluster(45), async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert!(time_of(simulation, "terminate") >= time_of(simulation, "evict") + 45);
    });
    scenario(cluster(u64::MAX), async |simulation| {
        let report = simulation.roll(&Options::default()).await;
        assert_finished(simulation, &report);
        assert_eq!(warnings(&report)[1..], ["volume db-2 is still attached to node i-01"]);
    });
}
