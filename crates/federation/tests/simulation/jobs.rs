//! A Job runs once.

use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::{FaultInjector, random_faults, sweep};
use stanchion_federation::api::kind;
use tokio::time::sleep;

use crate::fixture::*;
use crate::store::is_deleting;
use crate::world::HOST;

const OBJECT: &str = "federatedjobs/shop/migrate";
const COPY: &str = "jobs/shop/migrate";

fn job(image: &str, ttl: Option<u32>) -> Value {
    let mut job = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}});
    ttl.into_iter().for_each(|ttl| job["spec"]["ttlSecondsAfterFinished"] = ttl.into());
    job
}

/// What the member does with a Job that has a TTL.
fn finish_and_clean_up(fixture: &Fixture) {
    let mut east = fixture.cluster("east");
    if east.objects.get(COPY).is_some_and(|job| !is_deleting(job)) {
        east.merge(COPY, &json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}));
        east.delete(COPY);
    }
}

fn runs(fixture: &Fixture) -> usize {
    fixture.world().created.iter().filter(|copy| copy.ends_with(COPY)).count()
}

async fn start(fixture: &Fixture, ttl: Option<u32>) {
    fixture.federate_shop().await;
    fixture.federate(OBJECT, on(&["east"]), job("v1", ttl));
    fixture.settle().await;
    assert_eq!((runs(fixture), &fixture.field("east", COPY, "/metadata/finalizers")[0]), (1, &Value::Null));
}

/// The member finishes each Job within a second, also while the controller is down.
async fn short_jobs(injector: FaultInjector) {
    simulate(injector, &[&kind::JOB], async |fixture| {
        let member = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                finish_and_clean_up(fixture);
            }
        };
        let user = async {
            fixture.federate_shop().await;
            fixture.inject_faults();
            fixture.federate(OBJECT, on(&["east"]), job("v1", Some(0)));
            fixture.settle().await;
            fixture.assert_restart_writes_nothing().await;
            assert_eq!((runs(fixture), fixture.status(OBJECT)), (1, "Propagated: east".into()));
            assert!(!fixture.exists("east", COPY));

            fixture.edit(OBJECT, json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
            fixture.settle().await;
            assert_eq!(runs(fixture), 1);
            fixture.edit(OBJECT, json!({"template": job("v2", Some(0))}));
            fixture.settle().await;
            assert_eq!((runs(fixture), fixture.exists("east", COPY)), (2, false));
        };
        tokio::select! { () = member => {} () = user => {} }
    })
    .await;
}

#[test]
fn each_pod_template_runs_exactly_once_whenever_the_controller_is_killed() {
    sweep(short_jobs);
    random_faults(0..10, async |injector, _| short_jobs(injector).await);
}

#[test]
fn a_job_that_ends_during_an_outage_of_the_member_is_not_made_again() {
    for (ttl, expected) in [(Some(2), "Propagated: east"), (None, "CheckClusters: east=JobGone")] {
        simulate_once(&[&kind::JOB], async |fixture| {
            start(fixture, ttl).await;
            fixture.set_reachable("east", false);
            fixture.settle_slowly().await;
            assert_eq!(fixture.status(OBJECT), "Progressing: east=Progressing");
            finish_and_clean_up(fixture);
            fixture.set_reachable("east", true);
            fixture.settle_slowly().await;
            assert_eq!((runs(fixture), fixture.status(OBJECT)), (1, expected.into()));
        });
    }
}

#[test]
fn a_job_from_before_the_records_is_not_made_again() {
    simulate_once(&[&kind::JOB], async |fixture| {
        start(fixture, Some(2)).await;
        let upgrade = || {
            fixture.cluster(HOST).merge(OBJECT, &json!({"status": {"jobs": null}}));
            finish_and_clean_up(fixture);
        };
        fixture.while_stopped(upgrade).await;
        fixture.assert_restart_writes_nothing().await;
        assert_eq!(runs(fixture), 1);
    });
}

#[test]
fn only_a_job_that_was_deleted_unfinished_or_federated_anew_is_made_again() {
    simulate_once(&[&kind::JOB], async |fixture| {
        start(fixture, None).await;
        fixture.cluster("east").delete(COPY);
        fixture.settle().await;
        assert_eq!((runs(fixture), fixture.status(OBJECT)), (2, "Progressing: east=Progressing".into()));

        finish_and_clean_up(fixture);
        for clusters in [&[][..], &["east"]] {
            fixture.edit(OBJECT, json!({"placement": on(clusters)}));
            fixture.settle().await;
        }
        assert_eq!((runs(fixture), fixture.status(OBJECT)), (2, "Propagated: east".into()));

        fixture.delete(OBJECT);
        fixture.settle().await;
        fixture.federate(OBJECT, on(&["east"]), job("v1", None));
        fixture.settle().await;
        assert_eq!(runs(fixture), 3);
    });
}

#[test]
fn a_failed_job_stays_unhealthy_after_the_member_has_deleted_it() {
    simulate_once(&[&kind::JOB], async |fixture| {
        start(fixture, Some(0)).await;
        fixture.cluster("east").merge(COPY, &json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}));
        fixture.cluster("east").delete(COPY);
        fixture.settle().await;
        fixture.assert_restart_writes_nothing().await;
        assert_eq!((runs(fixture), fixture.status(OBJECT)), (1, "Unhealthy: east=Unhealthy".into()));
    });
}
