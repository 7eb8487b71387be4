//! Opens a bucket in S3, GCS or Azure.
//!
//! A Secret is written by a tenant, so only keys are taken from it. Whatever else a cloud's credentials file can say
//! would have this process run a program, read its own files or call a URL of the tenant's choice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use serde_json::{Value, json};
use stanchion_aws::{RetryPolicy, Service, Settings};

use crate::api::{Cloud, Location};
use crate::error::fail;
use crate::tls::SecretData;
use crate::{Context, Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
const ATTEMPTS: u32 = 4;

/// Without a Secret, it uses this process's own credentials.
pub(super) async fn open(location: &Location, secret: Option<&SecretData>) -> Result<Arc<dyn ObjectStore>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let fields = secret.map(|secret| secret.iter().map(|(name, bytes)| (name.as_str(), text(bytes))).collect());
    match location.cloud {
        Cloud::S3 => s3(location, fields.as_ref()).await,
        Cloud::Gcs => gcs(location, fields.as_ref()),
        Cloud::Azure => azure(location, fields.as_ref()),
    }
}

type Fields<'a> = Option<&'a BTreeMap<&'a str, String>>;

async fn s3(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    let setting = |name| ["credentials", "config"].iter().find_map(|file| default_profile(secret?.get(file)?, name));
    let retries = RetryPolicy { request_timeout: REQUEST_TIMEOUT, attempts: ATTEMPTS, ..RetryPolicy::default() };
    // It is only where to ask for the bucket's own, and without one the instance's metadata would be asked first.
    let region = setting("region").or_else(|| std::env::var("AWS_REGION").ok());
    let region = region.or_else(|| secret.map(|_| "us-east-1".to_owned()));
    let mut settings = Settings::from_env(region.as_deref()).await.with_retry_policy(retries);
    if secret.is_some() {
        let key = setting("aws_access_key_id").zip(setting("aws_secret_access_key"));
        let (id, key) = key.context(
            "the Secret's `credentials` must have aws_access_key_id and aws_secret_access_key under [default]",
        )?;
        settings = settings.with_key(&id, &key, setting("aws_session_token"));
        // kops's variables would put this process's key, and its endpoint, in the place of the object's.
        let is_kept = |name: &str| location.endpoint.is_none() && ["S3_ENDPOINT", "S3_REGION"].contains(&name);
        settings = settings.with_kops_s3(|name| std::env::var(name).ok().filter(|_| is_kept(name)));
    }
    if let Some(endpoint) = &location.endpoint {
        settings = settings.with_endpoint(Service::S3, endpoint);
    }
    stanchion_aws::s3_store(&settings, &location.bucket).await.map_err(Error::from_cause)
}

fn default_profile(file: &str, wanted: &str) -> Option<String> {
    let lines = file.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let profile = lines.skip_while(|line| !["[default]", "[profile default]"].contains(line)).skip(1);
    let mut settings = profile.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim().to_owned())
}

fn options(location: &Location) -> (ClientOptions, RetryConfig) {
    let is_plain = location.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
    let client = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(is_plain);
    (client, RetryConfig { max_retries: ATTEMPTS as usize - 1, ..RetryConfig::default() })
}

fn gcs(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    let blank = GoogleCloudStorageBuilder::new();
    let mut builder = match secret.map(|fields| (fields.get("access-token"), fields.get("credentials.json"))) {
        None => GoogleCloudStorageBuilder::from_env(),
        Some((Some(token), _)) => {
            blank.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.clone() })))
        }
        Some((None, Some(key))) => blank.with_service_account_key(service_account_key(key, location)?),
        Some((None, None)) => fail!("the Secret must have access-token or credentials.json"),
    };
    if let Some(endpoint) = &location.endpoint {
        builder = builder.with_base_url(endpoint);
    }
    let (client, retry) = options(location);
    let store = builder.with_bucket_name(&location.bucket).with_client_options(client).with_retry(retry).build();
    Ok(Arc::new(store.map_err(Error::from_cause)?))
}

/// The fields that sign a token. The error quotes nothing from the file.
fn service_account_key(file: &str, location: &Location) -> Result<String> {
    let file: Value = serde_json::from_str(file).unwrap_or_default();
    if file.get("gcs_base_url").is_some() && location.endpoint.is_none() {
        fail!("gcs_base_url in the Secret's credentials.json is not followed: give it as the endpoint in the spec");
    }
    match ["private_key", "private_key_id", "client_email"].map(|name| file.get(name).and_then(Value::as_str)) {
        [Some(key), Some(id), Some(email)] => {
            Ok(json!({"private_key": key, "private_key_id": id, "client_email": email}).to_string())
        }
        _ => fail!("the Secret's credentials.json must be the key of a service account"),
    }
}

fn azure(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = MicrosoftAzureBuilder::from_env();
    if let Some(fields) = secret {
        let credentials = fields.get("storage-account").zip(fields.get("storage-key"));
        let (account, key) = credentials.context("the Secret must have storage-account and storage-key")?;
        // It becomes part of a host name.
        if account.is_empty() || !account.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            fail!("the Secret's storage-account must have only letters and digits");
        }
        let domain = match fields.get("cloud").map(|cloud| cloud.to_lowercase()).as_deref() {
            None | Some("" | "azurepubliccloud") => "core.windows.net",
            Some("azurechinacloud") => "core.chinacloudapi.cn",
            Some("azureusgovernmentcloud") => "core.usgovcloudapi.net",
            Some(_) => fail!("the Secret's cloud must be AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud"),
        };
        let endpoint = format!("https://{account}.blob.{domain}");
        builder = MicrosoftAzureBuilder::new().with_account(account).with_access_key(key).with_endpoint(endpoint);
    }
    if let Some(endpoint) = &location.endpoint {
        builder = builder.with_endpoint(endpoint.clone());
    }
    let (client, retry) = options(location);
    let store = builder.with_container_name(&location.bucket).with_client_options(client).with_retry(retry).build();
    Ok(Arc::new(store.map_err(Error::from_cause)?))
}
