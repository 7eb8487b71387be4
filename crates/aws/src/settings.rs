//! Where AWS is and who we are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use backon::{BackoffBuilder, ExponentialBuilder};

use crate::credentials::CredentialCache;
use crate::environment::{Environment, variable};
use crate::service::EndpointVariant;
use crate::{Error, Result, Service};

/// The region of last resort, where any region will do.
pub(crate) const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) region: Option<String>,
    pub(crate) credentials: Arc<CredentialCache>,
    pub(crate) endpoints: BTreeMap<Service, String>,
    pub(crate) custom_s3: Option<CustomS3>,
    pub(crate) retry_policy: RetryPolicy,
    /// The ACL of what is written to a state store.
    pub(crate) state_acl: Option<String>,
    /// Without one, `HTTPS_PROXY` and the related variables are not obeyed either.
    environment: Option<Arc<Environment>>,
}

/// kops's settings for a state store that is not on AWS.
#[derive(Clone, Debug)]
pub(crate) struct CustomS3 {
    pub endpoint: String,
    pub region: String,
    pub credentials: Option<Arc<CredentialCache>>,
}

/// How long one call may take: at most `attempts` requests, with a growing, jittered pause between them.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub request_timeout: Duration,
    pub attempts: u32,
    pub first_pause: Duration,
    pub longest_pause: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(30),
            attempts: 7,
            first_pause: Duration::from_millis(200),
            longest_pause: Duration::from_secs(5),
        }
    }
}

impl RetryPolicy {
    /// The pause before each retry.
    pub(crate) fn pauses(self) -> impl Iterator<Item = Duration> {
        // The jitter adds up to as much again, so each pause is between half its nominal length and the whole.
        ExponentialBuilder::new()
            .with_min_delay(self.first_pause / 2)
            .with_max_delay(self.longest_pause / 2)
            .with_max_times(self.attempts.saturating_sub(1) as usize)
            .with_jitter()
            .build()
    }
}

impl Settings {
    /// Reads the environment and AWS's config files as the AWS CLI does. `region` wins over theirs.
    ///
    /// Credentials are not fetched until the first call needs them.
    pub async fn from_env(region: Option<&str>) -> Self {
        Self::from_profile(None, region).await
    }

    /// The same, with a profile that wins over `AWS_PROFILE` and over keys in the environment.
    pub async fn from_profile(profile: Option<&str>, region: Option<&str>) -> Self {
        let environment = Environment::read(profile, region).await;
        let endpoints = Service::ALL.into_iter().filter_map(|service| Some((service, environment.endpoint(service)?)));
        let settings = Self {
            region: environment.region.clone(),
            credentials: environment.credentials(),
            endpoints: endpoints.collect(),
            custom_s3: None,
            retry_policy: RetryPolicy::default(),
            state_acl: None,
            environment: Some(Arc::new(environment)),
        };
        settings.with_kops_s3(|name| std::env::var(name).ok())
    }

    /// Every service at one endpoint, with one key. Reads neither the environment nor any file.
    pub fn fixed(endpoint: &str, region: &str, access_key_id: &str, secret_access_key: &str) -> Self {
        Self {
            region: Some(region.to_owned()),
            credentials: fixed_credentials(access_key_id, secret_access_key),
            endpoints: Service::ALL.into_iter().map(|service| (service, endpoint.to_owned())).collect(),
            custom_s3: None,
            retry_policy: RetryPolicy::default(),
            state_acl: None,
            environment: None,
        }
    }

    pub fn region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    pub fn with_region(self, region: &str) -> Self {
        Self { region: Some(region.to_owned()), ..self }
    }

    /// Signs with this key, whatever the environment offers.
    pub fn with_key(self, access_key_id: &str, secret_access_key: &str, session_token: Option<String>) -> Self {
        let credentials = Credentials::new(access_key_id, secret_access_key, session_token, None, "fixed");
        Self { credentials: CredentialCache::new(Some(SharedCredentialsProvider::new(credentials))), ..self }
    }

    pub fn with_endpoint(mut self, service: Service, endpoint: &str) -> Self {
        self.endpoints.insert(service, endpoint.to_owned());
        self
    }

    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    /// Acts as the role that `KOPS_AWS_ROLE_ARN` names, if it is set. kops does so for all but its state store.
    pub async fn with_kops_role(self) -> Self {
        let Some((environment, role)) = self.environment.as_ref().zip(variable("KOPS_AWS_ROLE_ARN")) else {
            return self;
        };
        let region = self.region().unwrap_or(DEFAULT_REGION);
        Self { credentials: environment.assume(&role, region, Arc::clone(&self.credentials)).await, ..self }
    }

    /// Applies `KOPS_STATE_S3_ACL`, and kops's `S3_*` variables, which count only when `S3_ENDPOINT` is set.
    pub fn with_kops_s3(self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let custom_s3 = variable("S3_ENDPOINT").map(|endpoint| CustomS3 {
            endpoint: if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") },
            region: variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.to_owned()),
            credentials: variable("S3_ACCESS_KEY_ID")
                .zip(variable("S3_SECRET_ACCESS_KEY"))
                .map(|(id, secret)| fixed_credentials(&id, &secret)),
        });
        let state_acl = variable("KOPS_STATE_S3_ACL").map(|acl| acl.trim().to_owned()).filter(|acl| !acl.is_empty());
        Self { custom_s3, state_acl, ..self }
    }

    pub(crate) fn variant(&self, service: Service) -> EndpointVariant {
        self.environment.as_ref().map(|environment| environment.variant(service)).unwrap_or_default()
    }

    pub(crate) fn endpoint(&self, service: Service, region: &str) -> Result<reqwest::Url> {
        // A region comes from a manifest and ends up in a host name, to which we send signed requests.
        if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(Error::in_settings(
                service,
                format!("{region:?} is not a region; expected one like eu-west-1"),
            ));
        }
        let configured = self.endpoints.get(&service).cloned();
        parse_endpoint(service, &configured.unwrap_or_else(|| service.public_endpoint(region, self.variant(service))))
    }

    pub(crate) fn http_client(&self, service: Service) -> Result<reqwest::Client> {
        // An error only means that a provider is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = reqwest::Client::builder();
        let builder = match self.environment.as_ref().map(|environment| &environment.authorities) {
            None => builder.no_proxy(),
            Some(Ok(None)) => builder,
            Some(Ok(Some(authorities))) => builder.tls_certs_only(authorities.certificates()),
            Some(Err(error)) => return Err(error.clone()),
        };
        builder
            .user_agent(concat!("stanchion/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.retry_policy.request_timeout / 3)
            .timeout(self.retry_policy.request_timeout)
            // AWS closes idle connections early; one closed under a write would leave its outcome unknown.
            .pool_idle_timeout(Duration::from_secs(4))
            .build()
            .map_err(|error| Error::in_settings(service, "cannot set up HTTPS").caused_by(error))
    }
}

pub(crate) fn parse_endpoint(service: Service, endpoint: &str) -> Result<reqwest::Url> {
    let url = reqwest::Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Error::in_settings(service, format!("the endpoint for {service}, {endpoint:?}, is not an http(s):// URL"))
    })
}

fn fixed_credentials(access_key_id: &str, secret_access_key: &str) -> Arc<CredentialCache> {
    let credentials = Credentials::new(access_key_id, secret_access_key, None, None, "fixed");
    CredentialCache::new(Some(SharedCredentialsProvider::new(credentials)))
}
