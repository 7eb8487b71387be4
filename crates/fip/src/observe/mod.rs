//! Reads Kubernetes and probes nodes.

pub mod access;
pub mod cluster;
#[cfg(test)]
mod mutation;
pub mod probe;
