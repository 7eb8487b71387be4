//! The etcd operator. `docs/etcd.md` is the manual.
//!
//! ```text
//! the object's spec ─┐
//! its record ────────┤
//! pods, claims, nodes├─ observe ─> Picture ─ plan ─> the next record, steps, a reason ─> act
//! each member ───────┘
//! ```
//!
//! The [`record`] is intent, kept in an annotation and saved before the steps that follow from it. Nothing is kept in
//! memory between reconciles, and the status is only ever written.

pub mod act;
pub mod api;
mod error;
pub mod history;
mod ids;
pub mod manifest;
pub mod observe;
pub mod offline;
pub mod picture;
pub mod plan;
pub mod reason;
pub mod record;
pub mod restore_helper;
pub mod run;
pub mod saved_tls;
pub mod snapshot;
pub mod tls;
pub mod version;

pub use error::{Context, Error, Result};

use sha2::{Digest, Sha256};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Ten characters that change when `text` does.
fn fingerprint(text: &str) -> String {
    hex(&Sha256::digest(text)).chars().take(10).collect()
}
