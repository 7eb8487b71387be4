//! Every write. Each goes through the client's `Writer`, which checks the Lease and prints instead in a dry run.

pub mod copy;
pub mod install;
pub mod revisions;
pub mod state;
pub mod status;
mod write;

pub use write::WriteResult;
