//! All the I/O of the leader's loop, so that the same loop runs on a real cluster and a simulated one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::write::RequestError;

use crate::cloud::CloudError;
use crate::observe::{ClusterState, ServiceState};
use crate::picture::{Address, Answers, Inventory, Node, PortProbe, Probes, Server, ServerId};
use crate::plan::{Move, NodePatch, ServiceUpdate};
use crate::record::Record;

/// Something that the loop did or saw, for the log, Kubernetes Events and metrics.
pub enum Event<'a> {
    Listed { took: Duration, outcome: Result<&'a Inventory, &'a CloudError> },
    Moved { planned: &'a Move, took: Duration, failure: Option<&'a CloudError> },
    Changed { before: &'a Record, after: &'a Record },
}

#[expect(async_fn_in_trait, reason = "the loop runs its futures on its own task")]
pub trait Environment {
    fn now(&self) -> Timestamp;
    /// `None` until the first answer.
    fn cluster(&self) -> Option<ClusterState>;
    fn services(&self) -> ServiceState;
    fn probes(&self) -> Probes;
    fn answers(&self) -> Answers;
    /// Resolves when the cluster or the probes may have changed.
    async fn changed(&self);
    /// Reads one node afresh.
    async fn node(&self, name: &str) -> Result<Node, RequestError>;
    async fn inventory(&self) -> Result<Inventory, CloudError>;
    /// Reads afresh which server has the address.
    async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError>;
    fn is_short_of_requests(&self) -> bool;

    /// Stores the published record by a compare-and-swap, which succeeds only if nobody else has had the Lease.
    async fn confirm_lease(&self) -> Result<(), RequestError>;
    /// Returns when the address has arrived.
    async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError>;
    async fn patch_node(&self, patch: &NodePatch) -> Result<(), RequestError>;
    async fn update_service(&self, update: &ServiceUpdate) -> Result<(), RequestError>;
    fn probe(&self, nodes: BTreeSet<SocketAddr>, ports: BTreeSet<PortProbe>);
    /// Has the record stored, if it differs from the last, without waiting for that.
    fn publish(&self, record: &Record);
    fn emit(&self, event: Event<'_>);
}
