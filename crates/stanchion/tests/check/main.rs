//! `stanchion check`, run as users run it.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod command_line;
mod kubectl;
mod mutation;
mod program;
mod rules;
mod samples;
mod saved_files;
