//! `federate`: makes federated objects of ordinary ones.

use serde_json::{Value, json};
use stanchion_input::is_plain_name;

use super::discovery::Catalog;
use super::template::{is_token_secret, template_of};
use super::{Error, Federation, Result};
use crate::api::type_config::{FEDERATED_GROUP, FEDERATED_VERSION, TypeSpec};
use crate::api::{Invalid, Key, Kind, Scope, kind};
use crate::client::{CONFLICT, parse};
use crate::observe::Query;
use crate::plan::references::needed;

/// Kinds that each cluster makes for itself.
const CLUSTER_LOCAL: [&str; 6] =
    ["endpoints", "endpointslices", "events", "leases", "propagatedversions", "federatedservicestatuses"];

/// Kubernetes' own kinds that have no namespace. Any other kind gets one, which the server drops if it has no use for it.
const CLUSTER_SCOPED: [&str; 16] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// Federated objects that are yet to be created, each with its type.
pub struct FederatedObjects {
    objects: Vec<(TypeSpec, Key, Value)>,
    /// Types among them that are not enabled.
    disabled: Vec<TypeSpec>,
    /// What a workload refers to and the host does not have.
    pub missing: Vec<String>,
}

/// What is federated together with the named object.
#[derive(Clone, Copy)]
pub enum Companions<'a> {
    None,
    /// What a namespace holds, apart from these types or groups.
    Contents(&'a [String]),
    /// The ConfigMaps, Secrets, claims and account that a workload refers to.
    Dependencies,
}

impl FederatedObjects {
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().map(|(_, _, object)| object)
    }

    pub fn types_to_enable(&self) -> impl Iterator<Item = String> {
        self.disabled.iter().map(|spec| spec.target.qualified())
    }
}

impl Federation {
    pub async fn read_originals(
        &self,
        type_name: &str,
        key: &Key,
        companions: Companions<'_>,
    ) -> Result<FederatedObjects> {
        let (catalog, enabled) = (Catalog::read(&self.host, None).await?, self.enabled_types().await?);
        let spec_of = |kind: &Kind| {
            let stored = enabled.iter().find(|spec| spec.target.is(kind)).cloned();
            stored.unwrap_or_else(|| TypeSpec::of(kind.clone(), FEDERATED_GROUP, FEDERATED_VERSION))
        };
        let spec = spec_of(catalog.find(type_name)?);
        let absent = || Error::NoSuchObject { object: spec.target.describe(key) };
        let mut originals = vec![(spec.clone(), self.host.get_value(&spec.target, key).await?.ok_or_else(absent)?)];
        let mut missing = Vec::new();
        if let (Companions::Dependencies, Some((_, workload))) = (companions, originals.first()) {
            let dependencies = self.read_dependencies(key.namespace(), workload, &mut missing).await?;
            originals.splice(..0, dependencies.into_iter().map(|(kind, object)| (spec_of(kind), object)));
        }
        if let Companions::Contents(skipped) = companions {
            if !spec.is_namespace() {
                return Err(Error::ContentsOfNonNamespace);
            }
            let is_skipped = |group: &str| skipped.iter().any(|name| name == group);
            if let Some(api_version) =
                catalog.unavailable.iter().find(|version| !version.split('/').next().is_some_and(is_skipped))
            {
                return Err(Error::DiscoveryFailed { api_version: api_version.clone() });
            }
            for resource in catalog.resources.iter().filter(|resource| {
                resource.allows("list") && resource.allows("create") && resource.kind.is_namespaced()
            }) {
                let kind = &resource.kind;
                let is_ours = kind.group.ends_with("kubefed.io")
                    || kind.is(&kind::ROLLOUT_POLICY)
                    || enabled.iter().any(|spec| spec.federated.is(kind));
                let is_named = is_skipped(&kind.group) || skipped.iter().any(|name| resource.has_name(name));
                if !is_ours && !is_named && !CLUSTER_LOCAL.contains(&kind.plural.as_ref()) {
                    let spec = spec_of(kind);
                    let objects =
                        self.host.list(&Query::new(&spec.target, key.name()), |json| parse::<Value>(json)).await?;
                    let objects = objects.into_iter().collect::<std::result::Result<Vec<_>, _>>()?;
                    originals.extend(
                        objects
                            .into_iter()
                            .filter(|object| !is_derived(kind, object))
                            .map(|object| (spec.clone(), object)),
                    );
                }
            }
        }

        let mut federated = FederatedObjects { objects: Vec::new(), disabled: Vec::new(), missing };
        for (spec, original) in originals {
            if !enabled.contains(&spec) && !federated.disabled.contains(&spec) {
                federated.disabled.push(spec.clone());
            }
            let (key, object) = federate(&spec, original, "")?;
            federated.objects.push((spec, key, object));
        }
        Ok(federated)
    }

