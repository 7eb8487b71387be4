//! A member's own objects, and its stored data, outlive their placement.

use serde_json::{Value, json};
use stanchion_fault_injection::sweep;
use stanchion_federation::api::{MANAGED, kind};

use crate::fixture::*;
use crate::store::Store;
use crate::world::{HOST, MEMBERS};

const OBJECT: &str = "federatedsecrets/shop/a";
const COPY: &str = "secrets/shop/a";
const CLAIM: &str = "persistentvolumeclaims/shop/data";
const FEDERATED_CLAIM: &str = "federatedpersistentvolumeclaims/shop/data";

#[test]
fn an_adopted_object_is_released_and_a_created_one_deleted() {
    sweep(async |injector| {
        simulate(injector, &[&kind::SECRET], async |fixture| {
            fixture.federate_shop().await;
            fixture.cluster("east").create(COPY, json!({"data": {"own": "YQ=="}}), "kubectl");
            fixture.inject_faults();
            // A template cannot pass the object off as ours.
            let metadata = json!({"annotations": {"stanchion.dev/origin": "created"}});
            fixture.federate(OBJECT, on(&MEMBERS), json!({"metadata": metadata, "data": {"new": "Yg=="}}));
            fixture.settle().await;
            assert_eq!(MEMBERS.map(|member| fixture.field(member, COPY, ORIGIN)), ["adopted", "created"]);
            fixture.assert_event(OBJECT, "CopyAdopted", "east: Secret shop/a");

            fixture.give_up(&["west:secrets/shop/a"]);
            fixture.delete(OBJECT);
            fixture.settle().await;
            assert!(!fixture.exists(HOST, OBJECT) && !fixture.exists("west", COPY));
            assert_eq!(fixture.field("east", COPY, "/data"), json!({"own": "YQ==", "new": "Yg=="}));
            assert_eq!([LABEL, ORIGIN].map(|pointer| fixture.field("east", COPY, pointer)), [Value::Null, Value::Null]);
            fixture.assert_event(OBJECT, "CopyReleased", "it was there before it was federated");
        })
        .await;
    });
}

#[test]
fn an_object_that_a_member_makes_just_before_our_write_is_its_own() {
    sweep(async |injector| {
        simulate(injector, &[&kind::SECRET], async |fixture| {
            let make_own = |store: &mut Store| {
                store.paths(COPY).iter().for_each(|path| store.delete(path));
                store.create(COPY, json!({"data": {"own": "YQ=="}}), "kubectl");
            };
            fixture.federate_shop().await;
            fixture.inject_faults();
            fixture.world().interference.insert("east", Box::new(make_own));
            fixture.federate(OBJECT, on(&MEMBERS), json!({}));
            fixture.settle().await;
            assert_eq!(fixture.status(OBJECT), "Propagated: east west");

            fixture.world().interference.insert("west", Box::new(make_own));
            fixture.edit(OBJECT, json!({"placement": on(&[])}));
            fixture.settle().await;
            assert_eq!(MEMBERS.map(|member| fixture.field(member, COPY, "/data/own")), ["YQ==", "YQ=="]);
            assert_eq!(fixture.status(OBJECT), "Propagated:");
        })
        .await;
    });
}

#[test]
fn a_copy_without_a_record_is_not_rewritten_and_is_deleted_only_on_evidence() {
    simulate_once(&[&kind::SECRET], async |fixture| {
        fixture.federate_shop().await;
        let copy = json!({"metadata": {"labels": {MANAGED: "true"}}, "data": {"a": "YQ==", "b": "Yg=="}});
        let as_0_1_0_left_them = || {
            fixture.federate(OBJECT, on(&MEMBERS), json!({"data": copy["data"]}));
            fixture.cluster("east").create(COPY, json!({}), "kubectl");
            fixture.cluster("east").apply(COPY, &copy, "stanchion");
            let uid = fixture.cluster("west").create(COPY, copy.clone(), "stanchion")["metadata"]["uid"].to_string();
            fixture.world().ours.insert(uid);
        };
        fixture.while_stopped(as_0_1_0_left_them).await;
        // Withdrawing a field replaces the field owners, which were the evidence.
        fixture.edit(OBJECT, json!({"template": {"data": {"b": null}}}));
        fixture.settle().await;
        assert_eq!(MEMBERS.map(|member| fixture.field(member, COPY, ORIGIN)), [Value::Null, "created".into()]);
        assert!(!fixture.world().created.iter().any(|copy| copy.ends_with(COPY)));
        fixture.assert_restart_writes_nothing().await;

        fixture.give_up(&["west:secrets/shop/a"]);
        fixture.delete(OBJECT);
        fixture.settle().await;
        assert_eq!(MEMBERS.map(|member| fixture.exists(member, COPY)), [true, false]);
        fixture.assert_event(OBJECT, "CopyReleased", "nothing shows whether");
    });
}

