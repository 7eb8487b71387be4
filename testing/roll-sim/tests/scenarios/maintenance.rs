//! The maintenance controller, with the real agent's decisions on each node.

use serde_json::{Value, json};
use stanchion_fault_injection::{random_faults, sweep};
use stanchion_roll::maintenance::api::settings::Settings;
use stanchion_roll::maintenance::inventory::Job;
use stanchion_roll::maintenance::report::{NodeState, NoticeKind};
use stanchion_roll_sim::{AgentFault, Plan};

use crate::support::*;

fn with_sentinels(cluster: Cluster) -> Cluster {
    let mut cluster = cluster.running();
    cluster.maintenance.sentinels = cluster.nodes.keys().cloned().collect();
    cluster
}

fn serving(workers: usize) -> Cluster {
    Cluster::new(Source::Nodes).workers("nodes", workers).deployment("web", 2, |web| web.min_available = Some(1))
}

/// It drains all nodes one at a time, unless `more` says otherwise.
fn plan(name: &str, more: Value) -> Plan {
    let mut spec =
        json!({"version": "2", "concurrency": 1, "nodeSelector": {}, "drain": {}, "upgrade": {"image": "a"}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Plan::new(&json!({"metadata": {"name": name}, "spec": spec}))
}

fn is_done(cluster: &Cluster) -> bool {
    let maintenance = &cluster.maintenance;
    let is_current = |plan: &Plan| plan.plan.status.conditions.last().is_some_and(|it| it.status == "True");
    maintenance.sentinels.is_empty()
        && maintenance.plans.iter().all(is_current)
        && maintenance.report.count(NodeState::UpToDate) == cluster.nodes.len()
        && maintenance.report.troubles.is_empty()
        && !maintenance.is_locked
}

/// Requires that nothing was harmed, and that nothing is left behind.
async fn finish(simulation: &Simulation, settings: &Settings) {
    let limit = simulation.cluster().now + 3600;
    simulation.maintain(settings, |cluster| is_done(cluster) || cluster.now > limit).await;
    let report = simulation.cluster().maintenance.report.clone();
    let is_done = is_done(&simulation.cluster());
    assert!(is_done, "{report:#?}{}", write_log(simulation));
    assert_harmless(simulation);
    assert_unmarked(simulation);
    assert!(simulation.cluster().maintenance.record.is_empty());
}

async fn run_for(simulation: &Simulation, settings: &Settings, seconds: u64) {
    let end = simulation.cluster().now + seconds;
    simulation.maintain(settings, |cluster| cluster.now >= end).await;
}

fn history(simulation: &Simulation) -> Vec<String> {
    simulation.cluster().maintenance.history.iter().map(|(_, what)| what.clone()).collect()
}

fn cordons(simulation: &Simulation) -> usize {
    simulation.cluster().log.iter().filter(|(_, step)| step.to_string().starts_with("cordon")).count()
}

fn cordoned(simulation: &Simulation) -> Vec<String> {
    simulation.cluster().nodes.values().filter(|node| node.cordoned).map(|node| node.name.clone()).collect()
}

fn troubles(simulation: &Simulation) -> Vec<String> {
    simulation.cluster().maintenance.report.troubles.iter().map(|trouble| trouble.code.clone()).collect()
}

fn waits(simulation: &Simulation, node: &str) -> Vec<String> {
    let cluster = simulation.cluster();
    let entry = cluster.maintenance.report.entries.iter().find(|entry| entry.nodes.iter().any(|it| it == node));
    entry.unwrap().status.waits_for.iter().map(|wait| wait.code.clone()).collect()
}

fn notices(simulation: &Simulation, kind: NoticeKind) -> usize {
    simulation.cluster().maintenance.notices.iter().filter(|notice| notice.kind == kind).count()
}

fn upgrades_and_reboots(workers: usize) -> Cluster {
    let mut cluster = with_sentinels(serving(workers));
    cluster.maintenance.plans.push(plan("os", json!({"prepare": {"image": "a"}})));
    cluster
}

#[test]
fn a_node_that_needs_an_upgrade_and_a_reboot_is_drained_once() {
    scenario(upgrades_and_reboots(3), async |simulation| {
        // Long enough for every agent to have reported.
        simulation.cluster().policies.push(policy(json!({"windows": [{"start": "00:01"}]})));
        finish(simulation, &Settings::default()).await;
        let mut steps = history(simulation);
        steps.retain(|step| !step.starts_with("prepare"));
        let expected = ["i-01", "i-02", "i-03"].map(|node| [format!("upgrade os {node}"), format!("reboot {node}")]);
        assert_eq!(steps, expected.concat());
        assert_eq!(cordons(simulation), 3);
        assert_eq!(simulation.cluster().most_cordoned, 1);
        assert!(simulation.cluster().maintenance.history[0].0 >= 60);
        let counts = [NoticeKind::Started, NoticeKind::Rebooting, NoticeKind::Finished, NoticeKind::Trouble];
        assert_eq!(counts.map(|kind| notices(simulation, kind)), [3, 3, 3, 0]);

        let writes = simulation.cluster().log.len();
        run_for(simulation, &Settings::default(), 100).await;
        assert_eq!(simulation.cluster().log.len(), writes);
    });
}

#[test]
fn every_write_may_be_the_last_or_be_lost() {
    let mut settings = Settings::default();
    settings.reboots.labels_before.insert("kured".into(), "rebooting".into());
    settings.reboots.labels_after.insert("kured".into(), "done".into());
    settings.reboots.taint = Some("reboot".into());
    let runs = sweep(async |injector| {
        let simulation = &Simulation::new(upgrades_and_reboots(2), injector);
        finish(simulation, &settings).await;
        let mut steps = history(simulation);
        steps.sort();
        assert_eq!(
            steps,
            ["prepare os", "reboot", "upgrade os"].map(|it| [1, 2].map(|node| format!("{it} i-0{node}"))).concat()
        );
        assert_eq!(cordons(simulation), 2, "{}", write_log(simulation));
        assert!(
            simulation.cluster().nodes.values().all(|node| node.labels["kured"] == "done" && !node.has_reboot_marks)
        );
    });
    assert!(runs > 150, "only {runs} runs");
}

#[test]
fn a_control_plane_and_its_workers_under_many_faults_at_once() {
    random_faults(0..10, async |injector, _| {
        let cluster =
            Cluster::new(Source::Nodes).masters(3).pool("nodes", Role::Node, 4, |pool| pool.may_be_unavailable = 2);
        let mut cluster = with_sentinels(cluster.deployment("api", 2, surging));
        cluster.policies.push(policy(json!({"maxUnavailable": 2})));
        cluster.maintenance.plans.push(plan("os", json!({"concurrency": 2})));
        let simulation = &Simulation::new(cluster, injector);
        finish(simulation, &Settings::default()).await;
        assert_eq!(history(simulation).len(), 14);
    });
}

#[test]
fn an_agent_that_is_killed_at_any_second_reboots_its_node_once() {
    for second in 15..35 {
        scenario(with_sentinels(Cluster::new(Source::Nodes).workers("nodes", 1)), async |simulation| {
            simulation.when(move |cluster| cluster.now == second, |cluster| cluster.maintenance.agents.clear());
            finish(simulation, &Settings::default()).await;
            assert_eq!(history(simulation), ["reboot i-01"]);
        });
    }
}

#[test]
fn k3s_upgrades_its_servers_one_at_a_time_while_an_agents_prepare_waits_and_holds_nothing() {
    let role = |operator| json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": operator}]});
    let mut cluster = Cluster::new(Source::Nodes).masters(3).workers("nodes", 2).running();
    let agents = json!({"nodeSelector": role("DoesNotExist"), "prepare": {"image": "a"}, "jobActiveDeadlineSecs": 10});
    cluster.maintenance.plans = vec![
        Plan { prepare_waits_for: Some("server".into()), ..plan("agent", agents) },
        plan("server", json!({"nodeSelector": role("Exists"), "concurrency": 3, "drain": null, "cordon": true})),
    ];
    scenario(cluster, async |simulation| {
        finish(simulation, &Settings::default()).await;
        let steps = history(simulation);
        let upgrades: Vec<_> = steps.iter().filter_map(|step| step.strip_prefix("upgrade ")).collect();
        assert_eq!(upgrades, ["server i-01", "server i-02", "server i-03", "agent i-04", "agent i-05"]);
        assert_eq!((steps[0].as_str(), simulation.cluster().most_cordoned), ("prepare agent i-04", 1));
        assert_eq!(notices(simulation, NoticeKind::Trouble), 0);
    });
}

#[test]
fn a_plan_without_drain_or_cordon_leaves_its_nodes_in_service_and_a_removed_label_reruns_one() {
    let mut cluster = serving(2).deployment("bare", 1, |pod| pod.kind = Kind::BarePod).running();
    cluster
        .maintenance
        .plans
        .push(plan("os", json!({"drain": null, "postCompleteLabels": {"os": "$(LATEST_VERSION)"}})));
    scenario(cluster, async |simulation| {
        finish(simulation, &Settings::default()).await;
        assert!(["cordon", "evict"].iter().all(|words| !has_written(&simulation.cluster(), words)));
        assert_eq!(simulation.cluster().nodes["i-02"].labels["os"], "2");
        simulation.cluster().nodes.get_mut("i-02").unwrap().labels.remove("plan.upgrade.cattle.io/os");
        run_for(simulation, &Settings::default(), 60).await;
        assert_eq!(history(simulation), ["upgrade os i-01", "upgrade os i-02", "upgrade os i-02"]);
    });
}

#[test]
fn a_failed_job_stops_its_plan_and_its_nodes_reboot_until_it_is_deleted() {
    let mut cluster = upgrades_and_reboots(3);
    cluster.maintenance.plans[0].fails_on = Some("i-01".into());
    cluster.maintenance.sentinels.retain(|node| node == "i-01");
    scenario(cluster, async |simulation| {
        run_for(simulation, &Settings::default(), 120).await;
        assert_eq!(history(simulation), ["prepare os i-01", "upgrade os i-01"]);
        assert_eq!((troubles(simulation), cordoned(simulation)), (texts(&["job-failed"]), Vec::new()));
        assert_eq!(waits(simulation, "i-01"), ["job-failed", "upgrade-failed"]);
        assert_eq!(simulation.cluster().maintenance.plans[0].plan.status.applying, ["i-01"]);
        simulation.cluster().maintenance.plans[0].fails_on = None;
        simulation.cluster().maintenance.jobs.pop();
        finish(simulation, &Settings::default()).await;
    });
}

#[test]
fn a_node_that_does_not_come_back_stops_the_others_and_frees_the_lock() {
    for fault in [None, Some(AgentFault::CommandDoesNothing)] {
        let mut cluster = with_sentinels(serving(3));
        cluster.maintenance.agent_faults.extend(fault.map(|fault| ("i-01".to_owned(), fault)));
        scenario(cluster, async |simulation| {
            simulation.when(|it| it.machines[0].reboots == 1, |it| it.machines[0].defect = Some(Defect::NotReady));
            run_for(simulation, &Settings::default(), 1000).await;
            assert_eq!((history(simulation), cordoned(simulation)), (texts(&["reboot i-01"]), texts(&["i-01"])));
            assert_eq!(
                (troubles(simulation), notices(simulation, NoticeKind::Trouble)),
                (texts(&["node-not-back"]), 1)
            );
            assert_eq!(waits(simulation, "i-02"), ["node-not-back"]);
            assert!(!simulation.cluster().maintenance.is_locked);

            simulation.cluster().maintenance.sentinels.remove("i-01");
            simulation.cluster().machines[0].defect = None;
            simulation.cluster().machines[0].reboots = 2;
            finish(simulation, &Settings::default()).await;
        });
    }
}

#[test]
fn a_faulty_agent_costs_its_node_one_drain_and_holds_up_no_other() {
    for (fault, trouble) in [
        (AgentFault::Absent, "agent-silent"),
        (AgentFault::CommandFails, "reboot-failed"),
        (AgentFault::SentinelSurvives, "sentinel-survived"),
    ] {
        scenario(with_sentinels(serving(3)), async |simulation| {
            simulation.when(
                |it| has_written(it, "cordon"),
                move |it| _ = it.maintenance.agent_faults.insert("i-01".into(), fault),
            );
            run_for(simulation, &Settings::default(), 400).await;
            assert_eq!(
                (troubles(simulation), cordons(simulation)),
                (texts(&[trouble]), 3),
                "{}",
                write_log(simulation)
            );
            assert_eq!(Vec::from_iter(simulation.cluster().maintenance.sentinels.clone()), ["i-01"]);
            assert_unmarked(simulation);
            // The order is still there, and must not reboot a node that is back in service.
            if fault == AgentFault::Absent {
                simulation.cluster().maintenance.agent_faults.clear();
                tokio::time::sleep(Duration::from_mins(5)).await;
                assert_eq!(history(simulation).len(), 2);
                finish(simulation, &Settings::default()).await;
            }
        });
    }
}

#[test]
fn a_drain_that_cannot_finish_puts_its_node_back_and_says_so() {
    let pinned = |db: &mut Deployment| (db.min_available, db.pinned_to) = (Some(1), Some("i-01".into()));
    let mut cluster = serving(3).deployment("db", 1, pinned).running();
    cluster.maintenance.plans.push(plan("os", json!({"drain": {"timeout": "2m"}})));
    scenario(cluster, async |simulation| {
        run_for(simulation, &Settings::default(), 300).await;
        assert_eq!(history(simulation), ["upgrade os i-02", "upgrade os i-03"]);
        assert_unmarked(simulation);
        let message = simulation.cluster().maintenance.report.troubles[0].message.clone();
        assert!(
            message.contains("node i-01 was put back") && message.contains("PodDisruptionBudget default/db"),
            "{message}"
        );
        simulation.cluster().deployments[1].min_available = None;
        finish(simulation, &Settings::default()).await;
    });
}

#[test]
fn a_pod_that_nothing_would_create_again_keeps_its_node_and_gives_the_plans_turn_to_others() {
    let bare = |pod: &mut Deployment| (pod.kind, pod.pinned_to) = (Kind::BarePod, Some("i-01".into()));
    let mut cluster = serving(2).deployment("bare", 1, bare).running();
    cluster.maintenance.plans.push(plan("os", json!({})));
    scenario(cluster, async |simulation| {
        run_for(simulation, &Settings::default(), 120).await;
        assert_eq!(
            (history(simulation), waits(simulation, "i-01")),
            (texts(&["upgrade os i-02"]), texts(&["bare-pod"]))
        );
        assert_eq!((troubles(simulation), notices(simulation, NoticeKind::Trouble)), (texts(&["stopped"]), 1));
        assert_harmless(simulation);
    });
}

#[test]
fn nothing_is_begun_or_locked_while_something_says_to_wait() {
    type Edit = fn(&mut Cluster);
    let cases: [(&str, Edit, Edit); 6] = [
        ("paused", |it| it.policies = vec![policy(json!({"paused": true}))], |it| it.policies.clear()),
        ("invalid-policy", |it| it.policies = vec![policy(json!({"pasued": true}))], |it| it.policies.clear()),
        ("outside-window", |it| it.policies = vec![policy(json!({"windows": [{"start": "00:03"}]}))], |_| {}),
        (
            "gate-fails",
            |it| {
                it.policies = vec![policy(json!({"gates": one_gate()}))];
                set_gate(it, GateResult::Fails(String::new()));
            },
            |it| set_gate(it, GateResult::Passes),
        ),
        (
            "roll-runs",
            |it| it.maintenance.rolls.holder = Some("somebody".into()),
            |it| it.maintenance.rolls.holder = None,
        ),
        ("roll-unfinished", |it| it.maintenance.rolls.has_notes = true, |it| it.maintenance.rolls.has_notes = false),
    ];
    for (code, impose, lift) in cases {
        scenario(upgrades_and_reboots(2), async |simulation| {
            impose(&mut simulation.cluster());
            run_for(simulation, &Settings::default(), 60).await;
            assert_eq!(waits(simulation, "i-02"), [code]);
            assert!(history(simulation).is_empty() && simulation.cluster().log.is_empty(), "{code}");
            assert!(!simulation.cluster().maintenance.is_locked);
            lift(&mut simulation.cluster());
            finish(simulation, &Settings::default()).await;
        });
    }
}

#[test]
fn a_node_that_was_begun_is_finished_when_the_policy_is_paused() {
    scenario(upgrades_and_reboots(2), async |simulation| {
        simulation.when(|it| has_written(it, "cordon"), |it| it.policies = vec![policy(json!({"paused": true}))]);
        run_for(simulation, &Settings::default(), 120).await;
        assert_eq!(history(simulation), ["prepare os i-01", "upgrade os i-01", "reboot i-01"]);
        assert_unmarked(simulation);
    });
}

#[test]
fn a_node_that_is_down_for_another_reason_uses_the_budget() {
    let mut cluster = with_sentinels(serving(4));
    cluster.pools[0].may_be_unavailable = 2;
    cluster.machines[3].defect = Some(Defect::NotReady);
    scenario(cluster, async |simulation| {
        run_for(simulation, &Settings::default(), 60).await;
        assert_eq!((history(simulation), waits(simulation, "i-01")), (Vec::new(), texts(&["policy-budget"])));
        simulation.cluster().policies.push(policy(json!({"maxUnavailable": "50%"})));
        run_for(simulation, &Settings::default(), 120).await;
        assert_eq!((history(simulation).len(), simulation.cluster().most_cordoned), (3, 1));
    });
}

#[test]
fn the_controllers_pod_leaves_a_node_first_unless_there_is_no_other() {
    for workers in [1, 2] {
        let cluster =
            with_sentinels(Cluster::new(Source::Nodes).workers("nodes", workers).deployment("stanchion", 1, surging));
        let settings =
            Settings { own_pod: Some(("default".into(), cluster.pods[0].name.clone())), ..Settings::default() };
        scenario(cluster, async |simulation| {
            simulation.maintain(&settings, is_done).await;
            assert_eq!(has_written(&simulation.cluster(), "evict"), workers == 2);
            assert_eq!(harm(simulation).contains(&"i-01 was ended with pods on it".to_owned()), workers == 1);
            assert_unmarked(simulation);
        });
    }
}

#[test]
fn a_node_that_asks_for_a_roll_is_left_to_it() {
    let mut cluster = with_sentinels(serving(2));
    cluster.maintenance.sentinels.remove("i-01");
    cluster.nodes.get_mut("i-01").unwrap().needs_update = true;
    scenario(cluster, async |simulation| {
        finish(simulation, &Settings::default()).await;
        assert_eq!((history(simulation), cordons(simulation)), (texts(&["reboot i-02"]), 1));
    });
}

#[test]
fn a_worker_that_is_out_for_one_version_gets_the_next_after_the_control_plane() {
    let moments: [fn(&Cluster) -> bool; 2] = [
        |it| it.nodes["i-02"].cordoned,
        |it| it.maintenance.history.iter().any(|(_, what)| what == "upgrade all i-02"),
    ];
    for moment in moments {
        let mut cluster = Cluster::new(Source::Nodes).masters(1).workers("nodes", 1).running();
        cluster.maintenance.plans.push(plan("all", json!({})));
        scenario(cluster, async |simulation| {
            simulation
                .when(moment, |it| it.maintenance.plans[0].plan.spec = plan("all", json!({"version": "3"})).plan.spec);
            finish(simulation, &Settings::default()).await;
            let steps = history(simulation);
            assert!(steps.len() > 2 && steps.ends_with(&texts(&["upgrade all i-01", "upgrade all i-02"])), "{steps:?}");
        });
    }
}

#[test]
fn a_node_that_is_upgraded_in_service_is_not_drained_past_a_failing_gate() {
    let mut cluster = serving(2).running();
    cluster.maintenance.plans.push(plan("os", json!({"drain": null, "postCompleteDelay": "1m"})));
    cluster.policies = vec![policy(json!({"gates": one_gate()}))];
    set_gate(&mut cluster, GateResult::Passes);
    scenario(cluster, async |simulation| {
        simulation.when(
            |it| !it.maintenance.history.is_empty(),
            |it| {
                it.maintenance.sentinels.insert("i-01".into());
                set_gate(it, GateResult::Fails(String::new()));
            },
        );
        run_for(simulation, &Settings::default(), 300).await;
        assert_eq!((history(simulation), cordons(simulation)), (texts(&["upgrade os i-01"]), 0));
        set_gate(&mut simulation.cluster(), GateResult::Passes);
        finish(simulation, &Settings::default()).await;
    });
}

#[test]
fn a_job_with_a_time_to_live_from_elsewhere_is_not_taken_for_a_used_one() {
    let job = Job::read(&json!({"spec": {"ttlSecondsAfterFinished": 900}}));
    assert!(!job.expires);
}

#[test]
fn a_node_that_goes_down_as_its_job_succeeds_stays_out_though_it_looks_ready() {
    let mut cluster = serving(2).running();
    cluster.maintenance.plans.push(plan("os", json!({})));
    scenario(cluster, async |simulation| {
        simulation.when(|it| !it.maintenance.history.is_empty(), |it| it.machines[0].silent_since = Some(it.now));
        run_for(simulation, &Settings::default(), 100).await;
        assert_eq!((history(simulation), cordoned(simulation)), (texts(&["upgrade os i-01"]), texts(&["i-01"])));
        simulation.cluster().machines[0].silent_since = None;
        finish(simulation, &Settings::default()).await;
    });
}

#[test]
fn a_second_drain_of_a_node_evicts_the_pods_that_have_come_since_the_first() {
    let cluster = Cluster::new(Source::Nodes).workers("nodes", 2).deployment("any", 2, |it| it.tolerates_cordon = true);
    scenario(with_sentinels(cluster), async |simulation| {
        simulation.when(|it| it.nodes["i-02"].cordoned, |it| _ = it.maintenance.sentinels.insert("i-01".into()));
        run_for(simulation, &Settings::default(), 120).await;
        assert_eq!(history(simulation), ["reboot i-01", "reboot i-02", "reboot i-01"]);
        // The simulation expects one reboot a node. It would also say if a pod had been left on it.
        assert_eq!(harm(simulation), ["i-01 was ended though it was new"]);
    });
}
