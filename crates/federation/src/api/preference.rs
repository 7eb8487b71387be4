//! ReplicaSchedulingPreference: how to divide a workload's replicas among clusters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stanchion_control::condition::Condition;

use super::{Invalid, Meta, Object, Spec, decode_spec};

pub const TARGET_KINDS: [&str; 2] = ["FederatedDeployment", "FederatedReplicaSet"];

pub type Preference = Object<PreferenceSpec, PreferenceStatus>;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreferenceSpec {
    pub target_kind: String,
    pub total_replicas: u32,
    #[serde(default)]
    pub rebalance: bool,
    #[serde(default)]
    pub intersect_with_cluster_selector: bool,
    #[serde(default)]
    pub clusters: BTreeMap<String, ClusterPreference>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterPreference {
    pub weight: u64,
    pub min_replicas: u64,
    pub max_replicas: Option<u64>,
}

impl PreferenceSpec {
    /// Entries do not inherit from `*`.
    pub fn for_cluster(&self, cluster: &str) -> Option<ClusterPreference> {
        let even =
            self.clusters.is_empty().then_some(ClusterPreference { weight: 1, min_replicas: 0, max_replicas: None });
        self.clusters.get(cluster).or(self.clusters.get("*")).copied().or(even)
    }
}

impl Spec for PreferenceSpec {
    const CONTENTS: &str = "targetKind and totalReplicas";

    fn read(json: &str, _: &Meta) -> Result<Self, Invalid> {
        let spec: Self = decode_spec(json)?;
        let problem = format!("write {}", TARGET_KINDS.join(" or "));
        Invalid::unless(TARGET_KINDS.contains(&spec.target_kind.as_str()), "spec.targetKind", &problem)?;
        Ok(spec)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreferenceStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    /// The kind that the plan is for. It stands while the spec is invalid.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target_kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<Share>,
}

impl PreferenceStatus {
    pub fn share(&self, cluster: &str) -> Option<&Share> {
        self.clusters.iter().find(|share| share.name == cluster)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub name: String,
    pub replicas: u64,
    pub state: ShareState,
    /// How many fit, where pods have been found unschedulable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<u64>,
    /// How the number came about.
    pub explanation: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShareState {
    #[default]
    Scheduled,
    /// Its replicas have gone elsewhere. Its copy is left as it is, so that pods which survived are not restarted.
    Unavailable,
    Draining,
    Drained,
}
