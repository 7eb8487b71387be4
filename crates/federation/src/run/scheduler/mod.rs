//! Keeps the plan of each ReplicaSchedulingPreference. The lanes take their replica counts from it.

mod survey;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use stanchion_control::condition::{Condition, READY};
use stanchion_control::queue::{Action, Priority, Queue};

use super::propagator::Propagator;
use super::world::World;
use crate::api::federated::Federated;
use crate::api::preference::{Preference, PreferenceSpec, PreferenceStatus, TARGET_KINDS};
use crate::api::status::Fault;
use crate::api::type_config::TypeSpec;
use crate::api::{Key, kind};
use crate::observe::{Cache, Change, Trust};
use crate::plan::placement::{Division, Situation, Want};
use crate::plan::schedule::{Schedule, schedule};
use survey::survey;

const WORKERS: usize = 16;
/// Pods are not watched. They are listed this often, and only while some are not ready.
const POD_POLL: Duration = Duration::from_secs(5);

pub struct Scheduler {
    preferences: Cache<Preference>,
    queue: Queue<Key>,
    plans: Mutex<HashMap<Key, Arc<PreferenceStatus>>>,
}

/// What a [`Division`] borrows from.
pub enum Plan {
    None,
    Starting,
    Made { status: Arc<PreferenceStatus>, within_selector: bool },
}

impl Plan {
    pub fn division(&self) -> Division<'_> {
        match self {
            Self::None => Division::None,
            Self::Starting => Division::Starting,
            Self::Made { status, within_selector } => {
                Division::Planned { shares: &status.clusters, within_selector: *within_selector }
            }
        }
    }
}

