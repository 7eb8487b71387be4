//! `join` and `unjoin`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stanchion_control::write::{DEADLINE, RequestError};
use stanchion_input::is_plain_name;
use tokio::time::{Instant, sleep};

use super::types::remove;
use super::{Error, Federation, Result};
use crate::act::install;
use crate::api::cluster::KubeFedCluster;
use crate::api::kind;
use crate::api::{Key, Kind, Scope};
use crate::client::{ApiClient, NOT_FOUND};
use crate::observe::Query;

const TOKEN_POLL: Duration = Duration::from_millis(100);
/// Kubernetes' annotation on a token Secret.
pub(super) const OWNER_OF_TOKEN: &str = "kubernetes.io/service-account.name";

pub struct JoinRequest<'a> {
    pub name: &'a str,
    pub host_name: &'a str,
    pub member: &'a ApiClient,
    /// Where the host is to find the member, and how to check its certificate.
    pub config: &'a kube::Config,
    pub secret_name: Option<&'a str>,
    pub error_on_existing: bool,
    /// Whether to accept an [`InsecureConnection`].
    pub allow_insecure: bool,
}

/// A way in which a kubeconfig's context would expose credentials if it were copied into a KubeFedCluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InsecureConnection {
    #[error(
        "the member's server is not an https:// URL, so the host would send a token with all rights in plain text: \
         use the member's HTTPS address"
    )]
    PlainText,
    #[error(
        "the member's context has insecure-skip-tls-verify, so the host would send a token with all rights \
         to an unverified server: give the context a certificate-authority instead"
    )]
    Unverified,
    #[error(
        "the URL of the member's proxy holds credentials, which anyone who may read KubeFedClusters \
         would see: take them out of the URL"
    )]
    CredentialsInUrl,
}

impl InsecureConnection {
    fn of(config: &kube::Config) -> Option<Self> {
        let has_credentials = |url: &http::Uri| url.authority().is_some_and(|it| it.as_str().contains('@'));
        if config.cluster_url.scheme_str() != Some("https") {
            Some(Self::PlainText)
        } else if config.accept_invalid_certs {
            Some(Self::Unverified)
        } else {
            config.proxy_url.as_ref().is_some_and(has_credentials).then_some(Self::CredentialsInUrl)
        }
    }
}

/// The host's service account in a member, and its token and roles, under KubeFed's names.
pub(super) struct Account {
    pub service_account: Key,
    token: Key,
    /// Over all that is propagated.
    role: Key,
    /// For health checks, where the role is confined to a namespace.
    health_role: Key,
}

impl Account {
    pub fn new(namespace: &str, member: &str, host: &str) -> Result<Self> {
        if !is_plain_name(member) {
            return Err(Error::InvalidClusterName(member.to_owned()));
        }
        if !is_plain_name(host) {
            return Err(Error::InvalidHostName(host.to_owned()));
        }
        let name = format!("{member}-{host}");
        Ok(Self {
            service_account: Key::new(namespace, &name),
            token: Key::new(namespace, &format!("{name}-token")),
            role: Key::new(namespace, &format!("kubefed-controller-manager:{name}")),
            health_role: Key::global(&format!("kubefed-controller-manager:{namespace}:healthcheck-{name}")),
        })
    }

    /// Returns the data of its token Secret.
    async fn create(&self, member: &ApiClient, scope: Scope) -> std::result::Result<Value, RequestError> {
        let (namespace, name) = (self.service_account.namespace(), self.service_account.name());
        install::namespace(member, namespace).await?;
        member.ensure(&kind::SERVICE_ACCOUNT, &self.service_account, json!({})).await?;

        let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
        let health = json!({"nonResourceURLs": ["/healthz", "/version"], "verbs": ["get"]});
        let nodes = json!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]});
        let grant = async |role: &Kind, binding: &Kind, key: &Key, rules: Value| {
            member.upsert(role, key, json!({"rules": rules})).await?;
            let subjects = json!([{"kind": "ServiceAccount", "namespace": namespace, "name": name}]);
            let role = json!({"apiGroup": role.group, "kind": role.name, "name": key.name()});
            member.upsert(binding, key, json!({"subjects": subjects, "roleRef": role})).await
        };
        if scope == Scope::Cluster {
            grant(&kind::CLUSTER_ROLE, &kind::CLUSTER_ROLE_BINDING, &self.role, json!([everything, health])).await?;
        } else {
            grant(&kind::ROLE, &kind::ROLE_BINDING, &self.role, json!([everything])).await?;
            grant(&kind::CLUSTER_ROLE, &kind::CLUSTER_ROLE_BINDING, &self.health_role, json!([health, nodes])).await?;
        }

        issue_token(member, &self.service_account, &self.token).await
    }

    /// The namespace stays, since it may hold what is not ours.
    async fn delete(&self, member: &ApiClient) -> std::result::Result<(), RequestError> {
        let objects = [
            (&kind::CLUSTER_ROLE_BINDING, &self.role),
            (&kind::CLUSTER_ROLE, &self.role),
            (&kind::ROLE_BINDING, &self.role),
            (&kind::ROLE, &self.role),
            (&kind::CLUSTER_ROLE_BINDING, &self.health_role),
            (&kind::CLUSTER_ROLE, &self.health_role),
            (&kind::SECRET, &self.token),
            (&kind::SERVICE_ACCOUNT, &self.service_account),
        ];
        for (kind, key) in objects {
            remove(member, kind, key).await?;
        }
        Ok(())
    }
}

