//! Every read: the cloud, Kubernetes, the probes of nodes, and the status that leaders have published.

pub(crate) mod access;
mod aliases;
mod cloud;
pub(crate) mod cluster;
pub(crate) mod probe;
pub(crate) mod services;
pub mod status;

pub use cluster::{ClusterError, ClusterState};
pub use probe::ProbeHistory;
pub use services::ServiceState;
