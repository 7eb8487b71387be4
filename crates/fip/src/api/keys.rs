//! The keys that the controller writes and reads on nodes, on Services and on its Lease.

/// A node's label is this, then the address's slug, with the value `true`.
pub const LABEL_PREFIX: &str = "fip.stanchion.dev/";
/// The name of a node's hold is this, then the address's slug.
pub const HOLD_PREFIX: &str = "fip-";

/// On the Lease: the leader's record, as JSON.
pub const STATUS_ANNOTATION: &str = "fip.stanchion.dev/status";
/// On the Lease: the standby that asks the leader to hand over to it.
pub const HANDOVER_ANNOTATION: &str = "fip.stanchion.dev/volunteer";
/// On the Lease: the leader's consent to an early takeover, as JSON.
pub const TAKEOVER_ANNOTATION: &str = "fip.stanchion.dev/takeover";

/// The `spec.loadBalancerClass` of the Services that get an address.
pub const LOAD_BALANCER_CLASS: &str = "stanchion.dev/fip";
/// On a Service: the address that it asks for, or one of each family.
pub const ADDRESS_ANNOTATION: &str = "fip.stanchion.dev/address";
/// On a Service: the Services with which it would share an address.
pub const SHARE_ANNOTATION: &str = "fip.stanchion.dev/share-with";
/// In a Service's status: whether it has the addresses that it asks for.
pub const ALLOCATED_CONDITION: &str = "fip.stanchion.dev/Allocated";

/// The name of the Lease, unless `lease_name` gives another.
pub const DEFAULT_LEASE: &str = "fip";
