//! Real clusters and stand-in clouds for tests, benchmarks and the demo. `docs/lab.md` is the manual.

mod api_load;
pub mod aws;
mod cluster;
mod control_plane;
pub mod etcd;
pub mod etcd_fixture;
pub mod everyday;
pub mod fault_proxy;
pub mod federation;
pub mod hetzner;
pub mod image;
pub mod kops;
mod lab;
pub mod load;
pub mod maintenance;
pub mod manual;
pub mod moto;
mod node;
pub mod pki;
pub mod process;
pub mod program;
pub mod prometheus;
pub mod requirements;
pub mod s3;
mod sandbox;
pub mod scenarios;
mod service;
pub mod terminal;
pub mod tools;
pub mod volumes;
pub mod wait;

pub use cluster::{Cluster, node_is_ready, pod_is_ready};
pub use lab::Lab;
pub use node::{Node, NodeSpec, RemoteControl};
pub use sandbox::{install, is_inside, run, test, unavailable};
