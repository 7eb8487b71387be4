//! KubeFed's kinds, and the names by which objects are marked.

pub mod cluster;
pub mod config;
pub mod crd;
mod digest;
pub mod dns;
pub mod federated;
pub mod kind;
mod object;
pub mod preference;
pub mod revision;
pub mod rollout;
pub mod state;
pub mod status;
pub mod type_config;

pub use digest::{Digest, digest};
pub use kind::{Kind, Scope};
pub use object::{Invalid, Key, Labels, Meta, Object, ResourceVersion, Spec, Uid, decode, decode_spec, drop_nulls};

pub const DEFAULT_NAMESPACE: &str = "kube-federation-system";
/// The name of KubeFed's Deployment, and of its lock.
pub const KUBEFED: &str = "kubefed-controller-manager";

/// A label on copies. `"true"` makes a copy ours, and `"false"` keeps us away.
pub const MANAGED: &str = "kubefed.io/managed";
/// An annotation on copies: `created` if we made the object, and `adopted` if it was there before.
pub const ORIGIN: &str = "stanchion.dev/origin";
/// A finalizer on a new Job, until the host has recorded that the Job was made.
pub const JOB_FINALIZER: &str = "stanchion.dev/job-unrecorded";
pub const SYNC_FINALIZER: &str = "kubefed.io/sync-controller";
pub const TYPE_FINALIZER: &str = "core.kubefed.io/federated-type-config";

/// On a federated object: its copies outlive it.
pub const ORPHAN: &str = "kubefed.io/orphan";
/// On a federated object: the DeleteOptions for its copies, in JSON.
pub const DELETE_OPTIONS: &str = "kubefed.io/deleteoption";
/// On a federated object: the clusters, separated by commas, that its deletion need not wait for.
pub const ABANDON: &str = "stanchion.dev/abandon-clusters";
/// On a KubeFedCluster: scheduled replicas and DNS move away from it.
pub const DRAIN: &str = "stanchion.dev/drain";

/// On a RolloutPolicy: the latest [`rollout::Request`], in JSON.
pub const ROLLOUT_REQUEST: &str = "stanchion.dev/rollout-request";
/// In the pod template of a copy. It changes with the ConfigMaps and Secrets that the pods read, and so restarts them.
pub const CONFIG_DIGEST: &str = "stanchion.dev/config-digest";
/// A label on the Secrets that store revisions.
pub const ROLLOUT_LABEL: &str = "stanchion.dev/rollout";
/// An annotation on those Secrets: the namespace and name of their policy.
pub const ROLLOUT_POLICY: &str = "stanchion.dev/rollout-policy";

/// Our name in `metadata.managedFields`.
pub const FIELD_MANAGER: &str = "stanchion";
