//! Brings a self-hosted etcd back from one of its nodes, with no API server: by writing a static pod.
//!
//! A recovered member is a new cluster of one, with the cluster's labels. The operator finds its mirror pod once the
//! API server is back, grows the cluster from it, and removes it as it would a boot member.

mod config;
mod recovery;
mod stop;

use std::time::Duration;

pub use config::StaticPodConfig;
pub use recovery::{DataSources, Recovery};
pub use stop::set_aside;

const POLL: Duration = Duration::from_millis(200);
