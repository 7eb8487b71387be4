//! A balancer's traffic: forwarded connections and health checks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::world::Route;
use super::{Cloud, HealthCheck};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Generous, so that a busy test machine does not make healthy targets flap.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn forward(cloud: Arc<Cloud>, balancer: String, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((client, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; closing connections will free some.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        // With no target, or a dead one, the client sees its connection closed. No other target is tried.
        if let Some(route) = cloud.world().route(&balancer) {
            connections.spawn(relay(cloud.clone(), client, route));
        }
    }
}

async fn relay(cloud: Arc<Cloud>, mut client: TcpStream, mut route: Route) -> io::Result<()> {
    let mut target = timeout(CONNECT_TIMEOUT, cloud.machines.connect(route.address)).await??;
    client.set_nodelay(true)?;
    target.set_nodelay(true)?;
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut target) => copied.map(drop),
        _ = route.presence.changed() => Ok(()),
    }
}

pub(super) async fn check_health(cloud: Arc<Cloud>, balancer: String) {
    let Ok(check) = cloud.world().balancer(&balancer).map(|balancer| balancer.spec.health_check.clone()) else {
        return;
    };
    let interval = cloud.world().delays.health_check;
    let (cloud, balancer, check) = (&cloud, &balancer, &check);
    loop {
        sleep(interval).await;
        let targets = cloud.world().checked_targets(balancer);
        join_all(targets.into_iter().map(|(id, address, running)| async move {
            let passed = timeout(CHECK_TIMEOUT, probe(cloud, check, address, running)).await;
            cloud.world().note_health(balancer, &id, matches!(passed, Ok(Ok(true))));
        }))
        .await;
    }
}

async fn probe(cloud: &Cloud, check: &HealthCheck, address: SocketAddr, running: bool) -> io::Result<bool> {
    match check {
        HealthCheck::Running => Ok(running),
        HealthCheck::Tcp => cloud.machines.connect(address).await.map(|_| true),
        HealthCheck::Http(path) => {
            let mut stream = cloud.machines.connect(address).await?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
            let mut status_line = [0; "HTTP/1.0 200".len()];
            stream.read_exact(&mut status_line).await?;
            Ok(status_line.ends_with(b" 200"))
        }
    }
}
