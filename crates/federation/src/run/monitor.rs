//! One member's client, health and status.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::Value;
use stanchion_control::condition::{READY, find};
use stanchion_control::task::Task;
use stanchion_control::write::with_timeout;
use tokio::time::sleep;

use super::fleet::{Link, Reading};
use super::world::World;
use crate::api::cluster::{ClusterSpec, ClusterStatus, KubeFedCluster, Topology};
use crate::api::{Key, kind};
use crate::observe::connect;
use crate::plan::health::{Health, Trouble, conditions};
use crate::server::{Query, Server, parse};

/// Secrets are polled, since KubeFed's roles do not allow watching them.
const SECRET_POLL: Duration = Duration::from_secs(2);
const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION_LABELS: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

pub struct Monitor {
    cluster: Arc<KubeFedCluster>,
    reading: Arc<Mutex<Reading>>,
    task: Task,
}

impl Monitor {
    pub fn start(world: &Arc<World>, cluster: &Arc<KubeFedCluster>) -> Self {
        let (now, stored) = (Timestamp::now(), &cluster.status);
        let reading =
            Arc::new(Mutex::new(Reading { link: Link::Starting, since: now, topology: stored.topology.clone() }));
        let prober = Prober {
            world: Arc::clone(world),
            cluster: Arc::clone(cluster),
            reading: Arc::clone(&reading),
            health: Health::resume(find(&stored.conditions, READY), now),
            connection: None,
            version: stored.kubernetes_version.clone(),
        };
        Self { cluster: Arc::clone(cluster), reading, task: Task::spawn(prober.run()) }
    }

    pub fn serves(&self, cluster: &KubeFedCluster) -> bool {
        let (own, other) = (&self.cluster.meta, &cluster.meta);
        (&own.uid, own.generation) == (&other.uid, other.generation) && !self.task.has_ended()
    }

    pub fn reading(&self) -> Reading {
        self.reading.lock().clone()
    }
}

struct Prober {
    world: Arc<World>,
    cluster: Arc<KubeFedCluster>,
    reading: Arc<Mutex<Reading>>,
    health: Health,
    /// With the token that it was made from.
    connection: Option<(String, Arc<Server>)>,
    version: String,
}

impl Prober {
    async fn run(mut self) {
        let check = self.world.settings.health;
        if self.cluster.spec.as_ref().is_ok_and(|spec| !spec.skipped_checks.is_empty()) {
            tracing::warn!(
                "cluster {}: its certificate is not fully checked (disabledTLSValidations)",
                self.cluster.meta.name
            );
        }
        loop {
            let server = self.server().await;
            let probe = match &server {
                Ok(server) => probe(server, check.timeout).await,
                Err(why) => Err(Trouble::Malformed(why.clone())),
            };
            let healthy = server.as_ref().ok().filter(|_| probe.is_ok());
            self.health.observe(probe, check, Timestamp::now());
            match (&self.health.verdict, healthy) {
                (Some(Ok(())), Some(server)) => {
                    self.publish(Link::Up(Arc::clone(server)));
                    self.survey(server).await;
                }
                (Some(Err(trouble)), _) => self.publish(Link::Down(trouble.clone())),
                _ => {}
            }
            self.report().await;
            sleep(if server.is_ok() { check.period } else { check.period.min(SECRET_POLL) }).await;
        }
    }

    async fn server(&mut self) -> Result<Arc<Server>, String> {
        let spec = self.cluster.spec.as_ref().map_err(ToString::to_string)?;
        let key = Key::new(&self.cluster.meta.namespace, &spec.secret);
        let secret = match (self.world.host.get(&kind::SECRET, &key).await, &self.connection) {
            (Ok(secret), _) => secret,
            // That is the host's trouble, and not the member's.
            (Err(_), Some((_, server))) => return Ok(Arc::clone(server)),
            (Err(error), None) => return Err(format!("cannot read the Secret {key}: {error}")),
        };
        let known = self.connection.take();
        let secret =
            secret.ok_or_else(|| format!("the Secret {key} does not exist: restore it, or join the cluster again"))?;
        let token = token(&secret).ok_or_else(|| format!("the Secret {key} has no token: add it under that key"))?;
        let server = match known.filter(|(known, _)| *known == token) {
            Some((_, server)) => server,
            None => self.connect(spec, &token)?,
        };
        self.connection = Some((token, Arc::clone(&server)));
        Ok(server)
    }

