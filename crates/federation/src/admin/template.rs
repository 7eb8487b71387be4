//! Turns an ordinary object into the template of a federated one, by removing what belongs to one cluster.

use serde_json::{Value, json};

use crate::api::{Kind, MANAGED, ORIGIN};

/// Labels by which a Job finds its pods. They hold its UID.
const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

/// Annotations in which kubectl, Kubernetes' controllers, cloud controllers and we record the state of one cluster.
/// They are listed by name, since users write other annotations under most of the same prefixes.
const GENERATED_ANNOTATIONS: [&str; 31] = [
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/cronjob-scheduled-timestamp",
    "batch.kubernetes.io/job-tracking",
    "cloud.google.com/neg-status",
    "control-plane.alpha.kubernetes.io/leader",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/last-change-trigger-time",
    "endpoints.kubernetes.io/over-capacity",
    "ingress.kubernetes.io/backends",
    "ingress.kubernetes.io/forwarding-rule",
    "ingress.kubernetes.io/https-forwarding-rule",
    "ingress.kubernetes.io/https-target-proxy",
    "ingress.kubernetes.io/ssl-cert",
    "ingress.kubernetes.io/target-proxy",
    "ingress.kubernetes.io/url-map",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "pv.kubernetes.io/migrated-to",
    "pv.kubernetes.io/provisioned-by",
    ORIGIN,
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
];

pub fn template_of(kind: &Kind, mut object: Value) -> Value {
    strip(&mut object, "", &["apiVersion", "kind", "status"]);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| name == "labels" || name == "annotations");
    }
    strip(&mut object, "/metadata/labels", &[MANAGED, "kubernetes.io/metadata.name"]);
    strip(&mut object, "/metadata/annotations", &GENERATED_ANNOTATIONS);
    match kind.qualified().as_str() {
        "namespaces" => strip(&mut object, "/spec", &["finalizers"]),
        "serviceaccounts" => strip(&mut object, "", &["secrets"]),
        "persistentvolumeclaims" => strip(&mut object, "/spec", &["volumeName"]),
        "services" => strip_addresses(&mut object),
        // Each member issues a token of its own. The host's must not reach them.
        "secrets" if is_token_secret(&object) => strip(&mut object, "/data", &["token", "ca.crt", "namespace"]),
        "jobs.batch" if object.pointer("/spec/manualSelector") != Some(&true.into()) => {
            strip(&mut object, "/spec", &["selector"]);
            strip(&mut object, "/metadata/labels", &JOB_LABELS);
            strip(&mut object, "/spec/template/metadata/labels", &JOB_LABELS);
        }
        _ => {}
    }
    for (parent, name) in [("/metadata", "labels"), ("/metadata", "annotations"), ("", "metadata"), ("", "spec")] {
        if object.pointer(&format!("{parent}/{name}")).is_some_and(|value| value.is_null() || *value == json!({})) {
            strip(&mut object, parent, &[name]);
        }
    }
    object
}

pub fn is_token_secret(secret: &Value) -> bool {
    secret.get("type").is_some_and(|kind| kind == "kubernetes.io/service-account-token")
}

fn strip_addresses(service: &mut Value) {
    // "None" is no address, but the request for a headless Service.
    if service.pointer("/spec/clusterIP").is_none_or(|address| address != "None") {
        strip(service, "/spec", &["clusterIP", "clusterIPs"]);
    }
    strip(service, "/spec", &["healthCheckNodePort"]);
    for port in service.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        strip(port, "", &["nodePort"]);
    }
}

fn strip(object: &mut Value, parent: &str, names: &[&str]) {
    if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}
