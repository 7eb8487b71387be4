//! Both ends of the upload with which `stanchion etcd restore` sends a local file to a seed.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::STALL_TIMEOUT;
use crate::api::Upload;
use crate::error::fail;
use crate::snapshot::{self, Pieces};
use crate::{Context, Result, hex};

/// On loopback, so that only a port-forward reaches it.
pub const UPLOAD_PORT: u16 = 2382;
/// What the seed says when it can take an upload, and again when it has a good one.
const UPLOAD_SIGNAL: u8 = b'!';
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) async fn receive(expected: &Upload, to: &Path) -> Result<u64> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, UPLOAD_PORT)).await.context("cannot listen for the upload")?;
    let accepted = tokio::time::timeout(UPLOAD_TIMEOUT, listener.accept()).await.ok();
    let (mut socket, _) = accepted
        .context("no file was sent: run `stanchion etcd restore` again")?
        .context("cannot accept the upload")?;
    socket.write_u8(UPLOAD_SIGNAL).await.context("the upload was interrupted")?;
    let bytes =
        snapshot::save(Incoming { socket: &mut socket, expected, received: 0, hasher: Sha256::new() }, to).await?;
    // The sender may have gone, and the data is good all the same.
    let _ = socket.write_u8(UPLOAD_SIGNAL).await;
    Ok(bytes)
}

struct Incoming<'a> {
    socket: &'a mut TcpStream,
    expected: &'a Upload,
    received: u64,
    hasher: Sha256,
}

impl Pieces for Incoming<'_> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        if self.received >= self.expected.bytes {
            if hex(&self.hasher.clone().finalize()) != self.expected.sha256 {
                fail!("the upload is not the file that the EtcdRestore names");
            }
            return Ok(None);
        }
        let mut piece = Vec::with_capacity(1 << 16);
        let read = tokio::time::timeout(STALL_TIMEOUT, self.socket.read_buf(&mut piece)).await;
        if !matches!(read, Ok(Ok(1..))) {
            fail!("the upload was interrupted after {} bytes", self.received);
        }
        self.received += piece.len() as u64;
        self.hasher.update(&piece);
        Ok(Some(piece))
    }
}

/// Checks a local snapshot, and returns what an EtcdRestore says to expect it.
pub async fn describe_upload(path: &Path) -> Result<Upload> {
    let file = fs::File::open(path).context(format_args!("cannot open {}", path.display()))?;
    let (mut pieces, mut hasher) = (snapshot::Verified::new(file), Sha256::new());
    while let Some(piece) = pieces.next_piece().await.context(path.display())? {
        hasher.update(&piece);
    }
    Ok(Upload { bytes: pieces.bytes, sha256: hex(&hasher.finalize()), revision: None })
}

/// The other end of [`receive`]. `Ok(false)` means that the seed is not listening yet.
pub async fn send_upload(path: &Path, mut socket: TcpStream) -> Result<bool> {
    let signalled = async |socket: &mut TcpStream| {
        matches!(tokio::time::timeout(STALL_TIMEOUT, socket.read_u8()).await, Ok(Ok(UPLOAD_SIGNAL)))
    };
    if !signalled(&mut socket).await {
        return Ok(false);
    }
    let mut file = fs::File::open(path).context(format_args!("cannot open {}", path.display()))?;
    while let Some(piece) = file.next_piece().await? {
        tokio::time::timeout(STALL_TIMEOUT, socket.write_all(&piece))
            .await
            .context("the upload stalled")?
            .context("the upload was interrupted")?;
    }
    Ok(signalled(&mut socket).await)
}
