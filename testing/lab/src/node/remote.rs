//! Rebooting nodes from a shell command, as `--replace-with` and the maintenance agent need.
//!
//! The command only sends a request to this process, which ends the node's own processes and starts them again. No
//! `reboot` program runs, so nothing can reach the machine.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use k8s_openapi::api::core::v1::Pod;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::JoinSet;

use super::Node;
use crate::{Lab, tools};

struct Nodes {
    by_name: BTreeMap<String, Mutex<Node>>,
    reboots: watch::Sender<Vec<String>>,
}

/// Keeps nodes running, and serves the commands that act on them.
pub struct RemoteControl {
    nodes: Arc<Nodes>,
    address: SocketAddr,
    _server: JoinSet<std::io::Result<()>>,
}

impl RemoteControl {
    pub async fn of(nodes: impl IntoIterator<Item = Node>) -> Result<Self> {
        let by_name = nodes.into_iter().map(|node| (node.name.clone(), Mutex::new(node))).collect();
        let nodes = Arc::new(Nodes { by_name, reboots: watch::Sender::default() });
        let listener = TcpListener::bind((Lab::ADDRESS, 0)).await?;
        let (address, mut server) = (listener.local_addr()?, JoinSet::new());
        let router = Router::new().route("/{action}/{node}", post(serve)).with_state(nodes.clone());
        server.spawn(axum::serve(listener, router).into_future());
        Ok(Self { nodes, address, _server: server })
    }

    /// Shell text that power-cycles the node `$STANCHION_NODE_NAME`, and ends as it starts to boot. It needs the lab's
    /// `PATH`.
    pub fn reboot_command(&self) -> String {
        self.command("reboot")
    }

    /// The same for [`Node::restart_kubelet`].
    pub fn restart_kubelet_command(&self) -> String {
        self.command("restart-kubelet")
    }

    /// An agent's `--reboot-command`, which runs in its node's files.
    pub fn agents_reboot_command(&self) -> Result<String> {
        let busybox = tools::on_path("busybox").context("busybox is not among the lab's programs")?;
        let request = self.reboot_command().replace("STANCHION_NODE_NAME", "KURED_NODE_ID").replace("''", "\"\"");
        Ok(format!("sh -c '{}'", request.replacen("busybox", &busybox.to_string_lossy(), 1)))
    }

    /// The nodes in the order in which their reboots were asked for.
    pub fn reboots(&self) -> watch::Receiver<Vec<String>> {
        self.nodes.reboots.subscribe()
    }

    /// Creates the node's `/var/run/reboot-required`, which lasts until its reboot.
    pub async fn create_sentinel(&self, node: &str) -> Result<()> {
        Ok(std::fs::write(self.nodes.named(node).await?.folder.join("run/reboot-required"), "")?)
    }

    pub async fn kill_container(&self, node: &str, pod: &Pod) -> Result<()> {
        self.nodes.named(node).await?.kill_container(pod)
    }

    /// Runs a script on the node, and returns what it printed.
    pub async fn shell(&self, node: &str, script: &str) -> Result<String> {
        crate::hetzner::shell(&*self.nodes.named(node).await?, script).await
    }

    pub async fn reboot(&self, node: &str) -> Result<()> {
        act(&self.nodes, "reboot", node).await
    }

    fn command(&self, action: &str) -> String {
        format!(r#"busybox wget -q -O - --post-data '' "http://{}/{action}/$STANCHION_NODE_NAME""#, self.address)
    }
}

impl Nodes {
    async fn named(&self, name: &str) -> Result<MutexGuard<'_, Node>> {
        Ok(self.by_name.get(name).with_context(|| format!("there is no node {name}"))?.lock().await)
    }
}

async fn serve(State(nodes): State<Arc<Nodes>>, Path((action, node)): Path<(String, String)>) -> StatusCode {
    // In a task of its own, a reboot goes on when the command is killed.
    let acted = tokio::spawn(async move { act(&nodes, &action, &node).await }).await;
    let Err(error) = acted.unwrap_or_else(|panic| Err(panic.into())) else { return StatusCode::OK };
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("lab: {error:#}\n").as_bytes());
    StatusCode::INTERNAL_SERVER_ERROR
}

async fn act(nodes: &Nodes, action: &str, name: &str) -> Result<()> {
    let mut node = nodes.named(name).await?;
    match action {
        "reboot" => {
            nodes.reboots.send_modify(|reboots| reboots.push(name.to_owned()));
            node.power_cycle().await
        }
        "restart-kubelet" => node.restart_kubelet().await,
        _ => bail!("there is no action {action}"),
    }
}
