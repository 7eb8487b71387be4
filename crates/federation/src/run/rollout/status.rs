//! Writes the status and the Events of a RolloutPolicy.

use stanchion_control::condition::{READY, find};
use stanchion_control::write::RequestError;

use crate::api::rollout::{Phase, PolicyStatus, RolloutPolicy};
use crate::api::{Meta, kind};
use crate::run::context::Context;

/// Each new phase, revision or stage gets an Event.
pub async fn write_status(
    context: &Context,
    policy: &RolloutPolicy,
    status: &PolicyStatus,
) -> Result<(), RequestError> {
    if policy.status == *status {
        return Ok(());
    }
    let reply = context.host.set_status(&kind::ROLLOUT_POLICY, &policy.meta, status).await.inspect_err(|error| {
        tracing::warn!("cannot update the status of RolloutPolicy {}: {error}", policy.meta.key());
    })?;
    // An edit that came with the reply must come through the watch, which announces it.
    context.rollouts.policies.offer_reply(reply.filter(|json| Meta::of(json).generation == policy.meta.generation));
    let step =
        |it: &PolicyStatus| (it.revision, it.stage, find(&it.conditions, READY).map(|ready| ready.reason.clone()));
    if let Some(ready) = find(&status.conditions, READY).filter(|_| step(status) != step(&policy.status)) {
        let reference = kind::ROLLOUT_POLICY.reference(&policy.meta);
        match Phase::named(&ready.reason).is_some_and(Phase::is_trouble) {
            true => context.events.warn(&reference, &ready.reason, &ready.message).await,
            false => context.events.inform(&reference, &ready.reason, &ready.message).await,
        }
    }
    Ok(())
}
