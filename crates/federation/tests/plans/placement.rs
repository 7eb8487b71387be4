//! Which clusters are chosen.

use stanchion_federation::api::Labels;
use stanchion_federation::api::federated::Federated;
use stanchion_federation::api::state::Cause;
use stanchion_federation::plan::placement::{Cluster, Deletion, DesiredState, NamespacePlacement, PlanInput};

use crate::{input, object, types};

/// For the clusters `eu` and `us`, each labelled with its name as its region.
fn wants(input: &PlanInput) -> String {
    let want = |name: &str| {
        let labels = Labels::from([("region".to_owned(), name.to_owned())]);
        match input.desired(Cluster { name, labels: &labels }, Deletion::Alone) {
            DesiredState::Present(_) => "in".to_owned(),
            DesiredState::Absent(causes) if causes.is_empty() => "out".to_owned(),
            DesiredState::Absent(causes) => {
                format!("out({})", causes.iter().map(Cause::to_string).collect::<Vec<_>>().join(","))
            }
            other => format!("{other:?}"),
        }
    };
    let problem = input.problem().map(|problem| format!(" {}", problem.code)).unwrap_or_default();
    format!("{} {}{problem}", want("eu"), want("us"))
}

#[test]
fn an_objects_own_placement() {
    let cases = [
        ("{}", "out out"),
        ("placement: {}", "out out"),
        ("placement: {clusters: null, clusterSelector: null}", "out out"),
        ("placement: {clusters: []}", "out out"),
        ("placement: {clusterSelector: {}}", "in in"),
        ("placement: {clusterSelector: {matchLabels: {}}}", "in in"),
        ("placement: {clusters: [{name: us}, {name: us}, {name: mars}], clusterSelector: {}}", "out in"),
        ("placement: {clusters: null, clusterSelector: {matchLabels: {region: eu}}}", "in out(cluster/us)"),
        (
            "placement: {clusterSelector: {matchExpressions: [{key: region, operator: NotIn, values: [eu]}]}}",
            "out(cluster/eu) in",
        ),
        (
            "placement: {clusters: [], clusterSelector: {matchLabels: {region: eu}}}",
            "Untouched out(cluster/us) AmbiguousPlacement",
        ),
        (
            "placement: {clusterSelector: {matchExpressions: [{key: region, operator: In, values: []}]}}",
            "Untouched Untouched InvalidSpec",
        ),
        ("placement: {clusterNames: [eu]}", "Untouched Untouched InvalidSpec"),
        ("placment: {clusterSelector: {}}", "Untouched Untouched InvalidSpec"),
        ("placement: everywhere", "Untouched Untouched InvalidSpec"),
    ];
    for (spec, expected) in cases {
        assert_eq!(wants(&input(&types("Secret"), &object(spec))), expected, "{spec}");
    }
}

#[test]
fn only_a_namespace_that_is_known_to_exclude_a_cluster_removes_copies() {
    let (types, everywhere) = (types("Secret"), object("placement: {clusterSelector: {}}"));
    let behind = |namespace| wants(&PlanInput { namespace, ..input(&types, &everywhere) });
    assert_eq!(behind(NamespacePlacement::Missing), "Untouched Untouched NamespaceNotFederated");
    assert_eq!(behind(NamespacePlacement::Deleting), "out(namespace/shop) out(namespace/shop) NamespaceNotFederated");
    assert_eq!(behind(NamespacePlacement::Starting), "Undecided Undecided");
    assert_eq!(behind(NamespacePlacement::Unknown("why")), "Untouched Untouched ComputePlacementFailed");
    let specs = [
        ("placement: {clusters: [{name: eu}]}", "in out(namespace/shop)"),
        ("placement: {clusterSelector: {matchLabels: {region: eu}}}", "in out(namespace/shop,cluster/us)"),
        ("placement: {clusters: [], clusterSelector: {}}", "Untouched Untouched AmbiguousPlacement"),
        ("placement: 3", "Untouched Untouched ComputePlacementFailed"),
    ];
    for (spec, expected) in specs {
        assert_eq!(
            wants(&PlanInput { namespace: NamespacePlacement::Found(&object(spec)), ..input(&types, &everywhere) }),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn losing_a_preference_does_not_delete_a_workload_that_has_no_placement() {
    for (spec, expected) in [("{}", "Untouched Untouched AmbiguousPlacement"), ("placement: {clusters: []}", "out out")]
    {
        let mut object = object(spec);
        object.status.scheduled = true;
        assert_eq!(wants(&input(&types("Deployment"), &object)), expected);
    }
}

#[test]
fn objects_that_are_deleted_with_their_namespace_count_against_it() {
    let metadata = r#"{"namespace": "shop", "deletionTimestamp": "now", "finalizers": ["kubefed.io/sync-controller"]}"#;
    let (types, deleting) =
        (types("Secret"), Federated::parse(&format!(r#"{{"metadata": {metadata}, "spec": {{}}}}"#)));
    let namespace = object("{}");
    let behind = |namespace| wants(&PlanInput { namespace, ..input(&types, &deleting) });
    assert_eq!(behind(NamespacePlacement::Found(&namespace)), "out out");
    assert_eq!(behind(NamespacePlacement::Deleting), "out(namespace/shop) out(namespace/shop)");
}
