//! Status conditions whose times move only when they do, so that an unchanged status is an equal one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The condition that every reconciled kind has.
pub const READY: &str = "Ready";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    pub last_update_time: Option<Timestamp>,
}

impl Condition {
    pub fn new(kind: &str, is_true: bool, reason: impl ToString, message: impl ToString) -> Self {
        let status = if is_true { "True" } else { "False" }.to_owned();
        Self {
            kind: kind.to_owned(),
            status,
            reason: reason.to_string(),
            message: message.to_string(),
            ..Self::default()
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// Takes its times from its namesake in `previous` as far as it says the same, and otherwise from `now`.
    pub fn with_times_from(mut self, previous: &[Self], now: Timestamp) -> Self {
        let now = Timestamp::from_second(now.as_second()).ok();
        let same_status = find(previous, &self.kind).filter(|old| old.status == self.status);
        let same_words = same_status.filter(|old| old.reason == self.reason && old.message == self.message);
        self.last_transition_time = same_status.and_then(|old| old.last_transition_time).or(now);
        self.last_update_time = same_words.and_then(|old| old.last_update_time).or(now);
        self
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_move_only_with_what_they_describe() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = [Condition::new(READY, false, "Offline", "refused").with_times_from(&[], at(1))];
        let times = |is_true, message| {
            let next = Condition::new(READY, is_true, "Offline", message).with_times_from(&first, at(2));
            (next.last_transition_time.unwrap(), next.last_update_time.unwrap())
        };
        assert_eq!(times(false, "refused"), (at(1), at(1)));
        assert_eq!(times(false, "timed out"), (at(1), at(2)));
        assert_eq!(times(true, "refused"), (at(2), at(2)));
    }
}
