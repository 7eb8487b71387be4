//! The agent's side of a reboot, without I/O. `api::reboot` has the protocol.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

use std::time::Duration;

use crate::maintenance::api::reboot::{AgentStatus, Answer, Attempt, AttemptState, NodeReboot, Order, TOKEN_LIFETIME};

/// For how long an attempt whose outcome nobody knows may still bring its reboot.
const UNKNOWN_ATTEMPT_WAIT: Duration = Duration::from_mins(5);

/// What one process of the agent remembers. Times are from its start.
pub struct AgentState {
    boot_id: String,
    /// Makes its requests and tokens unlike those of any other process.
    unique: String,
    serial: u64,
    /// The sentinel as it was last seen, and the request that stands for it.
    request: Option<(String, String)>,
    /// Whether the sentinel has been absent, so that one which is there now is no survivor of a reboot.
    has_seen_no_sentinel: bool,
    answer: Option<(Answer, Duration)>,
    /// The attempt that this process has made.
    attempt: Option<Attempt>,
    unknown_attempt_since: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Only over the version of the object that it was planned from.
    Write(AgentStatus),
    Reboot,
    Wait,
}

impl AgentState {
    pub fn new(boot_id: String, unique: String) -> Self {
        Self {
            boot_id,
            unique,
            serial: 0,
            request: None,
            has_seen_no_sentinel: false,
            answer: None,
            attempt: None,
            unknown_attempt_since: None,
        }
    }

    /// `sentinel` is `None` if no reboot is needed, and otherwise changes whenever one is asked for again.
    pub fn next(&mut self, reboot: &NodeReboot, sentinel: Option<&str>, now: Duration) -> Action {
        let order = reboot.order.as_ref().filter(|order| order.boot_id == self.boot_id);
        let stored = order.and_then(|order| reboot.status.attempt_at(order));
        let own = order.and_then(|order| self.attempt.clone().filter(|attempt| attempt.order == order.at));
        let has_failed = own.as_ref().or(stored).is_some_and(|attempt| attempt.state == AttemptState::Failed);
        let mut status = AgentStatus {
            boot_id: self.boot_id.clone(),
            request: self.request(&reboot.status, sentinel, order.filter(|_| !has_failed)),
            attempt: own.or_else(|| reboot.status.attempt.clone()),
            answer: reboot.status.answer.clone(),
        };
        if let Some(order) = order.filter(|order| self.attempt.as_ref().is_none_or(|own| own.order != order.at)) {
            let token = self.live_token(order, now);
            match stored {
                Some(attempt) if Some(&attempt.token) == token.as_ref() => {
                    self.attempt = Some(attempt.clone());
                    return Action::Reboot;
                }
                Some(attempt) if attempt.state == AttemptState::Started => {
                    let since = *self.unknown_attempt_since.get_or_insert(now);
                    if now.saturating_sub(since) >= UNKNOWN_ATTEMPT_WAIT {
                        status.attempt = None;
                    }
                }
                Some(_) => {}
                None if status.request.as_ref() == Some(&order.request) => {
                    self.unknown_attempt_since = None;
                    status.answer = Some(self.answer(order, now));
                    if let Some(token) = token.filter(|token| order.token.as_ref() == Some(token)) {
                        status.attempt =
                            Some(Attempt { order: order.at, token, state: AttemptState::Started, failure: None });
                    }
                }
                None => {}
            }
        }
        if status == reboot.status { Action::Wait } else { Action::Write(status) }
    }

    /// After [`Action::Reboot`], if the process lives to know.
    pub fn set_outcome(&mut self, outcome: Result<(), String>) {
        if let Some(attempt) = &mut self.attempt {
            attempt.state = if outcome.is_ok() { AttemptState::Succeeded } else { AttemptState::Failed };
            attempt.failure = outcome.err();
        }
    }

