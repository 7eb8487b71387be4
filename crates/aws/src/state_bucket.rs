//! Writes to a bucket as kops writes to its state store, so that a policy made for kops lets them through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use object_store::path::Path;
use object_store::{ObjectStore, PutMode, PutResult};
use tokio::sync::OnceCell;

use crate::s3::Bucket;
use crate::{Error, Result, Service, Settings};

pub struct StateBucket {
    bucket: Bucket,
    objects: Arc<dyn ObjectStore>,
    acl: Option<HeaderValue>,
    encryption: OnceCell<Encryption>,
}

enum Encryption {
    /// The bucket's default is left to apply, since it may be a KMS key.
    ByDefault,
    /// Whether to ask for AES256. It changes if the server refuses a write and takes it the other way: a policy may
    /// demand the header, and a server without a key refuses it.
    Asked(AtomicBool),
}

impl StateBucket {
    pub async fn open(settings: &Settings, name: &str) -> Result<Self> {
        let acl = settings.state_acl.as_deref().map(HeaderValue::from_str).transpose().map_err(|cause| {
            Error::in_settings(Service::S3, "KOPS_STATE_S3_ACL must be an ACL's name").caused_by(cause)
        })?;
        let bucket = Bucket::find(settings, name).await?;
        let objects = bucket.store(HeaderMap::new()).map_err(|cause| bucket.unusable(cause))?;
        Ok(Self { objects: Arc::new(objects), bucket, acl, encryption: OnceCell::new() })
    }

    /// For reading, listing and deleting.
    pub fn objects(&self) -> &dyn ObjectStore {
        &*self.objects
    }

    /// Whether it is at an endpoint of the user's, and so perhaps on a server that lacks some of S3.
    pub fn has_custom_endpoint(&self) -> bool {
        self.bucket.has_custom_endpoint
    }

    pub async fn put(&self, path: &Path, bytes: &[u8], mode: PutMode) -> object_store::Result<PutResult> {
        let Encryption::Asked(asks) = self.encryption.get_or_init(|| self.find_encryption()).await else {
            return self.put_once(path, bytes, mode, false).await;
        };
        let asked = asks.load(Ordering::Relaxed);
        let refusal = match self.put_once(path, bytes, mode.clone(), asked).await {
            Err(error) if is_refusal(&error) => error,
            outcome => return outcome,
        };
        match self.put_once(path, bytes, mode, !asked).await {
            Err(error) if is_refusal(&error) => Err(refusal),
            outcome => outcome.inspect(|_| asks.store(!asked, Ordering::Relaxed)),
        }
    }

    async fn put_once(
        &self,
        path: &Path,
        bytes: &[u8],
        mode: PutMode,
        encrypts: bool,
    ) -> object_store::Result<PutResult> {
        // Object Lock needs a checksum, and this is the one that every S3 server knows.
        let checksum = HeaderValue::from_str(&BASE64_STANDARD.encode(Md5::digest(bytes))).ok();
        let headers = [
            ("content-md5", checksum),
            ("x-amz-acl", self.acl.clone()),
            ("x-amz-server-side-encryption", encrypts.then_some(HeaderValue::from_static("AES256"))),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name.parse().ok()?, value?))).collect();
        self.bucket.store(headers)?.put_opts(path, bytes.to_vec().into(), mode.into()).await
    }

    /// If we may not ask, the bucket may have a KMS key, which AES256 would displace.
    async fn find_encryption(&self) -> Encryption {
        match self.bucket.configuration_status("encryption").await {
            Some(200) => Encryption::ByDefault,
            status => Encryption::Asked((status == Some(404)).into()),
        }
    }
}

/// Whether the server turned a write away for what it asked. object_store has the status only in its message.
fn is_refusal(error: &object_store::Error) -> bool {
    let text = error.to_string();
    ["400", "403", "501"].iter().any(|status| text.contains(&format!("status code: {status}")))
}
