//! The planner in a simulated world, specs as users write them, and snapshots on real and stand-in stores.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod access;
mod backups;
mod defaults;
mod drains;
mod failures;
mod history;
mod history_catalog;
mod local_etcd;
mod manifests;
mod mutation;
mod restores;
mod scenarios;
mod snapshots;
mod specs;
mod stand_ins;
mod support;
mod world;
