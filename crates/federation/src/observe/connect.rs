//! A client for a member.

use std::time::Duration;

use http::HeaderValue;
use http::header::USER_AGENT;
use kube::{Client, Config};
pub use stanchion_control::ClientError as ConnectError;
use stanchion_control::{SkippedChecks, certificates_in, connect_skipping};

use crate::api::cluster::{ClusterSpec, TlsCheck};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn connect(spec: &ClusterSpec, token: &str) -> Result<Client, ConnectError> {
    let skips = |check| spec.skipped_checks.contains(&check);
    let mut config = Config::new(spec.endpoint.clone());
    config.auth_info.token = Some(token.into());
    config.headers = vec![(USER_AGENT, HeaderValue::from_static(concat!("stanchion/", env!("CARGO_PKG_VERSION"))))];
    config.accept_invalid_certs = skips(TlsCheck::All);
    if !config.accept_invalid_certs && !spec.ca_bundle.is_empty() {
        config.root_cert = Some(certificates_in("spec.caBundle", &spec.ca_bundle)?);
    }
    config.tls_server_name.clone_from(&spec.server_name);
    config.proxy_url.clone_from(&spec.proxy);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.default_retry = false;
    connect_skipping(
        config,
        SkippedChecks { name: skips(TlsCheck::SubjectName), dates: skips(TlsCheck::ValidityPeriod) },
    )
}
