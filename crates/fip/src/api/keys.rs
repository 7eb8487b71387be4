//! The keys that the controller writes on nodes and on its Lease.

/// A node's label is this, then the address's slug, with the value `true`.
pub const LABEL_PREFIX: &str = "fip.stanchion.dev/";
/// The name of a node's hold is this, then the address's slug.
pub const HOLD_PREFIX: &str = "fip-";

/// On the Lease: the leader's record, as JSON.
pub const STATUS_ANNOTATION: &str = "fip.stanchion.dev/status";
/// On the Lease: the standby that asks the leader to hand over to it.
pub const HANDOVER_ANNOTATION: &str = "fip.stanchion.dev/volunteer";

/// The name of the Lease, unless `lease_name` gives another.
pub const DEFAULT_LEASE: &str = "fip";
