//! Rebooting nodes from a shell command, as `--replace-with` needs.
//!
//! The command only sends a request to this process, which ends the node's own processes and starts them again. No
//! `reboot` program runs, so nothing can reach the machine.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::Node;

type Nodes = Arc<BTreeMap<String, Mutex<Node>>>;

/// Keeps nodes running, and serves the commands that act on them.
pub struct RemoteControl {
    nodes: Nodes,
    address: SocketAddr,
    _server: JoinSet<std::io::Result<()>>,
}

impl RemoteControl {
    pub async fn of(nodes: impl IntoIterator<Item = Node>) -> Result<Self> {
        let nodes: Nodes = Arc::new(nodes.into_iter().map(|node| (node.name.clone(), Mutex::new(node))).collect());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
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

    pub async fn reboot(&self, node: &str) -> Result<()> {
        act(&self.nodes, "reboot", node).await
    }

    fn command(&self, action: &str) -> String {
        format!(r#"busybox wget -q -O - --post-data '' "http://{}/{action}/$STANCHION_NODE_NAME""#, self.address)
    }
}

async fn serve(State(nodes): State<Nodes>, Path((action, node)): Path<(String, String)>) -> StatusCode {
    // In a task of its own, a reboot goes on when the command is killed.
    let acted = tokio::spawn(async move { act(&nodes, &action, &node).await }).await;
    let Err(error) = acted.unwrap_or_else(|panic| Err(panic.into())) else { return StatusCode::OK };
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("lab: {error:#}\n").as_bytes());
    StatusCode::INTERNAL_SERVER_ERROR
}

async fn act(nodes: &Nodes, action: &str, name: &str) -> Result<()> {
    let mut node = nodes.get(name).with_context(|| format!("there is no node {name}"))?.lock().await;
    match action {
        "reboot" => node.power_cycle().await,
        "restart-kubelet" => node.restart_kubelet().await,
        _ => bail!("there is no action {action}"),
    }
}
