//! The clusters of the benchmark, and the runs on them. Each run has a namespace of its own.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::stream::{self, LocalBoxStream, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use stanchion_lab::federation::{Controller, Federation, LinkState, Relay, Rest};
use stanchion_lab::{Cluster, Lab, wait};
use tokio::time::{sleep, timeout};

use super::timed;

pub const FIRST_REVISION: &str = "first-revision";
pub const MEMBERS: [&str; 3] = ["one", "two", "three"];
const BLACK_HOLE: &str = "kubefedclusters/kube-federation-system/black-hole";
/// Requests in flight to each server, which is what the controller has by default.
const CONCURRENCY: usize = 8;
const TIME_LIMIT: Duration = Duration::from_mins(15);
/// For the servers to finish what the set-up gave them to do.
const SETTLE: Duration = Duration::from_secs(1);

pub struct Fixture {
    pub federation: Federation,
    pub host: Rest,
    pub members: Vec<Rest>,
    black_hole: Relay,
    runs: Cell<usize>,
    _clusters: Vec<Cluster>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disturbance {
    None,
    /// The black hole is a fourth member, so that the healthy ones have the same work as without it.
    InvalidObjectsAndBlackHole,
    UpdateMidway,
}

pub struct Backlog {
    pub namespace: String,
    pub controller: Controller,
    objects: usize,
    /// In seconds, from the start of the process until the last copy.
    pub took: f64,
    /// How long an update in its midst took, and how long the backlog went on after that.
    pub overtaking: Option<(f64, f64)>,
}

/// The events of all members' ConfigMaps in one namespace.
pub struct MemberEvents(LocalBoxStream<'static, Result<String>>);

impl MemberEvents {
    /// Until `count` events have had all of `words`.
    pub async fn until(&mut self, count: usize, words: &[&str]) -> Result<()> {
        let mut seen = 0;
        while seen < count {
            let line = timeout(TIME_LIMIT, self.0.next()).await?.context("the watches have ended")??;
            seen += usize::from(words.iter().all(|word| line.contains(word)));
        }
        Ok(())
    }
}

impl Fixture {
    pub async fn start(lab: &Lab, binary: &Path) -> Result<Self> {
        let clusters = try_join_all(["host"].iter().chain(&MEMBERS).map(|name| Cluster::start(lab, name))).await?;
        let (host, members) = clusters.split_first().context("no host")?;
        let kubeconfigs = members.iter().map(|member| member.kubeconfig_through(member.api_address()));
        let federation = Federation::new(lab, binary, host, &kubeconfigs.collect::<Result<Vec<_>>>()?)?;
        for member in MEMBERS {
            federation.run(&format!("join {member}")).await?;
        }
        let mut installer = federation.start("install", "")?;
        installer.ready().await?;
        installer.stop().await?;
        let black_hole = Relay::to(host.api_address()).await?;
        black_hole.set(LinkState::Silent);
        let (host, members) = (Rest::new(host), members.iter().map(Rest::new).collect());
        let fixture = Self { federation, host, members, black_hole, runs: Cell::new(0), _clusters: clusters };
        // The servers' first writes are their slowest, which would flatter whatever is compared with them.
        fixture.floor(300).await?;
        Ok(fixture)
    }

    pub async fn new_namespace(&self) -> Result<String> {
        let name = format!("run-{}", self.runs.replace(self.runs.get() + 1));
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        try_join_all(self.members.iter().chain([&self.host]).map(|cluster| cluster.create(&namespace))).await?;
        Ok(name)
    }

    pub async fn events(&self, namespace: &str) -> Result<MemberEvents> {
        let objects = format!("configmaps/{namespace}");
        let watches = try_join_all(self.members.iter().map(|member| member.watch(&objects))).await?;
        Ok(MemberEvents(stream::select_all(watches.into_iter().map(StreamExt::boxed_local)).boxed_local()))
    }

    /// How long a plain client takes to make the same copies, seen in the same way.
    pub async fn floor(&self, objects: usize) -> Result<f64> {
        self.timed_copies(&self.new_namespace().await?, objects, async { Ok(()) }).await
    }

    /// As [`Self::floor`], if the client also puts a finalizer on each federated object, as the controller must.
    pub async fn floor_with_finalizers(&self, objects: usize) -> Result<f64> {
        let namespace = self.new_namespace().await?;
        create_all(&self.host, &federated_config_maps(&namespace, objects)).await?;
        let patch = json!({"metadata": {"finalizers": ["example.com/bench"]}});
        let add = async |index| {
            self.host.merge(&format!("federatedconfigmaps/{namespace}/{}", name(index)), &patch).await.map(drop)
        };
        let finalizers = stream::iter(0..objects).map(Ok).try_for_each_concurrent(CONCURRENCY, add);
        let took = self.timed_copies(&namespace, objects, finalizers).await?;
        self.delete_federated(&namespace).await?;
        Ok(took)
    }

    async fn timed_copies(
        &self,
        namespace: &str,
        objects: usize,
        beside: impl Future<Output = Result<()>>,
    ) -> Result<f64> {
        let mut events = self.events(namespace).await?;
        let copies: Vec<_> = (0..objects).map(|index| config_map(namespace, &name(index))).collect();
        sleep(SETTLE).await;
        let writes = try_join_all(self.members.iter().map(|member| create_all(member, &copies)));
        let seen = events.until(objects * MEMBERS.len(), &["ADDED", FIRST_REVISION]);
        timed(async { tokio::try_join!(writes, beside, seen) }).await
    }

    /// Stores the objects while no controller runs, and starts one.
    pub async fn backlog(&self, objects: usize, disturbance: Disturbance) -> Result<Backlog> {
        let namespace = self.new_namespace().await?;
        let federated = |kind, name: &str, spec| federated(kind, &namespace, name, spec);
        let mut all = federated_config_maps(&namespace, objects);
        all.push(federated("FederatedNamespace", &namespace, json!({"placement": {"clusterSelector": {}}})));
        if disturbance == Disturbance::InvalidObjectsAndBlackHole {
            let spec = json!({"placement": {"clusterNames": MEMBERS}, "template": {"data": data()}});
            all.extend(
                (0..100).map(|index| {
                    federated("FederatedConfigMap", &format!("{}-invalid", name(index * 10)), spec.clone())
                }),
            );
            self.add_black_hole().await?;
        }
        create_all(&self.host, &all).await?;
        let mut events = self.events(&namespace).await?;
        sleep(SETTLE).await;

        let (started, copies) = (Instant::now(), objects * MEMBERS.len());
        let controller = self.federation.start(&namespace, "")?;
        let (early, words) = (copies / 5, ["ADDED", "payload"]);
        events.until(early, &words).await.with_context(|| controller.log())?;
        let update = async {
            if disturbance != Disturbance::UpdateMidway {
                return Ok(None);
            }
            let took = self.update(&namespace, &name(0), &mut self.events(&namespace).await?).await?;
            Ok(Some((took, Instant::now())))
        };
        let ((), update) = tokio::try_join!(events.until(copies - early, &words), update)?;
        let overtaking = update.map(|(took, arrived)| (took, arrived.elapsed().as_secs_f64()));
        Ok(Backlog { namespace, controller, objects, took: started.elapsed().as_secs_f64(), overtaking })
    }

    /// It was Ready when the controller stopped, so it is not known to be dead.
    async fn add_black_hole(&self) -> Result<()> {
        let mut spec = self.host.get("kubefedclusters/kube-federation-system/one").await?.get("spec").cloned();
        let endpoint = spec.as_mut().and_then(|spec| spec.get_mut("apiEndpoint")).context("no endpoint")?;
        *endpoint = format!("https://{}", self.black_hole.address).into();
        let metadata = json!({"namespace": "kube-federation-system", "name": "black-hole"});
        let version = "core.kubefed.io/v1beta1";
        let cluster = json!({"apiVersion": version, "kind": "KubeFedCluster", "metadata": metadata, "spec": spec});
        self.host.create(&cluster).await?;
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.host.merge(&format!("{BLACK_HOLE}/status"), &status).await.map(drop)
    }

    /// From sending an edit to the host until every member has it.
    pub async fn update(&self, namespace: &str, name: &str, events: &mut MemberEvents) -> Result<f64> {
        let (object, edit) =
            (format!("federatedconfigmaps/{namespace}/{name}"), json!({"data": {"revision": "second-revision"}}));
        let (patch, words) = (json!({"spec": {"template": edit}}), [name, "second-revision"]);
        timed(async { tokio::try_join!(self.host.merge(&object, &patch), events.until(MEMBERS.len(), &words)) }).await
    }

    pub async fn wait_for_statuses(&self, backlog: &Backlog) -> Result<()> {
        let ready = r#"stanchion_fed_objects{type="configmaps",reason="Propagated"}"#;
        let is_done = || async {
            let (count, queued) =
                (backlog.controller.metric(ready).await?, backlog.controller.metric("stanchion_fed_queued").await?);
            ensure!(count == backlog.objects as f64 && queued == 0.0, "{count} are ready, and {queued} queued");
            Ok(())
        };
        wait::until("every status", is_done).await
    }

    /// As all four API servers count them, until the new process has had nothing to do for five seconds.
    pub async fn writes_after_restart(&self, backlog: &mut Backlog) -> Result<f64> {
        let writes = || async {
            anyhow::Ok(
                try_join_all(self.members.iter().chain([&self.host]).map(Rest::writes)).await?.iter().sum::<f64>(),
            )
        };
        self.wait_for_statuses(backlog).await?;
        backlog.controller.stop().await?;
        let before = writes().await?;
        backlog.controller = self.federation.start("restarted", "")?;
        self.wait_for_statuses(backlog).await?;
        sleep(Duration::from_secs(5)).await;
        Ok(writes().await? - before)
    }

    async fn delete_federated(&self, namespace: &str) -> Result<()> {
        let release = json!({"metadata": {"finalizers": null}});
        for objects in ["federatedconfigmaps", "federatednamespaces"].map(|plural| format!("{plural}/{namespace}")) {
            self.host.delete(&objects).await?;
            let release = async |object: Value| {
                let name = object.pointer("/metadata/name").and_then(Value::as_str).context("no name")?;
                self.host.merge(&format!("{objects}/{name}"), &release).await.map(drop)
            };
            stream::iter(self.host.list(&objects).await?).map(Ok).try_for_each_concurrent(CONCURRENCY, release).await?;
        }
        Ok(())
    }

    /// Takes a run's objects away, so that the next controller has only its own to list.
    pub async fn clear(&self, mut backlog: Backlog) -> Result<()> {
        backlog.controller.stop().await?;
        let namespace = &backlog.namespace;
        self.delete_federated(namespace).await?;
        let (copies, unlabel) = (format!("configmaps/{namespace}"), json!({"metadata": {"labels": null}}));
        for member in &self.members {
            member.delete(&copies).await?;
            member.merge(&format!("namespaces//{namespace}"), &unlabel).await?;
        }
        if self.host.exists(BLACK_HOLE).await? {
            self.host.delete(BLACK_HOLE).await?;
        }
        Ok(())
    }
}

async fn create_all(cluster: &Rest, objects: &[Value]) -> Result<()> {
    stream::iter(objects)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENCY, async |object| cluster.create(object).await.map(drop))
        .await
}

pub fn federated(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "types.kubefed.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn federated_config_maps(namespace: &str, objects: usize) -> Vec<Value> {
    let spec = json!({"placement": {"clusterSelector": {}}, "template": {"data": data()}});
    (0..objects).map(|index| federated("FederatedConfigMap", namespace, &name(index), spec.clone())).collect()
}

pub fn name(index: usize) -> String {
    format!("object-{index:05}")
}

fn data() -> Value {
    json!({"payload": "x".repeat(1024), "revision": FIRST_REVISION})
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "labels": {"bench/managed": "true"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data()})
}
