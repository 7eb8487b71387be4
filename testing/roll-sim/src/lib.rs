//! A cluster in memory, for the real roller to roll.
//!
//! It moves a second at a time on tokio's paused clock, and knows nothing of the planner: it judges each write by its
//! own state, and lists the harm that a real cluster would have suffered in [`Cluster::harm`].

mod cluster;
mod effects;
mod life;
mod picture;
mod roller;

pub use cluster::{Cluster, Command, Defect, Deployment, Machine, Place, Pod, Pool};
pub use roller::{Report, Simulation};
