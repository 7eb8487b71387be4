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
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use stanchion_control::{connect, read_kubeconfig};
use tokio::sync::watch;

use super::cache::SILENCE_TIMEOUT;
use super::error::{ApiError, ConnectError, Error};
use crate::kops::{self, ClusterFolder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const ADMIN_LIFETIME: Duration = Duration::from_hours(18);
const DNS_PLACEHOLDERS: [&str; 2] = ["203.0.113.123", "fd00:dead:add::"];

/// The flags that say where the cluster is and who we are.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub api_server: Option<String>,
    /// Never mint credentials.
    pub use_kubeconfig: bool,
    /// Always mint them, with this lifetime.
    pub admin: Option<Duration>,
}

pub struct Connection {
    origin: Origin,
    /// Whether the origin failed to load the last time, and we have said so.
    unreadable: AtomicBool,
    checks_dns: bool,
    current: watch::Sender<(Config, Client)>,
}

enum Origin {
    Kubeconfig { path: Option<PathBuf>, context: String },
    Minted { folder: ClusterFolder, lifetime: Duration },
    ServiceAccount,
}

pub fn current_context(access: &Access) -> Option<String> {
    access.context.clone().or_else(|| read_kubeconfig(access.kubeconfig.as_deref()).ok()?.current_context)
}

impl Connection {
    pub async fn open(
        access: &Access,
        name: Option<&str>,
        kops: Option<(&kops::Cluster, &ClusterFolder)>,
        _cloud: Option<&stanchion_aws::Client>,
    ) -> Result<Self, ConnectError> {
        let checks_dns = kops.is_some_and(|(cluster, _)| cluster.uses_placeholder_dns);
        let file = match load_kubeconfig(access.kubeconfig.as_deref()) {
            Err(error) if access.kubeconfig.is_some() => return Err(error),
            file => file,
        };
        let has_context =
            |name: &&str| file.as_ref().is_ok_and(|file| file.contexts.iter().any(|context| context.name == *name));
        let context = access.context.as_deref().or(name.filter(has_context));
        let open = |origin| Self::of(origin, access.api_server.as_deref(), None, checks_dns);
        let of_context =
            |context: &str| open(Origin::Kubeconfig { path: access.kubeconfig.clone(), context: context.to_owned() });
        let named = match context {
            Some(context) => Some(of_context(context).await?),
            None => None,
        };

        let mintable = kops.filter(|_| !access.use_kubeconfig);
        let usable = match &named {
            Some(connection) => mintable.is_none() || (access.admin.is_none() && !connection.is_refused().await),
            None => false,
        };
        if let Some((cluster, folder)) = mintable.filter(|_| !usable) {
            let origin = Origin::Minted { folder: folder.clone(), lifetime: access.admin.unwrap_or(ADMIN_LIFETIME) };
            let public = format!("https://{}:{}", cluster.api_host, cluster.api_port);
            let server = access.api_server.as_deref().or(named.is_none().then_some(&public));
            let minted = if named.is_none() && access.api_server.is_none() && !cluster.uses_placeholder_dns {
                Err(ConnectError::NoDnsName)
            } else {
                Self::of(origin, server, named.as_ref().map(Self::config), checks_dns).await
            };
            match minted {
                Err(error) if access.admin.is_none() => tracing::warn!("{error}; trying the kubeconfig"),
                minted => return minted,
            }
        }
        match (named, file.map(|file| file.current_context.filter(|context| !context.is_empty()))) {
            (Some(connection), _) => Ok(connection),
            (None, Ok(Some(current))) => of_context(&current).await,
            (None, _) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => open(Origin::ServiceAccount).await,
            (None, Ok(None)) => Err(ConnectError::NoContext),
            (None, Err(error)) => Err(error),
        }
    }

    async fn of(
        origin: Origin,
        server: Option<&str>,
        route: Option<Config>,
        checks_dns: bool,
    ) -> Result<Self, ConnectError> {
        let mut config = origin.load().await?;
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

    /// Whether the server turns our credentials away, as it does once those that kops exported have expired.
    async fn is_refused(&self) -> bool {
        if self.check_dns().await.is_err() {
            return false;
        }
        let answer = self.request(Method::GET, "/api/v1/nodes?limit=1", None).await;
        answer.is_err_and(|error| matches!(error.status(), Some(401 | 403)))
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
            Self::Minted { folder, lifetime } => (minted_kubeconfig(folder, *lifetime).await?, "minted"),
            Self::ServiceAccount => {
                return Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.into()));
            }
        };
        let options = KubeConfigOptions { context: Some(context.to_owned()), ..KubeConfigOptions::default() };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        config.map_err(|error| ConnectError::Context { context: context.to_owned(), cause: error.into() })
    }
}

fn load_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig, ConnectError> {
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
