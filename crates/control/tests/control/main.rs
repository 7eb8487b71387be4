#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod access;
mod cluster;
mod election;
mod memory;
mod mutation;
