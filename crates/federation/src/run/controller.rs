//! What stays the same when the KubeFedConfig changes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::event::Events;
use stanchion_control::telemetry::Telemetry;

use crate::api::Key;
use crate::api::cluster::ClusterSpec;
use crate::api::config::{self, Settings};
use crate::client::ApiClient;
use crate::observe::ConnectError;

pub const JOB: &str = "fed";
pub const LEASE: &str = "stanchion-fed";

pub const RETRY: Duration = Duration::from_secs(2);
/// How soon a CRD that somebody has put back to KubeFed's is upgraded again.
pub const CRD_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Options {
    pub namespace: String,
    /// The limit of the [deletion guard](crate::plan::deletion_guard).
    pub max_removals: usize,
    /// What applies if there is no KubeFedConfig.
    pub settings: Settings,
    /// Whether `settings` came from a file, and apply in any case.
    pub ignores_config: bool,
    /// Times the soaks and deadlines of rollouts: `Timestamp::now`, or a simulator's.
    pub clock: fn() -> Timestamp,
}

impl Options {
    pub(super) fn config_key(&self) -> Key {
        Key::new(&self.namespace, config::NAME)
    }
}

/// Makes a client for a member from its spec and token: [`connect`](crate::observe::connect), or a simulator's.
pub type Connector = Arc<dyn Fn(&ClusterSpec, &str) -> Result<kube::Client, ConnectError> + Send + Sync>;

#[derive(Clone)]
pub struct Controller {
    pub host: ApiClient,
    pub connector: Connector,
    pub events: Events,
    pub telemetry: Telemetry,
    pub options: Options,
}
