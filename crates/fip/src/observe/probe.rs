//! Probes nodes and ports in rounds. Every replica probes nodes, so that a new leader starts with evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesOrdered;
use stanchion_control::task::Task;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior, timeout};

use crate::api::config::Probe;
use crate::picture::{KUBELET_PORT, PortProbe, ProbeOutcome, Streak};

/// How long a node that was down must pass before it takes an address from one that fails.
const RECOVERY: Duration = Duration::from_secs(30);
/// More than any health check answers.
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// Something to probe.
pub trait Target: Copy + Ord + Send + Sync + 'static {
    fn probe(self, settings: &Probe) -> impl Future<Output = (Self, ProbeOutcome)> + Send;
}

/// A node.
impl Target for SocketAddr {
    async fn probe(self, settings: &Probe) -> (Self, ProbeOutcome) {
        probe(self, settings).await
    }
}

impl Target for PortProbe {
    async fn probe(self, settings: &Probe) -> (Self, ProbeOutcome) {
        let attempt = async |target, hops| timeout(settings.timeout, connect(target, hops)).await.ok();
        let has_passed = match self {
            Self::Address(target) => return (self, probe(target, settings).await.1),
            Self::NodePort(target) => attempt(target, None).await.is_some_and(|it| it.is_ok()),
            // A pod's first hop is its node. A refusal also shows that the node has the address.
            Self::OwnNode(target) => attempt(target, Some(1))
                .await
                .is_some_and(|it| it.err().is_none_or(|error| error.kind() == io::ErrorKind::ConnectionRefused)),
        };
        (self, if has_passed { ProbeOutcome::Passed } else { ProbeOutcome::Failed })
    }
}

/// Probes until it is dropped.
pub struct Prober<T> {
    targets: watch::Sender<BTreeSet<T>>,
    results: watch::Receiver<BTreeMap<T, Streak>>,
    _task: Task,
}

impl<T: Target> Prober<T> {
    pub fn start(settings: Probe, changed: Arc<Notify>) -> Self {
        let ((targets, wanted), (report, results)) = (watch::channel(BTreeSet::new()), watch::channel(BTreeMap::new()));
        Self { targets, results, _task: Task::spawn(run(settings, wanted, report, changed)) }
    }

    pub fn set_targets(&self, targets: BTreeSet<T>) {
        self.targets.send_replace(targets);
    }

    pub fn results(&self) -> BTreeMap<T, Streak> {
        self.results.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<T, Streak>> {
        self.results.clone()
    }
}

async fn run<T: Target>(
    settings: Probe,
    targets: watch::Receiver<BTreeSet<T>>,
    report: watch::Sender<BTreeMap<T, Streak>>,
    changed: Arc<Notify>,
) {
    let mut ticks = tokio::time::interval(settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // A round does not wait for the one before, which a dead node draws out to the timeout.
    let (mut rounds, mut history) = (FuturesOrdered::new(), ProbeHistory::new(settings.failures));
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                let round: Vec<_> = targets.borrow().iter().map(|target| target.probe(&settings)).collect();
                rounds.push_back(join_all(round));
            }
            Some(round) = rounds.next() => {
                let is_idle = round.is_empty();
                report.send_replace(history.add(round, Instant::now()));
                if !is_idle {
                    changed.notify_one();
                }
            }
        }
    }
}

/// Counts each target's passes and failures in a row.
pub struct ProbeHistory<T> {
    /// How many failures in a row mean that a target is down.
    limit: u32,
    /// Each with when it was last down.
    targets: BTreeMap<T, (Streak, Option<Instant>)>,
}

impl<T: Copy + Ord> ProbeHistory<T> {
    pub fn new(limit: u32) -> Self {
        Self { limit, targets: BTreeMap::new() }
    }

    /// A target that is not in the round is forgotten.
    pub fn add(&mut self, round: impl IntoIterator<Item = (T, ProbeOutcome)>, now: Instant) -> BTreeMap<T, Streak> {
        let next = |(target, outcome): (T, ProbeOutcome)| {
            let (last, was_down) = self.targets.get(&target).copied().unwrap_or_default();
            let (passes, failures) = match outcome {
                ProbeOutcome::Passed => (last.passes.saturating_add(1), 0),
                ProbeOutcome::Refused => (0, 0),
                ProbeOutcome::Failed => (0, last.failures.saturating_add(1)),
            };
            let has_passed = last.has_passed || outcome == ProbeOutcome::Passed;
            let is_alive = has_passed && outcome != ProbeOutcome::Failed;
            let was_down = if last.has_passed && failures >= self.limit { Some(now) } else { was_down };
            let is_recovering = was_down.is_some_and(|at| now - at < RECOVERY);
            (target, (Streak { passes, failures, has_passed, is_alive, is_recovering }, was_down))
        };
        self.targets = round.into_iter().map(next).collect();
        self.targets.iter().map(|(&target, &(streak, _))| (target, streak)).collect()
    }
}

