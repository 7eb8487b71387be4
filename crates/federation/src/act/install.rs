//! Creates what the host lacks, and upgrades KubeFed's CRDs.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use stanchion_control::write::{DEADLINE, RequestError};
use tokio::time::{Instant, sleep};

use crate::api::config::Switch;
use crate::api::crd::Crd;
use crate::api::state::State;
use crate::api::type_config::{TypeConfig, TypeSpec};
use crate::api::{Key, Scope, kind};
use crate::client::{ApiClient, CONFLICT, FORBIDDEN, NOT_FOUND, parse};
use crate::observe::Query;

const POLL: Duration = Duration::from_millis(100);

/// What to do about a CRD that exists with another schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Upgrade,
    /// For commands, which may be run while KubeFed is still in charge.
    Keep,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot install the CRD {crd}")]
pub struct CrdError {
    crd: Key,
    source: RequestError,
}

/// An account that may not read the namespace is taken to be inside it.
pub async fn namespace(server: &ApiClient, name: &str) -> Result<(), RequestError> {
    match server.ensure(&kind::NAMESPACE, &Key::global(name), json!({})).await {
        Err(error) if error.code() == FORBIDDEN => Ok(()),
        outcome => outcome,
    }
}

/// Returns when they are served. An account that may not read CRDs leaves them to an administrator.
pub async fn crds(host: &ApiClient, crds: &[Crd], existing: Existing) -> Result<(), CrdError> {
    let install = async |crd: &Crd| {
        let outcome = match install(host, crd, existing).await {
            Err(error) if error.to_string().contains("optionalOldSelf") || error.to_string().contains("hasValue") => {
                tracing::warn!("before Kubernetes 1.30, {} cannot refuse objects without a spec", crd.key());
                install(host, &crd.without_optional_old_self(), existing).await
            }
            outcome => outcome,
        };
        outcome.map_err(|source| CrdError { crd: crd.key(), source })
    };
    let installs: Vec<_> = crds.iter().map(install).collect();
    try_join_all(installs).await.map(drop)
}

async fn install(host: &ApiClient, crd: &Crd, existing: Existing) -> Result<(), RequestError> {
    let (key, deadline) = (crd.key(), Instant::now() + DEADLINE);
    while Instant::now() < deadline {
        let written = match host.get_value(&kind::CRD, &key).await {
            Err(error) if error.code() == FORBIDDEN => return Ok(()),
            Err(error) => return Err(error),
            Ok(None) => host.create(&kind::CRD, &key, &crd.manifest()).await,
            Ok(Some(stored)) => match crd.upgrade(&stored).filter(|_| existing == Existing::Upgrade) {
                Some(patch) => host.merge("upgrade", &kind::CRD, &key, &patch).await,
                None if is_established(&stored) => return Ok(()),
                None => Ok(None),
            },
        };
        match written {
            Err(error) if error.code() != CONFLICT => return Err(error),
            _ if host.writer().is_dry_run() => return Ok(()),
            _ => sleep(POLL).await,
        }
    }
    Err(RequestError::Failed("the API server has not established it; `kubectl describe crd` says why".into()))
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd.pointer("/status/conditions").and_then(Value::as_array).into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// Enables each default type that has no config under any name, unless `fed disable` turned it off.
pub async fn default_types(host: &ApiClient, namespace: &str, scope: Scope) -> Result<(), RequestError> {
    let configs = match host.list(&Query::new(&kind::TYPE_CONFIG, namespace), TypeConfig::parse).await {
        Err(_) if host.writer().is_dry_run() => Vec::new(),
        configs => configs?,
    };
    let state = host.get(&kind::CONFIG_MAP, &State::key(namespace)).await?;
    let state: State = state.as_deref().map(parse).transpose()?.unwrap_or_default();
    for mut spec in TypeSpec::defaults().filter(|spec| scope == Scope::Cluster || spec.federated.is_namespaced()) {
        let key = spec.key(namespace);
        let has_same_kind =
            |config: &TypeConfig| config.spec.as_ref().is_ok_and(|other| other.federated.is(&spec.federated));
        let exists = configs.iter().any(|config| config.meta.name == key.name() || has_same_kind(config));
        if !exists && !state.data.contains_key(&State::disabled_entry(key.name())) {
            // `kubefedctl disable` leaves the objects, whose templates may be far behind what the members run by now.
            if !configs.is_empty()
                && has_objects(host, &spec, if scope == Scope::Cluster { "" } else { namespace }).await?
            {
                let name = key.name();
                tracing::warn!("{name} has objects but no config, so it stays off until `stanchion fed enable {name}`");
                spec.propagation = Switch::Disabled;
            }
            host.ensure(&kind::TYPE_CONFIG, &key, spec.manifest(namespace)).await?;
        }
    }
    Ok(())
}

async fn has_objects(host: &ApiClient, spec: &TypeSpec, namespace: &str) -> Result<bool, RequestError> {
    let query = Query { metadata_only: true, ..Query::new(&spec.federated, namespace) };
    match host.list(&query, |_| ()).await {
        Err(error) if error.code() == NOT_FOUND => Ok(false),
        objects => Ok(!objects?.is_empty()),
    }
}
