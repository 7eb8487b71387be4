//! The controllers, as commands that take several name them.

use crate::{etcd, fed, fip};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Job {
    Etcd,
    Fip,
    Fed,
    Maintenance,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Fip => "fip",
            Self::Fed => "fed",
            Self::Maintenance => "maintenance",
        }
    }

    /// Where the job is installed. All but maintenance keep their Lease there when they run outside a cluster.
    pub fn default_namespace(self) -> &'static str {
        match self {
            Self::Etcd => etcd::OWN_NAMESPACE,
            Self::Fip => fip::NAMESPACE,
            Self::Fed => fed::DEFAULT_NAMESPACE,
            Self::Maintenance => stanchion_roll::maintenance::api::keys::PLAN_NAMESPACE,
        }
    }
}
