//! The names of what the maintenance job reads or leaves in a cluster.

/// In `kube-system`: the Lease of the controller's replicas, and the ConfigMap of its report.
pub const LEASE: &str = "stanchion-maintenance";
pub const REPORT_KEY: &str = "report.json";
pub const PLAN_NAMESPACE: &str = "system-upgrade";

pub const KURED_REBOOT_IN_PROGRESS: &str = "weave.works/kured-reboot-in-progress";
pub const KURED_REBOOT_NEEDED: &str = "weave.works/kured-most-recent-reboot-needed";

/// Followed by a Plan's name, on nodes and Jobs. Its value is the Plan's hash.
pub const PLAN_LABEL_PREFIX: &str = "plan.upgrade.cattle.io/";
/// As that label's value, it keeps the Plan off a node.
pub const DISABLED: &str = "disabled";
/// On a Plan: more fields for its hash.
pub const DIGEST: &str = "upgrade.cattle.io/digest";
pub const JOB_PLAN: &str = "upgrade.cattle.io/plan";
pub const JOB_NODE: &str = "upgrade.cattle.io/node";
pub const JOB_VERSION: &str = "upgrade.cattle.io/version";
/// On a Job whose result has been used. Its time to live may also come from an admission policy.
pub const JOB_EXPIRING: &str = "maintenance.stanchion.dev/expiring";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
