//! All the I/O of a roll, so that the same loop runs on a real cluster and on a simulated one.

use std::time::Duration;

use stanchion_control::lease::Owner;

use crate::Error;
use crate::picture::Picture;
use crate::record::Record;
use crate::step::Step;

#[expect(async_fn_in_trait, reason = "a roll runs on one task, so its futures need not be Send")]
pub trait Environment {
    /// Makes sure that we hold the lock, taking it if need be, and returns the stored record.
    async fn lock(&mut self) -> Result<Record, Error>;
    async fn observe(&mut self, record: &Record, probes: bool) -> Result<Picture, Error>;
    async fn save(&mut self, record: &Record) -> Result<(), Error>;
    async fn act(&self, step: &Step) -> Result<(), Error>;
    /// Returns early if the cluster changes.
    async fn idle(&mut self, at_most: Duration);
    /// Whether the holder of the Lease `NAMESPACE/NAME` is running.
    async fn owner(&self, lease: &str) -> Owner;
    async fn unlock(&mut self);
}
