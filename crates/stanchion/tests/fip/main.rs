//! `fip run` and `fip status`, run as a user runs them.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod allocation;
mod api_server;
mod command_line;
mod election;
mod fixture;
mod nodes;
mod support;
mod traffic;
