//! The controller.
//!
//! ```text
//! supervisor ─┬─ monitor      one per cluster: its client, its health and its status
//!             ├─ propagator   one per type: its objects and their finalizers
//!             │   ├─ lane     one per type and cluster: a watch, a queue, and the writes to copies
//!             │   └─ reporter the objects' statuses, behind the writes to members
//!             └─ scheduler, dns, brake, type_status
//! ```
//!
//! No turn of one queue waits for another queue, and only a lane writes to a member. So what is slow or broken holds up
//! its own lane and nothing else.

mod brake;
mod dns;
mod fleet;
mod lane;
mod metrics;
mod monitor;
mod pace;
mod propagator;
mod reporter;
mod scheduler;
mod supervisor;
mod takeover;
mod type_status;
mod world;
mod writes;

use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};
use stanchion_control::event::Events;
use stanchion_control::lease::Timing;
use stanchion_control::telemetry::Telemetry;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::api::config::{self, KubeFedConfig, ReadyStatus, Settings};
use crate::api::crd::Crd;
use crate::api::{Key, kind};
use crate::install::{self, Existing};
use crate::observe::{Cache, Trust};
use crate::server::{Query, Server};
use takeover::Predecessor;
use world::World;

pub const JOB: &str = "fed";
pub const LEASE: &str = "stanchion-fed";

const RETRY: Duration = Duration::from_secs(2);
/// How soon a CRD that somebody has put back to KubeFed's is upgraded again.
const CRD_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Options {
    pub namespace: String,
    /// The most copies that one change may remove without confirmation.
    pub max_removals: usize,
    /// What holds if there is no KubeFedConfig.
    pub settings: Settings,
    /// Whether `settings` came from a file, and hold in any case.
    pub ignores_config: bool,
}

impl Options {
    fn config_key(&self) -> Key {
        Key::new(&self.namespace, config::NAME)
    }
}

/// Makes the namespace of the Lease, waiting for a host that is not there yet, and returns the election's periods.
pub async fn prepare(host: &Server, options: &Options, telemetry: &Telemetry) -> Timing {
    telemetry.set_starting(JOB, true);
    while let Err(error) = install::namespace(host, &options.namespace).await {
        telemetry.set_not_ready("fed-host", Some(format!("cannot reach the host cluster: {error}")));
        sleep(RETRY).await;
    }
    telemetry.set_not_ready("fed-host", None);
    let stored =
        host.get(&kind::CONFIG, &options.config_key()).await.ok().flatten().filter(|_| !options.ignores_config);
    stored
        .and_then(|json| KubeFedConfig::parse(&json).spec.ok())
        .map_or(options.settings.election, |spec| spec.election)
}

/// Runs until dropped, whenever KubeFed's own controller does not.
pub async fn run(host: Server, options: &Options, telemetry: &Telemetry) {
    let controller = Controller {
        events: Events::new(host.client().clone(), "stanchion.dev/fed", host.writer().clone()),
        host,
        options: options.clone(),
        telemetry: telemetry.clone(),
    };
    let take_turns = async {
        if controller.host.writer().is_dry_run() {
            return controller.work().await;
        }
        let mut predecessor = Predecessor::new(&controller);
        loop {
            predecessor.until_stopped().await;
            tokio::select! {
                () = predecessor.until_leading() => {}
                () = controller.work() => {}
            }
        }
    };
    tokio::join!(take_turns, takeover::watch_webhooks(&controller));
}

/// What stays the same when the KubeFedConfig changes.
#[derive(Clone)]
pub(crate) struct Controller {
    host: Server,
    events: Events,
    telemetry: Telemetry,
    options: Options,
}

impl Controller {
    async fn work(&self) {
        let mut is_installed = self.install_crds().await;
        let keep_crds = async {
            loop {
                sleep(if is_installed { CRD_CHECK } else { RETRY }).await;
                is_installed = self.install_crds().await;
            }
        };
        let (settings, mut latest) = watch::channel(None);
        let serve = async {
            loop {
                let current = latest.borrow_and_update().clone();
                let session = async {
                    match current {
                        Some(settings) => supervisor::run(World::new(self.clone(), settings)).await,
                        None => std::future::pending().await,
                    }
                };
                tokio::select! {
                    () = session => {}
                    _ = latest.changed() => {}
                }
            }
        };
        tokio::join!(keep_crds, self.follow_config(&settings), serve);
    }

    async fn install_crds(&self) -> bool {
        let obstacle = install::crds(&self.host, &Crd::core(), Existing::Upgrade).await.err();
        self.telemetry.set_not_ready("fed-crds", obstacle.clone());
        obstacle.is_none()
    }

    /// An invalid config is not an absent one: the last good settings stand, and without any nothing runs.
    async fn follow_config(&self, settings: &watch::Sender<Option<Settings>>) {
        let publish = |new: &Settings| settings.send_if_modified(|old| old.replace(new.clone()).as_ref() != Some(new));
        if self.options.ignores_config {
            publish(&self.options.settings);
            return;
        }
        let (key, cache, changed) =
            (self.options.config_key(), Cache::new(KubeFedConfig::parse), tokio::sync::Notify::new());
        let query = Query::one(&kind::CONFIG, &key);
        let react = async {
            loop {
                let _ = tokio::time::timeout(RETRY * 5, changed.notified()).await;
                let config = cache.get(&key);
                let read = match (&config, cache.trust()) {
                    (_, Trust::Starting) => continue,
                    (_, Trust::Failed(error)) if !cache.is_known() => Err(error.to_string()),
                    (Some(config), _) => config.spec.clone().map_err(|invalid| invalid.to_string()),
                    // Deleting the config must not widen the scope of a running controller.
                    (None, _) => {
                        let scope = settings.borrow().as_ref().map_or(self.options.settings.scope, |old| old.scope);
                        Ok(Settings { scope, ..self.options.settings.clone() })
                    }
                };
                let obstacle =
                    read.as_ref().map(publish).err().map(|why| format!("cannot use KubeFedConfig {key}: {why}"));
                self.telemetry.set_not_ready("fed-config", obstacle);
                if let Some(config) = config {
                    cache.offer_reply(self.report_config(&config).await);
                }
            }
        };
        tokio::join!(cache.follow(&self.host, &query, |_| changed.notify_one()), react);
    }

    async fn report_config(&self, config: &KubeFedConfig) -> Option<String> {
        let ready = match &config.spec {
            Ok(_) => Condition::new(READY, true, "InUse", ""),
            Err(invalid) => Condition::new(READY, false, "InvalidSpec", invalid),
        };
        let conditions = vec![ready.with_times_from(&config.status.conditions, Timestamp::now())];
        let status = ReadyStatus { observed_generation: config.meta.generation, conditions };
        self.write_status(&kind::CONFIG, config, &status).await.ok().flatten()
    }
}
