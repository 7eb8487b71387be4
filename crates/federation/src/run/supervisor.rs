//! Starts and stops tasks as clusters and types come and go. It never waits for a server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stanchion_control::queue::Priority;
use stanchion_control::task::Task;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, Member, MemberTasks};
use super::lane::Lane;
use super::monitor::Monitor;
use super::propagator::Propagator;
use super::world::World;
use super::{JOB, RETRY, brake, dns, metrics, scheduler, type_status};
use crate::api::{DRAIN, kind};
use crate::install;
use crate::observe::{Change, Trust};
use crate::server::FORBIDDEN;

/// How soon a task that panicked is replaced.
const ROUNDS: Duration = Duration::from_secs(5);

pub async fn run(world: Arc<World>) {
    tracing::info!("serving from namespace {}, with scope {:?}", world.options.namespace, world.settings.scope);
    let (clusters, types) = (world.in_own_namespace(&kind::CLUSTER), world.in_own_namespace(&kind::TYPE_CONFIG));
    let on_type = |change: Change<_>| {
        world.changed.notify_one();
        if let Change::Object { key, .. } = change {
            world.type_statuses.push(key.clone(), Priority::Edited);
        }
    };
    let has_defaults = AtomicBool::new(false);
    let supervise = async {
        let mut supervisor = Supervisor::default();
        loop {
            supervisor.round(&world, has_defaults.load(Ordering::Relaxed));
            let _ = timeout(ROUNDS, world.changed.notified()).await;
        }
    };
    let enable_defaults = async {
        enable_defaults(&world).await;
        has_defaults.store(true, Ordering::Relaxed);
        world.changed.notify_one();
    };
    tokio::join!(
        world.clusters.follow(&world.host, &clusters, |_| world.changed.notify_one()),
        world.type_configs.follow(&world.host, &types, on_type),
        supervise,
        enable_defaults,
        type_status::run(&world),
        scheduler::run(&world),
        dns::run(&world),
        brake::run(&world),
        metrics::run(&world),
    );
}

async fn enable_defaults(world: &World) {
    while let Err(error) = install::default_types(&world.host, &world.options.namespace, world.settings.scope).await {
        let message = format!("cannot enable the default types: {error}");
        if error.code() == FORBIDDEN {
            tracing::warn!("{message}");
            break;
        }
        world.telemetry.set_not_ready("fed-defaults", Some(message));
        sleep(RETRY).await;
    }
    world.telemetry.set_not_ready("fed-defaults", None);
}

#[derive(Default)]
struct Supervisor {
    monitors: BTreeMap<String, Monitor>,
    types: BTreeMap<String, RunningType>,
    dns: dns::Watches,
    has_begun: bool,
}

struct RunningType {
    propagator: Arc<Propagator>,
    task: Task,
    lanes: MemberTasks,
}

impl Supervisor {
    fn round(&mut self, world: &Arc<World>, has_defaults: bool) {
        let trusts =
            [("KubeFedClusters", world.clusters.trust()), ("FederatedTypeConfigs", world.type_configs.trust())];
        let obstacle = trusts.iter().find_map(|(kind, trust)| match trust {
            Trust::Failed(error) => Some(format!("cannot watch {kind}: {error}")),
            Trust::Starting | Trust::Live => None,
        });
        world.telemetry.set_not_ready("fed-host", obstacle);
        if trusts.iter().any(|(_, trust)| *trust != Trust::Live) {
            return;
        }

        let fleet_changed = self.refresh_fleet(world);
        let types_changed = self.refresh_types(world);
        let fleet = world.fleet();
        for RunningType { propagator, lanes, .. } in
            self.types.values_mut().filter(|running| running.propagator.is_active)
        {
            lanes.refresh(&fleet.members, &propagator.lanes, |server| Lane::start(world, propagator, server));
        }
        self.dns.refresh(world, &fleet);
        if fleet_changed || types_changed {
            world.sweep(None);
        }
        if fleet_changed {
            world.dns.sweep();
        }
        if types_changed || !std::mem::replace(&mut self.has_begun, true) {
            world.type_configs.keys().into_iter().for_each(|key| world.type_statuses.push(key, Priority::Resync));
        }
        if has_defaults && self.types.values().all(|running| running.propagator.objects.trust() != Trust::Starting) {
            world.telemetry.set_starting(JOB, false);
        }
    }

    fn refresh_fleet(&mut self, world: &Arc<World>) -> bool {
        let (mut previous, mut members) = (std::mem::take(&mut self.monitors), Vec::new());
        for cluster in world.clusters.all() {
            let name = &cluster.meta.name;
            let kept = previous.remove(name).filter(|monitor| monitor.serves(&cluster));
            let monitor = kept.unwrap_or_else(|| Monitor::start(world, &cluster));
            members.push(Member {
                name: name.clone(),
                labels: cluster.meta.labels.clone(),
                is_draining: cluster.meta.is_marked(DRAIN),
                reading: monitor.reading(),
            });
            self.monitors.insert(name.clone(), monitor);
        }
        let mut fleet = world.fleet.write();
        let has_changed = fleet.members != members || fleet.revision == 0;
        if has_changed {
            *fleet = Arc::new(Fleet { revision: fleet.revision + 1, members });
        }
        has_changed
    }

    fn refresh_types(&mut self, world: &Arc<World>) -> bool {
        // Held throughout, so that no new type looks for the type namespaces before it is there.
        let mut shared = world.types.write();
        let (mut previous, mut has_changed) = (std::mem::take(&mut self.types), false);
        for config in world.type_configs.all() {
            let Ok(spec) = type_status::usable(world, &config) else { continue };
            let kept = previous.remove(&config.meta.name);
            let kept = kept.filter(|running| running.propagator.spec == *spec && !running.task.has_ended());
            let running = kept.unwrap_or_else(|| {
                has_changed = true;
                let (propagator, task) = Propagator::start(world, spec.clone());
                RunningType { propagator, task, lanes: MemberTasks::default() }
            });
            self.types.insert(config.meta.name.clone(), running);
        }
        *shared = self.types.iter().map(|(name, running)| (name.clone(), Arc::clone(&running.propagator))).collect();
        has_changed || !previous.is_empty()
    }
}
