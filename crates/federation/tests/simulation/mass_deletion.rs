//! Every route by which many copies could go. The limit is three, and `shop` has five objects in `east`.

use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::{FaultInjector, random_faults, sweep};
use stanchion_federation::api::kind;
use tokio::time::sleep;

use crate::fixture::*;
use crate::world::HOST;

const OBJECTS: [&str; 5] = [
    "federatedsecrets/shop/a",
    "federatedsecrets/shop/b",
    "federatedsecrets/shop/c",
    "federatedsecrets/shop/d",
    "federatedsecrets/shop/e",
];
const PAUSED: &str = "CheckClusters: east=RemovalPaused";

async fn with_objects(injector: FaultInjector, scenario: impl AsyncFnOnce(&Fixture)) {
    simulate(injector, &[&kind::SECRET], async |fixture| {
        fixture.cluster(HOST).merge(&format!("kubefedclusters/{SYSTEM}/west"), &json!({"metadata": {"labels": null}}));
        fixture.federate_shop().await;
        for object in OBJECTS {
            fixture.federate(object, json!({"clusterSelector": {"matchLabels": {"tier": "production"}}}), json!({}));
        }
        fixture.settle().await;
        assert_eq!(copies(fixture), OBJECTS.len());
        fixture.inject_faults();
        // A loop lets `c` go last and pauses `d` first.
        fixture.world().spared_names = &["a", "b", "e"];
        scenario(fixture).await;
    })
    .await;
}

fn once(scenario: impl AsyncFnOnce(&Fixture)) {
    stanchion_fault_injection::run("a run without faults", with_objects(FaultInjector::default(), scenario));
}

fn copies(fixture: &Fixture) -> usize {
    fixture.count("east", "secrets/shop/")
}

/// With time in between, in which the controller sees only a part.
async fn one_by_one(objects: &[&str], change: impl Fn(&str)) {
    for object in objects {
        change(object);
        sleep(Duration::from_secs(3)).await;
    }
}

/// Deletes a Namespace or a CRD as Kubernetes does: it stays until its objects have gone.
async fn delete_with_objects(fixture: &Fixture, container: &str, objects: &[&str]) {
    let set_finalizers =
        |list: Value| fixture.cluster(HOST).merge(container, &json!({"metadata": {"finalizers": list}}));
    set_finalizers(json!(["kubernetes"]));
    fixture.delete(container);
    one_by_one(objects, |object| fixture.delete(object)).await;
    fixture.settle().await;
    if !objects.iter().any(|object| fixture.exists(HOST, object)) {
        set_finalizers(Value::Null);
    }
}

#[test]
fn deleting_the_namespace_on_the_host_removes_nothing_until_confirmed() {
    sweep(async |injector| {
        with_objects(injector, async |fixture| {
            delete_with_objects(fixture, "namespaces//shop", &[&OBJECTS[..], &[SHOP]].concat()).await;
            assert!(OBJECTS.iter().all(|object| fixture.status(object).ends_with(": east=RemovalPaused")));
            fixture.give_up(&["east:", "west:"]);
            fixture.confirm("namespace/shop").await;
            assert_eq!(fixture.world().deleted.len(), OBJECTS.len() + 2);
            assert_eq!(fixture.count(HOST, "federatedsecrets/") + fixture.count(HOST, SHOP), 0);
        })
        .await;
    });
}

#[test]
fn deleting_a_federated_crd_releases_the_copies() {
    sweep(async |injector| {
        with_objects(injector, async |fixture| {
            delete_with_objects(fixture, "customresourcedefinitions//federatedsecrets.types.kubefed.io", &OBJECTS)
                .await;
            assert_eq!((fixture.count(HOST, "federatedsecrets/"), copies(fixture)), (0, OBJECTS.len()));
            let paths = fixture.cluster("east").paths("secrets/shop/");
            assert!(paths.iter().all(|copy| fixture.field("east", copy, LABEL).is_null()));
        })
        .await;
    });
}

#[test]
fn deleting_a_federated_crd_ends_a_pause_by_releasing() {
    once(async |fixture| {
        OBJECTS.iter().for_each(|object| fixture.delete(object));
        fixture.settle().await;
        assert_eq!(fixture.status(OBJECTS[0]), PAUSED);
        delete_with_objects(fixture, "customresourcedefinitions//federatedsecrets.types.kubefed.io", &OBJECTS).await;
        fixture.settle_slowly().await;
        assert_eq!((fixture.count(HOST, "federatedsecrets/"), copies(fixture)), (0, OBJECTS.len()));
    });
}

