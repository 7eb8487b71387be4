//! What a workload has in one member: its replicas, and whether their pods find room.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use stanchion_control::write::with_timeout;

use super::POD_POLL;
use crate::api::federated::{Federated, FederatedSpec, Target};
use crate::api::kind;
use crate::api::preference::{PreferenceStatus, Share};
use crate::plan::render::render;
use crate::plan::report::Sight;
use crate::plan::schedule::{Candidate, Workload};
use crate::run::fleet::Member;
use crate::run::propagator::Propagator;
use crate::server::{Query, parse};

/// How long a plan waits for a cluster's first list, rather than go by less than KubeFed knew.
const START_PATIENCE: SignedDuration = SignedDuration::from_secs(5);
/// A pod that has had no node for this long shows that its cluster is full.
const STUCK: SignedDuration = SignedDuration::from_secs(60);

/// `None` if it is worth waiting for the cluster's first list.
pub(super) async fn survey<'a>(
    propagator: &Propagator,
    member: &'a Member,
    target: &Federated,
    template: &FederatedSpec,
    previous: &PreferenceStatus,
) -> Option<Candidate<'a>> {
    let blind_since = propagator.lane(&member.name).map_or(member.reading.since, |lane| lane.copies.since());
    let (workload, since) = match propagator.look(member, target).0 {
        Sight::Starting if member.server().is_some() && propagator.lane(&member.name).is_none() => return None,
        Sight::Starting if Timestamp::now().duration_since(blind_since) < START_PATIENCE => return None,
        Sight::Starting | Sight::Blind(_) => (None, blind_since),
        Sight::Clear(live) => {
            let (replicas, ready) = live.map_or((0, 0), |live| (live.replicas.unwrap_or(0), live.ready_replicas));
            let pods = if ready < replicas {
                count_pods(propagator, member, target, template).await
            } else {
                Some((ready, 0))
            };
            let running = pods.map_or(replicas, |(running, _)| running.clamp(ready.min(replicas), replicas));
            (
                Some(Workload { replicas, ready, running, unschedulable: pods.map(|(_, stuck)| stuck) }),
                member.reading.since,
            )
        }
    };
    let previous = if previous.clusters.is_empty() {
        kubefeds_share(template, &member.name)
    } else {
        previous.share(&member.name).cloned()
    };
    Some(Candidate { name: &member.name, workload, since, is_draining: member.is_draining, previous })
}

/// KubeFed kept its plan in the target's overrides.
fn kubefeds_share(template: &FederatedSpec, cluster: &str) -> Option<Share> {
    let entry =
        template.overrides.iter().find(|entry| matches!(&entry.target, Target::Named(name) if name == cluster))?;
    let replicas = entry.edits.iter().find(|edit| edit.path == "/spec/replicas")?.value.as_u64()?;
    Some(Share { replicas, ..Share::default() })
}

/// How many run, and how many are stuck without a node.
async fn count_pods(
    propagator: &Propagator,
    member: &Member,
    target: &Federated,
    template: &FederatedSpec,
) -> Option<(u64, u64)> {
    let key = target.meta.key();
    let desired = render(&propagator.spec.target, &key, template, member.cluster(), Some(0)).ok()?;
    let selector: LabelSelector = serde_json::from_value(desired.body.pointer("/spec/selector")?.clone()).ok()?;
    let labels = Some(Selector::try_from(selector).ok()?.to_string());
    let query = Query { labels, ..Query::new(&kind::POD, key.namespace()) };
    let (mut running, mut stuck) = (0, 0);
    let count = |json: &str| {
        let pod = parse::<Pod>(json).ok().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let status = pod.and_then(|pod| pod.status).unwrap_or_default();
        running += u64::from(status.phase.as_deref() == Some("Running"));
        stuck += u64::from(status.conditions.into_iter().flatten().any(|condition| {
            let is_old =
                condition.last_transition_time.is_some_and(|time| Timestamp::now().duration_since(time.0) >= STUCK);
            condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable") && is_old
        }));
    };
    with_timeout(POD_POLL, member.server()?.visit(&query, count)).await.ok()?;
    Some((running, stuck))
}
