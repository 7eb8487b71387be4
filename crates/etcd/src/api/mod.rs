//! The four kinds, and how their specs are read into one model.

mod backup;
mod cluster;
mod crd;
mod grants;
mod moment;
pub mod names;
mod policy;
mod restore;
mod source;
mod storage;

use std::fmt;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject};
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use stanchion_input::{given, is_plain_name};

pub use backup::{BackupSpec, Subject};
pub use cluster::{Defaults, PodPolicy, SelfHosted, Spec, Storage, TlsSecrets};
pub use crd::definition;
pub use grants::{EndpointGrant, Grants, StoreGrant};
pub use moment::Moment;
pub use policy::{Cadence, Retention};
pub use restore::RestoreSpec;
pub use source::{Source, Upload};
pub use storage::{Cloud, Location, Schedule};

use crate::{Error, Result};

const GROUP: &str = "etcd.database.coreos.com";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    EtcdCluster,
    /// What an EtcdCluster was called up to coreos/etcd-operator 0.4.
    Cluster,
    EtcdBackup,
    EtcdRestore,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::EtcdCluster, Self::Cluster, Self::EtcdBackup, Self::EtcdRestore];
    pub const CLUSTERS: [Self; 2] = [Self::EtcdCluster, Self::Cluster];

    pub fn resource(self) -> ApiResource {
        let (group, version) = if self == Self::Cluster { ("etcd.coreos.com", "v1beta1") } else { (GROUP, "v1beta2") };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.to_string()))
    }

    /// In one namespace, or in all.
    pub fn api(self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource()),
            None => Api::all_with(client.clone(), &self.resource()),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(kind: Kind, object: &DynamicObject) -> Self {
        Self { kind, namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        self.kind.api(client, Some(&self.namespace))
    }

    pub fn reference(&self, uid: Option<String>) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.kind.resource().api_version),
            kind: Some(self.kind.to_string()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid,
            ..ObjectReference::default()
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The spec of an object's `data`, and a line for each field that the type has no place for.
fn decode<T: DeserializeOwned>(data: &Value) -> Result<(T, Vec<String>)> {
    struct WithUnknownFields<T>(T, Vec<String>);

    impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithUnknownFields<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
            let mut unknown = Vec::new();
            let value = serde_ignored::deserialize(deserializer, |path| {
                unknown
                    .push(format!("spec.{} is not supported, and has no effect", path.to_string().replace(".?", "")));
            })?;
            Ok(Self(value, unknown))
        }
    }

    #[derive(Deserialize)]
    struct Object<T> {
        spec: WithUnknownFields<T>,
    }

    let text = json!({"spec": data.get("spec")}).to_string();
    let worded = |error: stanchion_input::Error| Error::caused_by(format!("{}: {}", error.field, error.message), error);
    let documents = stanchion_input::parse("", text.as_bytes()).map_err(worded)?;
    let document = documents.first().ok_or_else(|| Error::new("spec: this field is required: add it"))?;
    let Object { spec: WithUnknownFields(spec, unknown) } = document.decode().map_err(worded)?;
    Ok((spec, unknown))
}

fn is_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.chars().all(allowed) && name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.ends_with('-')
}

/// A name that would go into a URL's path must be one that an object can have. Errors do not quote it: people paste
/// the key where the Secret's name belongs.
fn object_name(field: &str, name: Option<String>) -> Result<Option<String>> {
    match given(name) {
        Some(name) if !is_plain_name(&name) => {
            Err(Error::new(format_args!("{field}: write an object's name, in lower-case letters, digits, - and .")))
        }
        name => Ok(name),
    }
}
