//! What KubeFed leaves running: its controller, which would undo our writes, and its webhooks, which outlive their
//! server.

use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep};

use super::controller::{Controller, RETRY};
use crate::api::KUBEFED;
use crate::observe::takeover::{locks, webhook_configurations};
use crate::plan::takeover::LegacyController;

const WEBHOOK_CHECK: Duration = Duration::from_secs(60);

pub struct Takeover<'a> {
    controller: &'a Controller,
    kubefed: LegacyController,
}

impl<'a> Takeover<'a> {
    pub fn new(controller: &'a Controller) -> Self {
        Self { controller, kubefed: LegacyController::default() }
    }

    pub async fn until_kubefed_stops(&mut self) {
        let (telemetry, namespace) = (&self.controller.telemetry, &self.controller.options.namespace);
        loop {
            let why = match self.leader().await {
                Ok(None) => return telemetry.set_not_ready("fed-kubefed", None),
                Ok(Some(leader)) => format!(
                    "KubeFed's controller ({leader}) holds its lock, so nothing is written until that lapses. \
                     Stop it with `kubectl -n {namespace} scale deployment {KUBEFED} --replicas=0`"
                ),
                Err(error) => format!("cannot tell whether KubeFed is running: {error}"),
            };
            telemetry.set_not_ready("fed-kubefed", Some(why));
            sleep(RETRY / 2).await;
        }
    }

    pub async fn until_kubefed_leads(&mut self) {
        loop {
            sleep(RETRY * 2).await;
            if let Ok(Some(_)) = self.leader().await {
                return;
            }
        }
    }

    async fn leader(&mut self) -> Result<Option<String>, RequestError> {
        let locks = locks(&self.controller.host, &self.controller.options.namespace).await?;
        Ok(self.kubefed.leader(locks, Timestamp::now(), Instant::now().into_std()))
    }
}

/// Propagation goes on regardless, but clusters and type configs can be neither edited nor given a status.
pub async fn report_webhooks(controller: &Controller) {
    loop {
        let found = webhook_configurations(&controller.host, &controller.options.namespace).await;
        let why = (!found.is_empty()).then(|| {
            format!(
                "KubeFed's admission webhooks refuse every write to clusters and type configs, statuses included, once \
                 their server is stopped. Our CRDs have their rules: run `kubectl delete {}`",
                found.join(" ")
            )
        });
        controller.telemetry.set_not_ready("fed-webhooks", why);
        sleep(if found.is_empty() { WEBHOOK_CHECK } else { RETRY }).await;
    }
}
