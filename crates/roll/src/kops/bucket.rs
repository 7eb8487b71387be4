//! A state store on S3. A version is an ETag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::client::HttpError;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, UpdateVersion};
use stanchion_aws::StateBucket;
use stanchion_control::error_chain;

use super::error::BackendError;
use super::file::{File, Listing, Version, too_large};

#[derive(Clone)]
pub(super) struct Bucket {
    bucket: Arc<StateBucket>,
    prefix: String,
    /// Ceph and DigitalOcean Spaces match an ETag only without the quotes in which they send it.
    wants_bare_e_tags: Arc<AtomicBool>,
}

impl Bucket {
    pub(super) async fn open(aws: &stanchion_aws::Settings, bucket: &str, prefix: &str) -> Result<Self, BackendError> {
        match StateBucket::open(aws, bucket).await {
            Ok(bucket) => {
                Ok(Self { bucket: Arc::new(bucket), prefix: prefix.to_owned(), wants_bare_e_tags: Arc::default() })
            }
            Err(error) if error.is_transient() => Err(BackendError::Transient(error.to_string())),
            Err(error) => Err(BackendError::Permanent(error.to_string())),
        }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<File>, BackendError> {
        let object = match self.bucket.objects().get(&self.key(path)?).await {
            Err(error) if is_absent(&error) => return Ok(None),
            object => object?,
        };
        if object.meta.size > stanchion_input::MAX_BYTES as u64 {
            return Err(too_large());
        }
        let version = version(object.meta.e_tag.clone())?;
        Ok(Some(File { bytes: object.bytes().await?.into(), version }))
    }

    pub(super) async fn list(&self, path: &str) -> Result<Listing, BackendError> {
        let folder = self.key(path)?;
        let listed = self.bucket.objects().list_with_delimiter(Some(&folder)).await?;
        // The S3 console marks a folder with an empty object of the folder's own name.
        let name = |key: &Path| key.filename().filter(|_| *key != folder).map(str::to_owned);
        Ok(Listing {
            files: listed.objects.iter().filter_map(|object| name(&object.location)).collect(),
            folders: listed.common_prefixes.iter().filter_map(name).collect(),
        })
    }

    pub(super) async fn write(
        &self,
        path: &str,
        bytes: Vec<u8>,
        over: Option<&Version>,
    ) -> Result<Version, BackendError> {
        let Some(over) = over else { return self.put(path, &bytes, PutMode::Create).await };
        let if_match = |is_bare: bool| {
            let e_tag = if is_bare { over.0.trim_matches('"') } else { &over.0 };
            PutMode::Update(UpdateVersion { e_tag: Some(e_tag.to_owned()), version: None })
        };
        let is_bare = self.wants_bare_e_tags.load(Ordering::Relaxed);
        match self.put(path, &bytes, if_match(is_bare)).await {
            Err(BackendError::Conflict) if !is_bare && self.read(path).await?.is_some_and(|it| it.version == *over) => {
                let written = self.put(path, &bytes, if_match(true)).await;
                written.inspect(|_| self.wants_bare_e_tags.store(true, Ordering::Relaxed))
            }
            written => written,
        }
    }

    pub(super) async fn put(&self, path: &str, bytes: &[u8], mode: PutMode) -> Result<Version, BackendError> {
        version(self.bucket.put(&self.key(path)?, bytes, mode).await?.e_tag)
    }

    pub(super) fn has_custom_endpoint(&self) -> bool {
        self.bucket.has_custom_endpoint()
    }

    pub(super) async fn delete(&self, path: &str, expected: &Version) -> Result<(), BackendError> {
        match self.read(path).await? {
            Some(file) if file.version != *expected => Err(BackendError::Conflict),
            Some(_) => match self.bucket.objects().delete(&self.key(path)?).await {
                Err(error) if !is_absent(&error) => Err(error.into()),
                _ => Ok(()),
            },
            None => Ok(()),
        }
    }

    fn key(&self, path: &str) -> Result<Path, BackendError> {
        Path::parse(format!("{}/{path}", self.prefix)).map_err(|error| BackendError::Permanent(error.to_string()))
    }
}

fn version(e_tag: Option<String>) -> Result<Version, BackendError> {
    e_tag
        .map(Version)
        .ok_or_else(|| BackendError::Permanent("the server sent no ETag, which safe writes need".to_owned()))
}

/// A missing bucket is a 404 too.
fn is_absent(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. }) && !error_chain(error).contains("NoSuchBucket")
}

impl From<Error> for BackendError {
    fn from(error: Error) -> Self {
        let text = error_chain(&error);
        if text.contains("NoSuchBucket") {
            return Self::Permanent("the bucket does not exist".to_owned());
        }
        if matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. }) {
            return Self::Conflict;
        }
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
        let transient = causes.into_iter().any(|cause| {
            cause.is::<HttpError>() || cause.downcast_ref().is_some_and(stanchion_aws::Error::is_transient)
        });
        // object_store keeps the status of a reply private, except in its message.
        let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
        // The rest of an error's body can repeat the request's session token.
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let cause = match (element("Code"), element("Message")) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            (Some(code), None) => code.to_owned(),
            (None, _) => text.clone(),
        };
        if transient || matches!(status, Some(408 | 429 | 500 | 502..)) || element("Code") == Some("RequestTimeout") {
            Self::Transient(cause)
        } else {
            Self::Permanent(cause)
        }
    }
}
