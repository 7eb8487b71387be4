//! The network between the host and one member.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passage {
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
    passage: watch::Sender<Passage>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, (passage, current)) = (listener.local_addr()?, watch::channel(Passage::Open));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(join(client, server, current.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, passage, task })
    }

    pub fn set(&self, passage: Passage) {
        self.passage.send_replace(passage);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn join(mut client: TcpStream, server: SocketAddr, mut passage: watch::Receiver<Passage>) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (requests, replies) =
        (pass(from_client, to_server, passage.clone(), true), pass(from_server, to_client, passage.clone(), false));
    tokio::select! {
        biased;
        _ = passage.wait_for(|passage| *passage == Passage::Cut) => Ok(()),
        ended = requests => ended,
        ended = replies => ended,
    }
}

async fn pass(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut passage: watch::Receiver<Passage>,
    can_be_slow: bool,
) -> Result<()> {
    let mut buffer = Vec::with_capacity(32 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        let current = *passage.wait_for(|passage| *passage != Passage::Silent).await?;
        if let (Passage::Slow(delay), true) = (current, can_be_slow) {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}
