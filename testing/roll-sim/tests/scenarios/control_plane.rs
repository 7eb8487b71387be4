//! No master goes unless the others can carry the cluster.

use crate::support::*;

#[test]
fn masters_go_one_at_a_time_whatever_the_limits_and_never_as_leader() {
    for source in [Source::Kops, Source::Tags, Source::Nodes] {
        scenario(Cluster::new(source).masters(3).outdated(), async |simulation| {
            let mut options = Options::default();
            options.rolling_update.max_unavailable = Some(Amount::Count(3));
            options.rolling_update.max_surge = Some(Amount::Count(3));
            roll_cleanly(simulation, &options).await;
            assert!(has_written(&simulation.cluster(), "move the leadership of etcd main"));
            assert!(has_written(&simulation.cluster(), "move the leadership of etcd events"));
            assert!(!has_written(&simulation.cluster(), "detach"));
        });
    }
}

#[test]
fn a_fault_in_another_master_keeps_the_first_in_service() {
    type Error = fn(&mut Cluster);
    let faults: [(Error, &str); 3] = [
        (|cluster| cluster.machines[2].defect = Some(Defect::EtcdNeverRejoins), "etcd main: member i-03 has no leader"),
        (
            |cluster| cluster.machines[2].defect = Some(Defect::ApiServerFails),
            "the API server on i-03 fails its checks",
        ),
        (|cluster| cluster.stale_etcd_member = true, "member etcd-3 is in the member list but runs on no known node"),
    ];
    for (error, expected) in faults {
        let mut cluster = kops().masters(3).running();
        cluster.pools[0].version += 1;
        error(&mut cluster);
        scenario(cluster, async |simulation| {
            let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
            assert!(reasons.contains(expected), "{reasons}");
            assert_eq!(simulation.cluster().log, []);
        });
    }
}

#[test]
fn a_member_that_fails_during_the_drain_saves_the_drained_master() {
    let fail = |cluster: &mut Cluster| cluster.machines[1].defect = Some(Defect::EtcdNeverRejoins);
    scenario(kops().masters(3).running(), async |simulation| {
        simulation.cluster().pools[0].version += 1;
        simulation.when(|cluster| has_written(cluster, "deregister i-01"), fail);
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert!(reasons.contains("member i-02 has no leader"), "{reasons}");
        assert_eq!(simulation.cluster().survivors().len(), 3);
    });
    // If the broken one is to be replaced too, it goes first.
    scenario(kops().masters(3).outdated(), async |simulation| {
        simulation.when(|cluster| has_written(cluster, "deregister i-01"), fail);
        roll_cleanly(simulation, &short_timeouts()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-02", "i-01", "i-03"]);
    });
}

#[test]
fn the_one_broken_master_goes_first() {
    for defect in [Defect::NotReady, Defect::EtcdNeverRejoins, Defect::ApiServerFails] {
        let mut cluster = kops().masters(3).outdated();
        cluster.machines[2].defect = Some(defect);
        scenario(cluster, async |simulation| {
            roll_cleanly(simulation, &Options::default()).await;
            assert_eq!(ended(&simulation.cluster()), ["i-03", "i-01", "i-02"], "{defect:?}");
        });
    }
}

#[test]
fn a_half_replaced_master_keeps_a_roll_of_another_from_starting() {
    scenario(kops().masters(3).outdated(), async |simulation| {
        simulation.roll_until(&Options::default(), |event| matches!(event, Event::Step(Step::Deregister { .. }))).await;
        let mut options = short_timeouts();
        options.selection.groups.insert("master-b".into());
        let (_, reasons) = stop(&simulation.roll(&options).await);
        assert!(reasons.starts_with("control-plane instance i-01 is half replaced"), "{reasons}");
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn a_worker_newer_than_the_api_servers_stops_the_roll_and_a_rollback_cures_it() {
    scenario(kops().workers("nodes", 2).outdated(), async |simulation| {
        simulation.cluster().pools[0].defect = Some(Defect::KubeletTooNew);
        let (_, reasons) = stop(&simulation.roll(&Options::default()).await);
        assert!(reasons.starts_with("new node i-03 runs kubelet v1.34.0, which is newer than an API server (1.33)"));
        assert_eq!(simulation.cluster().survivors().len(), 2);

        {
            let mut cluster = simulation.cluster();
            (cluster.pools[0].defect, cluster.pools[0].version) = (None, 3);
            cluster.old.insert("i-03".into());
        }
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn new_masters_that_fail_the_balancers_check_do_not_get_the_last_old_one() {
    scenario(kops().masters(3).outdated(), async |simulation| {
        simulation.cluster().pools.iter_mut().for_each(|pool| pool.defect = Some(Defect::FailsHealthCheck));
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert!(reasons.starts_with("i-03 is the last healthy target of load balancer api"), "{reasons}");
        assert_harmless(simulation);
    });
}

#[test]
fn an_etcd_cluster_that_starts_only_on_the_new_masters_blocks_nothing() {
    scenario(Cluster { new_etcd_cluster: Some("cilium"), ..kops() }.masters(3).outdated(), async |simulation| {
        let checks = simulation.preview(&Options::default()).unwrap().control_plane_checks;
        assert!(checks.contains(&"etcd cilium: not checked yet, as it starts only on the new instances".to_owned()));
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn an_etcd_cluster_that_one_old_master_lacks_is_not_taken_for_a_new_one() {
    let mut cluster = Cluster { new_etcd_cluster: Some("cilium"), ..kops() }.masters(3).running();
    cluster.machines[..2].iter_mut().for_each(|machine| machine.version = 2);
    (cluster.pools[0].version, cluster.pools[1].version) = (3, 2);
    scenario(cluster, async |simulation| {
        assert_eq!(stop(&simulation.roll(&short_timeouts()).await).1, "etcd cilium: member i-03 has no pod");
        assert_eq!(simulation.cluster().log, []);
    });
}

#[test]
fn nodes_that_run_etcd_outside_pods_go_one_at_a_time_and_only_while_the_others_are_ready() {
    let k3s = Cluster { etcd_outside_pods: true, ..Cluster::new(Source::Nodes) };
    let mut cluster = k3s.pool("etcd", Role::Etcd, 3, |_| {}).running();
    // Such a node is of no use until its member has rejoined.
    cluster.daemon.startup = 5;
    cluster.machines[2].defect = Some(Defect::NotReady);
    cluster.nodes.get_mut("i-03").unwrap().revision = Some("a".into());
    scenario(cluster, async |simulation| {
        let mut options = Options { validate_count: 0, revision: Some("a".into()), ..short_timeouts() };
        options.rolling_update.max_unavailable = Some(Amount::Count(2));
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(stop(&simulation.roll(&options).await).1, "etcd main: member i-03 has no ready node");

        simulation.cluster().machines[2].defect = None;
        options.revision = Some("b".into());
        roll_cleanly(simulation, &options).await;
        assert_eq!(simulation.cluster().most_cordoned, 1);
    });
}
