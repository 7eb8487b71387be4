//! What the copy of an object in one cluster should be.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::SelectorExt;
use serde_json::{Map, Value, json};
use stanchion_input::is_plain_name;

use super::copy::{ObservedCopy, Origin};
use super::patch;
use super::placement::Cluster;
use crate::api::federated::{FederatedSpec, Target};
use crate::api::kind;
use crate::api::status::{Code, Problem};
use crate::api::{CONFIG_DIGEST, Digest, Invalid, JOB_FINALIZER, Key, Kind, MANAGED, ORIGIN, decode, digest};

const REPLICAS: &str = "/spec/replicas";

/// Templates are often pasted from `kubectl get`. The server would refuse these, or a controller keep changing them.
const SERVERS_METADATA: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generateName",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
pub const SERVERS_ANNOTATIONS: [&str; 2] =
    ["deployment.kubernetes.io/revision", "kubectl.kubernetes.io/last-applied-configuration"];

#[derive(Clone, PartialEq)]
pub struct DesiredCopy {
    pub body: Value,
    /// The member's own replica count stands, once the copy exists.
    pub retains_replicas: bool,
    /// Leaves out our own annotation and finalizer, so that a copy without them needs no write.
    pub digest: u64,
}

impl DesiredCopy {
    pub fn with_origin(mut self, origin: Origin) -> Self {
        if let Some(value) = origin.annotation()
            && let Ok(annotations) = metadata_map(&mut self.body, "annotations")
        {
            annotations.insert(ORIGIN.into(), value.into());
        }
        self
    }

    pub fn with_config_digest(mut self, config: Option<Digest>) -> Self {
        let pod = self.body.pointer_mut("/spec/template");
        if let Some((config, pod)) = config.zip(pod)
            && let Ok(annotations) = metadata_map(pod, "annotations")
        {
            annotations.insert(CONFIG_DIGEST.into(), String::from(config).into());
            self.digest = digest(&(self.digest, config));
        }
        self
    }

    /// With at least that many replicas.
    pub fn with_least_replicas(mut self, least: u64) -> Self {
        if let Some(replicas) = self.body.pointer_mut(REPLICAS).filter(|it| it.as_u64().is_some_and(|it| it < least)) {
            *replicas = least.into();
            self.digest = digest(&(self.digest, least));
        }
        self
    }

    pub fn with_job_finalizer(mut self) -> Self {
        if let Ok(metadata) = mapping(&mut self.body, "metadata")
            && let Some(finalizers) = metadata.entry("finalizers").or_insert(json!([])).as_array_mut()
        {
            finalizers.push(JOB_FINALIZER.into());
        }
        self
    }

    /// `watched` at the version that the template or an override asks for.
    pub fn kind(&self, watched: &Kind) -> Kind {
        watched.at(self.body.get("apiVersion").and_then(Value::as_str).unwrap_or_default())
    }

    /// Taken from the reply to our write, it says later whether another is needed. Comparing values instead would
    /// never agree with a server that normalises quantities, drops unknown fields or runs mutating webhooks.
    pub fn applied_digest(&self, copy: &ObservedCopy) -> Digest {
        let sets_replicas = !self.retains_replicas && self.body.pointer(REPLICAS).is_some();
        Digest::of(&(self.digest, copy.ownership.digest, copy.replicas.filter(|_| sets_replicas)))
    }

    /// The body of an update that fails if the object is no longer `copy`.
    pub fn update_of(&self, copy: &ObservedCopy) -> Value {
        let mut body = self.body.clone();
        if let Ok(metadata) = mapping(&mut body, "metadata") {
            metadata.insert("uid".into(), json!(copy.uid));
            metadata.insert("resourceVersion".into(), json!(copy.resource_version));
        }
        // Leaving the count out would reset it, if we are its only owner.
        if let Some(replicas) = copy.replicas.filter(|_| self.retains_replicas)
            && let Ok(spec) = mapping(&mut body, "spec")
        {
            spec.insert("replicas".into(), replicas.into());
        }
        body
    }

    /// Whether a POST leaves us the owner of every field. The server forgets a `false` or a `0` that is the default.
    pub fn is_owned_after_post(&self, created: &Value) -> bool {
        fn is_kept(sent: &Value, stored: Option<&Value>) -> bool {
            let child = |name: &String| stored.and_then(|stored| stored.get(name));
            let item = |index: usize| stored.and_then(|stored| stored.get(index));
            match sent {
                Value::Object(fields) => fields.iter().all(|(name, sent)| is_kept(sent, child(name))),
                Value::Array(items) => items.iter().enumerate().all(|(index, sent)| is_kept(sent, item(index))),
                Value::Null => true,
                _ => stored.is_some(),
            }
        }
        is_kept(&self.body, Some(created))
    }
}

pub fn config_digest_of(workload: &Value) -> Option<Digest> {
    Some(workload.pointer("/spec/template/metadata/annotations")?.get(CONFIG_DIGEST)?.as_str()?.to_owned().into())
}

