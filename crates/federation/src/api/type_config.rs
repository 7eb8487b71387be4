//! FederatedTypeConfig: which federated kind stands for which kind in the members.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stanchion_control::cel;
use stanchion_control::condition::Condition;
use stanchion_input::is_plain_name;

use super::config::Switch;
use super::kind;
use super::{Invalid, Key, Kind, Meta, Object, Scope, Spec, decode_spec};

pub const FEDERATED_GROUP: &str = "types.kubefed.io";
pub const FEDERATED_VERSION: &str = "v1beta1";

pub type TypeConfig = Object<TypeSpec, TypeStatus>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TypeSpec {
    #[serde(rename = "targetType")]
    pub target: Kind,
    #[serde(rename = "federatedType")]
    pub federated: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_type: Option<Kind>,
    pub propagation: Switch,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_collection: Option<Switch>,
    /// In CEL: whether the copy, `object`, is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_rule: Option<String>,
}

impl TypeSpec {
    pub fn of(target: Kind, group: &str, version: &str) -> Self {
        let federated = Kind {
            group: group.to_owned().into(),
            version: version.to_owned().into(),
            name: format!("Federated{}", target.name).into(),
            plural: format!("federated{}", target.plural).into(),
            // A FederatedNamespace lives in the namespace that it stands for.
            scope: if target.is(&kind::NAMESPACE) { Scope::Namespaced } else { target.scope },
        };
        let status_type = target.is(&kind::SERVICE).then(|| Kind {
            group: kind::TYPE_CONFIG.group.clone(),
            ..Kind::new("", "v1alpha1", "FederatedServiceStatus", "federatedservicestatuses")
        });
        Self {
            target,
            federated,
            status_type,
            propagation: Switch::Enabled,
            status_collection: None,
            health_rule: None,
        }
    }

    /// KubeFed's default types, and CronJob.
    pub fn defaults() -> impl Iterator<Item = Self> {
        let targets = [
            kind::NAMESPACE.clone(),
            kind::CLUSTER_ROLE.clone(),
            kind::CONFIG_MAP.clone(),
            Kind::new("batch", "v1", "CronJob", "cronjobs"),
            Kind::new("apps", "v1", "Deployment", "deployments"),
            kind::INGRESS.clone(),
            kind::JOB.clone(),
            Kind::new("apps", "v1", "ReplicaSet", "replicasets"),
            kind::SECRET.clone(),
            kind::SERVICE.clone(),
            kind::SERVICE_ACCOUNT.clone(),
        ];
        targets.into_iter().map(|target| Self::of(target, FEDERATED_GROUP, FEDERATED_VERSION))
    }

    pub fn key(&self, namespace: &str) -> Key {
        Key::new(namespace, &self.target.qualified())
    }

    pub fn manifest(&self, namespace: &str) -> Value {
        kind::TYPE_CONFIG.object(&self.key(namespace), json!({"spec": self}))
    }

    pub fn is_namespace(&self) -> bool {
        self.target.is(&kind::NAMESPACE)
    }

    pub fn is_job(&self) -> bool {
        self.target.is(&kind::JOB)
    }

    /// Whether deleting a copy deletes other objects that are in it.
    pub fn has_contents(&self) -> bool {
        self.is_namespace() || self.target.is(&kind::CRD)
    }

    pub fn is_storage(&self) -> bool {
        self.target.is(&kind::CLAIM) || self.target.is(&kind::VOLUME)
    }

    pub fn collects_status(&self) -> bool {
        self.status_collection == Some(Switch::Enabled)
    }

    /// The key of the federated object that an object of the target kind belongs to.
    pub fn federated_key(&self, target: &Key) -> Key {
        if self.is_namespace() { Key::new(target.name(), target.name()) } else { target.clone() }
    }

    /// `None` for a FederatedNamespace that is not named after its namespace, and so stands for nothing.
    pub fn target_key(&self, federated: &Key) -> Option<Key> {
        if !self.is_namespace() {
            return Some(federated.clone());
        }
        (federated.name() == federated.namespace()).then(|| Key::global(federated.name()))
    }
}

impl Spec for TypeSpec {
    const CONTENTS: &str = "targetType, federatedType and propagation";

    fn read(json: &str, meta: &Meta) -> Result<Self, Invalid> {
        let spec: Self = decode_spec(json)?;
        let kinds = [("targetType", Some(&spec.target)), ("federatedType", Some(&spec.federated))];
        for (field, kind) in kinds.into_iter().chain([("statusType", spec.status_type.as_ref())]) {
            let is_plain = kind.is_none_or(|kind| is_plain_name(&kind.qualified()) && is_plain_name(&kind.version));
            let problem = "write group, version and pluralName in lower-case letters, digits, dots and hyphens";
            Invalid::unless(is_plain, &format!("spec.{field}"), problem)?;
        }
        let name = spec.target.qualified();
        Invalid::unless(meta.name == name, "metadata.name", &format!("it must be {name}, after spec.targetType"))?;
        let is_namespaced = spec.is_namespace() || spec.target.is_namespaced();
        let problem = if is_namespaced { "it must be Namespaced" } else { "it must be Cluster" };
        Invalid::unless(spec.federated.is_namespaced() == is_namespaced, "spec.federatedType.scope", problem)?;
        if let Some(rule) = &spec.health_rule {
            cel::check(rule).map_err(|error| Invalid::new("spec.healthRule", error.to_string()))?;
        }
        Ok(spec)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TypeStatus {
    pub observed_generation: i64,
    pub propagation_controller: Activity,
    pub status_controller: Activity,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Running,
    #[default]
    NotRunning,
}

impl From<bool> for Activity {
    fn from(runs: bool) -> Self {
        if runs { Self::Running } else { Self::NotRunning }
    }
}