enum Outcome {
    Planned(Schedule, Action),
    /// The last plan stands.
    Stuck(Fault<&'static str>),
    /// There is nothing to plan for.
    Void(Fault<&'static str>),
    NotYet,
}

impl Scheduler {
    pub fn new() -> Self {
        Self { preferences: Cache::new(Preference::parse), queue: Queue::default(), plans: Mutex::default() }
    }

    pub fn touch(&self, key: &Key) {
        if self.preferences.get(key).is_some() {
            self.queue.push(key.clone(), Priority::New);
        }
    }

    pub fn sweep(&self, namespace: Option<&str>) {
        let keys = namespace.map_or_else(|| self.preferences.keys(), |name| self.preferences.keys_in(name));
        keys.into_iter().for_each(|key| self.queue.push(key, Priority::Resync));
    }

    pub fn plan_for(&self, world: &World, types: &TypeSpec, object: &Federated) -> Plan {
        let kind = types.federated.name.as_ref();
        if !world.settings.schedules || !TARGET_KINDS.contains(&kind) {
            return Plan::None;
        }
        if !self.preferences.is_known() {
            return Plan::Starting;
        }
        let key = object.meta.key();
        let Some(preference) = self.preferences.get(&key) else { return Plan::None };
        let within_selector = match &preference.spec {
            Ok(spec) if spec.target_kind == kind && !lacks_selector(spec, object) => {
                spec.intersect_with_cluster_selector
            }
            Err(_) if preference.status.target_kind == kind => false,
            _ => return Plan::None,
        };
        let status = self.plans.lock().get(&key).filter(|status| status.target_kind == kind).cloned();
        status.map_or(Plan::Starting, |status| Plan::Made { status, within_selector })
    }

    async fn turn(&self, world: &World, key: Key) -> Action {
        let Some(preference) = self.preferences.get(&key) else {
            self.plans.lock().remove(&key);
            return Action::AwaitChange;
        };
        let published = self.plans.lock().get(&key).cloned();
        let previous = published.as_deref().unwrap_or(&preference.status);
        let outcome = match &preference.spec {
            Ok(spec) => plan(world, &key, spec, previous).await,
            Err(invalid) => Outcome::Stuck(Fault::new("InvalidSpec", invalid)),
        };
        let unready = |fault: Fault<&str>| Condition::new(READY, false, fault.code, fault.message);
        let (clusters, ready, next) = match outcome {
            Outcome::NotYet => return Action::Requeue(Duration::from_secs(1)),
            Outcome::Void(fault) => (Vec::new(), unready(fault), Action::AwaitChange),
            Outcome::Stuck(fault) => (previous.clusters.clone(), unready(fault), Action::AwaitChange),
            Outcome::Planned(Schedule { shares, unplaced: 0, .. }, next) => {
                (shares, Condition::new(READY, true, "Scheduled", ""), next)
            }
            Outcome::Planned(Schedule { shares, unplaced, .. }, next) => {
                let message = format!("no cluster can take {unplaced} of the replicas: see status.clusters");
                (shares, unready(Fault::new("ReplicasUnplaced", message)), next)
            }
        };
        let status = PreferenceStatus {
            observed_generation: preference.meta.generation,
            conditions: vec![ready.with_times_from(&preference.status.conditions, Timestamp::now())],
            target_kind: preference.spec.as_ref().map_or(&previous.target_kind, |spec| &spec.target_kind).clone(),
            clusters,
        };
        // A plan follows from the world, so a host that refuses the status need not stop a failover.
        let written = world.write_status(&kind::PREFERENCE, &preference, &status).await;
        let is_news =
            published.is_none_or(|old| (&old.target_kind, &old.clusters) != (&status.target_kind, &status.clusters));
        self.plans.lock().insert(key.clone(), Arc::new(status));
        if is_news {
            targets(world).for_each(|propagator| propagator.touch(&key, Priority::Edited));
        }
        written.map(|reply| self.preferences.offer_reply(reply)).map_or(Action::RETRY, |()| next)
    }
}

pub async fn run(world: &World) {
    if !world.settings.schedules {
        return;
    }
    let (scheduler, query) = (&world.scheduler, world.in_scope(&kind::PREFERENCE));
    let notice = |change: Change<Preference>| match change {
        Change::Object { key, .. } => {
            scheduler.queue.push(key.clone(), Priority::Edited);
            targets(world).for_each(|propagator| propagator.touch(key, Priority::New));
        }
        Change::Everything => {
            let obstacle = match scheduler.preferences.trust() {
                Trust::Failed(error) if !scheduler.preferences.is_known() => Some(error),
                _ => None,
            };
            let explain =
                |error| format!("Deployments and ReplicaSets wait, since preferences cannot be watched: {error}");
            world.telemetry.set_not_ready("fed-preferences", obstacle.map(explain));
            world.sweep(None);
        }
    };
    tokio::join!(
        scheduler.preferences.follow(&world.host, &query, notice),
        scheduler.queue.serve("fed/preferences", WORKERS, &world.telemetry, |turn| scheduler.turn(world, turn.key)),
    );
}

fn targets(world: &World) -> impl Iterator<Item = Arc<Propagator>> {
    world.propagators().into_iter().filter(|propagator| TARGET_KINDS.contains(&propagator.spec.federated.name.as_ref()))
}

fn lacks_selector(spec: &PreferenceSpec, target: &Federated) -> bool {
    spec.intersect_with_cluster_selector && target.spec.as_ref().is_ok_and(|target| target.placement.selector.is_none())
}

async fn plan(world: &World, key: &Key, spec: &PreferenceSpec, previous: &PreferenceStatus) -> Outcome {
    let (kind, fleet) = (&spec.target_kind, world.fleet());
    let Some(propagator) =
        targets(world).find(|propagator| propagator.is_active && propagator.spec.federated.name == **kind)
    else {
        let disabled = Fault::new("TypeNotEnabled", format!("{kind} is not propagated: see its FederatedTypeConfig"));
        return if fleet.revision == 0 || world.types.read().is_empty() {
            Outcome::NotYet
        } else {
            Outcome::Stuck(disabled)
        };
    };
    let target = match propagator.objects.get(key) {
        _ if !propagator.objects.is_live() => return Outcome::NotYet,
        Some(target) if !target.meta.is_deleting() => target,
        _ => return Outcome::Void(Fault::new("TargetNotFound", format!("there is no {kind} {key}"))),
    };
    if lacks_selector(spec, &target) {
        let message = "intersectWithClusterSelector needs a clusterSelector in the target, so this is ignored";
        return Outcome::Void(Fault::new("NoSelector", message));
    }
    let (wants, problem) = world.with_situation(&propagator, &target, |situation| {
        let division = Division::Planned { shares: &[], within_selector: spec.intersect_with_cluster_selector };
        let situation = Situation { division, ..*situation };
        (
            fleet.members.iter().map(|member| situation.eligible(member.cluster())).collect::<Vec<_>>(),
            situation.problem(),
        )
    });
    let template = match (problem, &target.spec) {
        _ if wants.contains(&Want::Undecided) => return Outcome::NotYet,
        (None, Ok(template)) => template,
        (problem, _) => {
            return Outcome::Stuck(Fault::new(
                "TargetNotPlaced",
                problem.map(|problem| problem.message).unwrap_or_default(),
            ));
        }
    };

    let eligible = fleet.members.iter().zip(wants).filter(|(_, want)| matches!(want, Want::Present(_)));
    let surveys = eligible.map(|(member, _)| survey(&propagator, member, &target, template, previous));
    let Some(candidates) = join_all(surveys).await.into_iter().collect::<Option<Vec<_>>>() else {
        return Outcome::NotYet;
    };
    let Some(schedule) = schedule(spec, &key.to_string(), &candidates, world.settings.delays, Timestamp::now()) else {
        return Outcome::Stuck(Fault::new("NoClusters", "no ready cluster is eligible, so the last plan stands"));
    };
    let is_unsettled =
        candidates.iter().filter_map(|candidate| candidate.workload).any(|workload| workload.ready < workload.replicas);
    let pause = schedule.look_again_in.into_iter().chain(is_unsettled.then_some(POD_POLL)).min();
    Outcome::Planned(schedule, pause.map_or(Action::AwaitChange, Action::Requeue))
}
