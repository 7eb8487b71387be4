//! Revisions on their way through the stages.

use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::{FaultInjector, random_faults, sweep};
use stanchion_federation::api::rollout::RolloutPolicy;
use tokio::time::sleep;

use crate::fixture::*;
use crate::release::*;
use crate::store::parts;
use crate::world::{HOST, MEMBERS};

fn with_approval(on_failure: &str) -> Value {
    let mut spec = policy(on_failure);
    spec["stages"][1]["approval"] = true.into();
    spec
}

async fn a_bad_release_and_a_good_one(injector: FaultInjector) {
    with_release(&MEMBERS, injector, &[], async |fixture| {
        fixture.world().spares_statuses = true;
        fixture.inject_faults();
        fixture.create_policy(policy("Rollback")).await;
        assert_eq!(fixture.phase(), "1 Complete");
        fixture.set_mode("broken");
        fixture.reach("2 RolledBack").await;
        assert_eq!(fixture.modes(), ["first broken first", "first"]);
        assert_eq!(fixture.values("west", WEB_COPY, "/metadata/generation"), "1");

        fixture.set_mode("second");
        fixture.set_image("v2");
        fixture.reach("3 Complete").await;
        assert_eq!(fixture.images(), ["v1 v2", "v1 v2"]);
        assert_eq!(fixture.modes(), ["first broken first second", "first second"]);
        assert_eq!(fixture.status(WEB), "Propagated: east west");
        fixture.assert_restart_writes_nothing().await;
    })
    .await;
}

#[test]
fn no_single_failure_lets_a_bad_release_past_the_first_stage_or_stops_a_good_one() {
    assert!(sweep(a_bad_release_and_a_good_one) > 100);
}

#[test]
fn nor_do_many() {
    random_faults(0..5, async |injector, _| {
        with_release(&MEMBERS, injector, &[], async |fixture| {
            fixture.create_policy(policy("Rollback")).await;
            fixture.inject_faults();
            fixture.set_image("bad");
            fixture.reach("2 RolledBack").await;
            fixture.settle_slowly().await;
            assert_eq!(fixture.images(), ["v1 bad v1", "v1"]);
        })
        .await;
    });
}