/// `scheduled` is this cluster's share of the replicas, if a preference divides them.
pub fn render(
    kind: &Kind,
    key: &Key,
    spec: &FederatedSpec,
    cluster: Cluster,
    scheduled: Option<u64>,
) -> Result<DesiredCopy, Problem> {
    let unusable = |invalid: Invalid| Problem::new(Code::ComputeResourceFailed, invalid);
    let mut template: Value = decode("spec.template", &spec.template).map_err(unusable)?;
    let api_version =
        template.get("apiVersion").filter(|version| version.as_str().is_some_and(|text| !text.is_empty())).cloned();
    let metadata = mapping(&mut template, "metadata").map_err(unusable)?;
    metadata.retain(|name, _| !["finalizers", "namespace"].contains(&name.as_str()));
    let mut body = kind.object(key, template);
    if let (Some(version), Some(default)) = (api_version, body.get_mut("apiVersion")) {
        *default = version;
    }
    // KubeFed patched the live object's metadata, so overrides count on these being there.
    for name in ["labels", "annotations"] {
        metadata_map(&mut body, name).map_err(unusable)?;
    }

    let applies = |target: &Target| match target {
        Target::Named(name) => name == cluster.name,
        Target::Selected(selector) => selector.matches(cluster.labels),
    };
    let mut retains_replicas = spec.retain_replicas && scheduled.is_none();
    for edit in spec.overrides.iter().filter(|entry| applies(&entry.target)).flat_map(|entry| &entry.edits) {
        if scheduled.is_some() && edit.path == REPLICAS {
            continue;
        }
        let failed =
            |why: &str| Problem::new(Code::ApplyOverridesFailed, format!("the override of {}: {why}", edit.path));
        patch::apply(&mut body, edit).map_err(|error| failed(&error.to_string()))?;
        if !keeps_identity(&body, kind, key) {
            return Err(failed("it would change the name or namespace: leave those out"));
        }
        retains_replicas &= edit.path != REPLICAS && (edit.path != "/spec" || edit.value.get("replicas").is_none());
    }
    if let Some(replicas) = scheduled {
        mapping(&mut body, "spec").map_err(unusable)?.insert("replicas".into(), replicas.into());
    }
    finish(&mut body, kind, key).map_err(unusable)?;
    Ok(DesiredCopy { digest: digest(&(&body, retains_replicas)), body, retains_replicas })
}

/// The paths that name the object are refused one by one, but `/metadata` can be replaced whole.
fn keeps_identity(body: &Value, kind: &Kind, key: &Key) -> bool {
    let namespace = if kind.is_namespaced() { key.namespace() } else { "" };
    let is_kept = |pointer, own: &str| body.pointer(pointer).is_none_or(|value| value == own);
    is_kept("/metadata/name", key.name()) && is_kept("/metadata/namespace", namespace)
}

fn finish(body: &mut Value, kind: &Kind, key: &Key) -> Result<(), Invalid> {
    let api_version = body.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    if !api_version.splitn(2, '/').all(is_plain_name) {
        return Err(Invalid::new(
            "apiVersion",
            format!("write a version such as {}, or leave it out", kind.api_version()),
        ));
    }
    metadata_map(body, "labels")?.insert(MANAGED.into(), "true".into());
    metadata_map(body, "annotations")?
        .retain(|name, _| name != ORIGIN && !SERVERS_ANNOTATIONS.contains(&name.as_str()));
    let metadata = mapping(body, "metadata")?;
    metadata.retain(|name, value| !SERVERS_METADATA.contains(&name.as_str()) && !is_blank(value));
    metadata.insert("name".into(), key.name().into());
    if kind.is_namespaced() {
        metadata.insert("namespace".into(), key.namespace().into());
    }
    if kind.is(&kind::SECRET) {
        fold_string_data(body)?;
    }
    let is_aggregated = kind.is(&kind::CLUSTER_ROLE) && body.get("aggregationRule").is_some_and(|rule| !rule.is_null());
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|name, value| !(name == "status" && is_blank(value) || name == "rules" && is_aggregated));
    }
    Ok(())
}

/// The server moves `stringData` into `data` without recording an owner, so a key could never be removed again.
fn fold_string_data(secret: &mut Value) -> Result<(), Invalid> {
    let plain = std::mem::take(mapping(secret, "stringData")?);
    let data = mapping(secret, "data")?;
    for (name, value) in plain {
        let text = value.as_str().or(value.is_null().then_some(""));
        let text =
            text.ok_or_else(|| Invalid::new(format!("stringData.{name}"), "expected a string; put it in quotes"))?;
        data.insert(name, BASE64_STANDARD.encode(text).into());
    }
    for (name, value) in data {
        if value.is_null() {
            *value = "".into();
        }
        if value.as_str().is_none_or(|text| !is_base64(text)) {
            return Err(Invalid::new(format!("data.{name}"), "write it in base64, or move it to stringData"));
        }
    }
    if let Some(fields) = secret.as_object_mut() {
        fields.retain(|_, value| !is_blank(value));
    }
    Ok(())
}

/// By Go's rules, which allow line breaks and spare bits.
fn is_base64(text: &str) -> bool {
    let text = text.replace(['\r', '\n'], "");
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(&text);
    text.len().is_multiple_of(4) && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

/// The mapping under that name, made if it is absent.
fn mapping<'a>(parent: &'a mut Value, name: &str) -> Result<&'a mut Map<String, Value>, Invalid> {
    let child = parent.as_object_mut().map(|parent| parent.entry(name).or_insert(Value::Null));
    let child = child.ok_or_else(|| not_a_mapping("spec.template"))?;
    if child.is_null() {
        *child = json!({});
    }
    child.as_object_mut().ok_or_else(|| not_a_mapping(name))
}

fn metadata_map<'a>(body: &'a mut Value, name: &str) -> Result<&'a mut Map<String, Value>, Invalid> {
    mapping(body, "metadata")?;
    let metadata = body.get_mut("metadata").ok_or_else(|| not_a_mapping("metadata"))?;
    mapping(metadata, name).map_err(|_| not_a_mapping(&format!("metadata.{name}")))
}

fn not_a_mapping(field: &str) -> Invalid {
    Invalid::new(field, "expected a mapping")
}
