//! Snapshots in S3, GCS or Azure.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, WriteMultipart};

use super::{Pieces, Provenance, Verified, clouds};
use crate::api::Location;
use crate::error::fail;
use crate::tls::SecretData;
use crate::{Context, Error, Result};

/// With two parts on their way and one filling, this is what an upload keeps in memory. It allows 80 GiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;

pub struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) location: Location,
}

impl Store {
    /// `secret` is the content of the location's Secret, if it has one.
    pub async fn open(location: &Location, secret: Option<&SecretData>) -> Result<Self> {
        let objects = clouds::open(location, secret).await.context(format_args!("cannot open {location}"))?;
        Ok(Self { objects, location: location.clone() })
    }

    /// The object appears only if the snapshot is whole, and counts only if it reads back whole. Returns its length.
    pub async fn upload(
        &self,
        pieces: impl Pieces + Send,
        to: &Location,
        provenance: &Provenance,
        timeout: Duration,
    ) -> Result<u64> {
        let (path, failed) = (path_of(to)?, format!("cannot write {to}"));
        let deadline = tokio::time::Instant::now() + timeout;
        let upload = self.objects.put_multipart_opts(&path, provenance.to_metadata().into()).await.context(&failed)?;
        let (mut upload, mut pieces) = (WriteMultipart::new_with_chunk_size(upload, PART_BYTES), Verified::new(pieces));
        let copy = async {
            while let Some(piece) = pieces.next_piece().await? {
                upload.wait_for_capacity(PARTS_AT_ONCE).await.context(&failed)?;
                upload.write(&piece);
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
        let failed = format!("cannot verify {to}");
        let mut stored = Verified::new(self.download(to).await.context(&failed)?);
        let read_back = stored.read_to_end().await;
        // One that could not be read may be good, and the only one.
        if read_back.is_err() && stored.is_at_end {
            let _ = self.objects.delete(&path).await;
        }
        read_back.context(failed)
    }

    /// `None` if there is no such object.
    pub async fn provenance(&self, of: &Location) -> Result<Option<Provenance>> {
        let path = path_of(of)?;
        let mut found = self.objects.get_opts(&path, GetOptions::new().with_head(true)).await;
        if found.as_ref().is_err_and(|error| !matches!(error, object_store::Error::NotFound { .. })) {
            // The reply to a HEAD has no body, and so does not say why it was refused.
            found = self.objects.get(&path).await;
        }
        match found {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(Provenance::from_metadata(&found.context(format_args!("cannot read {of}"))?.attributes))),
        }
    }

    /// In ranges, so that each has its own deadline and retries.
    pub async fn download(&self, from: &Location) -> Result<impl Pieces + use<>> {
        let meta = match self.objects.head(&path_of(from)?).await {
            Err(object_store::Error::NotFound { .. }) => fail!("{from} does not exist"),
            other => other.context(format_args!("cannot read {from}"))?,
        };
        Ok(Download { objects: Arc::clone(&self.objects), meta, done: 0 })
    }
}

pub(super) fn path_of(location: &Location) -> Result<Path> {
    Path::parse(&location.key).context(format_args!("{location} is not a valid key"))
}

struct Download {
    objects: Arc<dyn ObjectStore>,
    meta: ObjectMeta,
    done: u64,
}

impl Pieces for Download {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let range = self.done..self.meta.size.min(self.done + PART_BYTES as u64);
        if range.is_empty() {
            return Ok(None);
        }
        self.done = range.end;
        let read = async {
            let reply = self.objects.get_opts(&self.meta.location, GetOptions::new().with_range(Some(range))).await?;
            let append = async |mut piece: Vec<u8>, bytes| {
                piece.extend_from_slice(AsRef::<[u8]>::as_ref(&bytes));
                Ok(piece)
            };
            reply.into_stream().try_fold(Vec::new(), append).await
        };
        read.await.map(Some).context(format_args!("cannot read {}", self.meta.location))
    }
}
