//! The finalizer and the status of each FederatedTypeConfig.

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};
use stanchion_control::queue::Action;
use stanchion_control::write::RequestError;

use super::world::World;
use crate::api::status::Fault;
use crate::api::type_config::{TypeConfig, TypeSpec, TypeStatus};
use crate::api::{Key, Scope, TYPE_FINALIZER, kind};
use crate::observe::Trust;

pub async fn run(world: &World) {
    let work = async |key: Key| match world.type_configs.get(&key) {
        Some(config) if reconcile(world, &config).await.is_err() => Action::RETRY,
        _ => Action::AwaitChange,
    };
    world.type_statuses.serve("fed/type-configs", 4, &world.telemetry, |turn| work(turn.key)).await;
}

/// The spec, or why no propagator runs for it.
pub fn usable<'a>(world: &World, config: &'a TypeConfig) -> Result<&'a TypeSpec, Fault<&'static str>> {
    let spec = config.spec.as_ref().map_err(|invalid| Fault::new("InvalidSpec", invalid))?;
    if config.meta.is_deleting() {
        return Err(Fault::new("Deleting", "it is being deleted"));
    }
    if world.settings.scope == Scope::Namespaced && !spec.federated.is_namespaced() {
        return Err(Fault::new("OutOfScope", "an installation whose scope is Namespaced serves only namespaced types"));
    }
    let has_same_kind = |other: &TypeConfig| other.spec.as_ref().is_ok_and(|other| other.federated.is(&spec.federated));
    match world.type_configs.all().into_iter().find(|other| has_same_kind(other)) {
        Some(first) if first.meta.name != config.meta.name => Err(Fault::new(
            "Conflict",
            format!("{} has the same federatedType: delete one of the two", first.meta.name),
        )),
        _ => Ok(spec),
    }
}

async fn reconcile(world: &World, config: &TypeConfig) -> Result<(), RequestError> {
    let propagator = world.types.read().get(&config.meta.name).cloned();
    let spec = usable(world, config);
    if spec.as_ref().ok().copied() != propagator.as_ref().map(|propagator| &propagator.spec) {
        // The supervisor has yet to catch up, and will ask again.
        return Ok(());
    }
    let is_wanted = !config.meta.is_deleting();
    if config.meta.has_finalizer(TYPE_FINALIZER) != is_wanted {
        return world.host.set_finalizer(&kind::TYPE_CONFIG, &config.meta, TYPE_FINALIZER, is_wanted).await.map(drop);
    }

    let obstacle = propagator.as_ref().and_then(|propagator| propagator.crd_obstacle.lock().clone());
    let trust = propagator.as_ref().map(|propagator| propagator.objects.trust());
    let propagates = propagator.as_ref().is_some_and(|propagator| propagator.is_active);
    let collects = propagates && spec.as_ref().is_ok_and(|spec| spec.collects_status());
    let ready = match (spec, obstacle, trust) {
        _ if !is_wanted => return Ok(()),
        (Err(fault), ..) => Condition::new(READY, false, fault.code, fault.message),
        (_, Some(obstacle), _) => Condition::new(READY, false, "CRDFailed", obstacle),
        (_, _, Some(Trust::Failed(error))) => Condition::new(READY, false, "WatchFailed", error),
        (_, _, Some(Trust::Starting)) => return Ok(()),
        _ if propagates => Condition::new(READY, true, "Propagating", ""),
        _ => Condition::new(READY, true, "PropagationDisabled", ""),
    };
    let status = TypeStatus {
        observed_generation: config.meta.generation,
        propagation_controller: propagates.into(),
        status_controller: collects.into(),
        conditions: vec![ready.with_times_from(&config.status.conditions, Timestamp::now())],
    };
    world.type_configs.offer_reply(world.write_status(&kind::TYPE_CONFIG, config, &status).await?);
    Ok(())
}
