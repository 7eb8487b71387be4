//! The network between the host and one member.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    Open,
    /// Everything from the client arrives this much later.
    Slow(Duration),
    /// Connections stay open, and nothing passes.
    Silent,
    /// Connections are closed.
    Cut,
}

pub struct Relay {
    pub address: SocketAddr,
    link_state: watch::Sender<LinkState>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, (link_state, current)) = (listener.local_addr()?, watch::channel(LinkState::Open));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(join(client, server, current.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, link_state, task })
    }

    pub fn set(&self, link_state: LinkState) {
        self.link_state.send_replace(link_state);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn join(mut client: TcpStream, server: SocketAddr, mut link_state: watch::Receiver<LinkState>) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (requests, replies) = (
        pass(from_client, to_server, link_state.clone(), true),
        pass(from_server, to_client, link_state.clone(), false),
    );
    tokio::select! {
        biased;
        _ = link_state.wait_for(|link_state| *link_state == LinkState::Cut) => Ok(()),
        ended = requests => ended,
        ended = replies => ended,
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut link_state: watch::Receiver<LinkState>,
    can_be_slow: bool,
) -> Result<()> {
    let mut buffer = Vec::with_capacity(32 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        let current = *link_state.wait_for(|link_state| *link_state != LinkState::Silent).await?;
        if let (LinkState::Slow(delay), true) = (current, can_be_slow) {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}
