//! Limits the repairs of a copy that something in the member keeps changing back.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::Key;

const MOST_REPAIRS: u32 = 30;
const PERIOD: Duration = Duration::from_secs(30);

/// The end of the current period, and each copy's repairs in it.
pub struct RepairLimiter(Mutex<(Instant, HashMap<Key, u32>)>);

impl RepairLimiter {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }

    /// Counts a repair, or says how long until another is allowed.
    pub fn allow(&self, key: &Key) -> Result<(), Duration> {
        let (mut repairs, now) = (self.0.lock(), Instant::now());
        if repairs.0 <= now {
            *repairs = (now + PERIOD, HashMap::new());
        }
        let count = repairs.1.entry(key.clone()).or_default();
        *count += 1;
        if *count > MOST_REPAIRS { Err(repairs.0 - now) } else { Ok(()) }
    }
}
