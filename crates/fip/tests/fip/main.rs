//! The settings, and the leader's loop in a simulated cluster on a paused clock.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod aliases;
mod allocation;
mod config;
mod crashes;
mod detection;
mod discovery;
mod endpoints;
mod health;
mod holds;
mod placement;
mod quota;
mod replicas;
mod services;
mod simulation;
mod takeover;
