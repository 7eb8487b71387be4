//! The CRDs. Their schemas, in `crds/schemas.yaml`, do the work of KubeFed's admission webhook.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::{Value, json};

use super::type_config::TypeSpec;
use super::{Key, Kind, digest, kind};

static SCHEMAS: LazyLock<BTreeMap<String, Definition>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        kinds: BTreeMap<String, Definition>,
    }
    let documents = stanchion_input::parse("schemas.yaml", include_bytes!("../../crds/schemas.yaml"));
    let file = documents.ok().and_then(|documents| documents.first()?.decode::<File>().ok());
    file.map(|file| file.kinds).unwrap_or_default()
});

#[derive(Deserialize)]
struct Definition {
    schema: Value,
    #[serde(default)]
    columns: Vec<Value>,
}

const SHORT_NAMES: [(&str, &str); 13] = [
    ("FederatedTypeConfig", "ftc"),
    ("ReplicaSchedulingPreference", "rsp"),
    ("FederatedConfigMap", "fcm"),
    ("FederatedCronJob", "fcj"),
    ("FederatedDaemonSet", "fds"),
    ("FederatedDeployment", "fdeploy"),
    ("FederatedIngress", "fing"),
    ("FederatedNamespace", "fns"),
    ("FederatedPersistentVolumeClaim", "fpvc"),
    ("FederatedReplicaSet", "frs"),
    ("FederatedService", "fsvc"),
    ("FederatedServiceAccount", "fsa"),
    ("FederatedStatefulSet", "fsts"),
];

#[derive(Clone, Debug)]
pub struct Crd {
    kind: Kind,
    /// One entry of `spec.versions`.
    version: Arc<Value>,
}

impl Crd {
    /// Those that every installation has.
    pub fn core() -> Vec<Self> {
        static CORE: LazyLock<Vec<Crd>> = LazyLock::new(Crd::build_core);
        CORE.clone()
    }

    fn build_core() -> Vec<Self> {
        let kinds = [
            &kind::CLUSTER,
            &kind::CONFIG,
            &kind::TYPE_CONFIG,
            &kind::PREFERENCE,
            &kind::DOMAIN,
            &kind::SERVICE_RECORD,
            &kind::INGRESS_RECORD,
            &kind::DNS_ENDPOINT,
            &kind::ROLLOUT_POLICY,
        ];
        kinds.into_iter().map(|kind| Self::new(kind, &kind.name)).collect()
    }

    /// The federated kind's, and the status kind's if there is one.
    pub fn of_type(spec: &TypeSpec) -> Vec<Self> {
        let status = spec.status_type.iter().map(|kind| Self::new(kind, "FederatedStatus"));
        [Self::new(&spec.federated, "Federated")].into_iter().chain(status).collect()
    }

    fn new(kind: &Kind, definition: &str) -> Self {
        let (mut schema, columns) = SCHEMAS.get(definition).map_or_else(Default::default, |definition| {
            let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
            (definition.schema.clone(), [definition.columns.clone(), vec![age]].concat())
        });
        // The mark is in the schema, and not an annotation, so that it goes when somebody applies KubeFed's CRD again.
        let mark = format!("Served by Stanchion (schema {:016x}).", digest(&(&schema, &columns)));
        let subresources = schema.pointer("/properties/status").map(|_| json!({"status": {}}));
        if let Some(schema) = schema.as_object_mut() {
            schema.insert("description".into(), mark.into());
        }
        let version = json!({
            "name": kind.version,
            "served": true,
            "storage": true,
            "schema": {"openAPIV3Schema": schema},
            "subresources": subresources.unwrap_or(json!({})),
            "additionalPrinterColumns": columns,
        });
        Self { kind: kind.clone(), version: Arc::new(version) }
    }

    pub fn key(&self) -> Key {
        Key::global(&self.kind.qualified())
    }

    pub fn manifest(&self) -> Value {
        let Kind { group, name, plural, scope, .. } = &self.kind;
        let short: Vec<_> = SHORT_NAMES.iter().filter(|(kind, _)| kind == name).map(|(_, short)| short).collect();
        let names = json!({"kind": name, "plural": plural, "singular": name.to_lowercase(), "shortNames": short});
        let spec = json!({"group": group, "names": names, "scope": scope, "versions": [self.version]});
        kind::CRD.object(&self.key(), json!({"spec": spec}))
    }

    /// The merge patch that gives `stored` our schema and keeps its names and other versions, if it needs one.
    pub fn upgrade(&self, stored: &Value) -> Option<Value> {
        let mark = |version: &Value| version.pointer("/schema/openAPIV3Schema/description").cloned();
        let mut versions = stored.pointer("/spec/versions").and_then(Value::as_array).cloned().unwrap_or_default();
        let position = versions.iter().position(|version| version.get("name") == self.version.get("name"));
        let old = position.map(|position| versions.remove(position));
        if old.as_ref().is_some_and(|old| mark(old) == mark(&self.version)) {
            return None;
        }
        let mut ours = Value::clone(&self.version);
        let storage = old.and_then(|old| old.get("storage").cloned()).unwrap_or(false.into());
        ours.as_object_mut()?.insert("storage".into(), storage);
        versions.insert(position.unwrap_or(versions.len()), ours);
        Some(json!({
            "metadata": {"resourceVersion": stored.pointer("/metadata/resourceVersion")},
            "spec": {"versions": versions, "preserveUnknownFields": false},
        }))
    }

    /// For hosts before Kubernetes 1.30, which refuse the rule about a missing spec.
    pub fn without_optional_old_self(&self) -> Self {
        let mut older = self.clone();
        let rules = Arc::make_mut(&mut older.version).pointer_mut("/schema/openAPIV3Schema/x-kubernetes-validations");
        if let Some(rules) = rules.and_then(Value::as_array_mut) {
            rules.retain(|rule| rule.get("optionalOldSelf").is_none());
        }
        older
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_schema() {
        for crd in Crd::core().into_iter().chain(TypeSpec::defaults().flat_map(|spec| Crd::of_type(&spec))) {
            assert_eq!(crd.version["schema"]["openAPIV3Schema"]["type"], "object", "{}", crd.key());
        }
    }

    #[test]
    fn an_upgrade_keeps_other_versions_and_happens_once() {
        let crd = &Crd::core()[0];
        let versions = json!([{"name": "v1beta1", "storage": false}, {"name": "v2", "storage": true}]);
        let upgraded = crd.upgrade(&json!({"spec": {"versions": versions}})).unwrap();
        assert_eq!(upgraded["spec"]["versions"][0]["storage"], false);
        assert_eq!(upgraded["spec"]["versions"][1], versions[1]);
        assert_eq!(crd.upgrade(&upgraded), None);
    }
}
