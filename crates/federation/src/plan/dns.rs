//! The DNS records of a Service or an Ingress that runs in several clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::health::ProbeError;
use crate::api::cluster::Topology;
use crate::api::dns::{ClusterDns, Endpoint, IngressSpec, LoadBalancer, ServiceSpec, Ttl};
use crate::api::{Key, Labels};

/// The addresses of load balancers that have only a host name.
pub type Resolved = BTreeMap<String, Vec<IpAddr>>;

pub struct ClusterAddresses<'a> {
    pub cluster: &'a str,
    pub topology: &'a Topology,
    pub is_draining: bool,
    pub serving: Serving,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Serving {
    /// Empty if it has no such object, or the object has nothing behind it.
    At(LoadBalancer),
    Down,
    /// It is up, or may be, but we cannot see its objects.
    Unknown,
}

impl Serving {
    /// For a cluster that fails its probes. A lost credential says nothing about the cluster.
    pub fn after(error: &ProbeError) -> Self {
        if matches!(error, ProbeError::Malformed(_)) { Self::Unknown } else { Self::Down }
    }
}

/// A failed lookup must not withdraw every address, so the records then stay as they are.
pub fn is_publishable(endpoints: &[Endpoint], is_all_resolved: bool) -> bool {
    is_all_resolved || endpoints.iter().any(|endpoint| endpoint.record_type != "CNAME")
}

/// Which clusters get traffic. Traffic is never taken from the last one on the strength of a probe or a drain.
pub fn entries(clusters: &[ClusterAddresses], stored: &[ClusterDns]) -> Vec<ClusterDns> {
    let any_serves =
        clusters.iter().any(|cluster| matches!(&cluster.serving, Serving::At(at) if !at.ingress.is_empty()));
    let entry = |cluster: &ClusterAddresses| {
        let last_known = stored.iter().find(|entry| entry.cluster == cluster.cluster).map(|entry| &entry.load_balancer);
        let load_balancer = match &cluster.serving {
            Serving::At(balancer) => balancer.clone(),
            Serving::Down if any_serves => LoadBalancer::default(),
            Serving::Down | Serving::Unknown => last_known.cloned().unwrap_or_default(),
        };
        ClusterDns { cluster: cluster.cluster.to_owned(), load_balancer, topology: cluster.topology.clone() }
    };
    let mut entries: Vec<_> = clusters.iter().map(entry).collect();
    if entries
        .iter()
        .zip(clusters)
        .any(|(entry, cluster)| !cluster.is_draining && !entry.load_balancer.ingress.is_empty())
    {
        for (entry, _) in entries.iter_mut().zip(clusters).filter(|(_, cluster)| cluster.is_draining) {
            entry.load_balancer = LoadBalancer::default();
        }
    }
    entries
}

pub fn service_endpoints(
    key: &Key,
    spec: &ServiceSpec,
    domain: &str,
    entries: &[ClusterDns],
    resolved: &Resolved,
) -> Vec<Endpoint> {
    let is_renamed = !spec.external_name.is_empty();
    let name = if is_renamed { &spec.external_name } else { key.name() };
    let prefix = format!("{name}.{}.{}.svc", key.namespace(), spec.domain_ref);
    let global = format!("{prefix}.{domain}");

    // Each name has its addresses, and the name that stands in for it when it has none.
    let mut names: BTreeMap<String, (BTreeSet<IpAddr>, Option<String>)> = BTreeMap::new();
    for entry in entries {
        let Topology { zones, region } = &entry.topology;
        let mut levels = vec![(global.clone(), None)];
        if !region.is_empty() {
            let regional = format!("{prefix}.{region}.{domain}");
            levels.extend(
                zones.iter().map(|zone| (format!("{prefix}.{zone}.{region}.{domain}"), Some(regional.clone()))),
            );
            levels.push((regional, Some(global.clone())));
        }
        for (name, fallback) in levels {
            names.entry(name).or_insert((BTreeSet::new(), fallback)).0.extend(addresses(entry, resolved));
        }
    }
    if !spec.dns_prefix.is_empty() {
        names.entry(format!("{}.{domain}", spec.dns_prefix)).or_insert((BTreeSet::new(), Some(global)));
    }
    let labels: Labels = is_renamed.then(|| ("serviceName".to_owned(), key.name().to_owned())).into_iter().collect();
    let all =
        names.into_iter().flat_map(|(name, (addresses, fallback))| records(&name, &addresses, fallback, spec.ttl));
    all.map(|endpoint| Endpoint { labels: labels.clone(), ..endpoint }).collect()
}

pub fn ingress_endpoints(spec: &IngressSpec, entries: &[ClusterDns], resolved: &Resolved) -> Vec<Endpoint> {
    let all = entries.iter().flat_map(|entry| addresses(entry, resolved)).collect();
    let hosts: BTreeSet<_> = spec.hosts.iter().collect();
    hosts.into_iter().flat_map(|host| records(host, &all, None, spec.ttl)).collect()
}

fn addresses(entry: &ClusterDns, resolved: &Resolved) -> impl Iterator<Item = IpAddr> {
    entry.load_balancer.ingress.iter().flat_map(|address| match address.ip.parse() {
        Ok(ip) => vec![ip],
        Err(_) => resolved.get(&address.hostname).cloned().unwrap_or_default(),
    })
}

fn records(name: &str, addresses: &BTreeSet<IpAddr>, fallback: Option<String>, ttl: Ttl) -> Vec<Endpoint> {
    let family = |is_v4| addresses.iter().filter(|ip| ip.is_ipv4() == is_v4).map(IpAddr::to_string).collect();
    let alias = fallback.filter(|_| addresses.is_empty()).into_iter().collect();
    let by_type: [(&str, Vec<String>); 3] = [("A", family(true)), ("AAAA", family(false)), ("CNAME", alias)];
    let record = |(kind, targets): (&str, _)| Endpoint {
        dns_name: name.to_owned(),
        record_type: kind.to_owned(),
        targets,
        ttl: ttl.seconds(),
        labels: Labels::new(),
    };
    by_type.into_iter().filter(|(_, targets)| !targets.is_empty()).map(record).collect()
}