/// Returns the data of the Secret `token`.
pub(super) async fn issue_token(
    member: &ApiClient,
    account: &Key,
    token: &Key,
) -> std::result::Result<Value, RequestError> {
    // Since Kubernetes 1.24 an account gets no such Secret by itself. A requested token would expire.
    let metadata = json!({"annotations": {OWNER_OF_TOKEN: account.name()}});
    let secret = json!({"type": "kubernetes.io/service-account-token", "metadata": metadata});
    member.ensure(&kind::SECRET, token, secret).await?;
    let deadline = Instant::now() + DEADLINE * 2;
    while Instant::now() < deadline {
        let data = member.get_value(&kind::SECRET, token).await?.and_then(|secret| secret.get("data").cloned());
        if data.as_ref().is_some_and(|data| data.get("token").is_some()) || member.writer().is_dry_run() {
            return Ok(data.unwrap_or_default());
        }
        sleep(TOKEN_POLL).await;
    }
    Err(RequestError::Failed(format!("its controller manager has put no token into the Secret {token}")))
}

impl Federation {
    pub async fn join(&self, request: &JoinRequest<'_>) -> Result<()> {
        let JoinRequest { name, member, config, .. } = *request;
        if let Some(insecure) = InsecureConnection::of(config).filter(|_| !request.allow_insecure) {
            return Err(Error::Insecure(insecure));
        }
        let account = Account::new(&self.namespace, name, request.host_name)?;
        let (key, scope) = (self.key(name), self.scope().await?);
        let existing = self.host.get(&kind::CLUSTER, &key).await?.map(|json| KubeFedCluster::parse(&json));
        let has_account =
            member.get(&kind::SERVICE_ACCOUNT, &account.service_account).await.map_err(Error::Member)?.is_some();
        if request.error_on_existing && (existing.is_some() || has_account) {
            let object = if has_account {
                kind::SERVICE_ACCOUNT.describe(&account.service_account)
            } else {
                kind::CLUSTER.describe(&key)
            };
            return Err(Error::AlreadyJoined { object });
        }
        let own_secret = existing.and_then(|cluster| cluster.spec.ok()).map(|spec| spec.secret);
        let secret =
            request.secret_name.map(str::to_owned).or(own_secret.clone()).unwrap_or(format!("{name}-credentials"));
        if request.error_on_existing && self.host.get(&kind::SECRET, &self.key(&secret)).await?.is_some() {
            return Err(Error::SecretExists(self.key(&secret)));
        }

        self.install(Vec::new()).await?;
        let data = account.create(member, scope).await.map_err(Error::Member)?;
        self.host.upsert(&kind::SECRET, &self.key(&secret), json!({"data": {"token": data.get("token")}})).await?;
        let spec = cluster_spec(config, &secret);
        Ok(self.host.upsert(&kind::CLUSTER, &key, json!({"spec": spec})).await.map(drop)?)
    }

    /// Copies stay in the member. If its account cannot be removed, that is an error, or with `force` the result.
    pub async fn unjoin(
        &self,
        name: &str,
        host_name: &str,
        member: Option<&ApiClient>,
        force: bool,
    ) -> Result<Option<Error>> {
        let account = Account::new(&self.namespace, name, host_name)?;
        let cluster = self.cluster(name).await?;
        let mut left_behind = match member {
            Some(member) => account.delete(member).await.err().filter(|error| error.code() != NOT_FOUND),
            None => None,
        };
        if let Some(error) = left_behind.take_if(|_| !force) {
            return Err(Error::MemberCleanup(error));
        }
        // The cluster goes last, since a second run finds the Secret through it.
        if let Ok(spec) = &cluster.spec
            && !self.is_secret_shared(name, &spec.secret).await?
        {
            remove(&self.host, &kind::SECRET, &self.key(&spec.secret)).await?;
        }
        remove(&self.host, &kind::CLUSTER, &self.key(name)).await?;
        Ok(left_behind.map(Error::Member))
    }

    async fn is_secret_shared(&self, cluster: &str, secret: &str) -> Result<bool> {
        let clusters = self.list(&Query::new(&kind::CLUSTER, &self.namespace), KubeFedCluster::parse).await?;
        let mut others = clusters.iter().filter(|other| other.meta.name != cluster);
        Ok(others.any(|other| other.spec.as_ref().is_ok_and(|spec| spec.secret == secret)))
    }
}

fn cluster_spec(config: &kube::Config, secret: &str) -> Value {
    let pem = |der: &Vec<u8>| {
        let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    let ca_bundle =
        config.root_cert.as_ref().map(|roots| BASE64_STANDARD.encode(roots.iter().map(pem).collect::<String>()));
    let url = |url: &http::Uri| url.to_string().trim_end_matches('/').to_owned();
    // Nulls are dropped from a new object, and clear what an earlier join left.
    json!({
        "apiEndpoint": url(&config.cluster_url),
        "caBundle": ca_bundle,
        "tlsServerName": config.tls_server_name,
        "secretRef": {"name": secret},
        "disabledTLSValidations": config.accept_invalid_certs.then_some(["*"]),
        "proxyURL": config.proxy_url.as_ref().map(url),
    })
}
