//! The roll's real loop on a simulated cluster.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod control_plane;
mod crashes;
mod data;
mod drains;
mod field_reports;
mod maintenance;
mod moving_cluster;
mod pace;
mod policies;
mod preview;
mod stopping;
mod support;
mod surges;
mod validation;
mod without_aws;
mod work;
