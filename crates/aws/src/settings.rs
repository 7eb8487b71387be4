//! Where AWS is and who we are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector, proxy::ProxyConfig};
use aws_types::service_config::ServiceConfigKey;
use backon::{BackoffBuilder, ExponentialBuilder};

use crate::credentials::CredentialCache;
use crate::error::with_causes;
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
    /// Whether `HTTPS_PROXY` and the related variables are obeyed.
    proxied: bool,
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
    /// Reads the environment and AWS's config files as the AWS SDKs do. `region` wins over theirs.
    ///
    /// Credentials are not fetched until the first call needs them.
    pub async fn from_env(region: Option<&str>) -> Self {
        Self::from_profile(None, region).await
    }

    /// The same, with a profile that wins over `AWS_PROFILE` and over keys in the environment.
    pub async fn from_profile(profile: Option<&str>, region: Option<&str>) -> Self {
        let mut config = load_sdk_config(profile, region).await;
        let region = config.region().map(ToString::to_string);
        if region.is_none() {
            // Assuming a role needs some region, and the state store is read before the cluster's is known.
            config = load_sdk_config(profile, Some(DEFAULT_REGION)).await;
        }
        let endpoints = Service::ALL.into_iter().filter_map(|service| Some((service, endpoint_in(&config, service)?)));
        let settings = Self {
            region,
            credentials: CredentialCache::new(config.credentials_provider()),
            endpoints: endpoints.collect(),
            custom_s3: None,
            retry_policy: RetryPolicy::default(),
            proxied: true,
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
            proxied: false,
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

    /// Applies kops's `S3_*` variables, which count only when `S3_ENDPOINT` is set.
    pub fn with_kops_s3(self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let custom_s3 = variable("S3_ENDPOINT").map(|endpoint| CustomS3 {
            endpoint: if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") },
            region: variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.to_owned()),
            credentials: variable("S3_ACCESS_KEY_ID")
                .zip(variable("S3_SECRET_ACCESS_KEY"))
                .map(|(id, secret)| fixed_credentials(&id, &secret)),
        });
        Self { custom_s3, ..self }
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
        parse_endpoint(service, &configured.unwrap_or_else(|| service.public_endpoint(region)))
    }

    pub(crate) fn http_client(&self, service: Service) -> Result<reqwest::Client> {
        // An error only means that a provider is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = if self.proxied { reqwest::Client::builder() } else { reqwest::Client::builder().no_proxy() };
        builder
            .user_agent(concat!("stanchion/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.retry_policy.request_timeout / 3)
            .timeout(self.retry_policy.request_timeout)
            // AWS closes idle connections early; one closed under a write would leave its outcome unknown.
            .pool_idle_timeout(Duration::from_secs(4))
            .build()
            .map_err(|error| Error::in_settings(service, format!("cannot set up HTTPS: {}", with_causes(&error))))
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

async fn load_sdk_config(profile: Option<&str>, region: Option<&str>) -> SdkConfig {
    let http = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
    });
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone());
    if let Some(profile) = profile {
        let region = Region::new(region.unwrap_or(DEFAULT_REGION).to_owned());
        let config = ProviderConfig::without_region().with_region(Some(region)).with_http_client(http);
        let credentials = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile).build();
        loader = loader.profile_name(profile).credentials_provider(credentials);
    }
    match region {
        Some(region) => loader.region(Region::new(region.to_owned())).load().await,
        None => loader.load().await,
    }
}

fn endpoint_in(config: &SdkConfig, service: Service) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id(service.id()).env("AWS_ENDPOINT_URL").profile("endpoint_url");
    let own = config.service_config().zip(key.build().ok()).and_then(|(services, key)| services.load_config(key));
    own.or_else(|| config.endpoint_url().map(str::to_owned)).filter(|endpoint| !endpoint.is_empty())
}
