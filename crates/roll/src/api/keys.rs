//! The names of everything that a roll reads or leaves on nodes and instances.

pub const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";
pub const UPDATE_TAINT: &str = "kops.k8s.io/scheduled-for-update";
/// An instance tag, whose value names the Auto Scaling group. kops finds detached instances by it too.
pub const DETACHED_FROM: &str = "kops.k8s.io/detached-from-asg";

pub const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const AUTOSCALER_DELETING: &str = "ToBeDeletedByClusterAutoscaler";

/// Lists which of `cordon` and `label` the roll set itself, so that it never undoes somebody else's.
pub const DRAINING: &str = "roll.stanchion.dev/draining";
/// Says that the roll set [`SCALE_DOWN_DISABLED`].
pub const SHIELDED: &str = "roll.stanchion.dev/shielded";

/// A taint that keeps DaemonSets' pods, and new Jobs, off a node.
pub const NO_SCHEDULE_TAINT: &str = "roll.stanchion.dev/no-schedule";
/// The `--revision` that a node has had.
pub const REVISION: &str = "roll.stanchion.dev/revision";

/// The label by which a Deployment's ReplicaSet selects its pods.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";
/// On a pod that the roll has taken out of its ReplicaSet. Its value is that of the removed [`POD_TEMPLATE_HASH`].
pub const SURGED: &str = "roll.stanchion.dev/surged";
pub use stanchion_control::hold::DISPOSABLE;
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DRAIN_BEHAVIOUR: &str = "cluster.x-k8s.io/drain";

/// The fragments of a record that is kept without a state store.
pub const TARGET_GROUP: &str = "roll.stanchion.dev/group";
pub const TARGET: &str = "roll.stanchion.dev/target";
pub const HEADER: &str = "roll.stanchion.dev/header";
pub const INSTANCE_NOTES: &str = "roll.stanchion.dev/instance-notes";
pub const NODE_NOTES: &str = "roll.stanchion.dev/node-notes";
/// An Auto Scaling group's tag: the lock of a roll that has neither a state store nor Kubernetes.
pub const LOCK: &str = "roll.stanchion.dev/lock";

/// The maintenance controller's record, on the [`LEASE`].
pub const MAINTENANCE_RECORD: &str = "maintenance.stanchion.dev/record";
/// On a Plan's Jobs and their pods: `prepare` or `upgrade`. No drain waits for those pods, or evicts them.
pub const PLAN_STEP: &str = "maintenance.stanchion.dev/step";

/// The cluster's lock, which rolls and the maintenance controller share.
pub const LEASE: &str = "stanchion-roll";
pub const LEASE_NAMESPACE: &str = "kube-system";

/// Says that a node has the labels of `--pre-reboot-node-labels`, and is yet to get those for afterwards.
pub const REBOOT_MARKS: &str = "maintenance.stanchion.dev/rebooting";
