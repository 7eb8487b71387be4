//! The finalizer and the status of each FederatedTypeConfig.

use jiff::Timestamp;
use stanchion_control::queue::Action;
use stanchion_control::write::RequestError;

use super::context::Context;
use crate::api::type_config::TypeConfig;
use crate::api::{Key, TYPE_FINALIZER, kind};
use crate::plan::type_config::{ServedType, status, usable};

pub async fn run(context: &Context) {
    let work = async |key: Key| match context.type_configs.get(&key) {
        Some(config) if reconcile(context, &config).await.is_err() => Action::RETRY,
        _ => Action::AwaitChange,
    };
    context.type_statuses.serve("fed/type-configs", 4, &context.telemetry, |item| work(item.key)).await;
}

async fn reconcile(context: &Context, config: &TypeConfig) -> Result<(), RequestError> {
    let state = context.types.read().get(&config.meta.name).cloned();
    let served = match (usable(config, &context.type_configs.all(), context.settings.scope), state) {
        (Err(problem), None) => Err(problem),
        (Ok(spec), Some(state)) if *spec == state.spec => Ok(ServedType {
            is_propagated: state.is_propagated,
            crd_problem: state.crd_problem.lock().clone(),
            objects: state.objects.sync_state(),
        }),
        // The supervisor has yet to catch up, and will queue it again.
        _ => return Ok(()),
    };
    let is_wanted = !config.meta.is_deleting();
    if config.meta.has_finalizer(TYPE_FINALIZER) != is_wanted {
        return context.host.set_finalizer(&kind::TYPE_CONFIG, &config.meta, TYPE_FINALIZER, is_wanted).await.map(drop);
    }
    if let Some(status) = status(config, served, Timestamp::now()).filter(|_| is_wanted) {
        context.type_configs.offer_reply(context.write_status(&kind::TYPE_CONFIG, config, &status).await?);
    }
    Ok(())
}
