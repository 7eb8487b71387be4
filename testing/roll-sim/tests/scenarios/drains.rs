//! Budgets and holds.

use crate::support::*;

const CONTROLLERS: &str = r#"{"reason": "holds 192.0.2.1", "lease": "fip/leader"}"#;

/// `i-01` runs the only pod of `db`, whose budget allows nothing.
fn blocked_by_a_budget() -> Cluster {
    kops().workers("a", 2).workers("b", 1).deployment("db", 1, |db| db.min_available = Some(1)).outdated()
}

#[test]
fn a_node_that_a_budget_blocks_goes_last_and_the_budget_is_named() {
    scenario(blocked_by_a_budget(), async |simulation| {
        let report = simulation.roll(&short_timeouts()).await;
        let reason = "PodDisruptionBudget default/db allows no eviction of pod default/db-4";
        assert_eq!(stop(&report), (Some("--drain-timeout"), reason.into()));
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);
        assert_harmless(simulation);

        simulation.cluster().deployments[0].replicas = 2;
        roll_cleanly(simulation, &short_timeouts()).await;
    });
}

#[test]
fn a_drain_that_gets_blocked_gives_way_to_the_other_nodes() {
    let cluster = kops().pool("nodes", Role::Node, 3, |pool| pool.balancer = Some("web".into()));
    scenario(cluster.deployment("db", 1, |_| {}).outdated(), async |simulation| {
        simulation.when(
            |cluster| has_written(cluster, "cordon node i-01"),
            |cluster| cluster.deployments[0].min_available = Some(1),
        );
        simulation.when(|cluster| ended(cluster).len() == 2, |cluster| cluster.deployments[0].min_available = None);
        let report = roll_cleanly(simulation, &Options::default()).await;
        assert!(
            report
                .events
                .iter()
                .any(|event| matches!(event, Event::Deferred { instance, .. } if instance.as_str() == "i-01"))
        );
        assert!(time_of(simulation, "uncordon node i-01") <= time_of(simulation, "cordon node i-02"));
        assert!(has_written(&simulation.cluster(), "register i-01"));
        assert_eq!(ended(&simulation.cluster())[2], "i-01");
    });
}

#[test]
fn without_fail_on_drain_error_the_instance_ends_at_the_timeout_with_a_warning() {
    scenario(blocked_by_a_budget(), async |simulation| {
        let report = simulation.roll(&Options { fail_on_drain_error: false, ..short_timeouts() }).await;
        assert_finished(simulation, &report);
        assert_eq!(warnings(&report), ["PodDisruptionBudget default/db allows no eviction of pod default/db-4"]);
        assert!(time_of(simulation, "terminate i-01") >= time_of(simulation, "cordon node i-01") + 180);
    });
}

#[test]
fn the_next_node_waits_until_the_evicted_workload_is_back() {
    scenario(
        kops().workers("nodes", 3).deployment("slow", 3, |slow| slow.startup = 100).outdated(),
        async |simulation| {
            roll_cleanly(simulation, &Options::default()).await;
            assert!(
                time_of(simulation, "cordon node i-02") >= time_of(simulation, "evict") + 100,
                "{}",
                write_log(simulation)
            );
        },
    );
}

#[test]
fn a_workload_that_cannot_come_back_stops_the_roll_until_it_is_scaled_down() {
    let cluster = kops().workers("nodes", 3).deployment("local", 1, |local| local.pinned_to = Some("i-01".into()));
    scenario(cluster.outdated(), async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert_eq!(reasons, "ReplicaSet default/local-5d has 0 of 1 pods ready");
        simulation.cluster().deployments[0].replicas = 0;
        roll_cleanly(simulation, &short_timeouts()).await;
    });
}

#[test]
fn a_workload_that_was_down_before_is_not_waited_for() {
    let mut cluster = kops().workers("nodes", 2).deployment("broken", 2, |_| {}).outdated();
    cluster.deployments[0].startup = u64::MAX;
    scenario(cluster, async |simulation| drop(roll_cleanly(simulation, &short_timeouts()).await));
}

#[test]
fn a_hold_is_answered_after_the_cordon_and_before_the_drain() {
    scenario(kops().workers("nodes", 2).deployment("web", 2, |_| {}).outdated(), async |simulation| {
        simulation.cluster().nodes.get_mut("i-01").unwrap().holds.push(hold("fip", CONTROLLERS));
        simulation.when(
            |cluster| {
                cluster.log.iter().any(|(at, step)| step.to_string() == "cordon node i-01" && cluster.now > at + 30)
            },
            |cluster| cluster.nodes.get_mut("i-01").unwrap().holds.clear(),
        );
        roll_cleanly(simulation, &Options::default()).await;
        assert!(time_of(simulation, "evict") > time_of(simulation, "cordon node i-01") + 30);
    });
}

