//! Jobs and pods that ask not to be disrupted are waited for.

use crate::support::*;

fn job(runs_for: u64, repeats: bool) -> Cluster {
    bare_metal().deployment("job", 1, |job| job.kind = Kind::Job { runs_for, repeats }).running()
}

#[test]
fn a_job_finishes_while_the_other_nodes_go_and_its_node_is_not_cordoned_meanwhile() {
    scenario(job(2000, false), async |simulation| {
        let preview = simulation.preview(&Options::default()).unwrap();
        let expected = "pod default/job-4 on node i-01 has yet to finish: it runs Job default/job";
        assert_eq!(texts(&preview.instances[2].forecast.waits_for), [expected]);
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-02", "i-03", "i-01"]);
        assert!(time_of(simulation, "cordon node i-01") > 2000);
    });
}

#[test]
fn a_node_that_always_has_a_job_gets_no_new_ones() {
    let mut cluster = job(100, true);
    cluster.deployments[0].pinned_to = Some("i-01".into());
    scenario(cluster, async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert!(time_of(simulation, "keep new pods off node i-01") >= time_of(simulation, "uncordon node i-03"));
    });
}

#[test]
fn at_the_deadline_the_node_is_skipped_and_named_and_a_rerun_takes_only_that_one() {
    let protected = bare_metal().deployment("app", 1, |app| app.protected = true).running();
    for (cluster, why) in [(job(u64::MAX, false), "it runs Job"), (protected, "karpenter.sh/do-not-disrupt")] {
        scenario(cluster, async |simulation| {
            let options =
                Options { fail_on_drain_error: false, work_timeout: Duration::from_mins(5), ..short_timeouts() };
            let (flag, reasons) = stop(&simulation.roll(&options).await);
            assert!(
                flag == Some("--work-timeout") && reasons.contains("node i-01") && reasons.contains(why),
                "{reasons}"
            );
            let node = simulation.cluster().nodes["i-01"].clone();
            assert!(!node.cordoned && node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule"), "{node:?}");

            simulation.cluster().deployments[0].disposable = true;
            roll_cleanly(simulation, &options).await;
            assert_eq!(ended(&simulation.cluster()), ["i-02", "i-03", "i-01"]);
        });
    }
}

#[test]
fn work_that_shows_only_after_the_cordon_is_not_killed() {
    scenario(bare_metal().deployment("app", 1, |_| {}).running(), async |simulation| {
        let is_cordon =
            |event: &Event| matches!(event, Event::Step(Step::ChangeNode { change: NodeChange::Cordon, .. }));
        simulation.roll_until(&Options::default(), is_cordon).await;
        simulation.cluster().deployments[0].kind = Kind::Job { runs_for: 600, repeats: false };
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-02", "i-03", "i-01"]);
    });
}

#[test]
fn no_worker_goes_while_a_control_plane_node_waits() {
    let mut cluster = kops().masters(3).workers("nodes", 1).deployment("job", 1, |_| {}).outdated();
    cluster.deployments[0].kind = Kind::Job { runs_for: 500, repeats: false };
    cluster.pods[0].placed = Some(("i-01".into(), 0));
    scenario(cluster, async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(ended(&simulation.cluster()), ["i-02", "i-03", "i-01", "i-04"]);
    });
}
