//! What a replica keeps for its whole life, as a standby and as the leader.

use std::net::SocketAddr;
use std::sync::Arc;

use stanchion_control::nodes::Nodes;
use stanchion_control::telemetry::Telemetry;
use tokio::sync::{Notify, watch};

use super::report::Report;
use crate::api::config::Config;
use crate::cloud::{Cloud, CloudError};
use crate::observe::access::Access;
use crate::observe::probe::Prober;
use crate::picture::Inventory;
use crate::plan::PlanConfig;
use crate::record::Record;

pub struct Context {
    pub config: Config,
    pub plan_config: PlanConfig,
    pub client: kube::Client,
    pub cloud: Cloud,
    pub nodes: Nodes,
    pub telemetry: Telemetry,
    pub report: Report,
    pub prober: Prober<SocketAddr>,
    pub access: watch::Receiver<Access>,
    /// Notified by the probes and by the watches of nodes and pods.
    pub changed: Arc<Notify>,
    /// The latest record of the leader, whichever replica that is.
    pub record: watch::Sender<Record>,
}

impl Context {
    pub fn set_record(&self, record: &Record) {
        if *self.record.borrow() != *record {
            self.record.send_replace(record.clone());
        }
    }

    /// False without a request if the quota is nearly spent, since the rest is needed for the leader's moves.
    pub async fn can_read_cloud(&self) -> bool {
        !self.cloud.is_short_of_requests() && self.read_cloud(&self.cloud).await.is_ok()
    }

    pub async fn read_cloud(&self, cloud: &Cloud) -> Result<Inventory, CloudError> {
        cloud.inventory(&self.config.scope, &self.config.aliases).await
    }
}