    fn connect(&self, spec: &ClusterSpec, token: &str) -> Result<Arc<Server>, String> {
        Ok(Arc::new(Server::new(&self.cluster.meta.name, connect(spec, token)?, self.world.host.writer().clone())))
    }

    fn publish(&self, link: Link) {
        let mut reading = self.reading.lock();
        if matches!(link, Link::Up(_)) && reading.link != link {
            tracing::info!("cluster {} is ready", self.cluster.meta.name);
        }
        (reading.link, reading.since) = (link, self.health.since);
        self.world.changed.notify_one();
    }

    /// What cannot be read stays as it was. So does a topology that somebody wrote by hand for nodes without labels.
    async fn survey(&mut self, server: &Server) {
        let timeout = self.world.settings.health.timeout;
        let nodes = Query { metadata_only: true, ..Query::new(&kind::NODE, "") };
        let (mut zones, mut regions) = (BTreeSet::new(), BTreeSet::new());
        let note = |json: &str| {
            let node: Value = parse(json).unwrap_or_default();
            let label = |name| node.pointer("/metadata/labels")?.get(name)?.as_str().map(str::to_owned);
            zones.extend(ZONE_LABELS.into_iter().find_map(label));
            regions.extend(REGION_LABELS.into_iter().find_map(label));
        };
        let listing = with_timeout(timeout, server.visit(&nodes, note));
        let (listed, version) = tokio::join!(listing, with_timeout(timeout, server.get_path("/version")));
        let version = version.and_then(|json| parse::<Value>(&json)).unwrap_or_default();
        if let Some(version) = version.get("gitVersion").and_then(Value::as_str) {
            version.clone_into(&mut self.version);
        }
        let Some(stored) = self.world.clusters.get(&self.cluster.meta.key()).filter(|_| listed.is_ok()) else { return };
        let Topology { zones: stored_zones, region: stored_region } = stored.status.topology.clone();
        let zones = if zones.is_empty() { stored_zones } else { zones.into_iter().collect() };
        self.reading.lock().topology = Topology { zones, region: regions.pop_first().unwrap_or(stored_region) };
        self.world.changed.notify_one();
    }

    async fn report(&self) {
        let stored = self.world.clusters.get(&self.cluster.meta.key());
        let (Some(stored), Some(verdict)) = (stored, &self.health.verdict) else { return };
        let follow = |condition: stanchion_control::condition::Condition| {
            condition.with_times_from(&stored.status.conditions, Timestamp::now())
        };
        let status = ClusterStatus {
            observed_generation: self.cluster.meta.generation,
            conditions: conditions(verdict).into_iter().map(follow).collect(),
            kubernetes_version: self.version.clone(),
            topology: self.reading.lock().topology.clone(),
        };
        if let Ok(reply) = self.world.write_status(&kind::CLUSTER, &stored, &status).await {
            self.world.clusters.offer_reply(reply);
        }
    }
}

async fn probe(server: &Server, timeout: Duration) -> Result<(), Trouble> {
    match with_timeout(timeout, server.get_path("/healthz")).await {
        Ok(body) if body.trim().eq_ignore_ascii_case("ok") => Ok(()),
        Ok(_) => Err(Trouble::Unhealthy("/healthz responded without ok".into())),
        Err(error) => Err(match error.code() {
            Some(code) => {
                // A failing server lists all its checks, and marks the bad ones with a minus.
                let message = error.to_string();
                let lines = message.trim_matches('"').split('\n').flat_map(|line| line.split("\\n"));
                let why: Vec<_> = lines.filter(|line| !line.starts_with("[+]")).take(5).collect();
                Trouble::Unhealthy(format!("/healthz responded with {code}: {}", why.join("; ")))
            }
            None => Trouble::Offline(format!("cluster is not reachable: {error}")),
        }),
    }
}

fn token(secret: &str) -> Option<String> {
    let bytes = parse::<Secret>(secret).ok()?.data?.remove("token")?.0;
    String::from_utf8(bytes).ok().filter(|token| !token.trim().is_empty())
}
