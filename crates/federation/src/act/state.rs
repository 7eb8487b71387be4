//! The controller's writes to the ConfigMap of [`State`].

use serde_json::{Map, Value, json};

use super::WriteResult;
use crate::api::kind;
use crate::api::state::{Cause, RECENT_REMOVALS, RecentRemoval, State};
use crate::client::ApiClient;

/// So many fit into a ConfigMap whatever their names. Only a far higher `--max-removals` than the default gives more.
const MOST_STORED: usize = 2000;

pub async fn store_recent_removals(host: &ApiClient, namespace: &str, recent: &[RecentRemoval]) -> WriteResult {
    let latest = recent.get(recent.len().saturating_sub(MOST_STORED)..).unwrap_or_default();
    let fields = json!({"data": {RECENT_REMOVALS: json!(latest).to_string()}});
    host.upsert(&kind::CONFIG_MAP, &State::key(namespace), fields).await
}

pub async fn remove_confirmations(host: &ApiClient, namespace: &str, causes: &[Cause]) -> WriteResult {
    let entries: Map<_, _> = causes.iter().map(|cause| (cause.confirmed_entry(), Value::Null)).collect();
    host.merge("update", &kind::CONFIG_MAP, &State::key(namespace), &json!({"data": entries})).await
}
