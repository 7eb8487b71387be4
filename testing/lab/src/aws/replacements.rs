//! What a roll did, as the stand-in recorded it.

use super::{FakeAws, Instance, State};

pub struct Replacements {
    pub old: usize,
    pub replaced: usize,
    pub new_terminated: usize,
}

impl Replacements {
    /// `before` is what [`FakeAws::instances`] gave before the roll.
    pub fn of(cloud: &FakeAws, before: &[Instance]) -> Self {
        let earlier = |instance: &Instance| before.iter().find(|earlier| earlier.launch == instance.launch);
        let ended: Vec<_> = cloud.instances().into_iter().filter(has_ended).map(|now| earlier(&now)).collect();
        Self {
            old: before.iter().filter(|instance| !has_ended(instance)).count(),
            replaced: ended.iter().flatten().filter(|earlier| !has_ended(earlier)).count(),
            new_terminated: ended.iter().filter(|earlier| earlier.is_none()).count(),
        }
    }

    pub fn is_exact(&self) -> bool {
        self.replaced == self.old && self.new_terminated == 0
    }
}

fn has_ended(instance: &Instance) -> bool {
    matches!(instance.state, State::ShuttingDown | State::Terminated)
}
