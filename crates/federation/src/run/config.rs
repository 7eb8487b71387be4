//! Follows the KubeFedConfig, and keeps its status.

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::controller::{Controller, RETRY};
use crate::act;
use crate::api::config::{KubeFedConfig, ReadyStatus, Settings};
use crate::api::kind;
use crate::api::status::{Problem, UnreadyReason};
use crate::observe::{Cache, Query};
use crate::plan::SyncState;

/// An invalid config is not an absent one: the last good settings stand, and without any nothing runs.
pub async fn follow(controller: &Controller, settings: &watch::Sender<Option<Settings>>) {
    let Controller { host, options, telemetry, .. } = controller;
    let publish = |new: Settings| {
        settings.send_if_modified(|old| old.replace(new.clone()) != Some(new));
    };
    if options.ignores_config {
        return publish(options.settings.clone());
    }
    let (key, cache, changed) = (options.config_key(), Cache::new(KubeFedConfig::parse), Notify::new());
    let query = Query::one(&kind::CONFIG, &key);
    let react = async {
        loop {
            let _ = timeout(RETRY * 5, changed.notified()).await;
            let (config, mut failure) = (cache.get(&key), None);
            match (config.as_ref().map(|config| &config.spec), cache.sync_state()) {
                (_, SyncState::Starting) => continue,
                (_, SyncState::Failed(error)) if !cache.is_known() => failure = Some(error.to_string()),
                (Some(Err(invalid)), _) => failure = Some(invalid.to_string()),
                (Some(Ok(spec)), _) => publish(spec.clone()),
                // Deleting the config must not widen the scope of a running controller.
                (None, _) => {
                    let scope = settings.borrow().as_ref().map_or(options.settings.scope, |old| old.scope);
                    publish(Settings { scope, ..options.settings.clone() });
                }
            }
            telemetry.set_not_ready("fed-config", failure.map(|why| format!("cannot use KubeFedConfig {key}: {why}")));
            if let Some(config) = config {
                cache.offer_reply(write_status(controller, &config).await);
            }
        }
    };
    tokio::join!(cache.follow(host, &query, |_| changed.notify_one()), react);
}

async fn write_status(controller: &Controller, config: &KubeFedConfig) -> Option<String> {
    let ready = match &config.spec {
        Ok(_) => Condition::new(READY, true, "InUse", ""),
        Err(invalid) => Problem::new(UnreadyReason::InvalidSpec, invalid).condition(),
    };
    let conditions = vec![ready.with_times_from(&config.status.conditions, Timestamp::now())];
    let status = ReadyStatus { observed_generation: config.meta.generation, conditions };
    act::status::write(&controller.host, &controller.events, &kind::CONFIG, config, &status).await.ok().flatten()
}
