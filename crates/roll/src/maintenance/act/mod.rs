//! The maintenance controller's writes.

pub mod install;
pub mod notify;

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::keys::{JOB_EXPIRING, KURED_REBOOT_IN_PROGRESS, KURED_REBOOT_NEEDED};
use super::api::reboot::{self, Order};
use super::api::upgrade::{self, PlanStatus};
use super::change::Change;
use crate::act::kubernetes::{patch_current, unless_gone};
use crate::api::keys::REBOOT_MARKS;
use crate::observe::decode::list;
use crate::observe::{ApiError, Connection};
use crate::picture::Uid;

/// For how long a Job's log can be read after its result has been used.
const JOB_LIFETIME: Duration = Duration::from_mins(15);

/// A conflict is a success: the object has changed since the plan, and the next plan sees how.
pub async fn apply(connection: &Connection, change: &Change) -> Result<(), ApiError> {
    let send = async |method, path: String, body: Value, tolerated: &[u16]| {
        unless_gone(connection.request(method, &path, Some(&body)).await, tolerated)
    };
    let reboots = format!("/apis/{}/{}", reboot::API_VERSION, reboot::PLURAL);
    let write_order = async |node: &str, version: &str, order: Value| {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"order": order}});
        send(Method::PATCH, format!("{reboots}/{node}"), patch, &[404, 409]).await
    };
    let jobs = |namespace: &str| format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    let now = Timestamp::now();
    match change {
        Change::CreateNodeReboot { node, uid } => {
            let metadata = json!({"name": node, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]});
            let object =
                json!({"apiVersion": reboot::API_VERSION, "kind": reboot::KIND, "metadata": metadata, "spec": {}});
            send(Method::POST, reboots.clone(), object, &[409]).await
        }
        Change::OrderReboot { node, version, request, boot_id, incarnation } => {
            let (request, boot_id, incarnation) = (request.clone(), boot_id.clone(), incarnation.clone());
            write_order(node, version, json!(Order { at: now, request, boot_id, incarnation, token: None })).await
        }
        Change::ConfirmReboot { node, version, token } => write_order(node, version, json!({"token": token})).await,
        Change::MarkReboot { node, uid, is_rebooting, labels, annotates } => {
            let time = is_rebooting.then(|| format!("{now:.0}"));
            let annotations = match (is_rebooting, annotates) {
                (true, true) => json!({REBOOT_MARKS: time, KURED_REBOOT_IN_PROGRESS: time, KURED_REBOOT_NEEDED: time}),
                (true, false) => json!({REBOOT_MARKS: time}),
                (false, _) => json!({REBOOT_MARKS: null, KURED_REBOOT_IN_PROGRESS: null}),
            };
            patch_node(connection, node, uid, |_| json!({"metadata": {"labels": labels, "annotations": annotations}}))
                .await
        }
        Change::TaintForReboot { node, uid, key, is_wanted } => {
            let ours = is_wanted.then(|| json!({"key": key, "effect": "PreferNoSchedule"}));
            let patch = |node: &Value| {
                let others = list(node, "/spec/taints").filter(|taint| taint.get("key") != Some(&json!(key)));
                json!({"metadata": {}, "spec": {"taints": others.chain(&ours).collect::<Vec<_>>()}})
            };
            patch_node(connection, node, uid, patch).await
        }
        Change::LabelUpgraded { node, uid, labels, .. } => {
            patch_node(connection, node, uid, |_| json!({"metadata": {"labels": labels}})).await
        }
        Change::SetPlanStatus { namespace, plan, status } => {
            let path =
                format!("/apis/{}/namespaces/{namespace}/{}/{plan}/status", upgrade::API_VERSION, upgrade::PLURAL);
            send(Method::PATCH, path, status_patch(status, now), &[404]).await
        }
        Change::CreateJob { namespace, manifest, .. } => {
            send(Method::POST, jobs(namespace), serde_json::from_str(manifest).unwrap_or_default(), &[409]).await
        }
        Change::ExpireJob { namespace, job, uid } => {
            let patch = json!({
                "metadata": {"uid": uid, "labels": {JOB_EXPIRING: "true"}},
                "spec": {"ttlSecondsAfterFinished": JOB_LIFETIME.as_secs()},
            });
            send(Method::PATCH, format!("{}/{job}", jobs(namespace)), patch, &[404, 409]).await
        }
        Change::DeleteJob { namespace, job, uid } => {
            let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
            send(Method::DELETE, format!("{}/{job}", jobs(namespace)), options, &[404, 409]).await
        }
    }
}

/// The patch must have `metadata`.
async fn patch_node(
    connection: &Connection,
    node: &str,
    uid: &Uid,
    patch: impl Fn(&Value) -> Value,
) -> Result<(), ApiError> {
    let for_this_version = |node: &Value| {
        let mut patch = patch(node);
        let version = node.pointer("/metadata/resourceVersion")?.clone();
        patch.get_mut("metadata")?.as_object_mut()?.insert("resourceVersion".to_owned(), version);
        Some(patch)
    };
    patch_current(connection, &format!("/api/v1/nodes/{node}"), uid, for_this_version).await
}

/// An empty `applying` is removed: k3s's `prepare` waits until that field prints as nothing.
fn status_patch(
    PlanStatus { latest_version, latest_hash, applying, conditions }: &PlanStatus,
    now: Timestamp,
) -> Value {
    let time = format!("{now:.0}");
    let conditions = conditions.iter().map(|it| {
        json!({"type": it.kind, "status": it.status, "reason": it.reason, "message": it.message, "lastUpdateTime": time})
    });
    json!({"status": {
        "latestVersion": latest_version,
        "latestHash": latest_hash,
        "applying": Some(applying).filter(|applying| !applying.is_empty()),
        "conditions": conditions.collect::<Vec<_>>(),
    }})
}
