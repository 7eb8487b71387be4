//! A member's token, health, version and topology.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use stanchion_control::write::{RequestError, with_timeout};

use super::Query;
use crate::api::cluster::Topology;
use crate::api::{Key, kind};
use crate::client::{ApiClient, parse};
use crate::plan::health::ProbeError;

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION_LABELS: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the Secret {0}")]
    Unreadable(Key, #[source] RequestError),
    #[error("the Secret {0} does not exist: restore it, or join the cluster again")]
    NoSecret(Key),
    #[error("the Secret {0} has no token: add it under that key")]
    NoToken(Key),
}

pub async fn token(host: &ApiClient, key: &Key) -> Result<String, TokenError> {
    let secret = host.get(&kind::SECRET, key).await.map_err(|error| TokenError::Unreadable(key.clone(), error))?;
    let secret = secret.ok_or_else(|| TokenError::NoSecret(key.clone()))?;
    let bytes = parse::<Secret>(&secret).ok().and_then(|secret| secret.data?.remove("token"));
    let token = bytes.and_then(|bytes| String::from_utf8(bytes.0).ok()).filter(|token| !token.trim().is_empty());
    token.ok_or_else(|| TokenError::NoToken(key.clone()))
}

pub async fn probe(member: &ApiClient, timeout: Duration) -> Result<(), ProbeError> {
    match with_timeout(timeout, member.get_path("/healthz")).await {
        Ok(body) if body.trim().eq_ignore_ascii_case("ok") => Ok(()),
        Ok(_) => Err(ProbeError::Unhealthy("/healthz responded without ok".into())),
        Err(error) => Err(match error.code() {
            Some(code) => {
                // A failing server lists all its checks, and marks the bad ones with a minus.
                let message = error.to_string();
                let lines = message.trim_matches('"').split('\n').flat_map(|line| line.split("\\n"));
                let why: Vec<_> = lines.filter(|line| !line.starts_with("[+]")).take(5).collect();
                ProbeError::Unhealthy(format!("/healthz responded with {code}: {}", why.join("; ")))
            }
            None => ProbeError::Offline(format!("cluster is not reachable: {error}")),
        }),
    }
}

pub async fn version(member: &ApiClient, timeout: Duration) -> Option<String> {
    let version: Value = parse(&with_timeout(timeout, member.get_path("/version")).await.ok()?).ok()?;
    Some(version.get("gitVersion")?.as_str()?.to_owned())
}

/// From the labels of its nodes.
pub async fn topology(member: &ApiClient, timeout: Duration) -> Option<Topology> {
    let nodes = Query { metadata_only: true, ..Query::new(&kind::NODE, "") };
    let (mut zones, mut regions) = (BTreeSet::new(), BTreeSet::new());
    let note = |json: &str| {
        let node: Value = parse(json).unwrap_or_default();
        let label = |name| node.pointer("/metadata/labels")?.get(name)?.as_str().map(str::to_owned);
        zones.extend(ZONE_LABELS.into_iter().find_map(label));
        regions.extend(REGION_LABELS.into_iter().find_map(label));
    };
    with_timeout(timeout, member.visit(&nodes, note)).await.ok()?;
    Some(Topology { zones: zones.into_iter().collect(), region: regions.pop_first().unwrap_or_default() })
}
