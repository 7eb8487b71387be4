//! A state store on S3. A version is an ETag.

use std::sync::Arc;

use object_store::client::HttpError;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use stanchion_control::error_chain;

use super::error::BackendError;
use super::file::{File, Listing, Version, too_large};

#[derive(Clone)]
pub(super) struct Bucket {
    objects: Arc<dyn ObjectStore>,
    prefix: String,
}

impl Bucket {
    pub(super) async fn open(aws: &stanchion_aws::Settings, bucket: &str, prefix: &str) -> Result<Self, BackendError> {
        match stanchion_aws::s3_store(aws, bucket).await {
            Ok(objects) => Ok(Self { objects, prefix: prefix.to_owned() }),
            Err(error) if error.is_transient() => Err(BackendError::Transient(error.to_string())),
            Err(error) => Err(BackendError::Permanent(error.to_string())),
        }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<File>, BackendError> {
        let object = match self.objects.get(&self.key(path)?).await {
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
        let listed = self.objects.list_with_delimiter(Some(&folder)).await?;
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
        let mode = over.map_or(PutMode::Create, |Version(e_tag)| {
            PutMode::Update(UpdateVersion { e_tag: Some(e_tag.clone()), version: None })
        });
        version(self.objects.put_opts(&self.key(path)?, bytes.into(), mode.into()).await?.e_tag)
    }

    pub(super) async fn delete(&self, path: &str, expected: &Version) -> Result<(), BackendError> {
        match self.read(path).await? {
            Some(file) if file.version != *expected => Err(BackendError::Conflict),
            Some(_) => match self.objects.delete(&self.key(path)?).await {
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