#[test]
fn a_members_own_namespace_keeps_its_secret_and_its_claim() {
    let narrow = |fixture: &Fixture| fixture.edit(SHOP, json!({"placement": on(&[])}));
    for end_placement in [narrow, |fixture: &Fixture| fixture.delete(SHOP)] {
        simulate_once(&[&kind::SECRET], async |fixture| {
            let own = ["namespaces//shop", "secrets/shop/own", CLAIM];
            own.iter().for_each(|path| drop(fixture.cluster("east").create(path, json!({}), "kubectl")));
            fixture.federate_shop().await;
            fixture.federate(OBJECT, on(&["east"]), json!({}));
            fixture.settle().await;

            fixture.give_up(&["east:secrets/shop/a", "west:namespaces//shop"]);
            end_placement(fixture);
            fixture.settle().await;
            assert!(own.iter().all(|path| fixture.exists("east", path)));
            assert_eq!(fixture.world().deleted.len(), 2);
            fixture.assert_event(SHOP, "CopyReleased", "east: Namespace shop");
        });
    }
}

#[test]
fn a_namespace_that_we_made_goes_only_if_the_member_has_nothing_in_it() {
    sweep(async |injector| {
        simulate(injector, &[&kind::SECRET], async |fixture| {
            fixture.federate_shop().await;
            fixture.federate(OBJECT, on(&["west"]), json!({}));
            fixture.cluster("east").create(CLAIM, json!({}), "kubectl");
            fixture.settle().await;

            fixture.inject_faults();
            fixture.give_up(&["west:"]);
            fixture.delete(SHOP);
            fixture.settle().await;
            assert_eq!(fixture.world().deleted, ["west:secrets/shop/a", "west:namespaces//shop"]);
            assert!(fixture.exists("east", CLAIM) && !fixture.exists(HOST, SHOP));
            assert_eq!(fixture.field("east", "namespaces//shop", LABEL), Value::Null);
            fixture.assert_event(SHOP, "CopyReleased", "would delete PersistentVolumeClaim shop/data");
        })
        .await;
    });
}

#[test]
fn a_namespace_whose_contents_cannot_be_listed_waits() {
    simulate_once(&[], async |fixture| {
        fixture.federate_shop().await;
        fixture.world().unlistable = Some("secrets/");
        fixture.edit(SHOP, json!({"placement": on(&["west"])}));
        fixture.settle().await;
        assert_eq!(fixture.status(SHOP), "CheckClusters: east=DeletionFailed west");

        fixture.give_up(&["east:namespaces//shop"]);
        fixture.world().unlistable = None;
        fixture.settle_slowly().await;
        assert!(!fixture.exists("east", "namespaces//shop"));
    });
}

#[test]
fn a_crd_goes_only_if_the_member_has_no_objects_of_it() {
    simulate_once(&[&kind::CRD], async |fixture| {
        let (object, copy) =
            ("federatedcustomresourcedefinitions//widgets.a.io", "customresourcedefinitions//widgets.a.io");
        let (names, versions) =
            (json!({"kind": "Widget", "plural": "widgets"}), json!([{"name": "v1", "served": true}]));
        let spec = json!({"group": "a.io", "names": names, "scope": "Namespaced", "versions": versions});
        fixture.settle().await;
        fixture.federate(object, on(&MEMBERS), json!({"spec": spec}));
        fixture.settle().await;
        fixture.cluster("east").create("widgets/other/own", json!({}), "kubectl");

        fixture.give_up(&["west:"]);
        fixture.delete(object);
        fixture.settle().await;
        assert_eq!(MEMBERS.map(|member| fixture.exists(member, copy)), [true, false]);
        fixture.assert_event(object, "CopyReleased", "would delete Widget other/own");
    });
}

#[test]
fn a_claim_waits_for_confirmation_and_its_namespace_waits_for_the_claim() {
    sweep(async |injector| {
        simulate(injector, &[&kind::CLAIM], async |fixture| {
            fixture.federate_shop().await;
            fixture.federate(FEDERATED_CLAIM, on(&["east"]), json!({}));
            fixture.settle().await;

            fixture.inject_faults();
            fixture.edit(SHOP, json!({"placement": on(&["west"])}));
            fixture.settle().await;
            assert_eq!(fixture.status(FEDERATED_CLAIM), "CheckClusters: east=RemovalPaused");
            assert_eq!(fixture.status(SHOP), "CheckClusters: east=WaitingForRemoval west");

            fixture.give_up(&["east:"]);
            assert_eq!(fixture.confirm("namespace/shop").await, ["FederatedPersistentVolumeClaim shop/data in east"]);
            assert!(!fixture.exists("east", "namespaces//shop"));
        })
        .await;
    });
}

#[test]
fn each_deletion_of_stored_data_needs_its_own_confirmation() {
    let sets = stanchion_federation::api::Kind::new("apps", "v1", "StatefulSet", "statefulsets");
    simulate_once(&[&kind::CLAIM, &kind::VOLUME, &sets], async |fixture| {
        fixture.federate_shop().await;
        let deletes_claims = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}});
        for (object, template, cause) in [
            (FEDERATED_CLAIM, json!({}), "namespace/shop"),
            ("federatedstatefulsets/shop/db", deletes_claims, "namespace/shop"),
            ("federatedpersistentvolumes//disk", json!({}), "cluster/east"),
        ] {
            fixture.give_up(&[]);
            fixture.federate(object, on(&["east"]), template);
            fixture.settle().await;
            fixture.delete(object);
            fixture.settle().await;
            assert_eq!(fixture.status(object), "CheckClusters: east=RemovalPaused");
            fixture.give_up(&["east:"]);
            fixture.confirm(cause).await;
            assert!(!fixture.exists(HOST, object));
        }
        assert_eq!(fixture.world().deleted.len(), 3);
    });
}
