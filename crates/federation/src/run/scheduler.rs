//! Keeps the plan of each ReplicaSchedulingPreference. The copies take their replica counts from it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use stanchion_control::queue::{Action, Priority};

use super::context::{Context, Member, TypeState};
use crate::api::federated::{Federated, FederatedSpec};
use crate::api::preference::{Preference, PreferenceSpec, PreferenceStatus, TARGET_KINDS};
use crate::api::status::{Problem, UnreadyReason};
use crate::api::{Key, kind};
use crate::observe::{Change, pods};
use crate::plan::SyncState;
use crate::plan::copy::Observation;
use crate::plan::placement::{DesiredState, PlanInput, ReplicaPlan};
use crate::plan::preference::{self, Outcome, PodCounts, awaits_first_list, lacks_selector, previous_share, workload};
use crate::plan::render::render;
use crate::plan::schedule::{Candidate, schedule};

const WORKERS: usize = 16;
/// Pods are listed this often, and only while some are not ready.
const POD_POLL: Duration = Duration::from_secs(5);
const AWAIT_CACHES: Action = Action::Requeue(Duration::from_secs(1));

pub async fn run(context: &Context) {
    if !context.settings.schedules {
        return;
    }
    let (preferences, query) = (&context.preferences, context.in_scope(&kind::PREFERENCE));
    let on_change = |change: Change<Preference>| match change {
        Change::Object { key, .. } => {
            preferences.queue.push(key.clone(), Priority::Edited);
            target_types(context).for_each(|state| state.enqueue(key, Priority::New));
        }
        Change::Everything => {
            let failure = match preferences.objects.sync_state() {
                SyncState::Failed(error) if !preferences.objects.is_known() => Some(error),
                _ => None,
            };
            let explain =
                |error| format!("Deployments and ReplicaSets wait, since preferences cannot be watched: {error}");
            context.telemetry.set_not_ready("fed-preferences", failure.map(explain));
            context.resync(None);
        }
    };
    tokio::join!(
        preferences.objects.follow(&context.host, &query, on_change),
        preferences.queue.serve("fed/preferences", WORKERS, &context.telemetry, |item| reconcile(context, item.key)),
    );
}

fn target_types(context: &Context) -> impl Iterator<Item = Arc<TypeState>> {
    context.propagated_types().into_iter().filter(|state| TARGET_KINDS.contains(&state.spec.federated.name.as_ref()))
}

async fn reconcile(context: &Context, key: Key) -> Action {
    let preferences = &context.preferences;
    let Some(preference) = preferences.objects.get(&key) else {
        preferences.plans.lock().remove(&key);
        return Action::AwaitChange;
    };
    let published = preferences.plans.lock().get(&key).cloned();
    let previous = published.as_deref().unwrap_or(&preference.status);
    let planned = match &preference.spec {
        Ok(spec) => plan(context, &key, spec, previous).await,
        Err(invalid) => stuck(UnreadyReason::InvalidSpec, invalid),
    };
    let Some((outcome, next)) = planned else { return AWAIT_CACHES };
    let status = preference::status(&preference, previous, outcome, Timestamp::now());
    // A plan can be made again from the clusters, so a host that refuses the status need not stop a failover.
    let written = context.write_status(&kind::PREFERENCE, &preference, &status).await;
    let has_changed =
        published.is_none_or(|old| (&old.target_kind, &old.clusters) != (&status.target_kind, &status.clusters));
    preferences.plans.lock().insert(key.clone(), Arc::new(status));
    if has_changed {
        target_types(context).for_each(|state| state.enqueue(&key, Priority::Edited));
    }
    written.map(|reply| preferences.objects.offer_reply(reply)).map_or(Action::RETRY, |()| next)
}

/// `None` while a cache that the plan needs is starting.
type Planned = Option<(Outcome, Action)>;

fn stuck(reason: UnreadyReason, message: impl ToString) -> Planned {
    Some((Outcome::Stuck(Problem::new(reason, message)), Action::AwaitChange))
}

fn ignored(reason: UnreadyReason, message: impl ToString) -> Planned {
    Some((Outcome::Ignored(Problem::new(reason, message)), Action::AwaitChange))
}

