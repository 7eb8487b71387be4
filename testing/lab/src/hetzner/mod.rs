//! A stand-in for Hetzner Cloud's floating and alias IPs, as awkward as the real API. See `docs/stand-in-hetzner.md`.
//!
//! ```text
//! HTTP ──> server (token, quota, faults) ──> api ──> project ──> an action ends ──> the lab's route to the address
//! ```

mod api;
mod machines;
mod project;
mod replies;
mod server;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use machines::{boot_web_node, reset_by_moves, shell};
use project::Project;
pub use project::{FloatingIp, Server};

pub const TOKEN: &str = "StandInReadAndWriteToken0000000000000000000000000000000000000000";
pub const READ_ONLY_TOKEN: &str = "StandInReadOnlyToken00000000000000000000000000000000000000000000";
/// Requests an hour, for the whole project.
pub const QUOTA: u32 = 3600;

/// The ID of the project's one private network, 10.0.0.0/8.
pub const NETWORK: i64 = 1;

/// The defaults are published in `docs/stand-in-hetzner.md`.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub listen_on: Ipv4Addr,
    /// From a request's arrival to its handling.
    pub latency: Duration,
    /// How long an assignment runs, with its address and its server locked. The route changes at the end.
    pub action: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { listen_on: Ipv4Addr::LOCALHOST, latency: Duration::from_millis(50), action: Duration::from_millis(500) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The request is refused with this HTTP status and error code.
    Refuse(u16, &'static str),
    /// It takes effect, and the reply is a gateway's error page.
    LoseReply,
    /// The assignment is accepted, and its action ends in `error`.
    FailAction,
    /// The reply is altered.
    Rewrite(fn(&mut Value)),
}

/// A request as it arrived, refused or not.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Timestamp,
    pub from: IpAddr,
    /// Such as `GET /servers` or `POST /floating_ips/7/actions/assign`.
    pub line: String,
    pub status: u16,
}

impl Call {
    pub fn is_assignment(&self) -> bool {
        self.line.ends_with("/assign")
    }
}

/// An assignment that took effect.
#[derive(Clone, Debug)]
pub struct Move {
    pub floating_ip: i64,
    pub server: i64,
    /// When its request arrived.
    pub asked_at: Timestamp,
    /// The route changed between these two times.
    pub rerouted: (Timestamp, Timestamp),
}

/// Clones are handles to one project, whose API stops when the last is dropped.
#[derive(Clone)]
pub struct FakeHetzner {
    project: Shared,
    address: SocketAddr,
    _server: Arc<JoinSet<()>>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Project>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Project> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FakeHetzner {
    pub async fn start(options: Options) -> Result<Self> {
        let listener = TcpListener::bind((options.listen_on, 0)).await?;
        let (address, project) = (listener.local_addr()?, Shared(Arc::new(Mutex::new(Project::new(options)))));
        let mut server = JoinSet::new();
        server.spawn(server::serve(project.clone(), listener));
        Ok(Self { project, address, _server: Arc::new(server) })
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Returns its ID.
    pub fn add_server(&self, server: Server) -> i64 {
        let mut project = self.project.lock();
        let id = project.next_id();
        project.servers.insert(id, server);
        id
    }

    /// Returns its ID.
    pub async fn add_floating_ip(&self, address: FloatingIp, server: Option<i64>) -> Result<i64> {
        let id = self.project.lock().next_id();
        self.project.lock().floating_ips.insert(id, (address, None));
        if let Some(server) = server {
            project::reroute(&self.project, id, server).await?;
        }
        Ok(id)
    }

    pub fn holder(&self, floating_ip: i64) -> Option<i64> {
        self.project.lock().floating_ips.get(&floating_ip)?.1
    }

    pub fn aliases(&self, server: i64) -> Vec<Ipv4Addr> {
        self.project.lock().servers.get(&server).map(|server| server.alias_ips.clone()).unwrap_or_default()
    }

    /// Applies `fault` to the next `times` requests whose [line](Call::line) contains `part`.
    pub fn inject(&self, part: &'static str, times: usize, fault: Fault) {
        self.project.lock().faults.extend(std::iter::repeat_n((part, fault), times));
    }

    /// Uses the quota up, as another program in the project can. It refills by one request a second.
    pub fn exhaust_quota(&self) {
        self.project.lock().quota.exhaust();
    }

    pub fn calls(&self) -> Vec<Call> {
        self.project.lock().calls.clone()
    }

    pub fn moves(&self) -> Vec<Move> {
        self.project.lock().moves.clone()
    }
}
