//! One maintenance that involves all five jobs, on real clusters. `docs/promises.md` tells the story.
//!
//! ```text
//! Fixture           the clusters, the cloud, and the proxies through which the product reaches them
//! Maintenance       diff, drain, roll and undrain, under requests and writes
//! faults            the failures that are injected into it
//! InvariantChecker  what must hold at every moment
//! ```

mod faults;
mod fixture;
mod invariants;
mod maintenance;
mod programs;
mod results;

pub use fixture::{ADDRESS, Fixture, NAME, install};
pub use invariants::InvariantChecker;
pub use maintenance::Maintenance;
pub use results::{Measurements, Requests};
