//! Patches nodes and Services, and creates the controller's namespace.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Node, Service};
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use stanchion_control::hold::{ANNOTATION_PREFIX, Hold};
use stanchion_control::write::{RequestError, Writer, with_timeout};

use crate::api::keys::ALLOCATED_CONDITION;
use crate::plan::{NodePatch, ServiceUpdate};

/// Short, since a failover waits for it.
const PATCH_TIMEOUT: Duration = Duration::from_millis(900);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(5);
const NAMESPACE_READ_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn patch_node(nodes: &Api<Node>, writer: &Writer, patch: &NodePatch) -> Result<(), RequestError> {
    let holds = patch.holds.iter();
    let annotations: BTreeMap<_, _> = holds
        .map(|(name, hold)| (format!("{ANNOTATION_PREFIX}{name}"), hold.as_ref().map(Hold::annotation_value)))
        .collect();
    let labels: BTreeMap<_, _> = patch.labels.iter().map(|(key, is_set)| (key, is_set.then_some("true"))).collect();
    let metadata = json!({"resourceVersion": patch.resource_version, "annotations": annotations, "labels": labels});
    let (body, options) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
    let request = with_timeout(PATCH_TIMEOUT, nodes.patch_metadata(&patch.node, &options, &body));
    let written = writer.write("kubernetes", "patch", patch, request).await.map(drop);
    // After a 404 or a 409 the changed node is planned again, and a missing permission has been logged already.
    written.inspect_err(|error| match error.code() {
        Some(403 | 404 | 409) => tracing::debug!("cannot patch {patch}: {error}"),
        _ => tracing::warn!("cannot patch {patch}: {error}"),
    })
}

/// A strategic merge leaves other controllers' conditions as they are.
pub async fn update_service(
    client: &kube::Client,
    writer: &Writer,
    update: &ServiceUpdate,
) -> Result<(), RequestError> {
    let status = match &update.condition {
        None => json!({"conditions": [{"type": ALLOCATED_CONDITION, "$patch": "delete"}]}),
        Some(condition) => {
            let ports: Vec<_> =
                update.ports.iter().map(|it| json!({"port": it.number, "protocol": it.protocol})).collect();
            let ingress: Vec<_> = update.addresses.iter().map(|ip| json!({"ip": ip, "ports": ports})).collect();
            let condition = json!({
                "type": condition.kind,
                "status": condition.status,
                "reason": condition.reason,
                "message": condition.message,
                "lastTransitionTime": condition.last_transition_time.map(|time| format!("{time:.0}")),
            });
            json!({"loadBalancer": {"ingress": ingress}, "conditions": [condition]})
        }
    };
    let body = Patch::Strategic(json!({"metadata": {"resourceVersion": update.resource_version}, "status": status}));
    let (services, options) = (Api::<Service>::namespaced(client.clone(), &update.namespace), PatchParams::default());
    let request = with_timeout(SERVICE_TIMEOUT, services.patch_status(&update.name, &options, &body));
    writer.write("kubernetes", "patch", update, request).await.map(drop)
}

/// For a first run with an administrator's kubeconfig. Any failure shows when the Lease is created.
pub async fn create_namespace_if_missing(client: &kube::Client, writer: &Writer, name: &str) {
    let namespaces = Api::<Namespace>::all(client.clone());
    if let Ok(None) = with_timeout(NAMESPACE_READ_TIMEOUT, namespaces.get_metadata_opt(name)).await {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        let (namespace, options) = (Namespace { metadata, ..Namespace::default() }, PostParams::default());
        let create = namespaces.create(&options, &namespace);
        let _ = writer.write("kubernetes", "create", format!("namespace {name}"), create).await;
    }
}
