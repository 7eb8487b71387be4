//! Where an API server keeps the objects of a kind.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Key, Meta};

const CORE: &str = "core.kubefed.io";
const DNS: &str = "multiclusterdns.kubefed.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

pub static CLUSTER: Kind = Kind::new(CORE, "v1beta1", "KubeFedCluster", "kubefedclusters");
pub static CONFIG: Kind = Kind::new(CORE, "v1beta1", "KubeFedConfig", "kubefedconfigs");
pub static TYPE_CONFIG: Kind = Kind::new(CORE, "v1beta1", "FederatedTypeConfig", "federatedtypeconfigs");
pub static PREFERENCE: Kind =
    Kind::new("scheduling.kubefed.io", "v1alpha1", "ReplicaSchedulingPreference", "replicaschedulingpreferences");
pub static ROLLOUT_POLICY: Kind = Kind::new("stanchion.dev", "v1alpha1", "RolloutPolicy", "rolloutpolicies");
pub static DOMAIN: Kind = Kind::new(DNS, "v1alpha1", "Domain", "domains");
pub static SERVICE_RECORD: Kind = Kind::new(DNS, "v1alpha1", "ServiceDNSRecord", "servicednsrecords");
pub static INGRESS_RECORD: Kind = Kind::new(DNS, "v1alpha1", "IngressDNSRecord", "ingressdnsrecords");
pub static DNS_ENDPOINT: Kind = Kind::new(DNS, "v1alpha1", "DNSEndpoint", "dnsendpoints");

pub static CLAIM: Kind = Kind::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub static CONFIG_MAP: Kind = Kind::new("", "v1", "ConfigMap", "configmaps");
pub static ENDPOINTS: Kind = Kind::new("", "v1", "Endpoints", "endpoints");
pub static INGRESS: Kind = Kind::new("networking.k8s.io", "v1", "Ingress", "ingresses");
pub static JOB: Kind = Kind::new("batch", "v1", "Job", "jobs");
pub static LEASE: Kind = Kind::new("coordination.k8s.io", "v1", "Lease", "leases");
pub static POD: Kind = Kind::new("", "v1", "Pod", "pods");
pub static ROLE: Kind = Kind::new(RBAC, "v1", "Role", "roles");
pub static ROLE_BINDING: Kind = Kind::new(RBAC, "v1", "RoleBinding", "rolebindings");
pub static SECRET: Kind = Kind::new("", "v1", "Secret", "secrets");
pub static SERVICE: Kind = Kind::new("", "v1", "Service", "services");
pub static SERVICE_ACCOUNT: Kind = Kind::new("", "v1", "ServiceAccount", "serviceaccounts");

pub static CLUSTER_ROLE: Kind = Kind::new(RBAC, "v1", "ClusterRole", "clusterroles").cluster_wide();
pub static CLUSTER_ROLE_BINDING: Kind =
    Kind::new(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings").cluster_wide();
pub static CRD: Kind =
    Kind::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions").cluster_wide();
pub static NAMESPACE: Kind = Kind::new("", "v1", "Namespace", "namespaces").cluster_wide();
pub static NODE: Kind = Kind::new("", "v1", "Node", "nodes").cluster_wide();
pub static VOLUME: Kind = Kind::new("", "v1", "PersistentVolume", "persistentvolumes").cluster_wide();
pub static WEBHOOKS: [Kind; 2] = [
    Kind::new(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations").cluster_wide(),
    Kind::new(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations").cluster_wide(),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    Cluster,
    Namespaced,
}

/// It serializes as a FederatedTypeConfig spells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    #[serde(rename = "kind")]
    pub name: Cow<'static, str>,
    #[serde(rename = "pluralName")]
    pub plural: Cow<'static, str>,
    pub scope: Scope,
}

impl Kind {
    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed(version),
            name: Cow::Borrowed(name),
            plural: Cow::Borrowed(plural),
            scope: Scope::Namespaced,
        }
    }

    const fn cluster_wide(mut self) -> Self {
        self.scope = Scope::Cluster;
        self
    }

    pub fn is_namespaced(&self) -> bool {
        self.scope == Scope::Namespaced
    }

    /// Whether both are the same resource, at whatever version.
    pub fn is(&self, other: &Self) -> bool {
        self.group == other.group && self.plural == other.plural
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn at(&self, api_version: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.to_owned().into(), version: version.to_owned().into(), ..self.clone() }
    }

    /// Such as `deployments.apps`: the name of its CRD, and of its FederatedTypeConfig.
    pub fn qualified(&self) -> String {
        if self.group.is_empty() { self.plural.to_string() } else { format!("{}.{}", self.plural, self.group) }
    }

    /// The URL path of its objects in one namespace, or in all if that is empty.
    pub fn path(&self, namespace: &str) -> String {
        let (root, version) = (if self.group.is_empty() { "api" } else { "apis" }, self.api_version());
        if self.is_namespaced() && !namespace.is_empty() {
            format!("/{root}/{version}/namespaces/{namespace}/{}", self.plural)
        } else {
            format!("/{root}/{version}/{}", self.plural)
        }
    }

    /// `fields` as an object of this kind with that name.
    pub fn object(&self, key: &Key, mut fields: Value) -> Value {
        if let Some(object) = fields.as_object_mut() {
            object.insert("apiVersion".into(), self.api_version().into());
            object.insert("kind".into(), self.name.as_ref().into());
            if let Some(metadata) = object.entry("metadata").or_insert(json!({})).as_object_mut() {
                metadata.insert("name".into(), key.name().into());
                if self.is_namespaced() && !key.namespace().is_empty() {
                    metadata.insert("namespace".into(), key.namespace().into());
                }
            }
        }
        fields
    }

    /// How messages name an object, such as `Secret shop/token`.
    pub fn describe(&self, key: &Key) -> String {
        if self.is_namespaced() { format!("{} {key}", self.name) } else { format!("{} {}", self.name, key.name()) }
    }

    pub fn reference(&self, meta: &Meta) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version()),
            kind: Some(self.name.to_string()),
            namespace: Some(meta.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(meta.name.clone()),
            uid: Some(meta.uid.as_str().to_owned()),
            ..ObjectReference::default()
        }
    }

    /// The value of `ownerReferences` for what goes when that object does.
    pub fn as_owner(&self, meta: &Meta) -> Value {
        json!([{"apiVersion": self.api_version(), "kind": self.name, "name": meta.name, "uid": meta.uid}])
    }
}
