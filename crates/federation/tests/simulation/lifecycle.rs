//! One object from its creation to its deletion, and restarts.

use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::{FaultInjector, random_faults, sweep};
use stanchion_federation::api::{Kind, kind};

use crate::fixture::*;
use crate::world::{HOST, MEMBERS};

const OBJECT: &str = "federatedconfigmaps/shop/a";
const COPY: &str = "configmaps/shop/a";

async fn life(injector: FaultInjector) {
    simulate(injector, &[&kind::CONFIG_MAP], async |fixture| {
        let data = async || {
            fixture.settle().await;
            fixture.assert_restart_writes_nothing().await;
            MEMBERS.map(|member| fixture.field(member, COPY, "/data"))
        };
        fixture.federate_shop().await;
        fixture.inject_faults();
        let first = json!({"key": "1", "old": "1"});
        fixture.federate(OBJECT, on(&MEMBERS), json!({"data": first}));
        assert_eq!(data().await, [first.clone(), first.clone()]);
        fixture.cluster("east").merge(COPY, &json!({"data": {"key": "changed"}}));
        assert_eq!(data().await, [first.clone(), first.clone()]);
        fixture.edit(OBJECT, Value::Null);
        assert_eq!(data().await, [first.clone(), first]);

        fixture.give_up(&["east:configmaps/shop/a"]);
        fixture.edit(OBJECT, json!({"placement": on(&["west"]), "template": {"data": {"key": "2"}}}));
        assert_eq!(data().await, [Value::Null, json!({"key": "2"})]);
        fixture.give_up(&["west:configmaps/shop/a"]);
        fixture.delete(OBJECT);
        assert_eq!(data().await, [Value::Null, Value::Null]);
        assert!(!fixture.exists(HOST, OBJECT));
        assert_eq!(fixture.world().created.iter().filter(|copy| copy.ends_with(COPY)).count(), 2);
    })
    .await;
}

#[test]
fn no_single_failure_loses_a_copy_or_makes_one_twice() {
    assert!(sweep(life) > 40);
}

#[test]
fn nor_do_many() {
    random_faults(0..20, async |injector, _| life(injector).await);
}

#[test]
fn a_slow_first_list_moves_no_replica_and_changes_no_status() {
    simulate_once(&[&Kind::new("apps", "v1", "Deployment", "deployments")], async |fixture| {
        fixture.federate_shop().await;
        let preference = "replicaschedulingpreferences/shop/web";
        let spec = json!({"targetKind": "FederatedDeployment", "totalReplicas": 1});
        fixture.cluster(HOST).create(preference, json!({"spec": spec}), "kubectl");
        fixture.federate("federateddeployments/shop/web", on(&MEMBERS), json!({}));
        fixture.settle().await;
        assert_eq!(fixture.status("federateddeployments/shop/web"), "Progressing: east=Progressing west=Progressing");

        let attempts = fixture.world().attempts;
        fixture.while_stopped(|| fixture.world().member_list_delay = Duration::from_secs(20)).await;
        fixture.settle_slowly().await;
        assert_eq!(fixture.world().attempts, attempts);
    });
}