#[test]
fn neither_creating_nor_deleting_a_policy_restarts_pods() {
    staged(policy("Halt"), &[], async |fixture| {
        let generations = || MEMBERS.map(|member| fixture.field(member, WEB_COPY, "/metadata/generation"));
        assert_eq!(generations(), [1, 1]);
        fixture.set_mode("second");
        fixture.reach("2 Complete").await;
        assert_eq!(generations(), [2, 2]);
        fixture.edit(SETTINGS, json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
        fixture.reach("3 Complete").await;
        fixture.delete(POLICY);
        fixture.settle().await;
        assert_eq!(fixture.stored_revisions(), [""; 0]);
        fixture.create_policy(policy("Halt")).await;
        assert_eq!((fixture.phase(), generations()), ("1 Complete".into(), [json!(2), json!(2)]));
        assert!(fixture.field("west", WEB_COPY, DIGEST).is_string());
    });
}

#[test]
fn a_waiting_cluster_is_repaired_to_its_revision_and_a_newer_edit_starts_again() {
    staged(with_approval("Halt"), &[], async |fixture| {
        fixture.set_image("v2");
        fixture.reach("2 WaitingForApproval").await;
        assert_eq!(fixture.status(WEB), "WaitingForRollout: east west=WaitingForRollout");
        assert_eq!(fixture.status(SETTINGS), "Propagated: east west");
        fixture.assert_restart_writes_nothing().await;
        fixture.cluster("west").delete(WEB_COPY);
        fixture.settle().await;

        fixture.set_image("v3");
        sleep(Duration::from_secs(15)).await;
        assert_eq!(fixture.phase(), "3 Progressing", "the soak of revision 2 was counted");
        fixture.reach("3 WaitingForApproval").await;
        fixture.command(RolloutPolicy::approval).await;
        fixture.reach("3 Complete").await;
        assert_eq!(fixture.images(), ["v1 v2 v3", "v1 - v1 v3"]);
        fixture.set_image("v4");
        fixture.reach("4 WaitingForApproval").await;
    });
}

#[test]
fn a_cluster_that_is_down_neither_passes_nor_fails_until_it_is_skipped() {
    staged(policy("Rollback"), &[], async |fixture| {
        fixture.set_reachable("east", false);
        fixture.set_image("v2");
        sleep(Duration::from_mins(10)).await;
        assert_eq!((fixture.phase(), fixture.images()), ("2 Blocked".into(), ["v1".into(), "v1".into()]));
        assert!(fixture.phase_message().contains("--skip east"));
        fixture.command(|policy| policy.skip(&["east".into()])).await;
        fixture.reach("2 Complete").await;
        assert_eq!(fixture.status(WEB), "CheckClusters: east=ClusterNotReady west");
        fixture.set_reachable("east", true);
        fixture.settle_slowly().await;
        assert_eq!(fixture.images(), ["v1 v2", "v1 v2"]);
    });
}

#[test]
fn a_failed_revision_waits_for_an_edit_or_a_retry_even_without_its_policy() {
    staged(policy("Rollback"), &[], async |fixture| {
        fixture.set_image("bad");
        fixture.reach("2 RolledBack").await;
        assert_eq!(fixture.status(WEB), "RolloutFailed: east=RolloutFailed west=RolloutFailed");
        fixture.edit(POLICY, json!({"selector": {"matchLabels": {"app": "other"}}}));
        fixture.settle().await;
        fixture.delete(POLICY);
        fixture.settle().await;
        fixture.assert_restart_writes_nothing().await;
        fixture.create_policy(policy("Halt")).await;
        assert_eq!(fixture.phase(), "2 RolledBack");
        fixture.edit(SHOP, json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
        assert_eq!(fixture.images()[1], "v1");
        fixture.reach("3 Halted").await;
        assert_eq!(fixture.status(WEB), "RolloutFailed: east=Progressing west=RolloutFailed");
        fixture.command(|policy| policy.undo(None, false)).await;
        fixture.reach("3 RolledBack").await;
        fixture.command(RolloutPolicy::retry).await;
        fixture.reach("3 Halted").await;
        fixture.while_stopped(|| fixture.delete(POLICY)).await;
        fixture.set_mode("second");
        fixture.settle().await;
        assert_eq!(
            (fixture.images(), fixture.modes()[1].as_str()),
            (["v1 bad v1 bad v1 bad".into(), "v1".into()], "first second")
        );

        fixture.set_image("v2");
        fixture.settle().await;
        assert_eq!((fixture.images()[1].as_str(), fixture.stored_revisions().len()), ("v1 v2", 0));
    });
}

#[test]
fn an_invalid_paused_or_unreadable_policy_holds_edits_back_and_a_deleted_one_lets_them_go() {
    let faults = [
        (json!({"stages": [{"clusterSelector": {}, "aproval": true}]}), "1 InvalidSpec", "RolloutBlocked"),
        (json!({"selector": {"app": "other"}}), "1 InvalidSpec", "RolloutBlocked"),
        (json!({"paused": true}), "2 Paused", "WaitingForRollout"),
        (json!({}), "1 Complete", "RolloutBlocked"),
    ];
    for (edit, phase, reason) in faults {
        staged(policy("Halt"), &[], async |fixture| {
            let is_unreadable = edit == json!({});
            fixture.edit(POLICY, edit);
            fixture.while_stopped(|| fixture.world().unlistable = is_unreadable.then_some("rolloutpolicies")).await;
            fixture.set_image("v2");
            fixture.settle_slowly().await;
            assert_eq!((fixture.phase(), fixture.images()), (phase.into(), ["v1".into(), "v1".into()]));
            assert_eq!(fixture.status(WEB), format!("{reason}: east={reason} west={reason}"));
            assert_eq!(fixture.status(SETTINGS), "Propagated: east west");
            fixture.world().unlistable = None;
            fixture.delete(POLICY);
            fixture.settle().await;
            assert_eq!(fixture.images(), ["v1 v2", "v1 v2"]);
        });
    }
}

#[test]
fn an_account_that_may_not_read_policies_still_propagates() {
    let run = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        for unlistable in ["rolloutpolicies", "secrets"] {
            fixture.while_stopped(|| fixture.world().unlistable = Some(unlistable)).await;
            fixture.set_image(unlistable);
            fixture.settle().await;
        }
        assert_eq!(fixture.images()[1], "v1 rolloutpolicies secrets");
    });
    stanchion_fault_injection::run("old roles", run);
}

