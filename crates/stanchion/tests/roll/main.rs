//! `rolling-update cluster` and `validate cluster`, run as a user runs them.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod account;
mod aws_access;
mod cloud_only;
mod command_line;
mod kops_access;
mod masters;
mod node_objects;
mod reboots;
mod replace_with;
mod support;
mod tagged;
mod terminal;
mod workers;
