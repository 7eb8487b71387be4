//! What a rollback takes back, and what it leaves.

use serde_json::{Value, json};
use stanchion_federation::api::{Kind, kind};

use crate::fixture::*;
use crate::release::*;
use crate::world::{HOST, MEMBERS};

const SECRET: &str = "federatedsecrets/shop/token";
const SECRET_COPY: &str = "secrets/shop/token";

fn job(image: &str) -> Value {
    json!({"spec": {"suspend": true, "template": {"spec": {"containers": [{"name": "main", "image": image}]}}}})
}

#[test]
fn a_rollback_removes_what_is_new_but_no_claim_and_reruns_no_job() {
    staged(policy("Rollback"), &[&kind::CLAIM, &kind::JOB], async |fixture| {
        fixture.federate("federatedjobs/shop/migrate", everywhere(), job("v1"));
        fixture.reach("2 Complete").await;
        fixture.federate("federatedconfigmaps/shop/new", everywhere(), json!({}));
        fixture.federate("federatedpersistentvolumeclaims/shop/data", everywhere(), json!({}));
        fixture.edit("federatedjobs/shop/migrate", json!({"template": job("v2")}));
        fixture.set_image("bad");
        fixture.give_up(&["east:configmaps/shop/new"]);
        fixture.reach("3 RolledBack").await;
        fixture.assert_restart_writes_nothing().await;
        assert_eq!(fixture.world().deleted, ["east:configmaps/shop/new"]);
        assert_eq!(MEMBERS.map(|it| fixture.exists(it, "persistentvolumeclaims/shop/data")), [true, false]);
        assert_eq!(MEMBERS.map(|it| fixture.values(it, "jobs/shop/migrate", IMAGE)), ["v1 v2", "v1"]);
        assert!(
            !fixture
                .field(HOST, "federatedpersistentvolumeclaims/shop/data", "/status")
                .to_string()
                .contains("RemovalPaused")
        );
    });
}

#[test]
fn a_failed_job_fails_its_stage_at_once() {
    let mut spec = policy("Halt");
    spec["progressDeadline"] = "24h".into();
    staged(spec, &[&kind::JOB], async |fixture| {
        fixture.federate("federatedjobs/shop/migrate", everywhere(), json!({"spec": {}}));
        fixture.settle().await;
        let failed = json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"});
        fixture.cluster("east").merge("jobs/shop/migrate", &json!({"status": {"conditions": [failed]}}));
        fixture.reach("2 Halted").await;
        assert!(fixture.phase_message().contains("east: Job migrate: Failed is True: BackoffLimitExceeded"));
    });
}

#[test]
fn a_rollback_deletes_no_namespace_and_brings_back_what_was_deleted() {
    let mut spec = policy("Rollback");
    spec["stages"] = json!([{"clusterSelector": {}}]);
    staged(spec, &[], async |fixture| {
        fixture.give_up(&["west:"]);
        fixture.edit(SHOP, json!({"placement": on(&["east"])}));
        fixture.reach("2 Complete").await;
        fixture.give_up(&["east:configmaps/shop/settings"]);
        fixture.edit(SHOP, json!({"placement": on(&MEMBERS)}));
        fixture.set_image("bad");
        fixture.delete(SETTINGS);
        fixture.settle().await;
        fixture.confirm("namespace/shop").await;
        fixture.reach("3 RolledBack").await;
        assert_eq!(fixture.modes()[0], "first - first");
        assert_eq!(fixture.field("west", WEB_COPY, IMAGE), "v1");
        assert!(fixture.exists("west", "namespaces//shop") && fixture.exists(HOST, SETTINGS));
    });
}

