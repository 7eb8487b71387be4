//! Propagates KubeFed's federated objects from a host cluster to its members. `docs/federation.md` is the manual.
//!
//! - [`api`]: the kinds, keys and settings. Each object is decoded by itself.
//! - [`observe`]: every read, and the caches that watches keep current.
//! - [`plan`]: every decision, as pure functions.
//! - `act`: every write.
//! - [`run`]: the controller's queues and tasks, which join the three.
//! - [`admin`]: what `kubefedctl` did, and the commands beyond it.

mod act;
pub mod admin;
pub mod api;
mod client;
pub mod observe;
pub mod plan;
pub mod run;

pub use client::ApiClient;
