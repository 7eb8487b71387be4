//! Whether a workload's pods find room in a member, and why they do not run. Pods are not watched.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::Value;
use stanchion_control::write::with_timeout;

use super::Query;
use crate::api::kind;
use crate::client::{ApiClient, parse};
use crate::plan::copy_health::CopyHealth;
use crate::plan::pod_cause::{self, PodSummary};
use crate::plan::preference::PodCounts;

const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// A pod that has had no node for this long shows that its cluster is full.
const UNSCHEDULABLE_FOR: SignedDuration = SignedDuration::from_secs(60);

fn query(namespace: &str, selector: Value) -> Option<Query> {
    let selector: LabelSelector = serde_json::from_value(selector).ok()?;
    let labels = Some(Selector::try_from(selector).ok()?.to_string());
    Some(Query { labels, ..Query::new(&kind::POD, namespace) })
}

/// `selector` is in JSON. `None` if they cannot be listed.
pub async fn cause(member: &ApiClient, namespace: &str, selector: &str) -> Option<CopyHealth> {
    let query = query(namespace, parse(selector).ok()?).filter(|query| query.labels.as_deref() != Some(""))?;
    let mut pods = Vec::new();
    let note = |json: &str| pods.extend(parse::<Pod>(json).ok().and_then(|pod| PodSummary::of(&pod, Timestamp::now())));
    with_timeout(LIST_TIMEOUT, member.visit(&query, note)).await.ok()?;
    Some(pod_cause::cause(&pods))
}

/// `None` if they cannot be listed.
pub async fn count(member: &ApiClient, namespace: &str, selector: Value) -> Option<PodCounts> {
    let (query, mut counts) = (query(namespace, selector)?, PodCounts::default());
    let count = |json: &str| {
        let pod = parse::<Pod>(json).ok().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let status = pod.and_then(|pod| pod.status).unwrap_or_default();
        counts.running += u64::from(status.phase.as_deref() == Some("Running"));
        counts.unschedulable += u64::from(status.conditions.into_iter().flatten().any(|condition| {
            let since = condition.last_transition_time;
            let is_old = since.is_some_and(|time| Timestamp::now().duration_since(time.0) >= UNSCHEDULABLE_FOR);
            condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable") && is_old
        }));
    };
    with_timeout(LIST_TIMEOUT, member.visit(&query, count)).await.ok()?;
    Some(counts)
}
