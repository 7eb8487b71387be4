//! Which of the operator's own rights its flags lend to the objects of a namespace. By default it lends none.

use std::net::IpAddr;
use std::str::FromStr;

use stanchion_input::is_plain_name;

use super::{Cloud, Location};
use crate::error::fail;
use crate::{Context, Error, Result};

const EVERY_NAMESPACE: &str = "*";
/// In a prefix, it stands for the namespace of the object.
const OWN_NAMESPACE: &str = "{namespace}";

#[derive(Clone, Debug, Default)]
pub struct Grants {
    pub stores: Vec<StoreGrant>,
    pub endpoints: Vec<EndpointGrant>,
    /// The namespaces besides `kube-system` that may run etcd on the nodes' network, and so reach what the nodes reach.
    pub host_network: Vec<String>,
}

/// A folder of a bucket that objects may use without a Secret: with the operator's cloud credentials, or in a restore
/// with a node's.
#[derive(Clone, Debug)]
pub struct StoreGrant {
    namespace: String,
    cloud: Cloud,
    bucket: String,
    /// Empty, or ends with a slash.
    prefix: String,
}

/// An address that the operator may dial for objects although it is not that of a pod in their namespace.
#[derive(Clone, Debug)]
pub struct EndpointGrant {
    namespace: String,
    host: String,
    port: u16,
}

impl Grants {
    /// Fails if an object in `namespace` may not use this location.
    pub fn check_store(&self, namespace: &str, location: &Location) -> Result<()> {
        location.check_endpoint()?;
        if location.secret.is_some() || self.stores.iter().any(|grant| grant.covers(namespace, location)) {
            return Ok(());
        }
        let folder = location.key.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned();
        fail!(
            "{location} has no Secret: set {}, or lend the operator's credentials with its flag --grant-store {namespace}={}",
            location.cloud.fields().1,
            Location { key: folder, ..location.clone() }
        )
    }

    pub fn allows_host_network(&self, namespace: &str) -> bool {
        namespace == "kube-system" || self.host_network.iter().any(|granted| granted == namespace)
    }

    pub fn allows_endpoint(&self, namespace: &str, host: &str, port: u16) -> bool {
        let host = canonical(host);
        self.endpoints.iter().any(|it| is_for(&it.namespace, namespace) && it.host == host && it.port == port)
    }
}

impl StoreGrant {
    /// For `--backup-s3-bucket`: each namespace gets the folder where its clusters' backups go by default.
    pub fn for_default_bucket(bucket: &str) -> Self {
        let (namespace, prefix) = (EVERY_NAMESPACE.to_owned(), format!("v1/{OWN_NAMESPACE}/"));
        Self { namespace, cloud: Cloud::S3, bucket: bucket.to_owned(), prefix }
    }

    fn covers(&self, namespace: &str, Location { cloud, bucket, key, .. }: &Location) -> bool {
        is_for(&self.namespace, namespace)
            && (*cloud, bucket) == (self.cloud, &self.bucket)
            && key.starts_with(&self.prefix.replace(OWN_NAMESPACE, namespace))
            && !key.split('/').any(|segment| segment == "..")
    }
}

impl FromStr for StoreGrant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write NAMESPACE=s3://BUCKET/PREFIX, or the same with gs:// or az://";
        let (namespace, url) = split_namespace(text).context(FORM)?;
        let (cloud, path) = Cloud::of_url(url).context(FORM)?;
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if bucket.is_empty() || path.contains('*') {
            fail!("{FORM}; the prefix is a folder, and takes no wildcard");
        }
        let prefix = prefix.split('/').filter(|folder| !folder.is_empty()).map(|folder| format!("{folder}/")).collect();
        Ok(Self { namespace, cloud, bucket: bucket.to_owned(), prefix })
    }
}

impl FromStr for EndpointGrant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (namespace, address) = split_namespace(text)?;
            let address: http::Uri = address.parse().ok()?;
            Some(Self { namespace, host: canonical(address.host()?), port: address.port_u16()? })
        };
        parse().context("write NAMESPACE=HOST:PORT")
    }
}

fn split_namespace(text: &str) -> Option<(String, &str)> {
    let (namespace, rest) = text.split_once('=')?;
    (namespace == EVERY_NAMESPACE || is_plain_name(namespace)).then(|| (namespace.to_owned(), rest))
}

fn is_for(granted: &str, namespace: &str) -> bool {
    granted == EVERY_NAMESPACE || granted == namespace
}

fn canonical(host: &str) -> String {
    let host = host.trim_matches(['[', ']']);
    host.parse::<IpAddr>().map_or_else(|_| host.to_lowercase(), |address| address.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_granted_by_namespace_bucket_and_folder() {
        let stores = ["team-a=s3://backups/a", "*=gs://shared/{namespace}/", "ops=az://all"];
        let grants = Grants { stores: stores.map(|text| text.parse().unwrap()).into(), ..Grants::default() };
        for (namespace, url, is_allowed) in [
            ("team-a", "s3://backups/a/etcd", true),
            ("team-b", "s3://backups/a/etcd", false),
            ("team-a", "s3://backups/ab/etcd", false),
            ("team-a", "s3://backups/a", false),
            ("team-a", "s3://backups/a/../b/etcd", false),
            ("team-a", "s3://backups-b/a/etcd", false),
            ("team-a", "gs://backups/a/etcd", false),
            ("team-b", "gs://shared/team-b/etcd", true),
            ("team", "gs://shared/team-b/etcd", false),
            ("ops", "az://all/etcd", true),
        ] {
            let location: Location = url.parse().unwrap();
            assert_eq!(grants.check_store(namespace, &location).is_ok(), is_allowed, "{namespace} {url}");
            assert!(Grants::default().check_store(namespace, &location).is_err());
            let elsewhere = Location { endpoint: Some("http://127.0.0.1:1".into()), ..location };
            assert!(grants.check_store(namespace, &elsewhere).is_err());
            assert!(grants.check_store(namespace, &Location { secret: Some("own".into()), ..elsewhere }).is_ok());
        }
    }

    #[test]
    fn an_endpoint_is_granted_by_namespace_host_and_port() {
        let endpoints = ["a=https://Etcd.example:2379", "*=[fd00:0::1]:2379"].map(|text| text.parse().unwrap());
        let grants = Grants { endpoints: endpoints.into(), ..Grants::default() };
        assert!(grants.allows_endpoint("a", "etcd.example", 2379) && grants.allows_endpoint("b", "fd00::1", 2379));
        assert!(!grants.allows_endpoint("b", "etcd.example", 2379) && !grants.allows_endpoint("a", "etcd.example", 80));
    }

    #[test]
    fn a_grant_that_could_be_misread_is_refused() {
        for text in ["s3://backups", "=s3://backups", "a=backups", "a=s3://", "a=s3://backups/*", "a,b=s3://backups"] {
            assert!(text.parse::<StoreGrant>().is_err(), "{text}");
        }
        for text in ["10.0.0.1:2379", "a=10.0.0.1", "a="] {
            assert!(text.parse::<EndpointGrant>().is_err(), "{text}");
        }
    }
}
