//! Snapshots in S3, GCS or Azure.

use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};

use super::{Object, Pieces, Provenance, Recipients, Verified, clouds};
use crate::api::Location;
use crate::tls::SecretData;
use crate::{Context, Result};

pub struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) location: Location,
}

impl Store {
    /// `secret` is the content of the location's Secret, if it has one.
    pub async fn open(location: &Location, secret: Option<&SecretData>) -> Result<Self> {
        if secret.is_none() {
            Location { secret: None, ..location.clone() }
                .check_endpoint()
                .context(format_args!("cannot open {location}"))?;
        }
        Self::open_for_user(location, secret).await
    }

    /// For a command, whose user may send its own credentials to any endpoint.
    pub async fn open_for_user(location: &Location, secret: Option<&SecretData>) -> Result<Self> {
        let objects = clouds::open(location, secret).await.context(format_args!("cannot open {location}"))?;
        Ok(Self { objects, location: location.clone() })
    }

    /// The object appears only if the snapshot is whole, and counts only if it reads back whole. Returns its length.
    pub async fn upload(
        &self,
        pieces: impl Pieces + Send,
        to: &Location,
        provenance: &Provenance,
        recipients: &Recipients,
        timeout: Duration,
    ) -> Result<u64> {
        let pieces = recipients.encrypt_pieces(Verified::new(pieces))?;
        self.object(to)?.upload(pieces, provenance.to_metadata(), timeout).await
    }

    /// `None` if there is no such object.
    pub async fn provenance(&self, of: &Location) -> Result<Option<Provenance>> {
        let path = self.object(of)?.path;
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

    /// As it is stored, and so perhaps encrypted.
    pub async fn download(&self, from: &Location) -> Result<impl Pieces + Send + use<>> {
        self.object(from)?.download().await
    }

    pub(super) fn object(&self, at: &Location) -> Result<Object> {
        let path = Path::parse(&at.key).context(format_args!("{at} is not a valid key"))?;
        Ok(Object { objects: Arc::clone(&self.objects), path, shown: at.to_string() })
    }

    /// Its own location, taken as a folder.
    pub(crate) fn folder(&self) -> Result<Object> {
        self.object(&self.location)
    }
}