#[test]
fn deleting_the_crd_of_federated_namespaces_keeps_even_a_few_copies_in_them() {
    sweep(async |injector| {
        simulate(injector, &[&kind::SECRET], async |fixture| {
            fixture.federate_shop().await;
            fixture.federate(OBJECTS[0], on(&["east"]), json!({}));
            fixture.settle().await;
            fixture.inject_faults();
            let crd = "customresourcedefinitions//federatednamespaces.types.kubefed.io";
            delete_with_objects(fixture, crd, &[SHOP]).await;
            assert!(!fixture.exists(HOST, crd));
            // The controller makes the CRD again, and finds no FederatedNamespace.
            fixture.while_stopped(|| {}).await;
            assert_eq!(fixture.status(OBJECTS[0]), "NamespaceNotFederated: east");
        })
        .await;
    });
}

#[test]
fn deleting_or_redirecting_a_type_config_removes_nothing() {
    once(async |fixture| {
        let config = |name| format!("federatedtypeconfigs/{SYSTEM}/{name}");
        let other_kind = json!({"federatedType": {"kind": "FederatedOther", "pluralName": "federatedothers"}});
        fixture.edit(&config("namespaces"), other_kind);
        fixture.settle().await;
        assert_eq!(fixture.status(OBJECTS[0]), "NamespaceNotFederated: east");
        fixture.delete(&config("namespaces"));
        fixture.settle().await;
        assert_eq!(fixture.status(OBJECTS[0]), "ComputePlacementFailed: east");

        // Deletions that pile up while their type is off come due together.
        fixture.edit(&config("secrets"), json!({"propagation": "Disabled"}));
        fixture.settle().await;
        one_by_one(&OBJECTS, |object| fixture.delete(object)).await;
        fixture.edit(&config("secrets"), json!({"propagation": "Enabled"}));
        fixture.settle().await;
        assert_eq!(fixture.status(OBJECTS[0]), PAUSED);
        fixture.delete(&config("secrets"));
        fixture.settle().await;
        assert_eq!(copies(fixture), OBJECTS.len());
    });
}

#[test]
fn a_label_that_stops_matching_removes_nothing_and_can_be_put_back() {
    sweep(async |injector| {
        with_objects(injector, async |fixture| {
            for (tier, expected) in [("staging", PAUSED), ("production", "Propagated: east")] {
                let labels = json!({"metadata": {"labels": {"tier": tier}}});
                fixture.cluster(HOST).merge(&format!("kubefedclusters/{SYSTEM}/east"), &labels);
                fixture.settle().await;
                assert_eq!(OBJECTS.map(|object| fixture.status(object)), [expected; 5]);
            }
        })
        .await;
    });
}

async fn loop_of_deletes(injector: FaultInjector) {
    with_objects(injector, async |fixture| {
        fixture.give_up(&["east:secrets/"]);
        one_by_one(&OBJECTS, |object| fixture.delete(object)).await;
        fixture.settle().await;
        let left = copies(fixture);
        assert!(left >= OBJECTS.len() - LIMIT, "only {left} are left");
        fixture.give_up(&[]);
        fixture.assert_restart_writes_nothing().await;
        fixture.give_up(&["east:secrets/"]);
        fixture.confirm("namespace/shop").await;
        assert_eq!((copies(fixture), fixture.count(HOST, "federatedsecrets/")), (0, 0));
    })
    .await;
}

#[test]
fn a_loop_of_deletes_stops_at_the_limit_whenever_the_controller_is_killed() {
    sweep(loop_of_deletes);
    random_faults(0..10, async |injector, _| loop_of_deletes(injector).await);
}

#[test]
fn a_loop_of_edits_stops_too_and_a_single_delete_elsewhere_does_not_wait() {
    once(async |fixture| {
        fixture.cluster("east").create("namespaces//default", json!({}), "kube-apiserver");
        fixture.federate("federatednamespaces/default/default", on(&["east"]), json!({}));
        fixture.federate("federatedsecrets/default/single", on(&["east"]), json!({}));
        fixture.give_up(&["east:secrets/"]);
        one_by_one(&OBJECTS, |object| fixture.edit(object, json!({"placement": on(&["nowhere"])}))).await;
        assert_eq!((copies(fixture), fixture.status(OBJECTS[4])), (OBJECTS.len() - LIMIT, PAUSED.into()));

        assert!(fixture.exists("east", "secrets/default/single"));
        fixture.delete("federatedsecrets/default/single");
        sleep(Duration::from_millis(300)).await;
        assert!(!fixture.exists("east", "secrets/default/single"));
        fixture.settle().await;
    });
}

#[test]
fn a_pause_outlasts_an_outage_of_the_member_and_a_restart() {
    once(async |fixture| {
        OBJECTS.iter().for_each(|object| fixture.edit(object, json!({"placement": on(&["nowhere"])})));
        fixture.settle().await;
        // What is left would be few enough to go.
        OBJECTS[1..].iter().for_each(|object| fixture.edit(object, json!({"placement": on(&["east"])})));
        fixture.set_reachable("east", false);
        fixture.settle_slowly().await;
        fixture.while_stopped(|| fixture.set_reachable("east", true)).await;
        fixture.settle_slowly().await;
        assert_eq!((copies(fixture), fixture.status(OBJECTS[0])), (OBJECTS.len(), PAUSED.into()));
    });
}
