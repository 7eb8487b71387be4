//! Identifiers that are stored as text, and must not be taken for names or for each other.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// Tells an object from an earlier or later one of the same name. Every patch and deletion is conditional on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(pub String);

impl Uid {
    pub fn of(object: &impl ResourceExt) -> Self {
        Self(object.uid().unwrap_or_default())
    }
}

/// Who asked for a restore.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RequestId {
    /// `spec.recovery.automatic`
    #[serde(rename = "automatic")]
    Automatic,
    /// `spec.restore`
    #[serde(rename = "spec.restore")]
    InSpec,
    /// `stanchion etcd recover` on a node.
    #[serde(rename = "")]
    Offline,
    /// An EtcdRestore.
    #[serde(untagged)]
    Object(Uid),
}