async fn plan(context: &Context, key: &Key, spec: &PreferenceSpec, previous: &PreferenceStatus) -> Planned {
    let (kind, fleet) = (&spec.target_kind, context.fleet());
    if !fleet.is_listed || context.types.read().is_empty() {
        return None;
    }
    let Some(state) = target_types(context).find(|state| state.spec.federated.name == **kind) else {
        return stuck(UnreadyReason::TypeNotEnabled, format!("{kind} is not propagated: see its FederatedTypeConfig"));
    };
    let object = match state.objects.get(key) {
        _ if !state.objects.is_live() => return None,
        // Clusters that a staged deletion has yet to reach keep their shares.
        Some(object)
            if !object.meta.is_deleting()
                || context.with_input(&state, &object, |it| it.staging.keeps_deleted_object()) =>
        {
            object
        }
        _ => return ignored(UnreadyReason::TargetNotFound, format!("there is no {kind} {key}")),
    };
    if lacks_selector(spec, &object) {
        let message = "intersectWithClusterSelector needs a clusterSelector in the target, so this is ignored";
        return ignored(UnreadyReason::NoSelector, message);
    }
    let (desired, problem) = context.with_input(&state, &object, |input| {
        let replica_plan = ReplicaPlan::Planned { shares: &[], within_selector: spec.intersect_with_cluster_selector };
        let input = PlanInput { replica_plan, ..*input };
        (fleet.members.iter().map(|member| input.eligible(member.cluster())).collect::<Vec<_>>(), input.problem())
    });
    let target = match (problem, &object.spec) {
        _ if desired.contains(&DesiredState::Undecided) => return None,
        (None, Ok(spec)) => Target { context, state: &state, object: &object, spec },
        (problem, _) => return stuck(UnreadyReason::TargetNotPlaced, problem.map(|it| it.message).unwrap_or_default()),
    };

    let eligible = fleet.members.iter().zip(desired).filter(|(_, desired)| matches!(desired, DesiredState::Present(_)));
    let candidates = join_all(eligible.map(|(member, _)| target.candidate(member, previous))).await;
    let candidates: Vec<_> = candidates.into_iter().collect::<Option<_>>()?;
    let Some(schedule) = schedule(spec, &key.to_string(), &candidates, context.settings.delays, Timestamp::now())
    else {
        return stuck(UnreadyReason::NoClusters, "no ready cluster is eligible, so the last plan stands");
    };
    let is_unsettled =
        candidates.iter().filter_map(|candidate| candidate.workload).any(|workload| workload.ready < workload.replicas);
    let pause = schedule.requeue_after.into_iter().chain(is_unsettled.then_some(POD_POLL)).min();
    Some((Outcome::Planned(schedule), pause.map_or(Action::AwaitChange, Action::Requeue)))
}

/// The workload whose replicas are divided.
struct Target<'a> {
    context: &'a Context,
    state: &'a TypeState,
    object: &'a Federated,
    spec: &'a FederatedSpec,
}

impl Target<'_> {
    /// `None` while the cluster's first list is waited for.
    async fn candidate<'m>(&self, member: &'m Member, previous: &PreferenceStatus) -> Option<Candidate<'m>> {
        let unseen_since = self.state.copies_in(&member.name).map_or(member.health.since, |it| it.cache.since());
        let (is_up, check) = (member.client().is_some(), self.context.settings.health);
        let (workload, since) = match self.state.observe(member, self.object) {
            Observation::Starting if awaits_first_list(is_up, unseen_since, check, Timestamp::now()) => return None,
            Observation::Starting | Observation::Failed(_) => (None, unseen_since),
            Observation::Known(copy) => {
                let is_ready = copy.as_ref().is_none_or(|copy| copy.ready_replicas >= copy.replicas.unwrap_or(0));
                let pods = if is_ready { None } else { self.count_pods(member).await };
                (Some(workload(copy.as_deref(), pods)), member.health.since)
            }
        };
        let previous = previous_share(previous, self.spec, &member.name);
        Some(Candidate { name: &member.name, workload, since, is_draining: member.is_draining, previous })
    }

    async fn count_pods(&self, member: &Member) -> Option<PodCounts> {
        let key = self.object.meta.key();
        let mut desired = render(&self.state.spec.target, &key, self.spec, member.cluster(), Some(0)).ok()?;
        pods::count(member.client()?, key.namespace(), desired.body.pointer_mut("/spec/selector")?.take()).await
    }
}
