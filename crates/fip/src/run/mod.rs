//! The process: the election, the leader's loop, and what it reports.
//!
//! ```text
//! replica ──> election ──> takeover
//!    └──────> reconciler ──> environment ──> live ──> observe, act, report
//!                                       └──> a simulation, in the tests
//! ```

mod context;
mod election;
mod environment;
mod live;
mod moves;
mod otlp;
mod poll;
mod recheck;
mod reconciler;
mod replica;
mod report;
mod service_writes;
mod takeover;

pub use environment::{Environment, Event};
pub use reconciler::{Predecessor, reconcile};
pub use replica::{Replica, SetupError};
pub use takeover::{Annotations, EarlyTakeover, grace_period};
