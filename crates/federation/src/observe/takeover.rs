//! KubeFed's locks and admission webhooks.

use serde_json::Value;
use stanchion_control::write::RequestError;

use super::Query;
use crate::api::{KUBEFED, Key, Kind, kind};
use crate::client::{ApiClient, FORBIDDEN, parse};
use crate::plan::takeover::Lock;

const LEADER_ANNOTATION: &str = "/metadata/annotations/control-plane.alpha.kubernetes.io~1leader";

/// Those that have a holder, of the three kinds that KubeFed's versions used.
pub async fn locks(host: &ApiClient, namespace: &str) -> Result<Vec<Lock>, RequestError> {
    let reads = [&kind::CONFIG_MAP, &kind::ENDPOINTS, &kind::LEASE].map(|kind| lock(host, kind, namespace));
    Ok(futures::future::try_join_all(reads).await?.into_iter().flatten().collect())
}

async fn lock(host: &ApiClient, kind: &Kind, namespace: &str) -> Result<Option<Lock>, RequestError> {
    let object = match host.get_value(kind, &Key::new(namespace, KUBEFED)).await {
        // KubeFed's own account may read only the kind of lock that it uses.
        Err(error) if error.code() == FORBIDDEN => None,
        object => object?,
    };
    let annotated = object.as_ref().and_then(|object| object.pointer(LEADER_ANNOTATION)?.as_str().map(str::to_owned));
    let record = annotated.or_else(|| Some(object?.get("spec")?.to_string()));
    Ok(record.and_then(|json| parse::<Lock>(&json).ok()).filter(|lock| !lock.holder_identity.is_empty()))
}

/// As `kubectl delete` names them.
pub async fn webhook_configurations(host: &ApiClient, namespace: &str) -> Vec<String> {
    let mut found = Vec::new();
    for kind in &kind::WEBHOOKS {
        let name_if_kubefeds = |json: &str| {
            let configuration: Value = parse(json).ok()?;
            let name = configuration.pointer("/metadata/name")?.as_str()?;
            let mut webhooks = configuration.get("webhooks")?.as_array()?.iter();
            let is_found = webhooks.any(|webhook| is_kubefeds(webhook, name, namespace));
            is_found.then(|| format!("{}/{name}", kind.name.to_lowercase()))
        };
        found.extend(host.list(&Query::new(kind, ""), name_if_kubefeds).await.into_iter().flatten().flatten());
    }
    found
}

/// A namespaced installation adds its namespace to the name, and its webhooks see only that namespace.
fn is_kubefeds(webhook: &Value, configuration: &str, namespace: &str) -> bool {
    let is_named_so =
        webhook.get("name").and_then(Value::as_str).is_some_and(|name| name.ends_with(".core.kubefed.io"));
    is_named_so && configuration.split_once("kubefed.io-").is_none_or(|(_, owner)| owner == namespace)
}
