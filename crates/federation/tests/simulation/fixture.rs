//! Runs the controller beside a scenario, and has the words for what the scenario does.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::Writer;
use stanchion_fault_injection::{FaultInjector, RESTART_DELAY};
use stanchion_federation::ApiClient;
use stanchion_federation::admin::Federation;
use stanchion_federation::api::config::Settings;
use stanchion_federation::api::state::State;
use stanchion_federation::api::type_config::{FEDERATED_GROUP, FEDERATED_VERSION, TypeSpec};
use stanchion_federation::api::{Kind, Scope, kind};
use stanchion_federation::run::{self, Connector, Options};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::api_server::ApiServer;
use crate::store::{Store, parts};
use crate::world::{HOST, MEMBERS, World};

/// `--max-removals`
pub const LIMIT: usize = 3;
pub const SYSTEM: &str = "system";
pub const SHOP: &str = "federatednamespaces/shop/shop";
pub const LABEL: &str = "/metadata/labels/kubefed.io~1managed";
pub const ORIGIN: &str = "/metadata/annotations/stanchion.dev~1origin";

pub struct Fixture {
    world: Arc<Mutex<World>>,
    injector: FaultInjector,
    is_running: watch::Sender<bool>,
    pub members: Vec<&'static str>,
    pub telemetry: Telemetry,
}

/// Runs `scenario` with the namespace `shop` on the host, and with Namespace and `kinds` enabled.
pub async fn simulate(injector: FaultInjector, kinds: &[&Kind], scenario: impl AsyncFnOnce(&Fixture)) {
    simulate_with(&MEMBERS, injector, kinds, scenario).await;
}