    /// A sentinel that is there at the start keeps its request, so one that survives a reboot asks for no other.
    fn request(&mut self, stored: &AgentStatus, sentinel: Option<&str>, pending: Option<&Order>) -> Option<String> {
        self.has_seen_no_sentinel |= sentinel.is_none();
        let request = match (self.request.take(), sentinel?) {
            (Some((seen, request)), sentinel)
                if seen == sentinel || pending.is_some_and(|it| it.request == request) =>
            {
                request
            }
            (None, _) if !self.has_seen_no_sentinel => stored.request.clone().unwrap_or_else(|| self.new_name()),
            _ => self.new_name(),
        };
        self.request = Some((sentinel?.to_owned(), request.clone()));
        Some(request)
    }

    fn answer(&mut self, order: &Order, now: Duration) -> Answer {
        let known = self.answer.take().filter(|(answer, _)| answer.order == order.at);
        let answer = known.unwrap_or_else(|| (Answer { order: order.at, token: self.new_name() }, now));
        self.answer.insert(answer).0.clone()
    }

    fn live_token(&self, order: &Order, now: Duration) -> Option<String> {
        let (answer, given) = self.answer.as_ref()?;
        (answer.order == order.at && now.saturating_sub(*given) < TOKEN_LIFETIME).then(|| answer.token.clone())
    }

    fn new_name(&mut self) -> String {
        self.serial += 1;
        format!("{}-{}", self.unique, self.serial)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// Makes the agent's writes, and returns whether it then reboots.
    fn reboots(agent: &mut AgentState, reboot: &mut NodeReboot, sentinel: Option<&str>, seconds: u64) -> bool {
        for _ in 0..5 {
            match agent.next(reboot, sentinel, Duration::from_secs(seconds)) {
                Action::Write(status) => reboot.status = status,
                action => return action == Action::Reboot,
            }
        }
        panic!("the agent keeps writing")
    }

    fn agent(boot: &str, process: &str) -> AgentState {
        AgentState::new(boot.to_owned(), process.to_owned())
    }

    /// An agent, and its object once the controller has confirmed an order.
    fn confirmed() -> (AgentState, NodeReboot) {
        let (mut agent, mut reboot) = (agent("boot-1", "a"), NodeReboot::default());
        assert!(!reboots(&mut agent, &mut reboot, Some("1"), 0));
        let (request, boot_id) = (reboot.status.request.clone().unwrap(), reboot.status.boot_id.clone());
        reboot.order =
            Some(Order { at: Timestamp::UNIX_EPOCH, request, boot_id, incarnation: String::new(), token: None });
        assert!(!reboots(&mut agent, &mut reboot, Some("1"), 0), "an order alone is not enough");
        reboot.order.as_mut().unwrap().token = Some(reboot.status.answer.clone().unwrap().token);
        (agent, reboot)
    }

    #[test]
    fn a_confirmation_reboots_once_however_often_it_is_replayed() {
        let (mut first, confirmation) = confirmed();
        let mut reboot = confirmation.clone();
        assert!(reboots(&mut first, &mut reboot, Some("1"), 1));
        for mut agent in [first, agent("boot-1", "restarted"), agent("boot-2", "rebooted")] {
            for mut replayed in [reboot.clone(), confirmation.clone()] {
                assert!(!reboots(&mut agent, &mut replayed, Some("1"), 2));
                assert!(!reboots(&mut agent, &mut replayed, Some("1"), 1000));
            }
        }
    }

    #[test]
    fn a_confirmation_that_is_late_or_no_longer_asked_for_reboots_nothing() {
        for (sentinel, seconds) in [(Some("1"), TOKEN_LIFETIME.as_secs()), (None, 1)] {
            let (mut agent, mut reboot) = confirmed();
            assert!(!reboots(&mut agent, &mut reboot, sentinel, seconds));
        }
    }

    #[test]
    fn a_sentinel_that_survives_the_reboot_is_a_new_request_only_once_it_changes() {
        let (_, mut reboot) = confirmed();
        let (mut agent, served) = (agent("boot-2", "b"), reboot.status.request.clone());
        reboots(&mut agent, &mut reboot, Some("made anew by the boot"), 0);
        assert_eq!(reboot.status.request, served);
        reboots(&mut agent, &mut reboot, Some("touched"), 1);
        assert!(reboot.status.request.is_some() && reboot.status.request != served);
    }
}
