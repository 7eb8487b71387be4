//! What kops keeps in its state store: the cluster, its instance groups and its certificate authorities.
//!
//! ```text
//! STATE/CLUSTER/config                        the Cluster
//! STATE/CLUSTER/instancegroup/NAME            one InstanceGroup each
//! STATE/CLUSTER/pki/private/NAME/keyset.yaml  a CA's certificates and keys
//! ```

mod bucket;
mod cluster;
mod disk;
mod error;
mod file;
mod location;
mod manifest;
mod pki;
mod roles;
mod store;

pub use cluster::{Cluster, EtcdCluster, EtcdMember, InstanceGroup, Manager};
pub use error::Error;
pub use file::{File, Version};
pub use location::{Location, configured_state_store};
pub use manifest::Object;
pub use pki::Credentials;
pub use store::{ClusterFolder, StateStore};