pub async fn simulate_with(
    members: &[&'static str],
    injector: FaultInjector,
    kinds: &[&Kind],
    scenario: impl AsyncFnOnce(&Fixture),
) {
    let (world, is_running) = (Arc::new(Mutex::new(World::new(members))), watch::Sender::new(true));
    let fixture = Fixture { world, injector, is_running, members: members.to_vec(), telemetry: Telemetry::default() };
    fixture.install(kinds);
    tokio::select! {
        () = fixture.injector.supervise(async || fixture.control().await) => {}
        () = Box::pin(scenario(&fixture)) => {}
    }
}

/// Follows the paused clock.
fn now() -> Timestamp {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    // Each run's clock starts at the real time of its start, which may be before START.
    Timestamp::UNIX_EPOCH + (Instant::now().into_std() + Duration::from_hours(1) - *START)
}

/// One run without faults.
pub fn simulate_once(kinds: &[&Kind], scenario: impl AsyncFnOnce(&Fixture)) {
    stanchion_fault_injection::run("a run without faults", simulate(FaultInjector::default(), kinds, scenario));
}

impl Fixture {
    fn install(&self, kinds: &[&Kind]) {
        let mut host = self.cluster(HOST);
        let mut create = |path: String, object| drop(host.create(&path, object, "kubectl"));
        for namespace in [SYSTEM, "shop", "default"] {
            create(format!("namespaces//{namespace}"), json!({}));
        }
        let disabled = TypeSpec::defaults().map(|spec| (State::disabled_entry(&spec.target.qualified()), json!("")));
        create(format!("configmaps/{SYSTEM}/stanchion-fed"), json!({"data": Value::from_iter(disabled)}));
        for &target in [&kind::NAMESPACE].iter().chain(kinds) {
            let spec = TypeSpec::of(target.clone(), FEDERATED_GROUP, FEDERATED_VERSION);
            create(format!("federatedtypeconfigs/{SYSTEM}/{}", target.qualified()), spec.manifest(SYSTEM));
        }
        create(format!("secrets/{SYSTEM}/token"), json!({"data": {"token": "YQ=="}}));
        for name in &self.members {
            let spec = json!({"apiEndpoint": name, "secretRef": {"name": "token"}});
            let cluster = json!({"metadata": {"labels": {"tier": "production"}}, "spec": spec});
            create(format!("kubefedclusters/{SYSTEM}/{name}"), cluster);
        }
    }

    fn server(&self, cluster: &'static str) -> ApiServer {
        ApiServer { cluster, world: Arc::clone(&self.world), injector: self.injector.clone() }
    }

    fn host_client(&self) -> ApiClient {
        ApiClient::new(HOST, self.server(HOST).client(), Writer::live(Telemetry::default(), || true))
    }

    /// One controller after the other, as the scenario stops and starts them.
    async fn control(&self) {
        let members: Vec<_> = self.members.iter().map(|name| self.server(name)).collect();
        let connector: Connector = Arc::new(move |spec, _| {
            Ok(members.iter().find(|member| Some(member.cluster) == spec.endpoint.host()).unwrap().clone().client())
        });
        let mut settings = Settings::defaults(Scope::Cluster).unwrap();
        // Idle probes would be most of a run's requests.
        (settings.health.period, settings.health.failure_threshold) = (Duration::from_secs(30), 1);
        let options =
            Options { namespace: SYSTEM.into(), max_removals: LIMIT, settings, ignores_config: true, clock: now };
        let (mut is_running, telemetry) = (self.is_running.subscribe(), self.telemetry.clone());
        loop {
            drop(is_running.wait_for(|is_running| *is_running).await);
            tokio::select! {
                () = Box::pin(run::run(self.host_client(), Arc::clone(&connector), &options, &telemetry)) => {}
                _ = is_running.changed() => {}
            }
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn cluster(&self, name: &str) -> MappedMutexGuard<'_, Store> {
        MutexGuard::map(self.world(), |world| world.store(name))
    }

    /// The writes before this are set-up, and are not part of a sweep.
    pub fn inject_faults(&self) {
        self.world().injects_faults = true;
    }

    /// Waits until the controller has not tried to write for longer than a restart takes.
    pub async fn settle(&self) {
        let (mut attempts, mut quiet_since) = (self.world().attempts, Instant::now());
        for _ in 0..1000 {
            sleep(Duration::from_secs(1)).await;
            let world = self.world();
            assert_eq!(world.violations, [""; 0]);
            if std::mem::replace(&mut attempts, world.attempts) != world.attempts {
                quiet_since = Instant::now();
            } else if quiet_since.elapsed() >= RESTART_DELAY + Duration::from_secs(4) {
                return;
            }
        }
        panic!("the controller keeps writing");
    }

    /// Long enough for a failed probe, and for the longest pause between retries.
    pub async fn settle_slowly(&self) {
        sleep(Duration::from_secs(35)).await;
        self.settle().await;
    }

    pub async fn while_stopped(&self, change: impl FnOnce()) {
        self.is_running.send_replace(false);
        sleep(Duration::from_secs(1)).await;
        change();
        self.is_running.send_replace(true);
        self.settle().await;
    }

    pub async fn assert_restart_writes_nothing(&self) {
        let attempts = self.world().attempts;
        self.while_stopped(|| {}).await;
        assert_eq!(self.world().attempts, attempts, "a restart wrote");
    }

    pub fn set_reachable(&self, cluster: &'static str, is_reachable: bool) {
        let mut world = self.world();
        world.store(cluster).watches.clear();
        if is_reachable {
            world.unreachable.remove(cluster);
        } else {
            world.unreachable.insert(cluster);
        }
    }

    pub fn federate(&self, path: &str, placement: Value, template: Value) {
        self.cluster(HOST).create(path, json!({"spec": {"placement": placement, "template": template}}), "kubectl");
    }

    /// Places `shop` in both members, where Kubernetes then puts its own objects into it.
    pub async fn federate_shop(&self) {
        self.federate(SHOP, on(&self.members), json!({}));
        self.settle().await;
        for member in &self.members {
            for path in ["serviceaccounts/shop/default", "configmaps/shop/kube-root-ca.crt"] {
                self.cluster(member).create(path, json!({}), "kube-controller-manager");
            }
        }
    }

    pub fn edit(&self, path: &str, spec: Value) {
        self.cluster(HOST).merge(path, &json!({"spec": spec}));
    }

    pub fn delete(&self, path: &str) {
        self.cluster(HOST).delete(path);
    }

    /// From now on the controller may delete the copies whose `CLUSTER:PATH` begins with one of these.
    pub fn give_up(&self, prefixes: &[&str]) {
        self.world().given_up = prefixes.iter().map(ToString::to_string).collect();
    }

    /// For commands. Their writes get no faults.
    pub fn federation(&self) -> Federation {
        let server = ApiServer { injector: FaultInjector::default(), ..self.server(HOST) };
        let host = ApiClient::new(HOST, server.client(), Writer::live(Telemetry::default(), || true));
        Federation { host, namespace: SYSTEM.into() }
    }

    /// `stanchion fed confirm`. Returns the copies with data that it names.
    pub async fn confirm(&self, cause: &str) -> Vec<String> {
        let confirmed = self.federation().confirm(&cause.parse().unwrap()).await.unwrap();
        self.settle().await;
        let state = self.cluster(HOST).get(&format!("configmaps/{SYSTEM}/stanchion-fed"));
        assert!(!state["data"].to_string().contains("confirmed."), "a confirmation was left standing");
        confirmed.with_data
    }

    /// A field of an object in a cluster, or null.
    pub fn field(&self, cluster: &str, path: &str, pointer: &str) -> Value {
        self.cluster(cluster).get(path).pointer(pointer).cloned().unwrap_or_default()
    }

    pub fn exists(&self, cluster: &str, path: &str) -> bool {
        self.cluster(cluster).objects.contains_key(path)
    }

    pub fn count(&self, cluster: &str, prefix: &str) -> usize {
        self.cluster(cluster).paths(prefix).len()
    }

    /// Such as `CheckClusters: east west=RemovalPaused`.
    pub fn status(&self, path: &str) -> String {
        let status = self.field(HOST, path, "/status");
        let entry = |entry: &Value| {
            let code = entry["status"]
                .as_str()
                .or(entry["health"].as_str())
                .map(|code| format!("={code}"))
                .unwrap_or_default();
            format!(" {}{code}", entry["name"].as_str().unwrap())
        };
        let entries: String = status["clusters"].as_array().into_iter().flatten().map(entry).collect();
        format!("{}:{entries}", status["conditions"][1]["reason"].as_str().unwrap_or("none"))
    }

    /// A kill can come between a write and its Event, so this checks only a run in which no write has gone wrong.
    pub fn assert_event(&self, path: &str, reason: &str, words: &str) {
        let mut world = self.world();
        let is_undisturbed = world.attempts == world.answered;
        let events = world.store(HOST).objects.iter().filter(|(path, _)| path.starts_with("events/"));
        let events = events.filter(|(_, it)| it["regarding"]["name"] == parts(path)[2] && it["reason"] == reason);
        let notes: String = events.map(|(_, event)| event["note"].to_string()).collect();
        assert!(notes.contains(words) || !is_undisturbed, "{words:?} is not in {notes}");
    }
}

pub fn on(clusters: &[&str]) -> Value {
    json!({"clusters": clusters.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
}
