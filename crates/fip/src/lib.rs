//! Keeps floating IPs on healthy nodes. `docs/floating-ips.md` and `docs/floating-ip-services.md` are the manual.
//!
//! ```text
//! api (settings) ──> run (election, loop, status)
//!                     │
//!                     └─> observe ──> picture ──> plan (pure) ──> moves and node patches ──> act
//! ```
//!
//! The leader publishes its [`record`] on the Lease. `observe` and `act` share the client in [`cloud`].
//!
//! What it promises:
//!
//! - An address moves only for a [`reason::Reason`], and only to a node that can carry traffic. Otherwise it stays.
//! - An address that nobody listed or selected is never taken from a running server outside the cluster.
//! - Only the holder of the Lease assigns, and only just after the API server has confirmed the Lease and the target.
//! - A Service gets only an address that the settings list for Services, and keeps it for as long as it may.
//! - A hold is on a node before an address arrives, and goes after the address has left.
//!
//! It assumes that no two live replicas share a pod name, and that no other program moves the same addresses. A move by
//! hand is noticed within a minute, and respected.

mod act;
pub mod api;
pub mod cloud;
pub mod observe;
pub mod picture;
pub mod plan;
pub mod reason;
pub mod record;
pub mod run;
pub mod service;

#[cfg(test)]
mod mutation_tests;
