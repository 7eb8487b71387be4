//! All that the leader's loop asks of the outside, so that the same loop runs on a real cluster and a simulated one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::write::RequestError;

use crate::picture::{Address, Hosts, Inventory, Node, Probes, Server};
use crate::plan::{Marking, Move};
use crate::record::Record;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The cloud was not asked.
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    RateLimited(String),
    /// The credentials need a person.
    #[error("{0}")]
    Denied(String),
    /// A write may have taken effect all the same.
    #[error("{0}")]
    Failed(String),
}

/// For the log, Events and metrics.
pub enum News<'a> {
    Listed { took: Duration, outcome: Result<&'a Inventory, &'a Failure> },
    Moved { planned: &'a Move, took: Duration, failure: Option<&'a Failure> },
    Changed { before: &'a Record, after: &'a Record },
}

/// The nodes and the pods as they are now, or why that is not known.
pub type ClusterView = Result<(Arc<[Node]>, Hosts), String>;

#[expect(async_fn_in_trait, reason = "the loop runs its futures on its own task")]
pub trait World {
    fn now(&self) -> Timestamp;
    /// `None` until the first answer.
    fn cluster(&self) -> Option<ClusterView>;
    fn probes(&self) -> Probes;
    /// Resolves when the cluster or the probes may have changed.
    async fn changed(&self);
    /// Reads one node afresh.
    async fn node(&self, name: &str) -> Result<Node, RequestError>;
    async fn inventory(&self) -> Result<Inventory, Failure>;
    /// Reads afresh which server has the address.
    async fn holder(&self, address: &Address) -> Result<Option<String>, Failure>;
    fn is_short_of_requests(&self) -> bool;

    /// Returns when the address has arrived.
    async fn assign(&self, address: &Address, server: &Server) -> Result<(), Failure>;
    async fn mark(&self, marking: &Marking) -> Result<(), RequestError>;
    fn probe(&self, targets: BTreeSet<SocketAddr>);
    /// Has the record stored, if it differs from the last, without waiting for that.
    fn publish(&self, record: &Record);
    fn tell(&self, news: News<'_>);
}
