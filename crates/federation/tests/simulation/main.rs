//! The real controller on a simulated host and two simulated members, with a paused clock.
//!
//! Most scenarios run under the crash sweep: once for each write, with the controller killed at it or the request or
//! the reply lost. [`world`] checks after every write that nothing is deleted which the user did not give up.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod api_server;
mod fixture;
mod jobs;
mod lifecycle;
mod mass_deletion;
mod ownership;
mod readiness;
mod release;
mod rollback;
mod rollouts;
mod scale;
mod store;
mod world;
