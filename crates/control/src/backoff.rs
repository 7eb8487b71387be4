//! Exponential backoff.

use std::time::Duration;

/// A pause that doubles with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after a failure that `earlier_failures` came before.
    pub fn pause(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|failures| backoff.pause(failures).as_secs()), [1, 2, 4, 5, 5]);
    }
}
