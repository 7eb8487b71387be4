//! Starts and stops tasks as clusters and types come and go. It never waits for a server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stanchion_control::queue::Priority;
use stanchion_control::task::Task;
use tokio::time::{sleep, timeout};

use super::cluster_health::HealthMonitor;
use super::context::{Context, Fleet, Member, MemberTasks, TypeState};
use super::controller::{JOB, RETRY};
use super::{deletion_guard, dns, metrics, propagator, rollout, scheduler, sync, type_status};
use crate::act::install;
use crate::api::{DRAIN, kind};
use crate::client::FORBIDDEN;
use crate::observe::Change;
use crate::plan::SyncState;
use crate::plan::type_config::usable;

/// How soon a task that panicked is replaced.
const REFRESH_PERIOD: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    tracing::info!("serving from namespace {}, with scope {:?}", context.options.namespace, context.settings.scope);
    let (clusters, types) = (context.in_own_namespace(&kind::CLUSTER), context.in_own_namespace(&kind::TYPE_CONFIG));
    let on_type = |change: Change<_>| {
        context.changed.notify_one();
        if let Change::Object { key, .. } = change {
            context.type_statuses.push(key.clone(), Priority::Edited);
        }
    };
    let has_defaults = AtomicBool::new(false);
    let supervise = async {
        let mut supervisor = Supervisor::default();
        loop {
            supervisor.refresh(&context, has_defaults.load(Ordering::Relaxed));
            let _ = timeout(REFRESH_PERIOD, context.changed.notified()).await;
        }
    };
    let enable_defaults = async {
        enable_defaults(&context).await;
        has_defaults.store(true, Ordering::Relaxed);
        context.changed.notify_one();
    };
    tokio::join!(
        context.clusters.follow(&context.host, &clusters, |_| context.changed.notify_one()),
        context.type_configs.follow(&context.host, &types, on_type),
        supervise,
        enable_defaults,
        type_status::run(&context),
        scheduler::run(&context),
        dns::run(&context),
        deletion_guard::run(&context),
        metrics::run(&context),
    );
}

async fn enable_defaults(context: &Context) {
    while let Err(error) =
        install::default_types(&context.host, &context.options.namespace, context.settings.scope).await
    {
        let message = format!("cannot enable the default types: {error}");
        if error.code() == FORBIDDEN {
            tracing::warn!("{message}");
            break;
        }
        context.telemetry.set_not_ready("fed-defaults", Some(message));
        sleep(RETRY).await;
    }
    context.telemetry.set_not_ready("fed-defaults", None);
}

#[derive(Default)]
struct Supervisor {
    monitors: BTreeMap<String, HealthMonitor>,
    types: BTreeMap<String, RunningType>,
    dns: dns::Watches,
    /// Planning for many objects would delay the other work of the supervisor's task.
    rollouts: Option<Task>,
    has_begun: bool,
}

struct RunningType {
    state: Arc<TypeState>,
    task: Task,
    syncs: MemberTasks,
}

impl Supervisor {
    fn refresh(&mut self, context: &Arc<Context>, has_defaults: bool) {
        if self.rollouts.as_ref().is_none_or(Task::has_ended) {
            self.rollouts = Some(Task::spawn(rollout::run(Arc::clone(context))));
        }
        let caches = [
            ("KubeFedClusters", context.clusters.sync_state()),
            ("FederatedTypeConfigs", context.type_configs.sync_state()),
        ];
        let failure = caches.iter().find_map(|(kind, state)| match state {
            SyncState::Failed(error) => Some(format!("cannot watch {kind}: {error}")),
            SyncState::Starting | SyncState::Live => None,
        });
        context.telemetry.set_not_ready("fed-host", failure);
        if caches.iter().any(|(_, state)| *state != SyncState::Live) {
            return;
        }

        let fleet_changed = self.refresh_fleet(context);
        let types_changed = self.refresh_types(context);
        let fleet = context.fleet();
        for RunningType { state, syncs, .. } in self.types.values_mut().filter(|running| running.state.is_propagated) {
            syncs.refresh(&fleet.members, &state.members, |member| sync::start(context, state, member));
        }
        self.dns.refresh(context, &fleet);
        if fleet_changed || types_changed {
            context.resync(None);
        }
        if fleet_changed {
            context.dns.resync();
        }
        if types_changed || !std::mem::replace(&mut self.has_begun, true) {
            context.type_configs.keys().into_iter().for_each(|key| context.type_statuses.push(key, Priority::Resync));
        }
        if has_defaults && self.types.values().all(|running| running.state.objects.sync_state() != SyncState::Starting)
        {
            context.telemetry.set_starting(JOB, false);
        }
    }

    fn refresh_fleet(&mut self, context: &Arc<Context>) -> bool {
        let (mut previous, mut members) = (std::mem::take(&mut self.monitors), Vec::new());
        for cluster in context.clusters.all() {
            let name = &cluster.meta.name;
            let kept = previous.remove(name).filter(|monitor| monitor.serves(&cluster));
            let monitor = kept.unwrap_or_else(|| HealthMonitor::start(context, &cluster));
            members.push(Member {
                name: name.clone(),
                labels: cluster.meta.labels.clone(),
                is_draining: cluster.meta.is_marked(DRAIN),
                health: monitor.health(),
            });
            self.monitors.insert(name.clone(), monitor);
        }
        let mut fleet = context.fleet.write();
        let has_changed = fleet.members != members || !fleet.is_listed;
        if has_changed {
            *fleet = Arc::new(Fleet { is_listed: true, members });
        }
        has_changed
    }

    fn refresh_types(&mut self, context: &Arc<Context>) -> bool {
        // Held throughout, so that no new type looks for the type namespaces before it is there.
        let mut shared = context.types.write();
        let (mut previous, mut has_changed) = (std::mem::take(&mut self.types), false);
        let configs = context.type_configs.all();
        for config in &configs {
            let Ok(spec) = usable(config, &configs, context.settings.scope) else { continue };
            let kept = previous.remove(&config.meta.name);
            let kept = kept.filter(|running| running.state.spec == *spec && !running.task.has_ended());
            let running = kept.unwrap_or_else(|| {
                has_changed = true;
                let (state, task) = propagator::start(context, spec);
                RunningType { state, task, syncs: MemberTasks::default() }
            });
            self.types.insert(config.meta.name.clone(), running);
        }
        *shared = self.types.iter().map(|(name, running)| (name.clone(), Arc::clone(&running.state))).collect();
        has_changed || !previous.is_empty()
    }
}
