//! Opens an S3 bucket with the same credentials and endpoints as every other call.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential, S3ConditionalPut};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody};
use object_store::{BackoffConfig, ClientOptions, CredentialProvider, ObjectStore, RetryConfig};

use crate::credentials::CredentialCache;
use crate::settings::{DEFAULT_REGION, parse_endpoint};
use crate::{Error, ErrorKind, Result, RetryPolicy, Service, Settings};

/// The bucket, with `PutMode::Create` and `PutMode::Update` as conditional writes.
///
/// The settings' region is only a hint of where to ask: a bucket is often in another region than its cluster.
///
/// A conditional put that is retried after a server error can lose to its own first attempt. After a failed
/// precondition, read the object before concluding that someone else wrote it.
pub async fn s3_store(settings: &Settings, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    let bucket = Bucket::find(settings, bucket).await?;
    Ok(Arc::new(bucket.store(HeaderMap::new()).map_err(|cause| bucket.unusable(cause))?))
}

pub(crate) struct Bucket {
    pub has_custom_endpoint: bool,
    name: String,
    url: String,
    region: String,
    credentials: Arc<SharedCredentials>,
    http: reqwest::Client,
    retry_policy: RetryPolicy,
}

impl Bucket {
    pub async fn find(settings: &Settings, name: &str) -> Result<Self> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            return Err(Error::in_settings(Service::S3, format!("{name:?} is not a bucket name")));
        }
        let http = settings.http_client(Service::S3)?;
        let (url, region, credentials) = match &settings.custom_s3 {
            Some(custom) => {
                let credentials = custom.credentials.as_ref().unwrap_or(&settings.credentials);
                (in_path(&parse_endpoint(Service::S3, &custom.endpoint)?, name), custom.region.clone(), credentials)
            }
            None => {
                let region = bucket_region(settings, &http, name).await?;
                (bucket_url(settings, &region, name)?, region, &settings.credentials)
            }
        };
        Ok(Self {
            has_custom_endpoint: settings.custom_s3.is_some() || settings.endpoints.contains_key(&Service::S3),
            name: name.to_owned(),
            url,
            region,
            credentials: Arc::new(SharedCredentials(credentials.clone())),
            http,
            retry_policy: settings.retry_policy,
        })
    }

    /// One that signs and sends `headers` with each request. All share their connections.
    pub fn store(&self, headers: HeaderMap) -> object_store::Result<AmazonS3> {
        let retry = RetryConfig {
            backoff: BackoffConfig {
                init_backoff: self.retry_policy.first_pause,
                max_backoff: self.retry_policy.longest_pause,
                base: 2.0,
            },
            max_retries: self.retry_policy.attempts.saturating_sub(1) as usize,
            retry_timeout: self.retry_policy.request_timeout.saturating_mul(2),
        };
        AmazonS3Builder::new()
            .with_bucket_name(&self.name)
            // To object_store this only means that the endpoint is the bucket's own URL.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(&self.url)
            .with_region(&self.region)
            .with_credentials(self.credentials.clone())
            .with_client_options(ClientOptions::new().with_default_headers(headers))
            .with_http_connector(SharedHttp(self.http.clone()))
            .with_retry(retry)
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            // Bulk deletes are missing from some S3-compatible servers.
            .with_disable_bulk_delete(true)
            .build()
    }

    pub fn unusable(&self, cause: object_store::Error) -> Error {
        Error::in_settings(Service::S3, format!("cannot open bucket {}", self.name)).caused_by(cause)
    }

    /// The HTTP status with which the server answers a request for that part of the bucket's configuration.
    pub async fn configuration_status(&self, part: &str) -> Option<u16> {
        let credential = self.credentials.get_credential().await.ok()?;
        let mut request = http::Request::get(format!("{}?{part}", self.url)).body(HttpRequestBody::empty()).ok()?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None).ok()?;
        Some(HttpClient::new(self.http.clone()).execute(request).await.ok()?.status().as_u16())
    }
}

/// The FIPS endpoints take a bucket's name only in the host name. With a dot it would not fit their certificate.
fn bucket_url(settings: &Settings, region: &str, name: &str) -> Result<String> {
    let endpoint = settings.endpoint(Service::S3, region)?;
    let is_public_fips = settings.variant(Service::S3).fips && !settings.endpoints.contains_key(&Service::S3);
    let is_label = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    Ok(if is_public_fips && is_label {
        format!("https://{name}.{}", endpoint.authority())
    } else {
        in_path(&endpoint, name)
    })
}

fn in_path(endpoint: &reqwest::Url, name: &str) -> String {
    format!("{}/{name}", endpoint.as_str().trim_end_matches('/'))
}

/// S3 names a bucket's region in a header of its answer to anyone, even of a redirect or a refusal.
async fn bucket_region(settings: &Settings, http: &reqwest::Client, bucket: &str) -> Result<String> {
    let hint = settings.region().unwrap_or(DEFAULT_REGION);
    let url = bucket_url(settings, hint, bucket)?;
    let failed = |kind, message: &str| Error::new(Service::S3, "HeadBucket", kind, message);
    let mut pauses = settings.retry_policy.pauses();
    loop {
        let error = match http.head(&url).send().await {
            Ok(reply) if reply.status().is_server_error() => {
                failed(ErrorKind::Transient, &format!("HTTP status {}", reply.status().as_u16()))
            }
            Ok(reply) if reply.status() == http::StatusCode::NOT_FOUND => {
                return Err(failed(ErrorKind::NotFound, &format!("bucket {bucket} does not exist")));
            }
            Ok(reply) => {
                let region = reply.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
                return Ok(region.filter(|region| !region.is_empty()).unwrap_or(hint).to_owned());
            }
            Err(error) => failed(ErrorKind::Transient, "no reply").caused_by(error),
        };
        tokio::time::sleep(pauses.next().ok_or(error)?).await;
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
