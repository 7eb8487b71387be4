//! Ctrl-C and `--abort`, at every point of a roll.

use std::cell::Cell;

use crate::support::*;

fn cluster() -> Cluster {
    let cluster = kops().masters(3).pool("nodes", Role::Node, 2, |pool| pool.balancer = Some("web".into()));
    cluster.deployment("web", 2, |web| web.min_available = Some(1)).running()
}

/// Interrupts a forced roll at its first step, then a new one at its second, and so on.
fn after_each_interruption(then: impl AsyncFn(&Simulation)) {
    let mut finished = false;
    for steps in 0..200 {
        scenario(cluster(), async |simulation| {
            let seen = Cell::new(0);
            let report = simulation
                .roll_until(&forced(), |event| matches!(event, Event::Step(_)) && seen.replace(seen.get() + 1) == steps)
                .await;
            finished = report.outcome == Outcome::Done;
            if !finished {
                assert_eq!(report.outcome, Outcome::Interrupted);
                then(simulation).await;
            }
        });
        if finished {
            return assert!(steps > 30, "only {steps} steps");
        }
    }
    panic!("the roll never finished");
}

#[test]
fn the_same_command_goes_on() {
    after_each_interruption(async |simulation| drop(roll_cleanly(simulation, &forced()).await));
}

#[test]
fn a_forced_roll_goes_on_without_the_flag_too() {
    after_each_interruption(async |simulation| drop(roll_cleanly(simulation, &Options::default()).await));
}

#[test]
fn an_abort_ends_no_machine_and_leaves_no_mark() {
    after_each_interruption(async |simulation| {
        let before = ended(&simulation.cluster());
        assert_eq!(simulation.roll(&aborting()).await.outcome, Outcome::Done);
        assert_eq!(ended(&simulation.cluster()), before);
        assert_unmarked(simulation);
        assert_harmless(simulation);
    });
}

#[test]
fn a_detached_instance_of_a_full_group_keeps_its_tag_so_that_the_next_roll_finds_it() {
    scenario(kops().pool("nodes", Role::Node, 2, |pool| pool.max = 2).running(), async |simulation| {
        let cordons = |event: &Event| matches!(event, Event::Step(Step::ChangeNode { change: NodeChange::Cordon, .. }));
        simulation.roll_until(&forced(), cordons).await;
        let report = simulation.roll(&aborting()).await;
        assert!(warnings(&report)[0].starts_with("i-02 stays detached and tagged"), "{report:?}");

        simulation.cluster().old.remove("i-01");
        roll_cleanly(simulation, &Options::default()).await;
    });
}

#[test]
fn credentials_for_another_cluster_are_refused() {
    let mut cluster = kops().workers("nodes", 2).outdated();
    cluster.machines.iter_mut().for_each(|machine| machine.defect = Some(Defect::NeverJoins));
    cluster.nodes = [("stranger".into(), cluster.nodes["i-01"].clone())].into();
    scenario(cluster, async |simulation| {
        let (_, reasons) = stop(&simulation.roll(&Options::default()).await);
        assert!(reasons.starts_with("none of the cluster's 1 nodes is one of the groups' 2 instances"), "{reasons}");
        assert!(simulation.cluster().log.is_empty() && !simulation.has_record());
    });
}

#[test]
fn without_kubernetes_only_the_tagged_groups_that_the_user_names_are_replaced() {
    let cluster = Cluster { cloud_only: true, ..Cluster::new(Source::Tags) }.workers("database", 1).workers("nodes", 2);
    scenario(cluster.outdated(), async |simulation| {
        let mut options = Options::default();
        let refusal = Reason::GroupsUnconfirmed { groups: vec!["database".into(), "nodes".into()] };
        assert_eq!(stop(&simulation.roll(&options).await), (None, refusal.to_string()));
        assert_eq!(simulation.preview(&options).unwrap().blockers, [refusal]);
        assert!(simulation.cluster().log.is_empty() && !simulation.has_record());

        options.selection.groups.insert("nodes".into());
        assert_eq!(simulation.roll(&options).await.outcome, Outcome::Done);
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);
    });
}
