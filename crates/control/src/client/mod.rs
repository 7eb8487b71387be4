//! Reaches a cluster as kubectl does. `docs/access.md` has the rules.
//!
//! ```text
//! files ──> kubeconfig ──> context ──> Config ──> credentials, tls, proxy ──> transport ──> Client
//! ```
//!
//! kube's types and middleware are used, but not its loader, credentials or connector, which refuse files that kubectl takes.

mod context;
mod credentials;
mod error;
mod kubeconfig;
mod oidc;
mod p521;
mod plugin;
mod proxy;
mod session;
mod tls;
mod transport;
mod verifier;

use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use kube::{Client, Config};
use tower::ServiceBuilder;
use tower::retry::RetryLayer;

pub use context::context_config;
pub use error::ClientError;
pub use kubeconfig::read_kubeconfig;
use session::Sessions;
pub use tls::certificates_in;
pub use verifier::SkippedChecks;

/// Runs the credential plugin, if there is one, and blocks until it ends.
///
/// Without a `proxy_url`, the environment's proxy for the server is used.
pub fn connect(config: Config) -> Result<Client, ClientError> {
    connect_skipping(config, SkippedChecks::default())
}

/// The same, for a server whose owner has asked for some checks of its certificate to be left out.
pub fn connect_skipping(config: Config, skipped: SkippedChecks) -> Result<Client, ClientError> {
    let url = &config.cluster_url;
    if !matches!(url.scheme_str(), Some("http" | "https")) || url.host().is_none_or(str::is_empty) {
        return Err(ClientError::InvalidServer);
    }
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .layer(config.extra_headers_layer()?);
    let namespace = config.default_namespace.clone();
    let sessions = Sessions::open(config, skipped)?;
    let send = tower::service_fn(move |request| {
        let sessions = sessions.clone();
        async move { sessions.send(request).await }
    });
    Ok(Client::new(layers.service(send), namespace))
}
