//! Every read: connections to members, single requests, and the caches that watches keep current.

mod cache;
mod connect;
pub(crate) mod contents;
pub(crate) mod deletion;
pub(crate) mod discovery;
pub(crate) mod dns;
mod items;
pub(crate) mod member;
pub(crate) mod pods;
mod read;
pub(crate) mod revisions;
pub(crate) mod takeover;
mod watch;

pub use cache::{Cache, Change};
pub use connect::{ConnectError, connect};
pub use read::Query;
