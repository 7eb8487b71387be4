//! KubeFedCluster: how to reach a member, and how it is doing.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use serde::{Deserialize, Serialize};
use stanchion_control::condition::Condition;

use super::{Invalid, Meta, Object, Spec, decode_spec};

pub type KubeFedCluster = Object<ClusterSpec, ClusterStatus>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSpec {
    pub endpoint: Uri,
    /// In PEM. Empty means the system's roots.
    pub ca_bundle: Vec<u8>,
    /// The name to expect in its certificate, if not the endpoint's host.
    pub server_name: Option<String>,
    pub secret: String,
    pub skipped_checks: Vec<TlsCheck>,
    pub proxy: Option<Uri>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum TlsCheck {
    #[serde(rename = "*")]
    All,
    SubjectName,
    ValidityPeriod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    api_endpoint: String,
    ca_bundle: String,
    tls_server_name: String,
    secret_ref: SecretRef,
    #[serde(rename = "disabledTLSValidations")]
    disabled_tls_validations: Vec<TlsCheck>,
    #[serde(rename = "proxyURL")]
    proxy_url: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretRef {
    name: String,
}

impl Spec for ClusterSpec {
    const CONTENTS: &str = "apiEndpoint and secretRef.name";

    fn read(json: &str, _: &Meta) -> Result<Self, Invalid> {
        let raw: RawSpec = decode_spec(json)?;
        let scheme = if raw.api_endpoint.contains("://") { "" } else { "https://" };
        let endpoint = url("spec.apiEndpoint", &format!("{scheme}{}", raw.api_endpoint), &["https", "http"])?;
        let proxy = Some(&raw.proxy_url).filter(|proxy| !proxy.is_empty());
        let secret = raw.secret_ref.name;
        Invalid::unless(!secret.is_empty(), "spec.secretRef.name", "name the Secret that holds the token")?;
        let not_base64 = |_| Invalid::new("spec.caBundle", "write the CA's PEM certificate in base64");
        Ok(Self {
            endpoint,
            ca_bundle: BASE64_STANDARD.decode(raw.ca_bundle.replace(['\r', '\n'], "")).map_err(not_base64)?,
            server_name: Some(raw.tls_server_name).filter(|name| !name.is_empty()),
            secret,
            skipped_checks: raw.disabled_tls_validations,
            proxy: proxy.map(|proxy| url("spec.proxyURL", proxy, &["http", "https", "socks5"])).transpose()?,
        })
    }
}

fn url(field: &str, text: &str, schemes: &[&str]) -> Result<Uri, Invalid> {
    let is_usable = |url: &Uri| {
        url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    let invalid = || Invalid::new(field, format!("write a URL with a host, whose scheme is {}", schemes.join(" or ")));
    text.parse().ok().filter(is_usable).ok_or_else(invalid)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kubernetes_version: String,
    #[serde(flatten)]
    pub topology: Topology,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub region: String,
}
