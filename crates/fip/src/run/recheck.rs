//! When to read an address for which an assignment may still be on its way.
//!
//! The clouds cannot refuse a request for being late. One that got no answer, or that an earlier leader had begun, can
//! take effect after a later one. Reading the address often shows that, and the planner then treats it as any other.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::environment::Environment;
use crate::picture::{Address, AddressKind, ServerId};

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
    /// The same, for the next leader.
    ends_at: Timestamp,
    next: Instant,
    not_before: Instant,
}

impl Rechecks {
    pub fn add_for_own_request(&mut self, address: &str, now: Timestamp) {
        self.add(address, AFTER_OWN_REQUEST, Duration::ZERO, now);
    }

    pub fn add_for_other_leader(&mut self, address: &str, now: Timestamp) {
        self.add(address, AFTER_OTHER_LEADER, Duration::ZERO, now);
    }

    /// Goes on with what is left of an earlier leader's doubt.
    pub fn resume(&mut self, address: &str, until: Timestamp, now: Timestamp) {
        let left = Duration::try_from(until.duration_since(now)).unwrap_or_default().min(AFTER_OTHER_LEADER);
        self.add(address, left, AFTER_OTHER_LEADER.saturating_sub(left), now);
    }

    fn add(&mut self, address: &str, length: Duration, age: Duration, time: Timestamp) {
        let now = Instant::now();
        let end = (now + length, time.checked_add(length).unwrap_or(time));
        let (until, ends_at) = self.0.get(address).map_or(end, |doubt| end.max((doubt.until, doubt.ends_at)));
        let since = now.checked_sub(age).unwrap_or(now);
        self.0.insert(address.to_owned(), Doubt { since, until, ends_at, next: now + pause(age), not_before: now });
    }

    pub fn in_doubt_until(&self, address: &str) -> Option<Timestamp> {
        self.0.get(address).filter(|doubt| Instant::now() < doubt.until).map(|doubt| doubt.ends_at)
    }

    pub fn postpone(&mut self, address: &str, delay: Duration) {
        if let Some(doubt) = self.0.get_mut(address) {
            doubt.not_before = Instant::now() + delay;
        }
    }

    /// Those of `addresses` that are to be read now. When one is due, all that are in doubt are read with it. A late
    /// write replaces a server's whole list of aliases, so a doubt about one alias is a doubt about all.
    pub fn start_due(&mut self, addresses: &[&Address]) -> Vec<Address> {
        let now = Instant::now();
        let doubt_of = |it: &Address| self.0.get(&it.name()).filter(|it| (it.not_before..it.until).contains(&now));
        if !addresses.iter().any(|it| doubt_of(it).is_some_and(|doubt| doubt.next <= now)) {
            return Vec::new();
        }
        let is_alias = |it: &Address| matches!(it.kind, AddressKind::Alias { .. });
        let doubts_aliases = addresses.iter().any(|it| is_alias(it) && doubt_of(it).is_some());
        let due = addresses.iter().copied().filter(|it| doubt_of(it).is_some() || (doubts_aliases && is_alias(it)));
        let due: Vec<Address> = due.cloned().collect();
        for address in &due {
            if let Some(doubt) = self.0.get_mut(&address.name()) {
                doubt.next = now + pause(now - doubt.since);
            }
        }
        due
    }
}

/// Each address with the server that has it now. One listing serves for any number of them.
pub async fn read(environment: &impl Environment, addresses: Vec<Address>) -> Option<Vec<(Address, Option<ServerId>)>> {
    if let [address] = addresses.as_slice() {
        return Some(vec![(address.clone(), environment.holder(address).await.ok()?)]);
    }
    let listed = environment.inventory().await.ok()?.addresses;
    let with_holder = |address: Address| {
        let holder = listed.iter().find(|it| it.id == address.id)?.server.clone();
        Some((address, holder))
    };
    Some(addresses.into_iter().filter_map(with_holder).collect())
}

fn pause(age: Duration) -> Duration {
    PACE.into_iter().find(|(end, _)| age < *end).map_or(AFTER_OTHER_LEADER, |(_, pause)| pause)
}
