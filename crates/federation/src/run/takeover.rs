//! What KubeFed leaves running: its controller, which would fight us, and its webhooks, which outlive their server.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use stanchion_control::write::RequestError;
use tokio::time::{Instant, sleep};

use super::{Controller, RETRY};
use crate::api::{KUBEFED, Key, Kind, kind};
use crate::server::{FORBIDDEN, Query, parse};

const LEADER_ANNOTATION: &str = "/metadata/annotations/control-plane.alpha.kubernetes.io~1leader";
/// A lock last renewed longer ago than this, by our clock, is not waited for. If the clocks differ by more, its next
/// renewal stops us.
const CLOCK_DOUBT: SignedDuration = SignedDuration::from_mins(2);
const DEFAULT_LEASE_SECONDS: u32 = 15;
const WEBHOOK_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lock {
    holder_identity: String,
    lease_duration_seconds: Option<u32>,
    renew_time: Option<Timestamp>,
}

pub struct Predecessor<'a> {
    controller: &'a Controller,
    /// The locks as they were last read.
    seen: Option<Vec<Lock>>,
    /// Who leads, unless its lock stands still until then.
    leader: Option<(String, Instant)>,
}

impl<'a> Predecessor<'a> {
    pub fn new(controller: &'a Controller) -> Self {
        Self { controller, seen: None, leader: None }
    }

    pub async fn until_stopped(&mut self) {
        let (telemetry, namespace) = (&self.controller.telemetry, &self.controller.options.namespace);
        loop {
            let obstacle = match self.leader().await {
                Ok(None) => return telemetry.set_not_ready("fed-kubefed", None),
                Ok(Some(leader)) => format!(
                    "KubeFed's controller ({leader}) holds its lock, so nothing is written until that lapses. \
                     Stop it with `kubectl -n {namespace} scale deployment {KUBEFED} --replicas=0`"
                ),
                Err(error) => format!("cannot tell whether KubeFed is running: {error}"),
            };
            telemetry.set_not_ready("fed-kubefed", Some(obstacle));
            sleep(RETRY / 2).await;
        }
    }

    pub async fn until_leading(&mut self) {
        loop {
            sleep(RETRY * 2).await;
            if let Ok(Some(_)) = self.leader().await {
                return;
            }
        }
    }

    async fn leader(&mut self) -> Result<Option<String>, RequestError> {
        let reads = [&kind::CONFIG_MAP, &kind::ENDPOINTS, &kind::LEASE].map(|kind| self.read(kind));
        let locks: Vec<_> = futures::future::try_join_all(reads).await?.into_iter().flatten().collect();
        let is_news = |lock: &&Lock| match &self.seen {
            Some(seen) => !seen.contains(lock),
            None => lock.renew_time.is_none_or(|renewed| Timestamp::now().duration_since(renewed) < CLOCK_DOUBT),
        };
        if let Some(lock) = locks.iter().find(is_news) {
            let lasts = Duration::from_secs(lock.lease_duration_seconds.unwrap_or(DEFAULT_LEASE_SECONDS).into());
            self.leader = Some((lock.holder_identity.clone(), Instant::now() + lasts));
        }
        self.leader.take_if(|(_, lapses)| locks.is_empty() || *lapses <= Instant::now());
        self.seen = Some(locks);
        Ok(self.leader.as_ref().map(|(holder, _)| holder.clone()))
    }

    async fn read(&self, kind: &Kind) -> Result<Option<Lock>, RequestError> {
        let key = Key::new(&self.controller.options.namespace, KUBEFED);
        let object = match self.controller.host.get_value(kind, &key).await {
            // KubeFed's own account may read only the kind of lock that it uses.
            Err(error) if error.code() == FORBIDDEN => None,
            object => object?,
        };
        let annotated =
            object.as_ref().and_then(|object| object.pointer(LEADER_ANNOTATION)?.as_str().map(str::to_owned));
        let record = annotated.or_else(|| Some(object?.get("spec")?.to_string()));
        Ok(record.and_then(|json| parse::<Lock>(&json).ok()).filter(|lock| !lock.holder_identity.is_empty()))
    }
}

/// Propagation goes on regardless, but clusters and type configs can be neither edited nor given a status.
pub async fn watch_webhooks(controller: &Controller) {
    loop {
        let mut found = Vec::new();
        for kind in &kind::WEBHOOKS {
            let name_if_ours = |json: &str| {
                let configuration: Value = parse(json).ok()?;
                let name = configuration.pointer("/metadata/name")?.as_str()?;
                let mut webhooks = configuration.get("webhooks")?.as_array()?.iter();
                let is_ours = webhooks.any(|webhook| is_kubefeds(webhook, name, &controller.options.namespace));
                is_ours.then(|| format!("{}/{name}", kind.name.to_lowercase()))
            };
            let names = controller.host.list(&Query::new(kind, ""), name_if_ours).await;
            found.extend(names.into_iter().flatten().flatten());
        }
        let obstacle = (!found.is_empty()).then(|| {
            format!(
                "KubeFed's admission webhooks refuse every write to clusters and type configs, statuses included, once \
                 their server is stopped. Our CRDs have their rules: run `kubectl delete {}`",
                found.join(" ")
            )
        });
        controller.telemetry.set_not_ready("fed-webhooks", obstacle);
        sleep(if found.is_empty() { WEBHOOK_CHECK } else { RETRY }).await;
    }
}

/// A namespaced installation adds its namespace to the name, and its webhooks see only that namespace.
fn is_kubefeds(webhook: &Value, configuration: &str, namespace: &str) -> bool {
    let is_named_so =
        webhook.get("name").and_then(Value::as_str).is_some_and(|name| name.ends_with(".core.kubefed.io"));
    is_named_so && configuration.split_once("kubefed.io-").is_none_or(|(_, owner)| owner == namespace)
}
