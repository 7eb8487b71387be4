//! `--replace-with`

use crate::support::*;

fn cluster(command: Command) -> Cluster {
    let cluster = Cluster { command, ..Cluster::new(Source::Command) }.workers("nodes", 3);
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
fn a_command_that_changes_nothing_is_no_evidence() {
    scenario(cluster(Command::DoesNothing), async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&short_timeouts()).await);
        assert_eq!(reasons, "node i-01 has not come back rebooted or rebuilt, nor has it been deleted");
        assert_eq!(ended(&simulation.cluster()), ["i-01"]);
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
