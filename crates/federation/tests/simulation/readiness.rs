//! What Ready says, and what an outage costs.

use std::time::Duration;

use serde_json::json;
use stanchion_fault_injection::{FaultInjector, run};
use tokio::time::sleep;

use crate::release::*;
use crate::world::{HOST, MEMBERS};

#[test]
fn an_object_whose_pods_cannot_run_is_propagated_but_not_ready_and_names_the_cause() {
    let scenario = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        assert_eq!(fixture.status(WEB), "Propagated: east west");
        fixture.set_image("bad");
        let container =
            json!({"name": "web", "image": "bad", "ready": false, "state": {"waiting": {"reason": "ErrImagePull"}}});
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "status": {"containerStatuses": [container]}});
        fixture.cluster("east").create("pods/shop/web-1", pod, "kubelet");
        fixture.settle().await;
        assert_eq!(fixture.status(WEB), "Unhealthy: east=Unhealthy west=Progressing");
        let conditions = fixture.field(HOST, WEB, "/status/conditions");
        assert_eq!((&conditions[0]["type"], &conditions[0]["status"]), (&json!("Propagation"), &json!("True")));
        let cause = "east: 0 of 1 replicas are available; pod web-1: container web cannot pull the image bad";
        assert_eq!((&conditions[1]["status"], &conditions[1]["message"]), (&json!("False"), &json!(cause)));
        fixture.assert_event(WEB, "Unhealthy", "cannot pull");
        fixture.assert_restart_writes_nothing().await;
    });
    run("cannot run", scenario);
}

#[test]
fn a_dead_member_costs_no_write_for_each_object() {
    let scenario = with_release(&MEMBERS, FaultInjector::default(), &[], async |fixture| {
        let before = fixture.cluster(HOST).changes.len();
        for is_reachable in [false, true] {
            fixture.set_reachable("west", is_reachable);
            sleep(Duration::from_mins(5)).await;
            fixture.assert_restart_writes_nothing().await;
        }
        let host = fixture.cluster(HOST);
        let written =
            host.changes[before..].iter().map(|change| &change.path).filter(|path| !path.starts_with("events/"));
        assert_eq!(Vec::from_iter(written), ["kubefedclusters/system/west"; 2]);
    });
    run("an outage", scenario);
}
