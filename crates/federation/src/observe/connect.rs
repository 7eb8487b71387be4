//! A client for a member. kube's own cannot skip just one of the checks on a certificate.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::ClientConfig;
use tower::ServiceBuilder;

use super::tls::{self, TlsError};
use crate::api::cluster::ClusterSpec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a watch whose peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the token is not one line of text")]
    Token,
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Client(#[from] kube::Error),
}

pub fn connect(spec: &ClusterSpec, token: &str) -> Result<Client, ConnectError> {
    let mut config = Config::new(spec.endpoint.clone());
    let bearer = secret_header(&format!("Bearer {}", token.trim())).ok_or(ConnectError::Token)?;
    let agent = HeaderValue::from_static(concat!("stanchion/", env!("CARGO_PKG_VERSION")));
    config.headers = vec![(AUTHORIZATION, bearer), (USER_AGENT, agent)];
    let tls = tls::config(&spec.ca_bundle, &spec.skipped_checks)?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 3));
    let Some(proxy) = &spec.proxy else { return client(&config, secured(tcp, tls)) };
    let login = login(proxy);
    if proxy.scheme_str() == Some("socks5") {
        let mut socks = SocksV5::new(proxy.clone(), tcp);
        if let Some((user, password)) = login {
            socks = socks.with_auth(user, password);
        }
        return client(&config, secured(socks, tls));
    }
    let mut tunnel = Tunnel::new(proxy.clone(), secured(tcp, tls.clone()));
    let basic = login.map(|(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
    if let Some(header) = basic.as_deref().and_then(secret_header) {
        tunnel = tunnel.with_auth(header);
    }
    client(&config, secured(tunnel, tls))
}

fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}

fn secured<C>(connector: C, tls: ClientConfig) -> HttpsConnector<C> {
    HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(connector)
}

fn client(config: &Config, connector: impl Connect + Clone + Send + Sync + 'static) -> Result<Client, ConnectError> {
    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let http = pool.pool_timer(TokioTimer::new()).build::<_, Body>(connector);
    let headers = config.extra_headers_layer()?;
    Ok(Client::new(ServiceBuilder::new().layer(config.base_uri_layer()).layer(headers).service(http), "default"))
}
