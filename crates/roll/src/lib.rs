//! Rolling node replacement and cluster validation. `docs/rolling-update.md` is the manual.
//!
//! ```text
//!   kops ──> observe ──> picture ──> plan ──> steps ──> act
//!                                    │  ^
//!                                    v  │
//!                                   record <──> store
//! ```
//!
//! [`run`] repeats this against a [`run::Environment`]. The real one is in [`run::live`], and the tests have a
//! simulated one. [`api`] has the settings and the keys, [`validate`] is kops's cluster validation, and [`status`]
//! reads a roll's progress from the cluster alone. [`maintenance`] runs the same loop for ever, for reboots and upgrades.

mod act;
pub mod api;
mod error;
pub mod kops;
pub mod maintenance;
mod observe;
pub mod picture;
pub mod plan;
pub mod reason;
pub mod record;
pub mod run;
pub mod status;
pub mod step;
mod store;
pub mod validate;

pub use error::Error;
