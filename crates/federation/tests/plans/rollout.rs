//! Stages, soaks and deadlines.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use stanchion_federation::api::revision::{Outcome, Record};
use stanchion_federation::api::rollout::{Command, Request, RolloutPolicy, Strategy};
use stanchion_federation::api::{Digest, Labels};
use stanchion_federation::plan::placement::Cluster;
use stanchion_federation::plan::revision::{self, Selection};
use stanchion_federation::plan::rollout::{RolloutInput, Verdict, advance, obey};

use crate::yaml;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn policy(spec: &str) -> RolloutPolicy {
    RolloutPolicy::parse(&json!({"spec": yaml(&format!("{{selector: {{}}, {spec}}}"))}).to_string())
}

struct Run {
    strategy: Strategy,
    record: Record,
}

impl Run {
    fn of(strategy: &Strategy) -> Self {
        let mut record = Record::new(Timestamp::UNIX_EPOCH, Digest::of(&"salt"));
        let selection = Selection { policy: "staged", objects: Vec::new(), listed_types: [].into() };
        revision::add(&mut record, &selection, 10, Timestamp::UNIX_EPOCH);
        Self { strategy: strategy.clone(), record }
    }

    fn new(spec: &str) -> Self {
        Self::of(policy(spec).strategy().unwrap())
    }

    /// `verdicts` has a letter for each cluster: healthy, unhealthy, failing, pending or blocked. Returns those with revision 2.
    fn at(&mut self, second: i64, verdicts: &str) -> String {
        let verdict = |letter| match letter {
            'h' => Verdict::Healthy,
            'u' => Verdict::Unhealthy("it crashes".into()),
            'f' => Verdict::Failing("it exits".into()),
            'b' => Verdict::Blocked("it is down".into()),
            _ => Verdict::Pending,
        };
        let verdicts: BTreeMap<_, _> = NAMES.map(String::from).into_iter().zip(verdicts.chars().map(verdict)).collect();
        let (labels, now) = (Labels::new(), Timestamp::from_second(second).unwrap());
        let members = NAMES.map(|name| Cluster { name, labels: &labels });
        advance(
            &mut self.record,
            &RolloutInput { strategy: &self.strategy, members: &members, verdicts: &verdicts, now },
        );
        match self.record.outcome() {
            Outcome::Progressing => NAMES.into_iter().filter(|name| self.record.position(name).revision == 2).collect(),
            outcome => format!("{outcome:?}"),
        }
    }

    fn check(mut self, steps: &[(i64, &str, &str)]) -> Self {
        for (second, verdicts, expected) in steps {
            assert_eq!(self.at(*second, verdicts), *expected, "at second {second}");
        }
        self
    }
}

/// Healthy clusters never fail a revision.
pub fn run_to_the_end(strategy: &Strategy) {
    let mut run = Run::of(strategy);
    (0..10).for_each(|year| _ = run.at(year * 400 * 86400, "hhhh"));
    assert!(!run.record.has_failed());
}

const CANARY: &str = "progressDeadline: 100s, stages: [{clusters: [{name: a}], soak: 50s}]";

#[test]
fn health_from_before_a_cluster_has_the_revision_does_not_count_and_a_relapse_begins_the_soak_again() {
    Run::new(CANARY).check(&[
        (0, "hhhh", "a"),
        (10, "hhhh", "a"),
        (30, "uhhh", "a"),
        (40, "hhhh", "a"),
        (89, "hhhh", "a"),
        (90, "phhh", "a"),
        (91, "hhhh", "abcd"),
        (92, "hhhu", "abcd"),
        (93, "hhhh", "Complete"),
    ]);
}

#[test]
fn the_deadline_begins_when_the_copies_are_written_and_stops_while_the_cluster_is_down() {
    Run::new(CANARY).check(&[
        (0, "", "a"),
        (500, "p", "a"),
        (501, "u", "a"),
        (600, "b", "a"),
        (900, "u", "a"),
        (999, "u", "a"),
        (1000, "u", "Halted"),
    ]);
}

#[test]
fn pods_that_are_ready_between_crashes_fail_too_but_those_that_are_only_starting_do_not() {
    for (verdict, expected) in [("f", "Halted"), ("u", "a")] {
        let steps = [(0, "", "a"), (0, verdict, "a"), (90, "h", "a"), (91, verdict, "a"), (149, "h", "a")];
        assert_eq!(Run::new(CANARY).check(&steps).at(150, verdict), expected);
    }
}