    /// An account's own Secrets for pulling images count too.
    async fn read_dependencies(
        &self,
        namespace: &str,
        workload: &Value,
        missing: &mut Vec<String>,
    ) -> Result<Vec<(&'static Kind, Value)>> {
        let (mut references, mut found) = (needed(workload), Vec::new());
        for kind in [&kind::SERVICE_ACCOUNT, &kind::CONFIG_MAP, &kind::SECRET, &kind::CLAIM] {
            for (_, name) in references.clone().into_iter().filter(|(plural, _)| *plural == kind.plural) {
                let key = Key::new(namespace, &name);
                let object = if is_plain_name(&name) { self.host.get_value(kind, &key).await? } else { None };
                match object {
                    Some(object) if is_derived(kind, &object) => {}
                    Some(object) => {
                        references
                            .extend(kind.is(&kind::SERVICE_ACCOUNT).then(|| needed(&object)).into_iter().flatten());
                        found.push((kind, object));
                    }
                    None => missing.push(kind.describe(&key)),
                }
            }
        }
        Ok(found)
    }

    /// Tells `done` of each object, and whether it is new. One that exists is left as it is.
    pub async fn create_federated(
        &self,
        federated: &FederatedObjects,
        enables: bool,
        done: impl Fn(String, bool),
    ) -> Result<()> {
        if !enables && !federated.disabled.is_empty() {
            let type_names = federated.disabled.iter().map(|spec| spec.target.qualified()).collect();
            return Err(Error::TypesToEnable { type_names });
        }
        for spec in &federated.disabled {
            self.enable(spec).await?;
        }
        for (spec, key, object) in &federated.objects {
            match self.host.create(&spec.federated, key, object).await {
                Ok(None) => {}
                Ok(Some(_)) => done(spec.federated.describe(key), true),
                Err(error) if error.code() == CONFLICT => done(spec.federated.describe(key), false),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// The federated object for one from a file. No cluster is asked. `namespace` is for an object that names none.
pub fn federate_offline(original: Value, namespace: Option<&str>) -> Result<Value> {
    let (api_version, name) = (required(&original, "apiVersion")?, required(&original, "kind")?.to_owned());
    if api_version.starts_with(FEDERATED_GROUP) {
        return Err(Error::AlreadyFederated { kind: name });
    }
    // The plural only serves to recognise the kinds that need special care, and these are all regular.
    let plural = format!("{}s", name.to_lowercase()).into();
    let mut target =
        Kind { name: name.into(), plural, scope: Scope::Namespaced, ..Kind::new("", "", "", "") }.at(api_version);
    let is_built_in = target.group.is_empty() || target.group.ends_with(".k8s.io");
    if is_built_in && CLUSTER_SCOPED.contains(&target.name.as_ref()) {
        target.scope = Scope::Cluster;
    }
    let spec = TypeSpec::of(target, FEDERATED_GROUP, FEDERATED_VERSION);
    Ok(federate(&spec, original, namespace.unwrap_or_default())?.1)
}

/// The name by which `fed enable` knows the object's type, and whether that is enabled by default.
pub fn type_name_of(original: &Value) -> Result<(String, bool)> {
    let (api_version, kind) = (required(original, "apiVersion")?, required(original, "kind")?);
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_default = TypeSpec::defaults().any(|spec| spec.target.name == kind);
    Ok((format!("{}.{group}", kind.to_lowercase()).trim_end_matches('.').to_owned(), is_default))
}

/// Whether a controller made the object. Each member's controllers make their own.
fn is_derived(kind: &Kind, object: &Value) -> bool {
    let mut owners = object.pointer("/metadata/ownerReferences").and_then(Value::as_array).into_iter().flatten();
    owners.any(|owner| owner["controller"] == true)
        || kind.is(&kind::SECRET) && is_token_secret(object)
        || kind.is(&kind::CONFIG_MAP) && object.pointer("/metadata/name").is_some_and(|name| name == "kube-root-ca.crt")
}

fn federate(spec: &TypeSpec, original: Value, default_namespace: &str) -> Result<(Key, Value)> {
    let name = required(&original, "metadata.name")?;
    let namespace = match required(&original, "metadata.namespace") {
        Err(Error::MissingField { .. }) => default_namespace,
        namespace => namespace?,
    };
    let key = spec.federated_key(&Key::new(namespace, name));
    let template = template_of(&spec.target, original);
    let fields = json!({"spec": {"template": template, "placement": {"clusterSelector": {"matchLabels": {}}}}});
    let object = spec.federated.object(&key, fields);
    Ok((key, object))
}

/// The text at a dotted path.
fn required<'a>(object: &'a Value, field: &'static str) -> Result<&'a str> {
    match field.split('.').try_fold(object, |parent, name| parent.get(name)) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text),
        None | Some(Value::Null | Value::String(_)) => Err(Error::MissingField { field }),
        Some(_) => Err(Invalid::new(field, "expected a string; put it in quotes").into()),
    }
}
