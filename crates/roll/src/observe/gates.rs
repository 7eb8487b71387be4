//! Evaluates one gate.

use std::collections::BTreeSet;

use http::Method;
use kube::api::{Api, DynamicObject, ListParams};
use kube::core::GroupVersion;
use kube::{Client, ResourceExt};
use regex::Regex;
use reqwest::Url;
use serde_json::Value;
use stanchion_control::write::RequestError;
use stanchion_control::{cel, paging};

use super::decode::{list, text};
use super::web::{self, TIMEOUT, WebError};
use crate::api::policy::{AlertFilter, Check, ObjectCheck};
use crate::picture::GateResult;

const PAGE: u32 = 500;
const NAMES_SHOWN: usize = 3;
/// Otherwise an alert that maintenance is overdue would keep it so.
const OWN_ALERTS: &str = "StanchionMaintenance";

#[derive(Debug, thiserror::Error)]
enum GateError {
    #[error("the cluster serves no {kind} in {api_version}")]
    NoSuchKind { api_version: String, kind: String },
    #[error("cannot list the objects: {0}")]
    List(#[from] RequestError),
    #[error("no object matches")]
    NoObject,
    #[error("{object}: {cause}")]
    Evaluation { object: String, cause: cel::Error },
    #[error(transparent)]
    Expression(#[from] cel::Error),
    #[error("Prometheus cannot be asked: {0}")]
    Web(#[from] WebError),
    #[error("Prometheus says: {0:.300}")]
    Prometheus(String),
    #[error("the answer is not a list of Prometheus series")]
    NoSeries,
    #[error(transparent)]
    Filter(#[from] regex::Error),
    #[error("no verdict within {TIMEOUT:?}")]
    TimedOut,
}

pub async fn evaluate(client: Client, check: Check) -> GateResult {
    let failure = async {
        match &check {
            Check::Objects(check) => failing_objects(client, check).await,
            Check::Query { url, query } => Ok(returned(&series(url, query).await?)),
            Check::Alerts { url, filter } => active_alerts(&series(url, "ALERTS").await?, filter),
        }
    };
    match tokio::time::timeout(TIMEOUT, failure).await.unwrap_or(Err(GateError::TimedOut)) {
        Ok(None) => GateResult::Passes,
        Ok(Some(why)) => GateResult::Fails(why),
        Err(error) => GateResult::Unknown(error.to_string()),
    }
}

/// An object of which the expression is false counts before one on which it fails, so that `optional` cannot hide it.
async fn failing_objects(client: Client, check: &ObjectCheck) -> Result<Option<String>, GateError> {
    let mut params = ListParams::default().labels(&check.selector).limit(PAGE);
    params.field_selector = check.name.as_ref().map(|name| format!("metadata.name={name}"));
    let (mut names, mut objects) = (Vec::new(), Vec::new());
    let keep = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        names.push(object.namespace().map(|namespace| namespace + "/").unwrap_or_default() + &object.name_any());
        objects.push(serde_json::to_value(object).unwrap_or_default());
    };
    paging::for_each(&api(client, check).await?, params, TIMEOUT, keep).await?;
    if objects.is_empty() {
        return Err(GateError::NoObject);
    }
    let expression = check.cel.clone();
    let results = tokio::task::spawn_blocking(move || cel::evaluate(&expression, "object", &objects)).await;
    let results: Vec<_> = names.into_iter().zip(results.unwrap_or(Err(cel::Error::Interpreter))?).collect();
    let failing = results.iter().filter(|(_, result)| *result == Ok(false)).map(|(name, _)| name.clone());
    let failure = some_of("the expression is false for", failing);
    match results.into_iter().find_map(|(object, result)| Some(GateError::Evaluation { object, cause: result.err()? }))
    {
        Some(error) if failure.is_none() => Err(error),
        _ => Ok(failure),
    }
}

async fn api(client: Client, check: &ObjectCheck) -> Result<Api<DynamicObject>, GateError> {
    let unknown = || GateError::NoSuchKind { api_version: check.api_version.clone(), kind: check.kind.clone() };
    let kind = check.api_version.parse::<GroupVersion>().map_err(|_| unknown())?.with_kind(&check.kind);
    let (resource, capabilities) = kube::discovery::pinned_kind(&client, &kind).await.map_err(|error| match error {
        kube::Error::Discovery(_) => unknown(),
        kube::Error::Api(status) if status.code == 404 => unknown(),
        error => GateError::List(error.into()),
    })?;
    Ok(match check.namespace.as_ref().filter(|_| capabilities.scope == kube::discovery::Scope::Namespaced) {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    })
}

/// The result of an instant query.
async fn series(server: &Url, query: &str) -> Result<Vec<Value>, GateError> {
    let mut url = server.clone();
    url.set_path(&format!("{}/api/v1/query", server.path().trim_end_matches('/')));
    url.query_pairs_mut().append_pair("query", query);
    let response = web::request(Method::GET, url)?.send().await.map_err(WebError::from)?;
    let status = response.status();
    let answer: Value = serde_json::from_slice(&web::body(response).await?).unwrap_or_default();
    if text(&answer, "/status") == "error" {
        return Err(GateError::Prometheus(text(&answer, "/error")));
    }
    if !status.is_success() {
        return Err(WebError::Status(status).into());
    }
    let is_series = matches!(text(&answer, "/data/resultType").as_str(), "vector" | "matrix");
    let series = answer.pointer("/data/result").and_then(Value::as_array).filter(|_| is_series);
    let series = series.ok_or(GateError::NoSeries)?.clone();
    // A warning says that some data could not be read, so an empty result shows nothing.
    match list(&answer, "/warnings").find_map(Value::as_str).filter(|_| series.is_empty()) {
        Some(warning) => Err(GateError::Prometheus(warning.to_owned())),
        None => Ok(series),
    }
}

fn name_of(series: &Value) -> String {
    let name = ["/metric/alertname", "/metric/__name__"].iter().find_map(|label| series.pointer(label)?.as_str());
    name.unwrap_or("a series").to_owned()
}

fn returned(series: &[Value]) -> Option<String> {
    some_of("the query returns", series.iter().map(name_of).filter(|name| !name.starts_with(OWN_ALERTS)))
}

fn active_alerts(alerts: &[Value], filter: &AlertFilter) -> Result<Option<String>, GateError> {
    let names = filter.names.as_deref().map(Regex::new).transpose()?;
    let active = alerts.iter().filter(|alert| !filter.firing_only || text(alert, "/metric/alertstate") == "firing");
    let counts = |name: &String| {
        !name.starts_with(OWN_ALERTS) && names.as_ref().is_none_or(|names| names.is_match(name) == filter.matches_only)
    };
    Ok(some_of("there are alerts:", active.map(name_of).filter(counts)))
}

/// `None` without names.
fn some_of(opening: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let names: BTreeSet<_> = names.collect();
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
    let more =
        if names.len() > shown.len() { format!(" and {} more", names.len() - shown.len()) } else { String::new() };
    (!names.is_empty()).then(|| format!("{opening} {}{more}", shown.join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn alerts_are_filtered_as_by_kured_and_our_own_never_block() {
        let alerts = [("DiskFull", "firing"), ("RebootRequired", "pending"), ("StanchionMaintenanceOverdue", "firing")]
            .map(|(name, state)| json!({"metric": {"alertname": name, "alertstate": state}}));
        let blocking = |names: Option<&str>, matches_only, firing_only| {
            let filter = AlertFilter { names: names.map(str::to_owned), matches_only, firing_only };
            active_alerts(&alerts, &filter).unwrap().map(|why| why.replace("there are alerts: ", ""))
        };
        assert_eq!(blocking(None, false, false).unwrap(), "DiskFull, RebootRequired");
        assert_eq!(blocking(None, false, true).unwrap(), "DiskFull");
        assert_eq!(blocking(Some("Reboot"), false, false).unwrap(), "DiskFull");
        assert_eq!(blocking(Some("Reboot"), true, false).unwrap(), "RebootRequired");
        assert_eq!(blocking(Some("Reboot"), true, true), None);
        assert_eq!(returned(&alerts).unwrap(), "the query returns DiskFull, RebootRequired");
    }
}
