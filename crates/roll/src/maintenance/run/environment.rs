//! The I/O that the controller needs beyond a roll's, so that it too runs on a real cluster and on a simulated one.

use crate::Error;
use crate::maintenance::change::Change;
use crate::maintenance::inventory::{Inventory, Rolls};
use crate::maintenance::report::{Notice, Report};
use crate::record::Record;

#[expect(async_fn_in_trait, reason = "the controller runs on one task, so its futures need not be Send")]
pub trait Environment: crate::run::Environment {
    /// Reads the record without taking the lock.
    async fn peek(&mut self) -> Result<(Record, Rolls), Error>;
    async fn inventory(&mut self, record: &Record) -> Result<Inventory, Error>;
    /// Needs no lock.
    async fn apply(&self, change: &Change) -> Result<(), Error>;
    /// With `needs_gates`, the gates are evaluated often from now on.
    async fn publish(&mut self, report: &Report, needs_gates: bool);
    async fn notify(&self, notice: Notice);
    /// Says why the cluster cannot be read, or that it can again.
    async fn set_failure(&mut self, failure: Option<&Error>);
}
