//! The deletion guard's verdicts.

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::plan::copy::Observation;
use crate::plan::deletion_guard::{GuardState, Removal};
use crate::plan::placement::{DesiredState, PlanInput};

#[derive(Default)]
pub struct Removals {
    pub reviewed: RwLock<GuardState>,
    /// Wakes the guard.
    pub needs_review: Notify,
}

impl Removals {
    /// A deletion without a verdict is undecided. The guard queues its object when there is one.
    pub fn guard(
        &self,
        input: &PlanInput,
        cluster: &str,
        observation: &Observation,
        desired: DesiredState,
    ) -> DesiredState {
        let DesiredState::Absent(causes) = &desired else { return desired };
        let Some(removal) = Removal::of(input, cluster, observation, causes.clone()) else { return desired };
        removal.under(self.reviewed.read().verdicts.get(&removal.copy)).unwrap_or_else(|| {
            self.needs_review.notify_one();
            DesiredState::Undecided
        })
    }
}
