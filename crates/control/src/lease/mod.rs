//! Election of one holder through a compare-and-swap record, by the rules of client-go, so that the two can compete.
//!
//! The holder rewrites the record every retry period. Others never compare its timestamps with their own clock: they
//! watch it, and take over once it has not changed for its duration. The holder stops acting sooner, at its renew
//! deadline, counted from when it sent its last successful write.
//!
//! This assumes that clocks run at about the same rate and that no two live candidates share an identity. Nothing
//! fences a write to another system that is already under way: check [`Lock::is_held`] before each, and bound its time.

mod election;
mod kubernetes;
mod lock;
mod owner;
mod store;
mod timing;

pub use election::Record;
pub use kubernetes::{KubernetesLease, record_of};
pub use lock::{Continuity, Error, Lock};
pub use owner::{Owner, watch_owner, watch_owner_or_standby};
pub use store::{Store, StoreError, Stored};
pub use timing::{InvalidTiming, Timing};
