//! The process: the election, the leader's loop, and what it reports.
//!
//! ```text
//! replica ──> election
//!    └──────> reconciler ──> environment ──> live ──> observe, act, report
//!                                       └──> a simulation, in the tests
//! ```

mod context;
mod election;
mod environment;
mod live;
mod otlp;
mod poll;
mod reconciler;
mod replica;
mod report;

pub use environment::{Environment, Event};
pub use reconciler::reconcile;
pub use replica::{Replica, SetupError};
