//! A roll under MaintenancePolicies.

use serde_json::json;

use crate::support::*;

fn under(policies: impl IntoIterator<Item = PolicyState>, cluster: Cluster) -> Cluster {
    Cluster { policies: policies.into_iter().collect(), ..cluster.outdated() }
}

#[test]
fn a_roll_that_is_refused_as_a_whole_says_why_and_leaves_no_trace() {
    for (spec, why) in [
        (json!({"paused": true}), "policy test is paused"),
        (json!({"window": []}), "policy test cannot be used, so it pauses its nodes: spec.window: unknown field"),
        (
            json!({"windows": [{"days": ["sat"], "start": "02:00", "end": "05:00", "timeZone": "Europe/Berlin"}]}),
            "the window of policy test is closed until 1970-01-03T01:00:00Z; --now goes ahead",
        ),
    ] {
        scenario(under([policy(json!({})), policy(spec)], kops().workers("nodes", 2)), async |simulation| {
            assert!(texts(&simulation.preview(&Options::default()).unwrap().blockers)[0].starts_with(why));
            assert!(stop(&simulation.roll(&Options::default()).await).1.starts_with(why));
            assert!(simulation.cluster().log.is_empty() && !simulation.has_record());
            let report = simulation.roll(&Options { ignores_windows: true, ..Options::default() }).await;
            assert_eq!(report.outcome == Outcome::Done, why.contains("--now"));
        });
    }
}

#[test]
fn a_node_that_was_begun_is_finished_after_the_window_closes() {
    scenario(under([policy(json!({"windows": [{"end": "00:00:20"}]}))], bare_metal()), async |simulation| {
        assert!(stop(&simulation.roll(&Options::default()).await).1.contains("closed until 1970-01-02T00:00:00Z"));
        assert_eq!(ended(&simulation.cluster()), ["i-01"]);
        assert!(simulation.cluster().nodes.values().all(|node| !node.cordoned));
    });
}

#[test]
fn a_paused_pool_waits_while_the_others_roll() {
    let paused = policy(json!({"paused": true, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "i-01"}}}));
    scenario(under([paused], kops().workers("a", 1).workers("b", 2)), async |simulation| {
        assert_eq!(stop(&simulation.roll(&Options::default()).await).1, "policy test is paused");
        assert_eq!(simulation.cluster().survivors(), ["i-01"]);
    });
}

#[test]
fn the_strictest_budget_holds_and_a_node_that_is_down_needs_none() {
    let policies = [json!({"maxUnavailable": "50%"}), json!({"maxUnavailable": "21%"})].map(policy);
    let cluster = Cluster::new(Source::Nodes).pool("nodes", Role::Node, 8, |pool| pool.limit(0, 4));
    scenario(under(policies, cluster), async |simulation| {
        roll_cleanly(simulation, &Options::default()).await;
        assert_eq!(simulation.cluster().most_cordoned, 2);
    });
    scenario(
        under([policy(json!({"maxUnavailable": 1}))], kops().workers("a", 2).workers("b", 1)),
        async |simulation| {
            simulation.cluster().machines[2].defect = Some(Defect::NotReady);
            let only = |group: &str| {
                let mut options = short_timeouts();
                options.selection.groups.insert(group.to_owned());
                options
            };
            let (_, why) = stop(&simulation.roll(&Options { fail_on_validate_error: false, ..only("a") }).await);
            assert_eq!(why, "policy test allows 1 unavailable, and 1 node is down, cordoned or being worked on: i-03");
            assert_eq!(simulation.roll(&only("b")).await.outcome, Outcome::Done);
            roll_cleanly(simulation, &only("a")).await;
        },
    );
}

#[test]
fn a_gate_must_hold_after_each_node_by_verdicts_from_after_its_return() {
    scenario(under([policy(json!({"gates": one_gate()}))], bare_metal()), async |simulation| {
        simulation.when(
            |it| has_written(it, "uncordon node i-02"),
            |it| it.policies[0].verdicts[0].age = Duration::from_secs(20),
        );
        roll_cleanly(simulation, &Options::default()).await;
        let pause = |back, next| {
            time_of(simulation, &format!("cordon node {next}")) - time_of(simulation, &format!("uncordon node {back}"))
        };
        assert!(
            (30..40).contains(&pause("i-01", "i-02")) && (50..60).contains(&pause("i-02", "i-03")),
            "{}",
            write_log(simulation)
        );
    });
}

#[test]
fn a_gate_without_a_verdict_blocks_unless_it_is_optional_and_no_flag_overrules_it() {
    for (optional, result, passes) in [
        (false, GateResult::Unknown("no object matches".into()), false),
        (true, GateResult::Unknown("no object matches".into()), true),
        (true, GateResult::Fails("the query returns Down".into()), false),
    ] {
        let mut gates = one_gate();
        gates[0]["optional"] = optional.into();
        scenario(under([policy(json!({"gates": gates}))], bare_metal()), async |simulation| {
            set_gate(&mut simulation.cluster(), result);
            let options = Options { fail_on_validate_error: false, ignores_windows: true, ..short_timeouts() };
            let report = simulation.roll(&options).await;
            assert!(passes || stop(&report).1.starts_with("gate 1 (Prometheus) of policy test"));
            assert_eq!(ended(&simulation.cluster()).len(), if passes { 3 } else { 0 });
        });
    }
}
