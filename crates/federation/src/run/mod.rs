//! The controller.
//!
//! ```text
//! supervisor ─┬─ cluster_health     one per cluster: its client, its health and its status
//!             ├─ propagator         one per type: its objects and their finalizers
//!             │   ├─ sync           one per type and cluster: a watch, a queue, and the writes to copies
//!             │   └─ status_writer  the objects' statuses, after the writes to members
//!             ├─ rollout            the RolloutPolicies: their revisions, and which cluster follows which
//!             └─ scheduler, dns, deletion_guard, type_status, metrics
//! ```
//!
//! The tasks do not call each other. They share the caches and queues in `context`, which knows none of them.
//! No reconcile waits for another queue, and only `sync` writes to a member. So a type or a cluster that is slow or
//! broken delays no other.

mod cluster_health;
mod config;
mod context;
mod controller;
mod deletion_guard;
mod dns;
mod metrics;
mod propagator;
mod rollout;
mod runtime;
mod scheduler;
mod status_writer;
mod supervisor;
mod sync;
mod takeover;
mod type_status;

use stanchion_control::error_chain;
use stanchion_control::event::Events;
use stanchion_control::lease::Timing;
use stanchion_control::telemetry::Telemetry;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::act::install::{self, Existing};
use crate::api::config::KubeFedConfig;
use crate::api::crd::Crd;
use crate::api::kind;
use crate::client::ApiClient;
use context::Context;
use controller::{CRD_CHECK, Controller, RETRY};
pub use controller::{Connector, JOB, LEASE, Options};
use takeover::Takeover;

/// Makes the namespace of the Lease, waiting for a host that is not there yet, and returns the election's periods.
pub async fn prepare(host: &ApiClient, options: &Options, telemetry: &Telemetry) -> Timing {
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

/// As [`run`], on threads of its own, so that no backlog delays the caller's renewals of the Lease.
pub async fn run_on_own_threads(host: ApiClient, connector: Connector, options: &Options, telemetry: &Telemetry) {
    loop {
        let (writer, name) = (host.writer().clone(), host.name().to_owned());
        let (connector, options, telemetry) = (connector.clone(), options.clone(), telemetry.clone());
        let work =
            async move |client| run(ApiClient::new(&name, client, writer), connector, &options, &telemetry).await;
        if let Err(error) = runtime::on_own_runtime(host.client(), work).await {
            tracing::error!("the controller stopped, and will be started again: {error}");
        }
        sleep(RETRY).await;
    }
}

/// Runs until dropped, whenever KubeFed's own controller does not.
pub async fn run(host: ApiClient, connector: Connector, options: &Options, telemetry: &Telemetry) {
    let controller = Controller {
        events: Events::new(host.client().clone(), "stanchion.dev/fed", host.writer().clone()),
        host,
        connector,
        options: options.clone(),
        telemetry: telemetry.clone(),
    };
    let work_unless_kubefed_does = async {
        if controller.host.writer().is_dry_run() {
            return work(&controller).await;
        }
        let mut takeover = Takeover::new(&controller);
        loop {
            takeover.until_kubefed_stops().await;
            tokio::select! {
                () = takeover.until_kubefed_leads() => {}
                () = work(&controller) => {}
            }
        }
    };
    tokio::join!(work_unless_kubefed_does, takeover::report_webhooks(&controller));
}

/// Starts the supervisor anew whenever the settings change.
async fn work(controller: &Controller) {
    let mut is_installed = install_crds(controller).await;
    let keep_crds = async {
        loop {
            sleep(if is_installed { CRD_CHECK } else { RETRY }).await;
            is_installed = install_crds(controller).await;
        }
    };
    let (settings, mut latest) = watch::channel(None);
    let serve = async {
        loop {
            let current = latest.borrow_and_update().clone();
            let supervise = async {
                match current {
                    Some(settings) => Box::pin(supervisor::run(Context::new(controller.clone(), settings))).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = supervise => {}
                _ = latest.changed() => {}
            }
        }
    };
    tokio::join!(keep_crds, config::follow(controller, &settings), serve);
}

async fn install_crds(controller: &Controller) -> bool {
    let error = install::crds(&controller.host, &Crd::core(), Existing::Upgrade).await.err();
    controller.telemetry.set_not_ready("fed-crds", error.as_ref().map(|error| error_chain(error)));
    error.is_none()
}
