//! One member's client, health and status.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use stanchion_control::condition::{Condition, READY, find};
use stanchion_control::error_chain;
use stanchion_control::task::Task;
use tokio::time::sleep;

use super::context::{Connection, Context, Health};
use crate::api::cluster::{ClusterStatus, KubeFedCluster};
use crate::api::{Invalid, Key, kind};
use crate::client::ApiClient;
use crate::observe::ConnectError;
use crate::observe::member::{self, TokenError};
use crate::plan::health::{ProbeError, ProbeHistory, conditions, topology};

/// Secrets are polled, since KubeFed's roles do not allow watching them.
const SECRET_POLL: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum ClientError {
    #[error(transparent)]
    Spec(#[from] Invalid),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
}

pub struct HealthMonitor {
    cluster: Arc<KubeFedCluster>,
    health: Arc<Mutex<Health>>,
    task: Task,
}

impl HealthMonitor {
    pub fn start(context: &Arc<Context>, cluster: &Arc<KubeFedCluster>) -> Self {
        let (now, stored) = (Timestamp::now(), &cluster.status);
        let health = Arc::new(Mutex::new(Health {
            connection: Connection::Starting,
            since: now,
            topology: stored.topology.clone(),
        }));
        let prober = Prober {
            context: Arc::clone(context),
            cluster: Arc::clone(cluster),
            health: Arc::clone(&health),
            history: ProbeHistory::resume(find(&stored.conditions, READY), now),
            client: None,
            version: stored.kubernetes_version.clone(),
        };
        Self { cluster: Arc::clone(cluster), health, task: Task::spawn(prober.run()) }
    }

    pub fn serves(&self, cluster: &KubeFedCluster) -> bool {
        let (own, other) = (&self.cluster.meta, &cluster.meta);
        (&own.uid, own.generation) == (&other.uid, other.generation) && !self.task.has_ended()
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }
}

struct Prober {
    context: Arc<Context>,
    cluster: Arc<KubeFedCluster>,
    health: Arc<Mutex<Health>>,
    history: ProbeHistory,
    /// With the token that it was made from.
    client: Option<(String, Arc<ApiClient>)>,
    version: String,
}

impl Prober {
    async fn run(mut self) {
        let check = self.context.settings.health;
        if self.cluster.spec.as_ref().is_ok_and(|spec| !spec.skipped_checks.is_empty()) {
            tracing::warn!(
                "cluster {}: its certificate is not fully checked (disabledTLSValidations)",
                self.cluster.meta.name
            );
        }
        loop {
            let client = self.client().await;
            let probe = match &client {
                Ok(client) => member::probe(client, check.timeout).await,
                Err(error) => Err(ProbeError::Malformed(error_chain(error))),
            };
            let healthy = client.as_ref().ok().filter(|_| probe.is_ok());
            self.history.observe(probe, check, Timestamp::now());
            match (&self.history.verdict, healthy) {
                (Some(Ok(())), Some(client)) => {
                    self.publish(Connection::Up(Arc::clone(client)));
                    self.read_details(client).await;
                }
                (Some(Err(error)), _) => self.publish(Connection::Down(error.clone())),
                _ => {}
            }
            self.write_status().await;
            sleep(if client.is_ok() { check.period } else { check.period.min(SECRET_POLL) }).await;
        }
    }

    async fn client(&mut self) -> Result<Arc<ApiClient>, ClientError> {
        let (meta, spec) = (&self.cluster.meta, self.cluster.spec.as_ref().map_err(Clone::clone)?);
        let token = member::token(&self.context.host, &Key::new(&meta.namespace, &spec.secret)).await;
        let (token, client) = match (token, self.client.take()) {
            // That is a failure of the host, and not of the member.
            (Err(TokenError::Unreadable(..)), Some(known)) => known,
            (Ok(token), Some(known)) if token == known.0 => known,
            (token, _) => {
                let (token, writer) = (token?, self.context.host.writer().clone());
                let client = ApiClient::new(&meta.name, (self.context.connector)(spec, &token)?, writer);
                (token, Arc::new(client))
            }
        };
        self.client = Some((token, Arc::clone(&client)));
        Ok(client)
    }

    fn publish(&self, connection: Connection) {
        let mut health = self.health.lock();
        if matches!(connection, Connection::Up(_)) && health.connection != connection {
            tracing::info!("cluster {} is ready", self.cluster.meta.name);
        }
        (health.connection, health.since) = (connection, self.history.since);
        self.context.changed.notify_one();
    }

    /// What cannot be read stays as it was.
    async fn read_details(&mut self, client: &ApiClient) {
        let timeout = self.context.settings.health.timeout;
        let (from_nodes, version) = tokio::join!(member::topology(client, timeout), member::version(client, timeout));
        if let Some(version) = version {
            self.version = version;
        }
        if let Some((from_nodes, stored)) = from_nodes.zip(self.context.clusters.get(&self.cluster.meta.key())) {
            self.health.lock().topology = topology(from_nodes, &stored.status.topology);
            self.context.changed.notify_one();
        }
    }

    async fn write_status(&self) {
        let stored = self.context.clusters.get(&self.cluster.meta.key());
        let (Some(stored), Some(verdict)) = (stored, &self.history.verdict) else { return };
        let follow = |condition: Condition| condition.with_times_from(&stored.status.conditions, Timestamp::now());
        let status = ClusterStatus {
            observed_generation: self.cluster.meta.generation,
            conditions: conditions(verdict).into_iter().map(follow).collect(),
            kubernetes_version: self.version.clone(),
            topology: self.health.lock().topology.clone(),
        };
        if let Ok(reply) = self.context.write_status(&kind::CLUSTER, &stored, &status).await {
            self.context.clusters.offer_reply(reply);
        }
    }
}
