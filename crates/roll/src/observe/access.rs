//! Chooses the address and the credentials for the Kubernetes API.

use std::path::PathBuf;
use std::time::Duration;

use http::Method;
use stanchion_control::access::can_i;
use stanchion_control::read_kubeconfig;

use super::balancers::api_address;
use super::connection::{Connection, Origin, load_kubeconfig};
use super::error::ConnectError;
use crate::kops::{self, ClusterFolder};

const ADMIN_LIFETIME: Duration = Duration::from_hours(18);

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

pub fn current_context(access: &Access) -> Option<String> {
    access.context.clone().or_else(|| read_kubeconfig(access.kubeconfig.as_deref()).ok()?.current_context)
}

/// How well a connection would serve a roll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    /// The server turns its credentials away, as it does once those that kops exported have expired.
    Refused,
    /// The API may be down because of an unfinished roll, which then waits for it.
    Unanswered,
    ReadOnly,
    Fit,
}

/// The ways into a kops cluster.
#[derive(Clone, Copy)]
enum Way {
    Kubeconfig,
    /// Minted credentials at the kubeconfig's address, which may be a tunnel or need a proxy.
    MintedAtKubeconfig,
    MintedAtDnsName,
    MintedAtBalancer,
}

impl Connection {
    pub async fn open(
        access: &Access,
        name: Option<&str>,
        kops: Option<(&kops::Cluster, &ClusterFolder)>,
        cloud: Option<&stanchion_aws::Client>,
    ) -> Result<Self, ConnectError> {
        let file = match load_kubeconfig(access.kubeconfig.as_deref()) {
            Err(error) if access.kubeconfig.is_some() => return Err(error),
            file => file,
        };
        let has_context =
            |name: &&str| file.as_ref().is_ok_and(|file| file.contexts.iter().any(|context| context.name == *name));
        let context = access.context.as_deref().or(name.filter(has_context));
        let checks_dns = kops.is_some_and(|(cluster, _)| cluster.uses_placeholder_dns);
        let chooser = Chooser { access, context, checks_dns };

        if let Some(((cluster, folder), cloud)) = kops.zip(cloud).filter(|_| !access.use_kubeconfig) {
            match chooser.best_way(cluster, folder, cloud).await {
                Err(error) if access.admin.is_none() && context.is_none() => {
                    tracing::warn!("{error}; trying the kubeconfig");
                }
                chosen => return chosen,
            }
        }
        let current = file.map(|file| file.current_context.filter(|context| !context.is_empty()));
        match (context, current) {
            (Some(context), _) => chooser.of_context(context).await,
            (None, Ok(Some(current))) => chooser.of_context(&current).await,
            (None, _) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Self::of(Origin::ServiceAccount, access.api_server.as_deref(), None, checks_dns).await
            }
            (None, Ok(None)) => Err(ConnectError::NoContext),
            (None, Err(error)) => Err(error),
        }
    }

    async fn fitness(&self) -> Fitness {
        if self.check_dns().await.is_err() {
            return Fitness::Unanswered;
        }
        match self.request(Method::GET, "/api/v1/nodes?limit=1", None).await {
            Err(error) if matches!(error.status(), Some(401 | 403)) => Fitness::Refused,
            Err(_) => Fitness::Unanswered,
            Ok(_) if matches!(can_i(&self.client(), "patch", "", "nodes", None).await, Ok(false)) => Fitness::ReadOnly,
            Ok(_) => Fitness::Fit,
        }
    }
}

struct Chooser<'a> {
    access: &'a Access,
    /// The one that the user gave, or that is named after the cluster.
    context: Option<&'a str>,
    checks_dns: bool,
}

impl Chooser<'_> {
    async fn of_context(&self, context: &str) -> Result<Connection, ConnectError> {
        let origin = Origin::Kubeconfig { path: self.access.kubeconfig.clone(), context: context.to_owned() };
        Connection::of(origin, self.access.api_server.as_deref(), None, self.checks_dns).await
    }

    /// The first way that is fit, or else the first of the fittest.
    async fn best_way(
        &self,
        cluster: &kops::Cluster,
        folder: &ClusterFolder,
        cloud: &stanchion_aws::Client,
    ) -> Result<Connection, ConnectError> {
        let Access { admin, kubeconfig, context, .. } = self.access;
        let ways: &[Way] = match admin {
            None => &[Way::Kubeconfig, Way::MintedAtKubeconfig, Way::MintedAtDnsName, Way::MintedAtBalancer],
            Some(_) if kubeconfig.is_some() || context.is_some() => {
                &[Way::MintedAtKubeconfig, Way::MintedAtDnsName, Way::MintedAtBalancer]
            }
            Some(_) => &[Way::MintedAtDnsName, Way::MintedAtBalancer, Way::MintedAtKubeconfig],
        };
        let (mut best, mut first_error) = (None, None);
        for way in ways {
            match self.connect(*way, cluster, folder, cloud).await {
                Ok(None) => {}
                Ok(Some(connection)) => match connection.fitness().await {
                    Fitness::Fit => return Ok(connection),
                    fitness if best.as_ref().is_none_or(|(known, _)| fitness > *known) => {
                        best = Some((fitness, connection));
                    }
                    _ => {}
                },
                // A context that the user names and that cannot be loaded is a mistake to tell them of.
                Err(error @ ConnectError::Context { .. }) if context.is_some() => return Err(error),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        match (best, first_error) {
            (Some((_, connection)), error) => {
                error.into_iter().for_each(|error| tracing::warn!("{error}"));
                Ok(connection)
            }
            (None, error) => Err(error.unwrap_or(ConnectError::NoAddress)),
        }
    }

    /// `None` if the cluster has no such way.
    async fn connect(
        &self,
        way: Way,
        cluster: &kops::Cluster,
        folder: &ClusterFolder,
        cloud: &stanchion_aws::Client,
    ) -> Result<Option<Connection>, ConnectError> {
        let given = self.access.api_server.clone();
        let at = |host: &str| format!("https://{host}:{}", cluster.api_port);
        let (server, route) = match (way, self.context) {
            (Way::Kubeconfig, Some(context)) => return self.of_context(context).await.map(Some),
            (Way::MintedAtKubeconfig, Some(context)) => (None, Some(self.of_context(context).await?.config())),
            (Way::MintedAtDnsName, _) => (given.or_else(|| self.checks_dns.then(|| at(&cluster.api_host))), None),
            (Way::MintedAtBalancer, _) if given.is_none() => {
                (api_address(cloud, cluster).await.map_err(ConnectError::ApiBalancer)?.as_deref().map(at), None)
            }
            _ => (None, None),
        };
        if server.is_none() && route.is_none() {
            return Ok(None);
        }
        let lifetime = self.access.admin.unwrap_or(ADMIN_LIFETIME);
        let origin =
            Origin::Minted { folder: folder.clone(), lifetime, server_name: cluster.api_internal_host.clone() };
        Connection::of(origin, server.as_deref(), route, self.checks_dns).await.map(Some)
    }
}
