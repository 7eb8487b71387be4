//! A cluster in memory, for the real loop to roll.
//!
//! It moves a second at a time on tokio's paused clock, and knows nothing of the planner: it checks each write against
//! its own state, and lists the harm that a real cluster would have suffered in [`Cluster::harm`].

mod cluster;
mod controller;
mod effects;
mod maintenance;
mod objects;
mod picture;
mod simulation;
mod tick;
mod workloads;

pub use cluster::{Cluster, Command, Daemon, Defect, Deployment, Kind, Machine, Place, Pod, Pool};
pub use maintenance::{AgentFault, Maintenance, Plan};
pub use simulation::{Report, Simulation};
