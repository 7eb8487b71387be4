//! Spaces out the attempts at a step that is planned again and again: because it failed, or because its effect does not
//! show yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::reason::Reason;
use crate::step::Step;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A failing step keeps its deadline though a few plans leave it out.
const FAILURES_KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Attempts(BTreeMap<Step, Attempt>);

struct Attempt {
    first: Instant,
    next: Instant,
    tries: u32,
    error: Option<String>,
}

impl Attempts {
    pub fn keep_only<'a>(&mut self, planned: impl Iterator<Item = &'a Step>) {
        let planned: BTreeSet<_> = planned.collect();
        self.0.retain(|step, attempt| {
            planned.contains(step) || attempt.error.is_some() && attempt.next.elapsed() < FAILURES_KEPT_FOR
        });
    }

    pub fn is_due(&self, step: &Step) -> bool {
        self.0.get(step).is_none_or(|attempt| attempt.next <= Instant::now())
    }

    /// Returns how often the step has been tried.
    pub fn note(&mut self, step: &Step, error: Option<String>) -> u32 {
        let now = Instant::now();
        let attempt = self.0.entry(step.clone()).or_insert(Attempt { first: now, next: now, tries: 0, error: None });
        attempt.tries = attempt.tries.saturating_add(1);
        attempt.next = now
            + if error.is_some() {
                Duration::from_secs(attempt.tries.into()).min(LONGEST_PAUSE)
            } else {
                LONGEST_PAUSE
            };
        attempt.error = error;
        attempt.tries
    }

    pub fn next_retry(&self) -> Option<Duration> {
        let now = Instant::now();
        self.0.values().filter(|attempt| attempt.next > now).map(|attempt| attempt.next - now).min()
    }

    /// Why the step has not succeeded, and for how long.
    pub fn why_stuck(&self, step: &Step) -> Option<(Reason, Duration)> {
        let attempt = self.0.get(step)?;
        let reason = match &attempt.error {
            Some(error) => Reason::Failed { what: step.to_string(), error: error.clone() },
            None if attempt.tries > 1 => Reason::NoEffect { what: step.to_string() },
            None => return None,
        };
        Some((reason, attempt.first.elapsed()))
    }

    pub fn errors(&self) -> impl Iterator<Item = Reason> {
        self.0.keys().filter_map(|step| self.why_stuck(step)).map(|(reason, _)| reason)
    }
}
