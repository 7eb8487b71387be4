//! `stanchion maintenance`, on real API servers and kubelets.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::print_stderr, reason = "tests")]

mod one_node;
mod support;
mod three_nodes;
mod without_kubelets;
