//! The connection to the Kubernetes API.
//!
//! Which cluster that is gets decided once. Its credentials are read again after each failure, since they may have
//! been renewed; if they cannot be read then, the old ones stay in use. So nothing that happens to the kubeconfig
//! mid-roll can end a roll, or point it at another cluster.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Method, Request};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};
use stanchion_control::{connect, context_config, read_kubeconfig};
use tokio::sync::watch;

use super::cache::SILENCE_TIMEOUT;
use super::decode::{list, text};
use super::error::{ApiError, ConnectError, Error};
use crate::kops::ClusterFolder;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DNS_PLACEHOLDERS: [&str; 2] = ["203.0.113.123", "fd00:dead:add::"];

pub struct Connection {
    origin: Origin,
    /// Whether the origin failed to load the last time, and we have said so.
    unreadable: AtomicBool,
    checks_dns: bool,
    current: watch::Sender<(Config, Client)>,
}

pub(super) enum Origin {
    Kubeconfig { path: Option<PathBuf>, context: String },
    Minted { folder: ClusterFolder, lifetime: Duration, server_name: String },
    ServiceAccount,
}

impl Connection {
    pub(super) async fn of(
        origin: Origin,
        server: Option<&str>,
        route: Option<Config>,
        checks_dns: bool,
    ) -> Result<Self, ConnectError> {
        let mut config = origin.load().await?;
        if let Origin::Minted { server_name, .. } = &origin {
            config.tls_server_name = Some(server_name.clone());
        }
        if let Some(mut route) = route {
            route.auth_info = config.auth_info;
            route.root_cert = route.root_cert.or(config.root_cert);
            config = route;
        }
        if let Some(server) = server {
            let url = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
            config.cluster_url =
                url.parse().map_err(|cause| ConnectError::InvalidServer { server: server.to_owned(), cause })?;
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(SILENCE_TIMEOUT);
        // kube would retry an eviction that a budget refuses, out of our sight.
        config.default_retry = false;
        let client = connect(config.clone()).map_err(|error| ConnectError::Credentials(error.into()))?;
        Ok(Self { origin, unreadable: false.into(), checks_dns, current: watch::Sender::new((config, client)) })
    }

    pub fn config(&self) -> Config {
        self.current.borrow().0.clone()
    }

    pub fn client(&self) -> Client {
        self.current.borrow().1.clone()
    }

    /// Drops the pooled connections, which may lead to a machine that is gone, and takes up renewed credentials.
    pub async fn renew(&self) {
        let (kept, mut renewed) = (self.config(), self.config());
        let fresh = self.origin.load().await;
        let was_unreadable = self.unreadable.swap(fresh.is_err(), Ordering::Relaxed);
        match fresh {
            Ok(fresh) => renewed.auth_info = fresh.auth_info,
            Err(_) if was_unreadable => {}
            Err(error) => tracing::warn!("{error}; keeping the credentials that are in use"),
        }
        let usable = [renewed, kept].into_iter().find_map(|config| Some((config.clone(), connect(config).ok()?)));
        usable.into_iter().for_each(|usable| drop(self.current.send_replace(usable)));
    }

    /// A name that does not resolve here may still be reached through a proxy, so only the placeholder is an error.
    pub async fn check_dns(&self) -> Result<(), Error> {
        let url = self.config().cluster_url;
        let Some(host) = url.host().filter(|_| self.checks_dns).map(|host| host.trim_matches(['[', ']'])) else {
            return Ok(());
        };
        let resolved = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((host, 443))).await;
        let mut addresses = resolved.into_iter().flatten().flatten().map(|address| address.ip());
        match addresses.find(|address: &IpAddr| DNS_PLACEHOLDERS.contains(&address.to_string().as_str())) {
            Some(address) => Err(Error::PlaceholderDns { host: host.to_owned(), address }),
            None => Ok(()),
        }
    }

    /// One request with a JSON body, under a deadline. A `PATCH` is a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?;
        match tokio::time::timeout(REQUEST_TIMEOUT, self.client().request(request)).await {
            Ok(reply) => reply.map_err(|error| ApiError::Request(Box::new(error))),
            Err(_) => Err(ApiError::TimedOut(REQUEST_TIMEOUT)),
        }
    }

    /// Whether the cluster has this custom resource. Every account may ask that, also one that may not read it.
    pub async fn serves(&self, api_version: &str, plural: &str) -> Result<bool, ApiError> {
        match self.get(&format!("/apis/{api_version}")).await {
            Err(error) if error.status() == Some(403) => Ok(false),
            group => Ok(group?.is_some_and(|group| list(&group, "/resources").any(|it| text(it, "/name") == plural))),
        }
    }

    /// `None` if the server says that there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.request(Method::GET, path, None).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }
}

impl Origin {
    async fn load(&self) -> Result<Config, ConnectError> {
        let (file, context) = match self {
            Self::Kubeconfig { path, context } => (load_kubeconfig(path.as_deref())?, context.as_str()),
            Self::Minted { folder, lifetime, .. } => (minted_kubeconfig(folder, *lifetime).await?, "minted"),
            Self::ServiceAccount => {
                return Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.into()));
            }
        };
        let config = context_config(&file, Some(context));
        config.map_err(|error| ConnectError::Context { context: context.to_owned(), cause: error.into() })
    }
}

pub(super) fn load_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig, ConnectError> {
    read_kubeconfig(path).map_err(|error| ConnectError::Kubeconfig(error.into()))
}

/// It exists only in memory. The caller sets the server.
async fn minted_kubeconfig(folder: &ClusterFolder, lifetime: Duration) -> Result<Kubeconfig, ConnectError> {
    let minted = folder.admin_credentials(lifetime).await.map_err(|error| ConnectError::Mint(error.into()))?;
    let minted = minted.ok_or_else(|| ConnectError::Mint("it holds no CA".into()))?;
    let file = json!({
        "contexts": [{"name": "minted", "context": {"cluster": "minted", "user": "minted"}}],
        "clusters": [{"name": "minted", "cluster": {"server": "https://localhost", "certificate-authority-data": STANDARD.encode(minted.ca)}}],
        "users": [{"name": "minted", "user": {
            "client-certificate-data": STANDARD.encode(minted.certificate),
            "client-key-data": STANDARD.encode(minted.key),
        }}],
    });
    serde_json::from_value(file).map_err(|error| ConnectError::Mint(error.into()))
}
