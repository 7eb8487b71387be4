//! One maintenance that involves all five jobs, on real clusters. `docs/promises.md` tells the story.
//!
//! ```text
//! Stage        the clusters, the cloud, and the proxies through which the product reaches them
//! Maintenance  diff, drain, roll and undrain, under requests and writes
//! obstacles    the failures and kills that are put in its way
//! watchman     what must hold at every moment
//! ```

mod maintenance;
mod obstacles;
mod programs;
mod stage;
mod tally;
mod watchman;

pub use maintenance::Maintenance;
pub use stage::{ADDRESS, NAME, Stage, install};
pub use tally::Measurements;
pub use watchman::Watchman;