#[test]
fn a_hold_that_stays_is_named_with_its_owner_and_only_ignore_hold_overrides_it() {
    for (value, owner) in
        [(CONTROLLERS, "is not running (nobody holds Lease fip/leader)"), ("backup running", "is a person")]
    {
        scenario(kops().workers("nodes", 1).outdated(), async |simulation| {
            simulation.cluster().nodes.get_mut("i-01").unwrap().holds.push(hold("mine", value));
            let mut options = Options { fail_on_drain_error: false, ..short_timeouts() };
            let (flag, reasons) = stop(&simulation.roll(&options).await);
            assert_eq!(flag, Some("--drain-timeout"));
            assert!(reasons.starts_with("node i-01 has the hold mine") && reasons.contains(owner), "{reasons}");

            options.ignored_holds.insert("mine".into());
            roll_cleanly(simulation, &options).await;
        });
    }
}

#[test]
fn a_dead_node_goes_first_though_its_pods_never_confirm_their_end() {
    let mut cluster = kops().workers("nodes", 3).deployment("web", 3, |_| {}).outdated();
    cluster.machines[1].defect = Some(Defect::NotReady);
    scenario(cluster, async |simulation| {
        tokio::time::sleep(Duration::from_secs(2)).await;
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster())[0], "i-02");
    });
}

#[test]
fn what_a_deferred_drain_has_evicted_is_back_before_the_next_begins() {
    let cluster = kops().workers("nodes", 2).deployment("db", 1, |_| {}).deployment("web", 3, |_| {});
    scenario(cluster.outdated(), async |simulation| {
        simulation.when(
            |cluster| has_written(cluster, "taint"),
            |cluster| cluster.deployments[1].pinned_to = Some("nowhere".into()),
        );
        let options = short_timeouts();
        simulation
            .roll_until(&options, |event| {
                matches!(event, Event::Step(Step::ChangeNode { change: NodeChange::Cordon, .. }))
            })
            .await;
        simulation.cluster().deployments[0].min_available = Some(1);
        let (_, reasons) = stop(&simulation.roll(&options).await);
        assert_eq!(reasons, "ReplicaSet default/web-5d has 2 of 3 pods ready");
        assert!(!has_written(&simulation.cluster(), "cordon node i-02"));
    });
}

#[test]
fn a_worker_outlasts_its_cordon_where_a_services_balancer_sends_to_nodes() {
    let cluster = Cluster { balanced_service: Some("ingress".into()), ..kops() }.masters(3).workers("nodes", 1);
    scenario(cluster.outdated(), async |simulation| {
        assert_eq!(simulation.preview(&Options::default()).unwrap().balanced_service.unwrap(), "default/ingress");
        roll_cleanly(simulation, &Options::default()).await;
        let stay =
            |id| time_of(simulation, &format!("terminate {id}")) - time_of(simulation, &format!("cordon node {id}"));
        assert!(stay("i-01") < 10 && stay("i-04") >= 120, "{}", write_log(simulation));
    });
}

#[test]
fn a_budget_that_keeps_an_unready_pod_is_named_in_the_preview_and_at_the_stop() {
    let mut cluster =
        bare_metal().deployment("crash", 1, |it| (it.min_available, it.keeps_unready) = (Some(1), true)).running();
    cluster.deployments[0].startup = u64::MAX;
    scenario(cluster, async |simulation| {
        let named =
            "PodDisruptionBudget default/crash allows no eviction of pod default/crash-4, though it is not ready";
        let preview = simulation.preview(&Options::default()).unwrap();
        assert!(preview.instances[2].blockers[0].to_string().starts_with(named));
        assert!(stop(&simulation.roll(&short_timeouts()).await).1.starts_with(named));
        assert!(!has_written(&simulation.cluster(), "evict"));
    });
}

#[test]
fn a_daemon_sets_pod_leaves_its_service_last_and_is_back_before_the_next_node_goes() {
    let mut cluster = bare_metal().deployment("web", 3, |_| {}).running();
    (cluster.daemon.has_service, cluster.daemon.startup) = (true, 15);
    scenario(cluster, async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert!(time_of(simulation, "evict pod default/agent-i-01") > time_of(simulation, "evict pod default/web"));
    });
}

#[test]
fn a_node_critical_pod_is_never_evicted_and_the_preview_names_it() {
    let mut cluster = bare_metal().running();
    (cluster.daemon.has_service, cluster.daemon.is_node_critical) = (true, true);
    scenario(cluster, async |simulation| {
        let preview = simulation.preview(&Options::default()).unwrap();
        let expected = "pod default/agent-i-01 stays until the node goes down, so requests to Service default/agent may \
                        fail: it is system-node-critical";
        assert_eq!(texts(&preview.instances[0].forecast.staying), [expected]);
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn a_group_that_follows_its_balancers_health_gets_its_instances_deregistered_only_after_the_drain() {
    let cluster = kops()
        .pool("nodes", Role::Node, 3, |pool| (pool.balancer, pool.ends_deregistered) = (Some("web".into()), true));
    scenario(cluster.deployment("web", 3, |_| {}).outdated(), async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert!(has_written(&simulation.cluster(), "deregister i-01"));
    });
}
