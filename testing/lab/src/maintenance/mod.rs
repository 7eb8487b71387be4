//! Real nodes that the maintenance job looks after, installed from the shipped image and manifests.
//!
//! The agents' reboot command only asks the [`RemoteControl`] to power-cycle their node, so no reboot can reach the
//! machine. Nothing is installed unless the manifests have that command.

pub mod fake_nodes;
pub mod journal;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, Taint};
use kube::api::{Api, ListParams};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::federation::Rest;
use crate::load::Load;
use crate::{Cluster, Lab, Node, NodeSpec, RemoteControl, image, pod_is_ready, process, program, wait};

pub const NAMESPACE: &str = "system-upgrade";
/// The label of the nodes that are maintained.
pub const POOL: (&str, &str) = ("pool", "metal");
const IMAGE: &str = "lab.local/stanchion:1";
const GATEWAY: &str = "gateway";
const SERVICES: [(&str, u16); 2] = [("web", 30180), ("solo", 30181)];
const REQUESTS_A_SECOND: u32 = 10;

pub struct MaintainedCluster {
    pub cluster: Cluster,
    pub rest: Rest,
    pub remote: RemoteControl,
    pub nodes: Vec<String>,
    binary: PathBuf,
    home: PathBuf,
}

/// A Deployment with a budget and one with a single pod, which are reached through a node that is never rebooted.
pub struct Services(Node);

impl MaintainedCluster {
    /// The nodes are `node-1` and so on. They have Stanchion's image, and the other `images`.
    pub async fn start(lab: &Lab, binary: &Path, nodes: usize, images: &[PathBuf]) -> Result<Self> {
        let (home, program) = (lab.folder("maintenance")?, binary.to_owned());
        let (stripped, archive) = (home.join("stripped"), home.join("stanchion.tar"));
        let package = tokio::task::spawn_blocking(move || {
            process::output(std::process::Command::new("strip").arg("-o").arg(&stripped).arg(program))?;
            image::of_stanchion(&archive, IMAGE, &stripped, &[]).map(|()| archive)
        });
        let (cluster, archive) = (Cluster::start(lab, "main").await?, package.await??);
        let (rest, names) = (Rest::new(&cluster), Vec::from_iter((1..=nodes).map(|number| format!("node-{number}"))));
        let add = async |name: &String| {
            let node = cluster.add_node(name).await?;
            try_join_all(images.iter().chain([&archive]).map(|image| node.load_image(image))).await?;
            rest.merge(&format!("nodes//{name}"), &json!({"metadata": {"labels": {POOL.0: POOL.1}}})).await?;
            anyhow::Ok(node)
        };
        let remote = RemoteControl::of(try_join_all(names.iter().map(add)).await?).await?;
        Ok(Self { cluster, rest, remote, nodes: names, binary: binary.to_owned(), home })
    }

    /// `stanchion` with these words, as an administrator.
    pub fn command(&self, words: &str) -> Command {
        let mut command = program::command(&self.binary, words, &self.home);
        command.env("KUBECONFIG", self.cluster.kubeconfig());
        command
    }

    /// Returns once both replicas and every agent run. `flags` go to the controller and to the agents.
    pub async fn install(&self, flags: &[String]) -> Result<()> {
        let reboot = format!("--reboot-command={}", self.remote.agents_reboot_command()?);
        let arguments = [&[reboot.clone(), "--period=1s".to_owned()], flags].concat();
        let job = json!({"args": arguments, "agentNodeSelector": {POOL.0: POOL.1}});
        fs::write(self.home.join("values.json"), json!({"jobs": {"maintenance": job}}).to_string())?;
        let mut print =
            self.command(&format!("manifests maintenance --image {IMAGE} --with namespaces -f values.json"));
        let manifests = program::run(&mut print).await?.succeeded()?;
        let agent = serde_saphyr::from_multiple::<Value>(&manifests)?
            .into_iter()
            .find(|it| it.get("kind") == Some(&json!("DaemonSet")));
        let given = agent.as_ref().and_then(|it| it.pointer("/spec/template/spec/containers/0/args")?.as_array());
        let mut methods =
            given.context("no agent")?.iter().filter_map(Value::as_str).filter(|it| it.starts_with("--reboot-"));
        ensure!(methods.next() == Some(&reboot) && methods.next().is_none(), "the agent might really reboot");
        self.cluster.apply(&manifests).await?;
        self.until_installed().await
    }

    pub async fn until_installed(&self) -> Result<()> {
        wait::until("the controller and the agents", || async {
            let pods = self.pods().list(&ListParams::default().labels("app.kubernetes.io/name=stanchion")).await?;
            let ready =
                pods.iter().filter(|pod| pod_is_ready(pod) && pod.metadata.deletion_timestamp.is_none()).count();
            ensure!(ready == self.nodes.len() + 2, "{}", json!(pods.iter().map(|pod| &pod.status).collect::<Vec<_>>()));
            let reboots = self.rest.list("nodereboots/").await?;
            let reported = reboots.iter().filter(|reboot| reboot.pointer("/status/bootID").is_some()).count();
            ensure!(reported == self.nodes.len(), "{reboots:?}");
            Ok(())
        })
        .await
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.cluster.client(), NAMESPACE)
    }

    /// What `maintenance status -o json` prints.
    pub async fn status(&self) -> Result<Value> {
        let ended = program::run(&mut self.command("maintenance status -o json")).await?;
        ended.succeeded().and_then(|_| ended.json())
    }

    /// Waits until the status of each maintained node passes.
    pub async fn until_each_node(&self, what: &str, passes: impl Fn(&Value) -> bool) -> Result<Value> {
        wait::until(what, || async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let status = self.status().await?;
            let nodes = status.get("nodes").and_then(Value::as_array).context("no nodes")?;
            let ours = nodes.iter().filter(|node| node.get("name").is_some_and(|name| name != GATEWAY));
            ensure!(ours.filter(|node| passes(node)).count() == self.nodes.len(), "{status:#}");
            Ok(status)
        })
        .await
    }

    pub async fn deploy_services(&self, replicas: usize) -> Result<Services> {
        let taints = vec![Taint { key: GATEWAY.into(), effect: "NoSchedule".into(), ..Taint::default() }];
        let gateway =
            Node::power_on(&self.cluster, NodeSpec { name: GATEWAY.into(), taints, ..NodeSpec::default() }).await?;
        for ((name, port), replicas) in SERVICES.into_iter().zip([replicas, 1]) {
            let manifests = include_str!("service.yaml").replace("$NAME", name).replace("$IMAGE", image::BUSYBOX);
            self.cluster
                .apply(&manifests.replace("$PORT", &port.to_string()).replace("$REPLICAS", &replicas.to_string()))
                .await?;
        }
        self.cluster.wait_for_node(GATEWAY).await?;
        let services = Services(gateway);
        for (name, port) in SERVICES {
            self.cluster.wait_for_deployment(name).await?;
            let address = services.address(port).to_string();
            wait::until(name, || async { program::contains(&program::get(&address, "/").await?, "200 OK") }).await?;
        }
        Ok(services)
    }
}

impl Services {
    fn address(&self, port: u16) -> SocketAddr {
        (self.0.address(), port).into()
    }

    pub fn start_loads(&self, at_most: Duration) -> Result<Vec<Load>> {
        SERVICES.iter().map(|(_, port)| Load::start(self.address(*port), "/", REQUESTS_A_SECOND, at_most)).collect()
    }
}
