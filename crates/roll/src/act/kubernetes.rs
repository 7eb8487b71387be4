//! The writes to Nodes. Each carries the object's UID, so that none can reach a successor of the same name.

use http::Method;
use serde_json::{Value, json};

use crate::api::keys::{
    DRAINING, EXCLUDE_FROM_BALANCERS, NO_SCHEDULE_TAINT, REVISION, SCALE_DOWN_DISABLED, SHIELDED, UPDATE_TAINT,
};
use crate::observe::{ApiError, Connection};
use crate::picture::Uid;
use crate::step::NodeChange;

/// Kubelets and controllers write to Nodes and Pods often.
const CONFLICT_RETRIES: usize = 5;

/// The patch is made from the object as it is and applies only to that version, so it overwrites nobody's change.
pub async fn patch_current(
    connection: &Connection,
    path: &str,
    uid: &Uid,
    patch: impl Fn(&Value) -> Option<Value>,
) -> Result<(), ApiError> {
    let mut retries = 0..CONFLICT_RETRIES;
    loop {
        let object = connection.get(path).await?.filter(|object| object.pointer("/metadata/uid") == Some(&json!(uid)));
        let Some(patch) = object.as_ref().and_then(&patch) else { return Ok(()) };
        match connection.request(Method::PATCH, path, Some(&patch)).await {
            Err(error) if error.status() == Some(409) && retries.next().is_some() => {}
            result => return unless_gone(result, &[404]),
        }
    }
}

pub async fn change_node(connection: &Connection, name: &str, uid: &Uid, change: NodeChange) -> Result<(), ApiError> {
    patch_current(connection, &format!("/api/v1/nodes/{name}"), uid, |node| patch(node, change)).await
}

pub async fn mark_revision(connection: &Connection, name: &str, uid: &Uid, revision: &str) -> Result<(), ApiError> {
    let patch = |node: &Value| {
        let version = node.pointer("/metadata/resourceVersion");
        Some(json!({"metadata": {"resourceVersion": version, "annotations": {REVISION: revision}}}))
    };
    patch_current(connection, &format!("/api/v1/nodes/{name}"), uid, patch).await
}

pub async fn delete_node(connection: &Connection, name: &str, uid: &Uid) -> Result<(), ApiError> {
    let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
    unless_gone(connection.request(Method::DELETE, &format!("/api/v1/nodes/{name}"), Some(&options)).await, &[404, 409])
}

/// With a UID precondition, 409 says that the name now belongs to another object.
pub fn unless_gone(result: Result<Value, ApiError>, gone: &[u16]) -> Result<(), ApiError> {
    result
        .map(drop)
        .or_else(|error| if error.status().is_some_and(|status| gone.contains(&status)) { Ok(()) } else { Err(error) })
}

/// A merge patch, or `None` if the node needs no change.
fn patch(node: &Value, change: NodeChange) -> Option<Value> {
    let entry = |map: &str, key: &str| node.pointer(map)?.get(key)?.as_str();
    let annotation = |key| entry("/metadata/annotations", key);
    let ours = |what: &str| annotation(DRAINING).is_some_and(|list| list.split(',').any(|entry| entry == what));
    let taints = || node.pointer("/spec/taints").and_then(Value::as_array).into_iter().flatten();
    let (key, effect) = match change {
        NodeChange::TaintNoSchedule | NodeChange::UntaintNoSchedule => (NO_SCHEDULE_TAINT, "NoSchedule"),
        _ => (UPDATE_TAINT, "PreferNoSchedule"),
    };
    let is_ours = |taint: &Value| taint.get("key") == Some(&json!(key));
    let tainted = taints().any(is_ours);

    let (annotations, labels, spec) = match change {
        NodeChange::Taint | NodeChange::TaintNoSchedule if !tainted => {
            let added = json!({"key": key, "effect": effect});
            (json!({}), json!({}), json!({"taints": taints().chain([&added]).collect::<Vec<_>>()}))
        }
        NodeChange::Untaint | NodeChange::UntaintNoSchedule if tainted => {
            (json!({}), json!({}), json!({"taints": taints().filter(|taint| !is_ours(taint)).collect::<Vec<_>>()}))
        }
        NodeChange::Cordon => {
            let label = entry("/metadata/labels", EXCLUDE_FROM_BALANCERS);
            let cordoned = node.pointer("/spec/unschedulable") == Some(&json!(true));
            let set = [("cordon", !cordoned), ("label", label.is_none())]
                .into_iter()
                .filter(|(what, now)| *now || ours(what));
            let set: Vec<_> = set.map(|(what, _)| what).collect();
            (
                json!({DRAINING: set.join(",")}),
                json!({EXCLUDE_FROM_BALANCERS: label.unwrap_or("")}),
                json!({"unschedulable": true}),
            )
        }
        NodeChange::Uncordon | NodeChange::Unmark if annotation(DRAINING).is_some() => {
            let labels = if ours("label") { json!({EXCLUDE_FROM_BALANCERS: null}) } else { json!({}) };
            (json!({DRAINING: null}), labels, if ours("cordon") { json!({"unschedulable": null}) } else { json!({}) })
        }
        NodeChange::Shield if annotation(SCALE_DOWN_DISABLED).is_none() => {
            (json!({SCALE_DOWN_DISABLED: "true", SHIELDED: "true"}), json!({}), json!({}))
        }
        NodeChange::Unshield if annotation(SHIELDED).is_some() => {
            (json!({SCALE_DOWN_DISABLED: null, SHIELDED: null}), json!({}), json!({}))
        }
        _ => return None,
    };
    let version = node.pointer("/metadata/resourceVersion");
    Some(json!({"metadata": {"resourceVersion": version, "annotations": annotations, "labels": labels}, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_roll_set_is_undone() {
        let theirs = json!({
            "metadata": {"labels": {EXCLUDE_FROM_BALANCERS: "true"}, "annotations": {SCALE_DOWN_DISABLED: "true"}},
            "spec": {"unschedulable": true, "taints": [{"key": "gpu"}]},
        });
        for change in [NodeChange::Uncordon, NodeChange::Untaint, NodeChange::Shield, NodeChange::Unshield] {
            assert_eq!(patch(&theirs, change), None, "{change:?}");
        }
        let tainted = patch(&theirs, NodeChange::Taint).unwrap();
        assert_eq!(patch(&tainted, NodeChange::Untaint).unwrap()["spec"], json!({"taints": [{"key": "gpu"}]}));

        let undo = |node: &Value| {
            let again = patch(&patch(node, NodeChange::Cordon).unwrap(), NodeChange::Cordon).unwrap();
            let undone = patch(&again, NodeChange::Uncordon).unwrap();
            (undone["metadata"]["labels"].clone(), undone["spec"].clone())
        };
        assert_eq!(undo(&theirs), (json!({}), json!({})));
        assert_eq!(undo(&json!({})), (json!({EXCLUDE_FROM_BALANCERS: null}), json!({"unschedulable": null})));
    }
}