async fn probe(target: SocketAddr, settings: &Probe) -> (SocketAddr, ProbeOutcome) {
    let attempt = async {
        let stream = connect(target, None).await?;
        match &settings.path {
            Some(path) => get(stream, target, path).await,
            None => Ok(()),
        }
    };
    let outcome = timeout(settings.timeout, attempt).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    let Err(error) = outcome else { return (target, ProbeOutcome::Passed) };
    tracing::debug!("probe of {target}: {error}");
    // Any other port is that of the program which serves the address, and there a refusal is the failure to look for.
    let is_kubelet = settings.path.is_none() && settings.port.is_none_or(|port| port == KUBELET_PORT);
    let is_refused = matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset);
    (target, if is_kubelet && is_refused { ProbeOutcome::Refused } else { ProbeOutcome::Failed })
}

/// The node's kernel answers, however busy its programs are. The handshake's last packet is held back and a reset
/// sent instead, so the kubelet never sees a connection, and does not log a failed TLS handshake twice a second.
async fn connect(target: SocketAddr, hops: Option<u32>) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_zero_linger()?;
    match hops {
        Some(hops) if target.is_ipv4() => socket2::SockRef::from(&socket).set_ttl_v4(hops)?,
        Some(hops) => socket2::SockRef::from(&socket).set_unicast_hops_v6(hops)?,
        None => {}
    }
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_quickack(false)?;
    socket.connect(target).await
}

/// As for the kubelet's own probes, any status from 200 to 399 passes.
async fn get(mut stream: TcpStream, target: SocketAddr, path: &str) -> io::Result<()> {
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: stanchion\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut start = *b"HTTP/1.1 200";
    stream.read_exact(&mut start).await?;
    // Let the server finish, if it is about to: a reset in mid-reply is an error in its log.
    let (mut rest, mut nowhere) = (stream.take(MAX_REPLY_BYTES), tokio::io::sink());
    let _ = timeout(Duration::from_millis(50), tokio::io::copy(&mut rest, &mut nowhere)).await;
    match start {
        [b'H', b'T', b'T', b'P', .., b' ', b'2' | b'3', _, _] => Ok(()),
        _ => Err(io::Error::other(format!("it answers {}", start.escape_ascii()))),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn passes(reply: &'static str, path: Option<&str>) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = listener.local_addr().unwrap();
        let _server = Task::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let _ = stream.read(&mut [0; 512]).await;
            let _ = stream.write_all(reply.as_bytes()).await;
        });
        let (path, timeout) = (path.map(str::to_owned), Duration::from_mins(1));
        probe(target, &Probe { port: None, path, interval: timeout, timeout, failures: 3 }).await.1
            == ProbeOutcome::Passed
    }

    #[tokio::test]
    async fn a_refused_connection_is_a_failure_on_any_port_but_the_kubelets() {
        // Bound and not listening, so the port refuses.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (target, timeout) = (socket.local_addr().unwrap(), Duration::from_mins(1));
        for (port, expected) in [
            (None, ProbeOutcome::Refused),
            (Some(KUBELET_PORT), ProbeOutcome::Refused),
            (Some(80), ProbeOutcome::Failed),
        ] {
            let settings = Probe { port, path: None, interval: timeout, timeout, failures: 3 };
            assert_eq!(probe(target, &settings).await.1, expected, "{port:?}");
        }
    }

    #[tokio::test]
    async fn with_a_path_only_a_good_status_passes() {
        assert!(passes("", None).await);
        assert!(passes("HTTP/1.1 200 OK\r\n\r\n", Some("/healthz")).await);
        assert!(passes("HTTP/1.0 302 Found\r\n\r\n", Some("/healthz")).await);
        for reply in ["HTTP/1.1 503 Service Unavailable\r\n\r\n", "HTTP/1.1 404 \r\n\r\n", "SSH-2.0-OpenSSH_9\r\n", ""]
        {
            assert!(!passes(reply, Some("/healthz")).await, "{reply}");
        }
    }
}
