//! What the members expose, and what has been published.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use crate::api::dns::{Endpoint, LoadBalancer};
use crate::client::parse;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What matters of a Service, its Endpoints, or an Ingress.
#[derive(Default, PartialEq)]
pub struct Exposure {
    pub balancer: LoadBalancer,
    pub has_ready_pod: bool,
}

impl Exposure {
    pub fn parse(json: &str) -> Self {
        let object: Value = parse(json).unwrap_or_default();
        let mut subsets = object.get("subsets").and_then(Value::as_array).into_iter().flatten();
        Self {
            balancer: field(&object, "/status/loadBalancer"),
            has_ready_pod: subsets.any(|subset| subset.pointer("/addresses/0").is_some()),
        }
    }
}

/// A DNSEndpoint.
pub struct Published {
    pub endpoints: Vec<Endpoint>,
    pub owners: Value,
}

impl Published {
    pub fn parse(json: &str) -> Self {
        let object: Value = parse(json).unwrap_or_default();
        let owners = field(&object, "/metadata/ownerReferences");
        Self { endpoints: field(&object, "/spec/endpoints"), owners }
    }
}

fn field<T: Default + serde::de::DeserializeOwned>(object: &Value, pointer: &str) -> T {
    object.pointer(pointer).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

pub async fn lookup(name: &str) -> Option<Vec<IpAddr>> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await.ok()?.ok()?;
    Some(found.map(|address| address.ip()).collect())
}