#[test]
fn a_rollback_takes_no_replica_from_a_set_that_would_delete_its_claim() {
    let kind = Kind::new("apps", "v1", "StatefulSet", "statefulsets");
    let (object, copy) = ("federatedstatefulsets/shop/db", "statefulsets/shop/db");
    staged(policy("Rollback"), &[&kind], async |fixture| {
        fixture.delete(POLICY);
        let spec = json!({"replicas": 1, "serviceName": "old", "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
        fixture.federate(object, everywhere(), json!({"spec": spec}));
        fixture.settle().await;
        fixture.create_policy(policy("Rollback")).await;
        fixture.edit(object, json!({"template": {"spec": {"replicas": 3, "serviceName": "new"}}}));
        fixture.reach("2 RolledBack").await;
        assert_eq!(
            ["/spec/replicas", "/spec/serviceName"].map(|it| fixture.values("east", copy, it)),
            ["1 3", "old new old"]
        );
    });
}

#[test]
fn an_old_secret_returns_only_on_request_and_is_stored_only_in_secrets() {
    staged(policy("Rollback"), &[&kind::SECRET], async |fixture| {
        let values = || MEMBERS.map(|member| fixture.values(member, SECRET_COPY, "/data/key"));
        fixture.federate(SECRET, everywhere(), json!({"data": {"key": "b2xk"}}));
        fixture.reach("2 Complete").await;
        let digest = fixture.field("west", WEB_COPY, DIGEST);
        fixture.edit(SECRET, json!({"template": {"data": {"key": "bmV3"}}}));
        fixture.set_image("v2");
        fixture.reach("3 Complete").await;
        assert_ne!(fixture.field("west", WEB_COPY, DIGEST), digest);

        fixture.command(|policy| policy.undo(None, false)).await;
        fixture.reach("3 RolledBack").await;
        assert_eq!(
            (values(), fixture.images()),
            (["b2xk bmV3"; 2].map(String::from), ["v1 v2 v1"; 2].map(String::from))
        );
        let generation = fixture.field("west", WEB_COPY, "/metadata/generation");
        fixture.command(|policy| policy.undo(None, true)).await;
        fixture.settle().await;
        assert_eq!(values(), ["b2xk bmV3 b2xk"; 2]);
        assert_ne!(
            fixture.field("west", WEB_COPY, "/metadata/generation"),
            generation,
            "the pods keep the newer Secret"
        );

        assert!(fixture.stored_revisions().iter().any(|content| content.contains("b2xk")));
        let host = fixture.cluster(HOST);
        let leak = host
            .changes
            .iter()
            .find(|it| it.path != SECRET && !it.path.starts_with("secrets/") && it.new.to_string().contains("b2xk"));
        assert_eq!(leak.map(|change| &change.path), None);
    });
}

#[test]
fn an_undo_leaves_what_a_complete_revision_created() {
    staged(policy("Rollback"), &[], async |fixture| {
        fixture.federate("federatedconfigmaps/shop/new", everywhere(), json!({}));
        fixture.reach("2 Complete").await;
        fixture.command(|policy| policy.undo(None, false)).await;
        fixture.reach("2 RolledBack").await;
        assert!(fixture.exists("east", "configmaps/shop/new"));
        assert!(fixture.phase_message().contains("Not rolled back: configmaps/new"));
    });
}

#[test]
fn deleting_the_new_object_that_failed_is_an_edit() {
    staged(policy("Rollback"), &[&kind::SERVICE], async |fixture| {
        fixture.federate("federatedservices/shop/new", everywhere(), json!({"spec": {"type": "LoadBalancer"}}));
        fixture.set_image("v2");
        fixture.give_up(&["east:services/shop/new"]);
        fixture.reach("2 RolledBack").await;
        fixture.delete("federatedservices/shop/new");
        fixture.reach("3 Complete").await;
        assert_eq!(fixture.images(), ["v1 v2 v1 v2", "v1 v2"]);
    });
}

#[test]
fn putting_a_secret_back_by_hand_restarts_the_pods_that_may_have_read_the_bad_one() {
    staged(policy("Rollback"), &[&kind::SECRET], async |fixture| {
        fixture.federate(SECRET, everywhere(), json!({"data": {"key": "b2xk"}}));
        fixture.reach("2 Complete").await;
        fixture.edit(SECRET, json!({"template": {"data": {"key": "bmV3"}}}));
        fixture.set_image("bad");
        fixture.reach("3 RolledBack").await;
        let digest = fixture.field("east", WEB_COPY, DIGEST);
        fixture.edit(SECRET, json!({"template": {"data": {"key": "b2xk"}}}));
        fixture.set_image("v1");
        fixture.reach("4 Complete").await;
        assert_ne!(fixture.field("east", WEB_COPY, DIGEST), digest);
    });
}

#[test]
fn a_job_that_failed_before_fails_no_later_revision() {
    staged(policy("Halt"), &[&kind::JOB], async |fixture| {
        fixture.federate("federatedjobs/shop/migrate", everywhere(), job("v1"));
        fixture.reach("2 Complete").await;
        let failed = json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"});
        fixture.cluster("west").merge("jobs/shop/migrate", &json!({"status": {"conditions": [failed]}}));
        fixture.set_image("v2");
        fixture.reach("3 Complete").await;
    });
}
