//! When to read an address for which an assignment may still be on its way.
//!
//! The clouds cannot refuse a request for being late. One that got no answer, or that an earlier leader had begun, can
//! take effect after a later one. Reading the address often shows that, and the planner then treats it as any other.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// Each period of doubt, counted from its start, with how often the address is read until then.
const PACE: [(Duration, Duration); 2] =
    [(Duration::from_mins(1), Duration::from_secs(2)), (Duration::from_mins(10), Duration::from_secs(5))];
/// A request of our own ends with its connection, where a leader that was paused can send one at any time.
const AFTER_OWN_REQUEST: Duration = Duration::from_mins(1);
const AFTER_OTHER_LEADER: Duration = Duration::from_mins(10);

/// By the address's name.
#[derive(Default)]
pub struct Rechecks(BTreeMap<String, Doubt>);

struct Doubt {
    since: Instant,
    until: Instant,
    next: Instant,
}

impl Rechecks {
    pub fn add_for_own_request(&mut self, address: &str) {
        self.add(address, AFTER_OWN_REQUEST);
    }

    pub fn add_for_other_leader(&mut self, address: &str) {
        self.add(address, AFTER_OTHER_LEADER);
    }

    fn add(&mut self, address: &str, length: Duration) {
        let now = Instant::now();
        let until = self.0.get(address).map_or(now, |doubt| doubt.until).max(now + length);
        self.0.insert(address.to_owned(), Doubt { since: now, until, next: now + pause(Duration::ZERO) });
    }

    pub fn is_in_doubt(&self, address: &str) -> bool {
        self.0.get(address).is_some_and(|doubt| Instant::now() < doubt.until)
    }

    pub fn postpone(&mut self, address: &str, delay: Duration) {
        if let Some(doubt) = self.0.get_mut(address) {
            doubt.next = doubt.next.max(Instant::now() + delay);
        }
    }

    pub fn start_if_due(&mut self, address: &str) -> bool {
        let now = Instant::now();
        let due = self.0.get_mut(address).filter(|doubt| (doubt.next..doubt.until).contains(&now));
        due.map(|doubt| doubt.next = now + pause(now - doubt.since)).is_some()
    }
}

fn pause(age: Duration) -> Duration {
    PACE.into_iter().find(|(end, _)| age < *end).map_or(AFTER_OTHER_LEADER, |(_, pause)| pause)
}
