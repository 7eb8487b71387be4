//! The agent. It watches its node's NodeReboot and nothing else, and writes only that object's status.

pub mod host;
pub mod state;

use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use stanchion_control::error_chain;
use stanchion_control::telemetry::{Labels, Telemetry};
use stanchion_control::write::{RequestError, Writer};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::api::reboot::{self, AgentStatus, NodeReboot};
use super::observe::resource;
use crate::observe::Decode;
use host::{Host, HostError};
use state::{Action, AgentState};

/// The server ends each watch after this long, which is the only request of an idle agent.
const WATCH_SECONDS: u32 = 45;
/// For the client. A connection that is silent for longer has lost its API server.
pub const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const RETRY: Duration = Duration::from_secs(5);
/// A command may fail because the shutdown has begun, and the node must not go back into service then.
const FAILURE_DELAY: Duration = Duration::from_secs(15);
const LONGEST_FAILURE: usize = 500;

pub struct Agent {
    pub node: String,
    pub host: Host,
    /// How often it looks for the sentinel.
    pub period: Duration,
    pub telemetry: Telemetry,
    pub writer: Writer,
}

impl Agent {
    /// Returns only if it cannot start.
    pub async fn run(self, client: Client) -> HostError {
        let mut state = match self.host.boot_id() {
            Ok(boot_id) => AgentState::new(boot_id, format!("{:032x}", fastrand::u128(..))),
            Err(error) => return error,
        };
        let api = Api::<DynamicObject>::all_with(client, &resource(reboot::API_VERSION, reboot::KIND, reboot::PLURAL));
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.node)).timeout(WATCH_SECONDS);
        let mut events = watcher::watcher(api.clone(), config).default_backoff().boxed();
        let required = Family::<Labels, Gauge>::default();
        self.telemetry.register(
            "kured_reboot_required",
            "1 while the node's sentinel asks for a reboot",
            required.clone(),
        );
        let required = required.get_or_create_owned(&vec![("node", self.node.clone())]);

        let (started, mut ticks) = (Instant::now(), interval(self.period));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The sentinel is `None` until it has been looked for.
        let (mut object, mut sentinel) = (None, None);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    sentinel = self.look_for_sentinel().await.or(sentinel);
                    required.set(matches!(sentinel, Some(Some(_))).into());
                }
                Some(event) = events.next() => self.take(event, &mut object),
                () = sleep(RETRY) => {}
            }
            let (Some(reboot), Some(sentinel)) = (&object, &sentinel) else { continue };
            match state.next(reboot, sentinel.as_deref(), started.elapsed()) {
                Action::Write(status) => self.write(&api, reboot, &status).await,
                Action::Reboot => state.set_outcome(self.reboot().await),
                Action::Wait => {}
            }
        }
    }

    async fn look_for_sentinel(&self) -> Option<Option<String>> {
        let sentinel = self.host.sentinel().await;
        self.telemetry.set_not_ready("sentinel", sentinel.as_ref().err().map(HostError::to_string));
        sentinel.ok()
    }

    fn take(&self, event: Result<Event<DynamicObject>, watcher::Error>, object: &mut Option<NodeReboot>) {
        match event {
            Ok(Event::Apply(new) | Event::InitApply(new)) => *object = Some(NodeReboot::decode(&json!(new))),
            Ok(Event::Delete(_) | Event::Init) => *object = None,
            Ok(Event::InitDone) => {
                self.telemetry.set_starting("agent", false);
                if object.is_none() {
                    tracing::info!("waiting for the controller to create NodeReboot {}", self.node);
                }
            }
            // A watch that starts again says nothing until the object changes, so this does not fail /readyz.
            Err(error) => tracing::warn!("cannot watch NodeReboot {}: {}", self.node, error_chain(&error)),
        }
    }

    /// The watch brings the result. After a conflict it brings the newer version.
    async fn write(&self, api: &Api<DynamicObject>, reboot: &NodeReboot, status: &AgentStatus) {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": reboot.version}, "status": status}));
        let (what, options) = (format!("the status of NodeReboot {}", self.node), PatchParams::default());
        let written =
            self.writer.write("maintenance", "patch", &what, api.patch_status(&self.node, &options, &patch)).await;
        let failure = written.err().filter(|error: &RequestError| !matches!(error.code(), Some(404 | 409)));
        if failure.is_none() && status.request.is_some() && reboot.status.request.is_none() {
            tracing::info!("node {} needs a reboot", self.node);
        }
        self.telemetry.set_not_ready("status", failure.map(|error| format!("cannot write {what}: {error}")));
    }

    async fn reboot(&self) -> Result<(), String> {
        tracing::info!("rebooting node {}, which the controller has drained", self.node);
        let Err(error) = self.host.reboot().await else { return Ok(()) };
        tracing::error!("{error}");
        sleep(FAILURE_DELAY).await;
        Err(format!("{:.LONGEST_FAILURE$}", error.to_string()))
    }
}
