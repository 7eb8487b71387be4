//! One object in a store, which is streamed in either direction.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Attributes, GetOptions, ObjectStore, ObjectStoreExt, WriteMultipart};
use sha2::{Digest, Sha256};

use super::Pieces;
use crate::error::fail;
use crate::{Context, Error, Result};

/// S3's smallest. With two parts on their way and one filling, an upload keeps three in memory. It allows 48 GiB.
const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub(crate) struct Object {
    pub objects: Arc<dyn ObjectStore>,
    pub path: Path,
    /// Its name in messages.
    pub shown: String,
}

impl Object {
    /// It appears only if the pieces end without an error, and counts only if it reads back the same. Returns its length.
    pub async fn upload(&self, mut pieces: impl Pieces + Send, metadata: Attributes, timeout: Duration) -> Result<u64> {
        let (failed, deadline) = (format!("cannot write {}", self.shown), tokio::time::Instant::now() + timeout);
        let upload = self.objects.put_multipart_opts(&self.path, metadata.into()).await.context(&failed)?;
        let (mut upload, mut sent) = (WriteMultipart::new_with_chunk_size(upload, PART_BYTES), Sha256::new());
        let copy = async {
            while let Some(piece) = pieces.next_piece().await? {
                upload.wait_for_capacity(PARTS_AT_ONCE).await.context(&failed)?;
                upload.write(&piece);
                sent.update(&piece);
            }
            Ok(())
        };
        let too_slow = |_| Err(Error::new(format_args!("{failed} within {}s: raise the timeout", timeout.as_secs())));
        if let Err(error) = tokio::time::timeout_at(deadline, copy).await.unwrap_or_else(too_slow) {
            // Parts that are left behind are paid for.
            let _ = upload.abort().await;
            return Err(error);
        }
        upload.finish().await.context(&failed)?;

        // One that cannot be read is left: it may be good, and the only one.
        let failed = format!("cannot verify {}", self.shown);
        let (mut stored, mut read, mut bytes) = (self.download().await.context(&failed)?, Sha256::new(), 0);
        while let Some(piece) = stored.next_piece().await.context(&failed)? {
            read.update(&piece);
            bytes += piece.len() as u64;
        }
        if read.finalize() != sent.finalize() {
            let _ = self.delete().await;
            fail!("{failed}: as it was read back, it does not match its checksum");
        }
        Ok(bytes)
    }

    /// In ranges, so that each has its own deadline and retries.
    pub async fn download(&self) -> Result<impl Pieces + Send + use<>> {
        let meta = match self.objects.head(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => fail!("{} does not exist", self.shown),
            other => other.context(format_args!("cannot read {}", self.shown))?,
        };
        Ok(Download { object: self.clone(), bytes: meta.size, done: 0 })
    }

    /// In one request.
    pub async fn read(&self, take: impl FnMut(&[u8])) -> Result<()> {
        self.get(GetOptions::new(), take).await
    }

    pub async fn delete(&self) -> Result<()> {
        match self.objects.delete(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.context(format_args!("cannot delete {}", self.shown)),
        }
    }

    async fn get(&self, options: GetOptions, mut take: impl FnMut(&[u8])) -> Result<()> {
        let read = async {
            let mut chunks = self.objects.get_opts(&self.path, options).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                take(&chunk);
            }
            Ok::<_, object_store::Error>(())
        };
        read.await.context(format_args!("cannot read {}", self.shown))
    }
}

struct Download {
    object: Object,
    bytes: u64,
    done: u64,
}

impl Pieces for Download {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let range = self.done..self.bytes.min(self.done + PART_BYTES as u64);
        if range.is_empty() {
            return Ok(None);
        }
        self.done = range.end;
        let mut piece = Vec::new();
        // A server may send more than the range.
        let take = |chunk: &[u8]| piece.extend_from_slice(chunk.get(..PART_BYTES - piece.len()).unwrap_or(chunk));
        self.object.get(GetOptions::new().with_range(Some(range)), take).await?;
        Ok(Some(piece))
    }
}