#[test]
fn an_edit_from_before_the_controller_saw_the_policy_is_staged_too() {
    let run = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        let apply = || {
            fixture.set_image("bad");
            fixture.cluster(HOST).create(POLICY, json!({"spec": policy("Rollback")}), "kubectl");
        };
        fixture.while_stopped(apply).await;
        fixture.reach("2 RolledBack").await;
        assert_eq!(fixture.images(), ["v1 bad", "v1"]);
        assert!(fixture.phase_message().contains("Not rolled back: deployments.apps/web"));
    });
    stanchion_fault_injection::run("one apply", run);
}

#[test]
fn a_preference_and_a_failover_do_not_wait_for_stages() {
    staged(with_approval("Halt"), &[], async |fixture| {
        let preference = "replicaschedulingpreferences/shop/web";
        fixture.set_image("v2");
        fixture.reach("2 WaitingForApproval").await;
        let spec = json!({"targetKind": "FederatedDeployment", "totalReplicas": 4, "rebalance": true});
        fixture.cluster(HOST).create(preference, json!({"spec": spec}), "kubectl");
        fixture.settle().await;
        assert_eq!(MEMBERS.map(|member| fixture.field(member, WEB_COPY, "/spec/replicas")), [2, 2]);
        fixture.cluster(HOST).merge(
            "kubefedclusters/system/east",
            &json!({"metadata": {"annotations": {"stanchion.dev/drain": "true"}}}),
        );
        fixture.settle().await;
        assert_eq!(MEMBERS.map(|member| fixture.field(member, WEB_COPY, "/spec/replicas")), [0, 4]);
        assert_eq!((fixture.phase(), fixture.images()[1].as_str()), ("2 WaitingForApproval".into(), "v1"));
    });
}

#[test]
fn deletions_go_through_the_stages() {
    for deleted in [WEB, SHOP] {
        staged(with_approval("Halt"), &[], async |fixture| {
            fixture.give_up(&["east:"]);
            fixture.delete(deleted);
            fixture.reach("2 WaitingForApproval").await;
            fixture.assert_restart_writes_nothing().await;
            assert_eq!(MEMBERS.map(|member| fixture.exists(member, WEB_COPY)), [false, true]);
            fixture.give_up(&["west:"]);
            fixture.command(RolloutPolicy::approval).await;
            if deleted == SHOP {
                fixture.reach("2 Blocked").await;
                fixture.confirm("namespace/shop").await;
            }
            fixture.reach("2 Complete").await;
            assert!(!fixture.exists("west", WEB_COPY) && !fixture.exists(HOST, deleted));
        });
    }
}

