//! `--replace-with`

use crate::support::*;

fn cluster(command: Command) -> Cluster {
    let cluster = Cluster { command, ..Cluster::new(Source::Nodes) }.workers("nodes", 3);
    cluster.deployment("web", 3, |web| web.min_available = Some(2)).running()
}

#[test]
fn each_node_is_handed_to_the_command_once_though_its_successor_matches_the_selector_too() {
    for command in [Command::Reboots, Command::Replaces] {
        scenario(cluster(command), async |simulation| {
            roll_cleanly(simulation, &Options::default()).await;
            assert_eq!(ended(&simulation.cluster()), ["i-01", "i-02", "i-03"]);
        });
    }
}

#[test]
fn a_failed_command_stops_the_roll_and_the_rerun_calls_it_again() {
    scenario(cluster(Command::Fails), async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&Options::default()).await);
        assert_eq!(reasons, "cannot run the replacement command for node i-01: it ended with exit status: 1");
        simulation.cluster().command = Command::Reboots;
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn a_command_that_changes_nothing_is_no_evidence_unless_the_user_says_so() {
    scenario(cluster(Command::DoesNothing), async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert!(reasons.starts_with("node i-01 has not come back rebooted or rebuilt, nor has it been deleted"));
        assert_eq!(ended(&simulation.cluster()), ["i-01"]);

        let report = simulation.roll(&Options { done_when: DoneWhen::Command, ..Options::default() }).await;
        assert_eq!(report.outcome, Outcome::Done);
        assert_eq!(ended(&simulation.cluster()), ["i-01", "i-02", "i-03"]);
        assert_unmarked(simulation);
    });
}

#[test]
fn a_deleted_node_whose_successor_never_comes_stops_the_roll() {
    scenario(cluster(Command::Replaces), async |simulation| {
        simulation.cluster().pools[0].out_of_capacity = true;
        for _ in 0..2 {
            let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
            assert!(reasons.starts_with("2 of 3 instances exist"), "{reasons}");
        }
        assert_eq!(ended(&simulation.cluster()), ["i-01"]);
    });
}

#[test]
fn a_pods_status_from_before_the_reboot_is_no_evidence() {
    let mut cluster = cluster(Command::Reboots);
    (cluster.daemon.stale_status, cluster.daemon.startup) = (12, 15);
    cluster.now += 15;
    scenario(cluster, async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert!(time_of(simulation, "cordon node i-02") > time_of(simulation, "run the") + 15);
    });
}

#[test]
fn a_restart_of_the_kubelet_is_enough_once_no_reboot_follows() {
    for (then_reboots, done_when, waits) in
        [(None, DoneWhen::Auto, 70..90), (Some(60), DoneWhen::Auto, 60..70), (None, DoneWhen::Kubelet, 0..20)]
    {
        scenario(cluster(Command::RestartsKubelet { then_reboots }), async |simulation| {
            roll_cleanly(simulation, &Options { done_when, ..Options::default() }).await;
            let waited = time_of(simulation, "uncordon node i-01") - time_of(simulation, "run the");
            assert!(waits.contains(&waited), "{waited} with {done_when:?}");
        });
    }
    scenario(cluster(Command::RestartsKubelet { then_reboots: None }), async |simulation| {
        let report = simulation.roll(&Options { done_when: DoneWhen::Reboot, ..short_timeouts() }).await;
        assert_eq!(stop(&report).0, Some("--validation-timeout"));
    });
}

#[test]
fn a_command_that_loses_its_connection_is_judged_by_the_node() {
    scenario(cluster(Command::Disconnects { reboots: true }), async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-01", "i-02", "i-03"]);
    });
    scenario(cluster(Command::Disconnects { reboots: false }), async |simulation| {
        let reason = "cannot run the replacement command for node i-01: it ended with exit status: 255";
        assert_eq!(stop(&simulation.roll(&Options::default()).await), (None, reason.to_owned()));
    });
}

#[test]
fn nodes_that_have_had_a_revision_are_skipped_until_it_changes() {
    for command in [Command::Reboots, Command::Replaces] {
        scenario(cluster(command), async |simulation| {
            let named = |name: &str| Options { revision: Some(name.to_owned()), ..Options::default() };
            simulation.roll_until(&named("a"), |event| matches!(event, Event::Replaced { .. })).await;
            // The roll remembers its revision.
            roll_cleanly(simulation, &Options::default()).await;
            assert!(!simulation.preview(&named("a")).unwrap().is_required());
            assert_eq!(simulation.preview(&named("b")).unwrap().instances.len(), 3);
        });
    }
}
