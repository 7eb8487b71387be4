//! The workloads that people really run, in the namespace `everyday`, and a load on each of their Services.
//!
//! | Workload | What makes it hard to drain |
//! |---|---|
//! | `web` | Nothing: three replicas and a budget |
//! | `solo` | One slow replica, whose budget allows no eviction |
//! | `pair` | Two slow replicas on one node, and no budget |
//! | `edge` | A slow DaemonSet behind a Service |
//! | `db` | One replica that must not run twice, with a volume |
//! | `scratch` | An emptyDir |
//! | `nodisrupt` | It is marked `karpenter.sh/do-not-disrupt` |
//! | `migrate` | A Job that fails for good if it is evicted |
//! | `crash` | It is never ready, so its budget allows no eviction |
//! | `bare` | A pod with no controller |
//! | `finished` | A pod that has ended, and that a finalizer keeps |

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Taint};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::load::{Load, Report};
use crate::{Cluster, Node, NodeSpec, image, pod_is_ready, program, wait};

pub const NAMESPACE: &str = "everyday";
/// The node through which the load reaches the Services. It runs none of the workloads, and must not be rolled.
pub const GATEWAY: &str = "gateway";

const SERVICES: [(&str, u16); 7] = [
    ("web", 30180),
    ("solo", 30181),
    ("pair", 30182),
    ("edge", 30183),
    ("db", 30184),
    ("scratch", 30185),
    ("nodisrupt", 30186),
];
/// The fields of a container that takes as many seconds to start as its argument says, and serves on for three after
/// it is told to stop.
const SERVER: &str = r#"name: httpd, image: "$IMAGE",
        command: [sh, -c, 'trap exit TERM; sleep "$0"; hostname >/tmp/index.html; httpd -f -h /tmp & wait'],
        readinessProbe: {httpGet: {path: /, port: 80}, periodSeconds: 2, timeoutSeconds: 5},
        lifecycle: {preStop: {sleep: {seconds: 3}}}"#;
const REQUESTS_A_SECOND: u32 = 5;

/// The nodes on which the workloads start. The others go where the scheduler puts them.
pub struct Placement<'a> {
    /// Also of `crash`, `finished` and `bare`.
    pub pair: &'a str,
    /// Also of `migrate` and `nodisrupt`.
    pub solo: &'a str,
    /// The node whose disk has `db`'s volume. Without one, every node reaches the volume.
    pub db: Option<&'a str>,
}

pub struct Workloads {
    cluster: Cluster,
    gateway: Node,
    /// `migrate` succeeds once this folder has the file `done`.
    job_folder: PathBuf,
}

impl Workloads {
    /// Returns when all are running, and every Service answers.
    pub async fn deploy(cluster: &Cluster, placement: Placement<'_>) -> Result<Self> {
        let taints = vec![Taint { key: GATEWAY.into(), effect: "NoSchedule".into(), ..Taint::default() }];
        let gateway = Node::power_on(cluster, NodeSpec { name: GATEWAY.into(), taints, ..NodeSpec::default() }).await?;
        let this = Self { cluster: cluster.clone(), gateway, job_folder: cluster.lab.folder("everyday/migrate")? };
        // Pods are refused until the namespace has its service account. Only what was refused is sent again, since an
        // API server that is behind would take a Service's own node port for another's.
        for manifest in this.manifests(&placement)?.split("\n---\n") {
            wait::until("a workload to be accepted", || cluster.apply(manifest)).await?;
        }
        cluster.wait_for_node(GATEWAY).await?;
        this.until_serving().await?;
        Ok(this)
    }