#[test]
fn the_history_is_bounded_and_an_object_larger_than_a_secret_survives_a_restart() {
    let mut spec = with_approval("Halt");
    spec["revisionHistoryLimit"] = 3.into();
    staged(spec, &[], async |fixture| {
        let large = "é".repeat(600 << 10);
        fixture.set_mode(&large);
        fixture.reach("2 WaitingForApproval").await;
        fixture.command(RolloutPolicy::approval).await;
        fixture.reach("2 Complete").await;
        for revision in 3..9 {
            fixture.set_mode(&format!("mode-{revision}"));
            fixture.reach(&format!("{revision} WaitingForApproval")).await;
        }
        fixture.while_stopped(|| fixture.cluster("west").delete(SETTINGS_COPY)).await;
        assert!(fixture.field("west", SETTINGS_COPY, "/data/mode") == large);
        let history = fixture.field(HOST, POLICY, "/status/history");
        assert_eq!(Vec::from_iter(history.as_array().unwrap().iter().map(|it| &it["revision"])), [2, 7, 8]);
        // The record, three indexes, the namespace, the Deployment, and three ConfigMaps of which one has two parts.
        let stored = fixture.stored_revisions();
        assert!(stored.len() == 10 && stored.iter().all(|content| content.len() < 1 << 20), "{}", stored.len());
    });
}

#[test]
fn damaged_revisions_hold_edits_back_until_the_record_is_deleted() {
    staged(policy("Halt"), &[], async |fixture| {
        let secrets = fixture.cluster(HOST).paths("secrets/system/stanchion-rollout-");
        let damage = || {
            secrets[1..].iter().for_each(|path| fixture.delete(path));
            fixture.set_image("v2");
        };
        fixture.while_stopped(damage).await;
        assert_eq!((fixture.phase(), fixture.images()), ("1 StorageFailed".into(), ["v1".into(), "v1".into()]));
        assert!(fixture.phase_message().contains(&format!("delete the Secret {} ", parts(&secrets[0])[2])));
        fixture.delete(&secrets[0]);
        fixture.reach("2 Complete").await;
        assert_eq!(fixture.images(), ["v1 v2", "v1 v2"]);
    });
}

#[test]
fn a_federated_namespace_that_is_not_propagated_still_places_staged_objects() {
    let run = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        fixture.edit("federatedtypeconfigs/system/namespaces", json!({"propagation": "Disabled"}));
        fixture.create_policy(policy("Halt")).await;
        fixture.set_image("v2");
        fixture.reach("2 Complete").await;
        assert_eq!(fixture.images(), ["v1 v2", "v1 v2"]);
    });
    stanchion_fault_injection::run("namespaces disabled", run);
}

#[test]
fn a_revision_does_not_pass_while_its_type_is_not_propagated() {
    staged(policy("Halt"), &[], async |fixture| {
        fixture.set_image("bad");
        sleep(Duration::from_secs(8)).await;
        let config = "federatedtypeconfigs/system/deployments.apps";
        fixture.edit(config, json!({"propagation": "Disabled"}));
        sleep(Duration::from_mins(5)).await;
        assert_eq!(fixture.phase(), "2 Blocked");
        fixture.edit(config, json!({"propagation": "Enabled"}));
        fixture.reach("2 Halted").await;
        assert_eq!(fixture.images(), ["v1 bad", "v1"]);
    });
}

#[test]
fn an_object_that_was_edited_as_its_policy_came_is_deleted_by_stages_too() {
    let run = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        let edit_and_create = || {
            fixture.set_image("v2");
            fixture.cluster(HOST).create(POLICY, json!({"spec": with_approval("Halt")}), "kubectl");
        };
        fixture.while_stopped(edit_and_create).await;
        fixture.reach("2 WaitingForApproval").await;
        fixture.give_up(&["east:deployments/shop/web", "west:deployments/shop/web"]);
        fixture.delete(WEB);
        fixture.reach("3 WaitingForApproval").await;
        assert_eq!(["east", "west"].map(|it| fixture.exists(it, WEB_COPY)), [false, true]);
        fixture.command(RolloutPolicy::approval).await;
        fixture.reach("3 Complete").await;
        assert!(!fixture.exists("west", WEB_COPY) && !fixture.exists(HOST, WEB));
    });
    stanchion_fault_injection::run("a run without faults", run);
}
