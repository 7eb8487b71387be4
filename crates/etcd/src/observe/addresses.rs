//! Decides which addresses the operator may dial for the objects of a namespace.
//!
//! The operator may reach every pod and node, and whoever writes an object must not borrow that. So a URL counts only
//! if it leads to a running pod of the object's own namespace, or if a flag grants it. Names are resolved through the
//! API server and never through DNS, and the pod's address that was checked is the one that is dialled.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, Client};
use stanchion_control::write::{DEADLINE, with_timeout};

use super::{Connection, list};
use crate::api::{Grants, names};
use crate::tls::ClientCredentials;
use crate::{Context, Error, Result};

/// More than any etcd cluster has members.
const MOST_PODS: usize = 16;

/// Opens connections on behalf of the objects of one namespace.
pub struct Dialer<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub grants: &'a Grants,
}

impl Dialer<'_> {
    /// One connection for each pod that the URL leads to, or one to the URL itself if it is granted.
    pub async fn connect(&self, url: &str, credentials: &ClientCredentials) -> Result<Vec<Connection>> {
        let (host, port) = host_and_port(url)?;
        if self.grants.allows_endpoint(self.namespace, &host, port) {
            return Ok(vec![Connection::to_url(url, credentials)?]);
        }
        let (credentials, is_secure) = (credentials.expecting(&host), url.starts_with("https:"));
        let addresses = self.own_pods_at(&host, port).await?;
        addresses.iter().map(|(ip, port)| Connection::to_url(&names::url(is_secure, ip, *port), &credentials)).collect()
    }

    /// The same for a member that has no pod of the cluster's: a boot member, or one that somebody else added.
    pub(super) async fn connect_to_member(&self, url: &str, credentials: &ClientCredentials) -> Result<Connection> {
        if self.grants.allows_host_network(self.namespace) {
            return Connection::to_url(url, credentials);
        }
        self.connect(url, credentials).await?.pop().context("it has no address")
    }

    /// To call before a member's data is copied. A pod on the host's network shares its address with the node's own etcd.
    pub async fn check_member(&self, member: &Connection) -> Result<()> {
        let (host, port) = host_and_port(&member.url)?;
        if self.grants.allows_host_network(self.namespace) || self.grants.allows_endpoint(self.namespace, &host, port) {
            return Ok(());
        }
        self.own_pods_at(&host, port).await.map(drop)
    }

    /// Their addresses and ports. Fails if there is none.
    async fn own_pods_at(&self, host: &str, port: u16) -> Result<Vec<(String, u16)>> {
        let found = match host.parse() {
            Ok(address) => self.pods_at_address(address, port).await?,
            Err(_) => self.pods_behind_name(host, port).await?,
        };
        if found.is_empty() {
            let (namespace, url) = (self.namespace, names::url(false, host, port));
            let address = url.trim_start_matches("http://");
            let message = format!(
                "{address} leads to no running pod of namespace {namespace} that has an address of its own: to allow \
                 it all the same, start the operator with --grant-endpoint {namespace}={address}"
            );
            // As a denial, so that a member which was never asked is not taken for dead.
            return Err(Error::caused_by(message, stanchion_etcd_client::Error::Denied("not granted".into())));
        }
        Ok(found.into_iter().take(MOST_PODS).collect())
    }

    async fn pods_at_address(&self, address: IpAddr, port: u16) -> Result<Vec<(String, u16)>> {
        let at_address = ListParams::default().fields(&format!("status.podIP={address}"));
        let pods = with_timeout(DEADLINE, self.api::<Pod>().list(&at_address)).await.context("cannot list pods")?;
        if let Some(ip) = pods.iter().find_map(|pod| self.own_address(pod)) {
            return Ok(vec![(ip, port)]);
        }
        let services = match list(&self.api::<Service>(), "").await {
            Err(error) if error.code() == Some(403) => Vec::new(),
            listed => listed.context("cannot list Services")?,
        };
        let has_address = |service: &&Service| {
            service.spec.iter().flat_map(|spec| spec.cluster_ips.iter().flatten()).any(|ip| ip.parse() == Ok(address))
        };
        match services.iter().find(has_address) {
            Some(service) => self.pods_behind(service, None, port).await,
            None => Ok(Vec::new()),
        }
    }

    async fn pods_behind_name(&self, host: &str, port: u16) -> Result<Vec<(String, u16)>> {
        let Some((name, hostname)) = names_in(host, self.namespace) else { return Ok(Vec::new()) };
        let service = with_timeout(DEADLINE, self.api::<Service>().get_opt(name)).await;
        match service.context(format_args!("cannot read Service {name}"))? {
            Some(service) => self.pods_behind(&service, hostname, port).await,
            None => Ok(Vec::new()),
        }
    }

    /// Goes by the selector. A Service's Endpoints and external name are whatever its author wrote.
    async fn pods_behind(&self, service: &Service, hostname: Option<&str>, port: u16) -> Result<Vec<(String, u16)>> {
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() != Some("ExternalName"));
        let selector = spec.iter().flat_map(|spec| spec.selector.iter().flatten());
        let selector: Vec<_> = selector.map(|(key, value)| format!("{key}={value}")).collect();
        let Some(spec) = spec.filter(|_| !selector.is_empty()) else { return Ok(Vec::new()) };
        let target = match spec.ports.iter().flatten().find(|it| it.port == i32::from(port)) {
            _ if spec.cluster_ip.as_deref() == Some("None") => Some(IntOrString::Int(port.into())),
            listed => listed.and_then(|listed| listed.target_port.clone()),
        };
        let address = |pod: &Pod| {
            let spec = pod.spec.as_ref().filter(|spec| hostname.is_none() || spec.hostname.as_deref() == hostname)?;
            let mut ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
            let port = match target.as_ref()? {
                IntOrString::Int(port) => *port,
                IntOrString::String(name) => ports.find(|port| port.name.as_ref() == Some(name))?.container_port,
            };
            Some((self.own_address(pod)?, port.try_into().ok()?))
        };
        let pods = list(&self.api::<Pod>(), &selector.join(",")).await.context("cannot list pods")?;
        Ok(pods.iter().filter_map(address).collect())
    }

    /// A pod that has ended still shows its address, which another pod may have by now.
    fn own_address(&self, pod: &Pod) -> Option<String> {
        let is_on_host =
            pod.spec.as_ref()?.host_network == Some(true) && !self.grants.allows_host_network(self.namespace);
        let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Running"))?;
        status.pod_ip.clone().filter(|_| !is_on_host && pod.metadata.deletion_timestamp.is_none())
    }

    fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace)
    }
}

fn host_and_port(url: &str) -> Result<(String, u16)> {
    let port = url.parse::<http::Uri>().ok().and_then(|uri| uri.port_u16());
    let port = port.unwrap_or(if url.starts_with("https:") { 443 } else { 80 });
    Ok((names::host_of(url).context("the endpoint is not a URL")?.to_lowercase(), port))
}

/// The Service in `namespace` that a DNS name stands for, and the pod's host name if it has one.
fn names_in<'a>(host: &'a str, namespace: &str) -> Option<(&'a str, Option<&'a str>)> {
    let found = match *host.split('.').collect::<Vec<_>>() {
        [service] => (service, None),
        [service, space] | [service, space, "svc", ..] if space == namespace => (service, None),
        [pod, service, space] | [pod, service, space, "svc", ..] if space == namespace => (service, Some(pod)),
        [pod, service] => (service, Some(pod)),
        _ => return None,
    };
    stanchion_input::is_plain_name(found.0).then_some(found)
}
