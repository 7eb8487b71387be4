//! The ways to run a scenario in the simulated world.

use std::cell::RefCell;

use serde_json::{Value, json};
use stanchion_etcd::picture::{RequestId, Uid};
use stanchion_etcd::plan::Plan;
use stanchion_etcd::reason::ReasonCode;
use stanchion_fault_injection::{run, sweep};

use crate::world::{World, operate, operate_for};

pub fn on_volumes(more: Value) -> Value {
    let mut spec = json!({"size": 3, "pod": {"antiAffinity": true, "persistentVolumeClaimSpec": {}}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

/// Disturbs the world, and requires that the operator gets to this reason however it is killed on the way.
pub fn crash_test(
    mut world: World,
    disturb: impl FnOnce(&mut World),
    until: ReasonCode,
    check: impl Fn(&World, &Plan),
) -> World {
    disturb(&mut world);
    let last = RefCell::new(None);
    sweep(async |injector| {
        let world = RefCell::new(world.clone());
        let plan = operate(&world, &injector, until).await;
        let world = world.into_inner();
        if until == ReasonCode::Healthy {
            world.assert_whole();
        }
        check(&world, &plan);
        last.replace(Some(world));
    });
    last.into_inner().unwrap()
}

/// The same cluster, whole again.
pub fn heals(world: World, disturb: impl FnOnce(&mut World)) -> World {
    let id = world.record.cluster_id;
    crash_test(world, disturb, ReasonCode::Healthy, |world, _| assert!(id.is_none() || world.record.cluster_id == id))
}

pub fn after(world: World, disturb: impl FnOnce(&mut World), seconds: u32) -> (World, Plan) {
    let world = RefCell::new(world);
    disturb(&mut world.borrow_mut());
    let plan = run("a calm run", operate_for(&world, seconds));
    (world.into_inner(), plan)
}

pub fn request_id() -> RequestId {
    RequestId::Object(Uid("request".into()))
}

pub fn versions(world: &World) -> Vec<String> {
    world.members().iter().map(|name| world.pods[name].seen.version.as_ref().unwrap().to_string()).collect()
}

pub fn on_empty_dir(more: Value) -> Value {
    let mut spec = json!({"size": 3, "pod": {"ephemeral": true}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

pub fn claims(world: &World) -> Vec<String> {
    world.claims.keys().cloned().collect()
}