    fn manifests(&self, placement: &Placement<'_>) -> Result<String> {
        let on = |node: &str| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let prefers = |node| {
            let terms = json!([{"weight": 100, "preference": on(node)}]);
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}).to_string()
        };
        let volume = match placement.db {
            Some(node) => {
                format!("local: {{path: /var/log}}, nodeAffinity: {{required: {{nodeSelectorTerms: [{}]}}}}", on(node))
            }
            None => format!("hostPath: {{path: {}}}", self.cluster.lab.folder("everyday/db")?.display()),
        };
        let service = |(name, port)| {
            let spec =
                json!({"type": "NodePort", "selector": {"app": name}, "ports": [{"port": 80, "nodePort": port}]});
            let metadata = json!({"name": name, "namespace": NAMESPACE});
            format!("---\n{}\n", json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
        };
        let workloads = include_str!("workloads.yaml")
            .replace("$SERVER", SERVER)
            .replace("$IMAGE", image::BUSYBOX)
            .replace("$WITH_PAIR", &prefers(placement.pair))
            .replace("$WITH_SOLO", &prefers(placement.solo))
            .replace("$VOLUME", &volume)
            .replace("$JOB_FOLDER", &self.job_folder.display().to_string());
        Ok(workloads + &SERVICES.map(service).concat())
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.cluster.client(), NAMESPACE)
    }

    /// Waits until every pod that can be ready is, and every Service answers.
    pub async fn until_serving(&self) -> Result<()> {
        wait::until("the workloads to serve", || async {
            for pod in self.pods().list(&ListParams::default()).await? {
                let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
                let crashes = pod.name_any().starts_with("crash-") && phase == Some("Running");
                let is_settled = pod_is_ready(&pod) || crashes || phase == Some("Succeeded");
                ensure!(is_settled, "{} is {phase:?} and not ready", pod.name_any());
            }
            for (name, port) in SERVICES {
                let reply = program::get(&self.address(port).to_string(), "/").await.context(name)?;
                program::contains(&reply, "200 OK")?;
            }
            Ok(())
        })
        .await
    }

    fn address(&self, port: u16) -> SocketAddr {
        (self.gateway.address(), port).into()
    }

    pub fn start_load(&self, at_most: Duration) -> Result<Loads> {
        let start = |(name, port)| Ok((name, Load::start(self.address(port), "/", REQUESTS_A_SECOND, at_most)?));
        Ok(Loads(SERVICES.into_iter().map(start).collect::<Result<_>>()?))
    }

    /// Does what the owner of a workload would on seeing this `waiting` event of a roll: `migrate` is allowed to finish,
    /// `nodisrupt` loses its mark, and `crash`'s budget lets unready pods go. Returns the workload, if it was one of them.
    pub async fn unblock(&self, event: &Value) -> Result<Option<&'static str>> {
        let field = |name| event.get(name).and_then(Value::as_str).unwrap_or_default();
        let names = |workload| field("message").contains(&format!("{NAMESPACE}/{workload}"));
        let params = PatchParams::default();
        match (field("event"), field("code")) {
            ("waiting", "work") if names("migrate") => {
                fs::write(self.job_folder.join("done"), "")?;
                Ok(Some("migrate"))
            }
            ("waiting", "work") if names("nodisrupt") => {
                let unmarked =
                    Patch::Merge(json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": null}}}));
                for pod in self.pods().list(&ListParams::default().labels("app=nodisrupt")).await? {
                    match self.pods().patch(&pod.name_any(), &params, &unmarked).await {
                        Err(kube::Error::Api(status)) if status.code == 404 => {}
                        patched => drop(patched?),
                    }
                }
                Ok(Some("nodisrupt"))
            }
            ("waiting", "unready-budget") if names("crash") => {
                let lenient = Patch::Merge(json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}));
                let budgets = Api::<PodDisruptionBudget>::namespaced(self.cluster.client(), NAMESPACE);
                budgets.patch("crash", &params, &lenient).await?;
                Ok(Some("crash"))
            }
            _ => Ok(None),
        }
    }

    pub async fn job_has_succeeded(&self) -> Result<bool> {
        let job = Api::<Job>::namespaced(self.cluster.client(), NAMESPACE).get("migrate").await?;
        Ok(job.status.is_some_and(|status| status.succeeded == Some(1) && status.failed.is_none()))
    }
}

/// Five requests a second to each Service.
pub struct Loads(BTreeMap<&'static str, Load>);

impl Loads {
    pub fn so_far(&self) -> BTreeMap<&'static str, Report> {
        self.0.iter().map(|(name, load)| (*name, load.so_far())).collect()
    }

    pub async fn stop(self) -> Result<BTreeMap<&'static str, Report>> {
        let reports = self.0.into_iter().map(async |(name, load)| anyhow::Ok((name, load.stop().await?)));
        Ok(futures::future::try_join_all(reports).await?.into_iter().collect())
    }
}
