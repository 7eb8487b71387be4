//! Reads AWS's environment variables and config files, as the AWS CLI does.

use std::fmt;
use std::sync::Arc;

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector, proxy::ProxyConfig};
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::sdk_config::SharedHttpClient;
use aws_types::service_config::ServiceConfigKey;

use crate::authorities::Authorities;
use crate::credentials::CredentialCache;
use crate::service::EndpointVariant;
use crate::settings::DEFAULT_REGION;
use crate::{Result, Service};

pub(crate) struct Environment {
    pub region: Option<String>,
    /// `None` for the system's.
    pub authorities: Result<Option<Authorities>>,
    variant: EndpointVariant,
    is_s3_dual_stack: bool,
    /// For the services that hand out credentials.
    sdk: SdkConfig,
}

impl Environment {
    /// `profile` wins over `AWS_PROFILE` and over keys in the environment, and `region` over any other.
    pub async fn read(profile: Option<&str>, region: Option<&str>) -> Self {
        // If the files are damaged, fetching credentials says so.
        let named = profile.map(|profile| profile.to_owned().into());
        let files = aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), named).await;
        let files = files.unwrap_or_default();
        let ca_bundle = variable("AWS_CA_BUNDLE").or(files.get("ca_bundle").map(str::to_owned));
        let authorities = ca_bundle.map(|path| Authorities::read(&path)).transpose();
        let http = http_client(&authorities);
        let loader = |region: Option<Region>| {
            let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone());
            if let Some(profile) = profile {
                loader = loader.profile_name(profile);
            }
            region.into_iter().fold(loader, |loader, region| loader.region(region))
        };

        let found = loader(region.map(|region| Region::new(region.to_owned()))).load().await;
        let variant = EndpointVariant {
            fips: found.use_fips().unwrap_or(false),
            dual_stack: found.use_dual_stack().unwrap_or(false),
        };
        // The CLI lets a given endpoint win over a variant. The SDK would refuse the two together.
        let of_sts = if endpoint_in(&found, "STS").is_some() { EndpointVariant::default() } else { variant };
        // Assuming a role needs some region, and the state store is read before the cluster's is known.
        let region = found.region().cloned().unwrap_or(Region::from_static(DEFAULT_REGION));
        let mut sdk = loader(Some(region.clone())).use_fips(of_sts.fips).use_dual_stack(of_sts.dual_stack);
        if uses_login(&files) {
            sdk = sdk.credentials_provider(login_provider(files.selected_profile(), profile.is_some()));
        } else if let Some(profile) = profile {
            let config = ProviderConfig::without_region().with_region(Some(region)).with_http_client(http.clone());
            let config = config.with_use_fips(Some(of_sts.fips)).with_use_dual_stack(Some(of_sts.dual_stack));
            let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile);
            sdk = sdk.credentials_provider(provider.build());
        }
        let mut of_s3 = files.get("s3").unwrap_or_default().lines().filter_map(|line| line.split_once('='));
        let is_s3_dual_stack = of_s3
            .any(|(name, value)| name.trim() == "use_dualstack_endpoint" && value.trim().eq_ignore_ascii_case("true"));
        let region = found.region().map(ToString::to_string);
        Self { region, authorities, variant, is_s3_dual_stack, sdk: sdk.load().await }
    }

    pub fn credentials(&self) -> Arc<CredentialCache> {
        CredentialCache::new(self.sdk.credentials_provider())
    }

    pub fn endpoint(&self, service: Service) -> Option<String> {
        endpoint_in(&self.sdk, service.id())
    }

    pub fn variant(&self, service: Service) -> EndpointVariant {
        let dual_stack = self.variant.dual_stack || (service == Service::S3 && self.is_s3_dual_stack);
        EndpointVariant { dual_stack, ..self.variant }
    }

    /// The credentials of `role`, which are asked for in `region` with those of `base`.
    pub async fn assume(&self, role: &str, region: &str, base: Arc<CredentialCache>) -> Arc<CredentialCache> {
        let base = provide_credentials_fn(move || {
            let base = Arc::clone(&base);
            async move { base.get().await.map_err(CredentialsError::provider_error) }
        });
        let builder = AssumeRoleProvider::builder(role).configure(&self.sdk).session_name("stanchion");
        let provider = builder.region(Region::new(region.to_owned())).build_from_provider(base).await;
        CredentialCache::new(Some(explained(provider, format!("cannot assume the role {role} of KOPS_AWS_ROLE_ARN"))))
    }
}

/// The SDK's own form would show the config files, keys included.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("variant", &self.variant).finish_non_exhaustive()
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn endpoint_in(config: &SdkConfig, service_id: &str) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id(service_id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
    let own = config.service_config().zip(key.build().ok()).and_then(|(services, key)| services.load_config(key));
    own.or_else(|| config.endpoint_url().map(str::to_owned)).filter(|endpoint| !endpoint.is_empty())
}

/// If the given authorities cannot be read, it trusts nobody.
fn http_client(authorities: &Result<Option<Authorities>>) -> SharedHttpClient {
    let trust = match authorities {
        Ok(None) => TrustStore::default(),
        Ok(Some(authorities)) => TrustStore::empty().with_pem_certificate(authorities.pem()),
        Err(_) => TrustStore::empty(),
    };
    let tls = TlsContext::builder().with_trust_store(trust).build().unwrap_or_default();
    Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).tls_context(tls.clone()).build()
    })
}

/// Whether the selected profile, or one from which it assumes a role, was made by `aws login`.
fn uses_login(files: &ProfileSet) -> bool {
    let selected = files.get_profile(files.selected_profile());
    let sources = std::iter::successors(selected, |profile| files.get_profile(profile.get("source_profile")?));
    // The bound ends a circle of profiles.
    sources.take(files.profiles().count()).any(|profile| profile.get("login_session").is_some())
}

/// The AWS CLI keeps such a session and refreshes it, and hands out its credentials for other programs.
fn login_provider(profile: &str, wins_over_keys: bool) -> SharedCredentialsProvider {
    let quoted = profile.replace('\'', r"'\''");
    let cli = CredentialProcessProvider::new(format!("aws configure export-credentials --profile='{quoted}'"));
    let cli = explained(cli, format!("the AWS CLI did not export those of the profile {profile}, so run `aws login`"));
    if wins_over_keys {
        return cli;
    }
    let keys = CredentialsProviderChain::first_try("Environment", EnvironmentVariableCredentialsProvider::new());
    SharedCredentialsProvider::new(keys.or_else("Login", cli))
}

#[derive(Debug, thiserror::Error)]
#[error("{words}")]
struct Explained {
    words: String,
    #[source]
    cause: CredentialsError,
}

/// Puts `words` before each of the provider's errors.
fn explained(provider: impl ProvideCredentials + 'static, words: String) -> SharedCredentialsProvider {
    let provider = Arc::new(provider);
    SharedCredentialsProvider::new(provide_credentials_fn(move || {
        let (provider, words) = (Arc::clone(&provider), words.clone());
        async move {
            let provided = provider.provide_credentials().await;
            provided.map_err(|cause| CredentialsError::provider_error(Explained { words, cause }))
        }
    }))
}
