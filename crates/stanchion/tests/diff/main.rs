//! `diff`, run as a user runs it.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod fixture;
mod live;
mod moto;
mod offline;
mod project;
