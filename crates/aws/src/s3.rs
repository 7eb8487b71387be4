//! Opens an S3 bucket with the same credentials and endpoints as every other call.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AwsCredential, S3ConditionalPut};
use object_store::client::{HttpClient, HttpConnector};
use object_store::{BackoffConfig, ClientOptions, CredentialProvider, ObjectStore, RetryConfig};

use crate::credentials::CredentialCache;
use crate::error::with_causes;
use crate::settings::{DEFAULT_REGION, parse_endpoint};
use crate::{Error, ErrorKind, Result, Service, Settings};

/// The bucket, with `PutMode::Create` and `PutMode::Update` as conditional writes.
///
/// The settings' region is only a hint of where to ask: a bucket is often in another region than its cluster.
///
/// A conditional put that is retried after a server error can lose to its own first attempt. After a failed
/// precondition, read the object before concluding that someone else wrote it.
pub async fn s3_store(settings: &Settings, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return Err(Error::in_settings(Service::S3, format!("{bucket:?} is not a bucket name")));
    }
    let http = settings.http_client(Service::S3)?;
    let (endpoint, region, credentials) = match &settings.custom_s3 {
        Some(custom) => {
            let credentials = custom.credentials.as_ref().unwrap_or(&settings.credentials);
            (parse_endpoint(Service::S3, &custom.endpoint)?, custom.region.clone(), credentials)
        }
        None => {
            let region = bucket_region(settings, &http, bucket).await?;
            (settings.endpoint(Service::S3, &region)?, region, &settings.credentials)
        }
    };
    let retry_policy = settings.retry_policy;
    let retry = RetryConfig {
        backoff: BackoffConfig {
            init_backoff: retry_policy.first_pause,
            max_backoff: retry_policy.longest_pause,
            base: 2.0,
        },
        max_retries: retry_policy.attempts.saturating_sub(1) as usize,
        retry_timeout: retry_policy.request_timeout.saturating_mul(2),
    };
    let store = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_endpoint(endpoint)
        .with_region(region)
        .with_credentials(Arc::new(SharedCredentials(credentials.clone())))
        .with_http_connector(SharedHttp(http))
        .with_retry(retry)
        .with_conditional_put(S3ConditionalPut::ETagMatch)
        // Bulk deletes are missing from some S3-compatible servers.
        .with_disable_bulk_delete(true)
        .build()
        .map_err(|error| Error::in_settings(Service::S3, format!("cannot open bucket {bucket}: {error}")))?;
    Ok(Arc::new(store))
}

/// S3 names a bucket's region in a header of its answer to anyone, even of a redirect or a refusal.
async fn bucket_region(settings: &Settings, http: &reqwest::Client, bucket: &str) -> Result<String> {
    let hint = settings.region().unwrap_or(DEFAULT_REGION);
    let url = format!("{}/{bucket}", settings.endpoint(Service::S3, hint)?.as_str().trim_end_matches('/'));
    let failed = |kind, message| Error::new(Service::S3, "HeadBucket", kind, message);
    let mut pauses = settings.retry_policy.pauses();
    loop {
        let cause = match http.head(&url).send().await {
            Ok(reply) if reply.status().is_server_error() => format!("HTTP status {}", reply.status().as_u16()),
            Ok(reply) if reply.status() == http::StatusCode::NOT_FOUND => {
                return Err(failed(ErrorKind::NotFound, format!("bucket {bucket} does not exist")));
            }
            Ok(reply) => {
                let region = reply.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
                return Ok(region.filter(|region| !region.is_empty()).unwrap_or(hint).to_owned());
            }
            Err(error) => with_causes(&error),
        };
        tokio::time::sleep(pauses.next().ok_or_else(|| failed(ErrorKind::Transient, cause))?).await;
    }
}

#[derive(Debug)]
struct SharedHttp(reqwest::Client);

impl HttpConnector for SharedHttp {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

#[derive(Debug)]
struct SharedCredentials(Arc<CredentialCache>);

#[async_trait]
impl CredentialProvider for SharedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failed = |error| object_store::Error::Generic { store: "S3", source: Box::new(error) };
        let credentials = self.0.get().await.map_err(failed)?;
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}
