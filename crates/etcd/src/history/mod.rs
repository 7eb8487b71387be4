//! Continuous backups. `docs/etcd-history-format.md` describes what is stored.
//!
//! A history is the revisions of one cluster, for as long as they only go up. It has two kinds of object, and none is
//! ever changed. Segments are one chain of the revisions from a watch. Snapshots are taken beside that chain, so that a
//! slow upload holds no segment back. A revision can be restored if a snapshot comes before it, and the chain is
//! unbroken from that snapshot on.

mod archive;
mod catalog;
mod changes;
mod digest;
mod follow;
mod load;
mod names;
mod private_etcd;
mod prune;
mod replay;
pub mod restore_keys;
mod segment;

pub use archive::{Archive, Depth};
pub use catalog::{Contents, Gap, History, Range, Segment};
pub use digest::digest;
pub use follow::{Access, Follower, MOST_LAG, Options, Progress};
pub use load::{State, load};
pub use names::{HistoryId, SegmentName, Snapshot};
pub use private_etcd::{PrivateEtcd, Programs};
pub use prune::{Surplus, surplus};
pub use replay::replay;
