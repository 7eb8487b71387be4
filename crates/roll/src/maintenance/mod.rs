//! Unattended reboots and upgrades. `docs/maintenance.md` is the manual.
//!
//! ```text
//!   observe ──> inventory ──> plan ──> each node's tasks ──> the roll's planner ──> cordon, drain, task, recovery
//!                               │
//!                               └──> changes that take no node out, and the report
//! ```
//!
//! This module decides what is due, and never how a node is drained or whether the cluster has recovered. [`run`] is
//! the controller, and [`agent`] is the part that runs on each node.

pub(crate) mod act;
pub mod agent;
pub mod api;
pub mod change;
pub mod inventory;
mod observe;
mod plan;
mod reason;
pub mod report;
pub mod run;

pub use reason::Reason;
