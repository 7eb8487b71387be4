//! The guard's rules that depend on time or on many clusters. The simulation has its routes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stanchion_federation::api::state::{Cause, CopyId};
use stanchion_federation::plan::deletion_guard::{GuardInput, GuardState, Removal, Verdict, review};

/// `NAMESPACE/OBJECT@CLUSTER`
fn removal(name: &str) -> Removal {
    let (object, cluster) = name.split_once('@').unwrap();
    Removal {
        copy: CopyId { object: object.into(), cluster: cluster.into() },
        namespace: object.split_once('/').unwrap().0.into(),
        causes: Vec::new(),
        deletes_data: false,
        is_reachable: true,
        reported: None,
    }
}

/// A guard with a limit of two.
#[derive(Default)]
struct Guard {
    state: GuardState,
    confirmations: BTreeMap<Cause, String>,
    is_incomplete: bool,
}

impl Guard {
    fn review(&mut self, minute: i64, due: &[Removal]) -> String {
        let (now, confirmations) = (Timestamp::from_second(minute * 60).unwrap(), &self.confirmations);
        let input =
            GuardInput { due, is_complete: !self.is_incomplete, confirmations, awaits_more: false, limit: 2, now };
        self.state = review(&input, &self.state);
        let verdict = |removal: &Removal| match self.state.verdicts.get(&removal.copy) {
            None => "undecided".to_owned(),
            Some(Verdict::Allowed | Verdict::Confirmed(_)) => "go".to_owned(),
            Some(Verdict::Paused(cause)) => cause.to_string(),
        };
        due.iter().map(verdict).collect::<Vec<_>>().join(" ")
    }

    fn at(&mut self, minute: i64, due: &str) -> String {
        self.review(minute, &due.split(' ').map(removal).collect::<Vec<_>>())
    }
}

#[test]
fn one_object_goes_at_once_from_any_number_of_clusters() {
    assert_eq!(Guard::default().at(0, "a/1@w a/1@x a/1@y a/1@z"), "go go go go");
}

#[test]
fn deletions_that_are_far_apart_never_add_up() {
    let mut guard = Guard::default();
    for index in 0..10 {
        assert_eq!(guard.at(index * 5, &format!("a/{index}@x")), "go");
    }
}

#[test]
fn a_loop_over_many_namespaces_is_counted_by_cluster() {
    let mut guard = Guard::default();
    assert_eq!(["a/1@x", "b/1@x", "/1@x"].map(|due| guard.at(0, due)), ["go", "go", "cluster/x"]);
    assert_eq!(guard.at(0, "/1@x c/1@y"), "cluster/x go");
}

#[test]
fn a_loop_that_goes_on_stays_paused_and_a_later_delete_is_not() {
    let mut guard = Guard::default();
    assert_eq!(guard.at(0, "a/1@x a/2@x"), "go go");
    assert_eq!(guard.at(9, "a/3@x"), "namespace/a");
    assert_eq!(guard.at(15, "a/3@x a/4@x"), "namespace/a namespace/a");
    assert_eq!(guard.at(25, "a/3@x a/4@x a/5@x"), "namespace/a namespace/a go");
}

#[test]
fn a_type_that_cannot_be_listed_delays_a_change_to_a_namespace_but_no_single_delete() {
    let by_namespace = Removal { causes: vec![Cause::Namespace("a".into())], ..removal("a/1@x") };
    let mut guard = Guard { is_incomplete: true, ..Guard::default() };
    assert_eq!(guard.review(0, &[by_namespace, removal("b/1@x")]), "undecided go");
}

#[test]
fn a_confirmation_covers_only_the_claims_whose_status_showed_the_pause() {
    let cause = Cause::Namespace("a".into());
    let claim = |name, reported| Removal { deletes_data: true, reported, ..removal(name) };
    let mut due = vec![claim("a/1@x", Some(cause.clone())), claim("a/2@x", None)];
    let mut guard = Guard { confirmations: [(cause.clone(), "time".into())].into(), ..Guard::default() };
    assert_eq!(guard.review(0, &due), "go namespace/a");
    due[1].reported = Some(cause.clone());
    assert_eq!((guard.review(0, &due), guard.state.spent.len()), ("go namespace/a".into(), 0));
    assert_eq!((guard.review(0, &due[1..]), guard.state.spent), ("namespace/a".into(), vec![cause]));
}

#[test]
fn a_pause_names_the_change_that_is_in_force() {
    let due = |cause: &str| {
        ["a/1@x", "a/2@x", "a/3@x"].map(|name| Removal { causes: vec![cause.parse().unwrap()], ..removal(name) })
    };
    let mut guard = Guard::default();
    for cause in ["cluster/x", "namespace/a"] {
        assert_eq!(guard.review(0, &due(cause)), [cause; 3].join(" "));
    }
}