#[test]
fn a_moment_of_health_between_crashes_ends_no_stage_and_frees_no_place_even_without_a_soak() {
    for stages in ["[{clusters: [{name: a}]}]", "[{clusterSelector: {}, maxConcurrent: 1}]"] {
        let steps = [(0, "", "a"), (1, "f", "a"), (2, "h", "a"), (3, "u", "a"), (4, "h", "a"), (13, "h", "a")];
        assert!(Run::new(&format!("stages: {stages}")).check(&steps).at(14, "h").starts_with("ab"));
    }
}

#[test]
fn a_stage_updates_only_so_many_at_a_time_and_none_while_an_earlier_one_is_unhealthy() {
    let spec = "onFailure: Rollback, progressDeadline: 100s, stages: [{clusters: [{name: d}]}, {clusterSelector: {}, maxConcurrent: 2}]";
    Run::new(spec).check(&[
        (0, "", "d"),
        (1, "ppph", "abd"),
        (2, "uuph", "abd"),
        (3, "hhpu", "abd"),
        (4, "huph", "abcd"),
        (5, "hhhu", "abcd"),
        (105, "hhhu", "RolledBack"),
    ]);
}

#[test]
fn a_cluster_that_has_passed_holds_the_rest_while_it_cannot_be_judged() {
    let spec = "stages: [{clusters: [{name: a}]}, {clusters: [{name: b}]}]";
    Run::new(spec).check(&[
        (0, "", "a"),
        (1, "h", "ab"),
        (2, "uh", "ab"),
        (3, "bh", "ab"),
        (4, "ph", "ab"),
        (5, "hh", "abcd"),
    ]);
}

#[test]
fn an_approval_lapses_when_its_number_comes_to_mean_another_stage() {
    let stages = |first, second| {
        format!("stages: [{{clusters: [{{name: {first}}}], approval: true}}, {{clusters: [{{name: {second}}}]}}]")
    };
    for (edited, expected) in [(stages("a", "b") + ", progressDeadline: 1h", "a"), (stages("b", "a"), "")] {
        let mut run = Run::new(&stages("a", "b")).check(&[(0, "", "")]);
        obey(&mut run.record, &Request { id: "1".into(), revision: 2, command: Command::Approve { stage: 1 } });
        run.strategy = policy(&edited).strategy().unwrap().clone();
        assert_eq!(run.at(1, ""), expected);
    }
}

#[test]
fn a_paused_rollout_does_not_complete() {
    let mut run = Run::new("stages: [{clusterSelector: {}}]").check(&[(0, "", "abcd")]);
    for (is_paused, expected) in [(true, "abcd"), (false, "Complete")] {
        run.strategy.is_paused = is_paused;
        assert_eq!(run.at(1, "hhhh"), expected);
    }
}

#[test]
fn a_named_cluster_that_has_not_joined_stops_the_rollout() {
    Run::new("stages: [{clusters: [{name: canray}]}]").check(&[(0, "hhhh", ""), (9000, "hhhh", "")]);
}

#[test]
fn an_approval_counts_only_for_its_revision() {
    let mut run = Run::new("stages: [{clusterSelector: {}, approval: true}]");
    for (revision, expected) in [(1, ""), (2, "abcd")] {
        obey(&mut run.record, &Request { id: revision.to_string(), revision, command: Command::Approve { stage: 1 } });
        assert_eq!(run.at(0, ""), expected);
    }
}

#[test]
fn a_mistake_that_would_let_an_edit_through_makes_the_policy_invalid() {
    for (spec, field) in [
        ("stages: []", "spec.stages"),
        ("stages: [{soak: 1m}]", "spec.stages[0]"),
        ("stages: [{clusters: []}]", "spec.stages[0]"),
        ("stages: [{clusterSelector: {region: eu}}]", "spec.stages[0].clusterSelector.region"),
        ("stages: [{clusterSelector: {}, soak: '10'}]", "spec.stages[0].soak"),
        ("stages: [{clusterSelector: {}, soakTime: 10m}]", "spec.stages[0].soakTime"),
        ("stages: [{clusterSelector: {}, maxConcurrent: 0}]", "spec.stages[0].maxConcurrent"),
        ("stages: [{clusterSelector: {}}], onfailure: Rollback", "spec.onfailure"),
        ("stages: [{clusterSelector: {}}], onFailure: rollback", "spec.onFailure"),
    ] {
        assert_eq!(policy(spec).strategy().unwrap_err().field, field);
    }
}
