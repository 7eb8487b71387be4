//! The settings, and the leader's loop in a simulated cluster on a paused clock.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod config;
mod crashes;
mod detection;
mod discovery;
mod holds;
mod placement;
mod quota;
mod simulation;
