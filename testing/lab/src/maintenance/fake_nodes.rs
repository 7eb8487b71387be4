//! Nodes that are only objects, for an API server whose controllers are stopped.

use anyhow::Result;
use serde_json::json;

use crate::federation::Rest;

pub async fn create(rest: &Rest, name: &str) -> Result<()> {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "first"}});
    rest.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})).await.map(drop)
}

/// Reports a new boot, as its kubelet would.
pub async fn reboot(rest: &Rest, name: &str) -> Result<()> {
    let status = json!({"status": {"nodeInfo": {"bootID": fastrand::u64(..).to_string()}}});
    rest.merge(&format!("nodes//{name}/status"), &status).await.map(drop)
}
