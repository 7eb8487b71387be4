//! Reaches a pod's port from outside the cluster's network, through the API server's port-forward.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::Portforwarder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the kubelet gets to say why it closed a stream.
const EXPLANATION_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodPort {
    pub namespace: String,
    pub pod: String,
    pub port: u16,
}

/// A loopback listener whose connections end at a pod. Dropping it closes the listener and every connection.
///
/// As with `kubectl port-forward`, other users of this machine can connect too, so the port should ask for credentials.
pub struct Tunnel {
    address: SocketAddr,
    failure: watch::Receiver<Option<String>>,
    listener: JoinHandle<()>,
}

impl Tunnel {
    /// Only listens: each connection opens a port-forward of its own, so a broken one affects no other.
    pub async fn open(client: kube::Client, target: &PodPort) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (report, failure) = watch::channel(None);
        let pods = Api::namespaced(client, &target.namespace);
        Ok(Self { address, failure, listener: tokio::spawn(serve(listener, pods, target.clone(), report)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Why the latest connection could not be forwarded. Its client sees only a closed socket.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn serve(listener: TcpListener, pods: Api<Pod>, target: PodPort, report: watch::Sender<Option<String>>) {
    let mut connections = JoinSet::new();
    loop {
        let mut socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                report.send_replace(Some(format!("cannot accept a local connection: {error}")));
                return;
            }
        };
        while connections.try_join_next().is_some() {}
        report.send_replace(None);
        let (pods, target, report) = (pods.clone(), target.clone(), report.clone());
        connections.spawn(async move {
            // The socket closes only afterwards, so its client finds the failure already reported.
            if let Err(why) = forward(&mut socket, &pods, &target).await {
                let PodPort { namespace, pod, port } = target;
                report.send_replace(Some(format!("cannot forward to port {port} of pod {namespace}/{pod}: {why}")));
            }
        });
    }
}

#[derive(Debug, thiserror::Error)]
enum ForwardError {
    #[error("no answer within {OPEN_TIMEOUT:?}")]
    TimedOut,
    #[error("{}", crate::error_chain(.0.as_ref()))]
    Request(Box<kube::Error>),
    #[error("the API server opened no stream")]
    NoStream,
    #[error(transparent)]
    Socket(#[from] io::Error),
    /// In the kubelet's words.
    #[error("{0}")]
    Closed(String),
}

async fn forward(socket: &mut TcpStream, pods: &Api<Pod>, target: &PodPort) -> Result<(), ForwardError> {
    let opened = timeout(OPEN_TIMEOUT, pods.portforward(&target.pod, &[target.port])).await;
    let opened = opened.map_err(|_| ForwardError::TimedOut)?;
    let mut forward = Forward(opened.map_err(|error| ForwardError::Request(error.into()))?);
    let (Some(stream), Some(explanation)) = (forward.0.take_stream(target.port), forward.0.take_error(target.port))
    else {
        return Err(ForwardError::NoStream);
    };

    socket.set_nodelay(true)?;
    let (mut from_client, mut to_client) = socket.split();
    let (mut from_pod, mut to_pod) = tokio::io::split(stream);
    // Port-forward cannot close one direction alone, so the end of either ends both.
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_pod) => {}
        _ = tokio::io::copy(&mut from_pod, &mut to_client) => {}
    }
    match timeout(EXPLANATION_TIMEOUT, explanation).await {
        Ok(Some(why)) => Err(ForwardError::Closed(why)),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// kube leaves a dropped forwarder's task and WebSocket running.
struct Forward(Portforwarder);

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}
