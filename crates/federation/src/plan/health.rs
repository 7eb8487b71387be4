//! Whether a member is fit to be written to, from a series of probes.

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};

use crate::api::cluster::Topology;
use crate::api::config::HealthCheck;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeError {
    /// No client can be made, which no further probe will change.
    Malformed(String),
    Offline(String),
    /// It answers, but not with "ok".
    Unhealthy(String),
}

impl ProbeError {
    pub fn message(&self) -> &str {
        let (Self::Malformed(message) | Self::Offline(message) | Self::Unhealthy(message)) = self;
        message
    }
}

pub struct ProbeHistory {
    /// `None` until the probes have shown one or the other.
    pub verdict: Option<Result<(), ProbeError>>,
    /// The time of the first of the probes that led to the verdict.
    pub since: Timestamp,
    was_ready: Option<bool>,
    /// Probes in a row that contradict it, and the time of the first.
    contrary: Option<(u32, Timestamp)>,
}

impl ProbeHistory {
    /// Carries on from the stored Ready condition, so that a restart resets no delay.
    pub fn resume(ready: Option<&Condition>, now: Timestamp) -> Self {
        let since = ready.and_then(|ready| ready.last_transition_time).unwrap_or(now);
        Self { verdict: None, since, was_ready: ready.map(Condition::is_true), contrary: None }
    }

    pub fn observe(&mut self, probe: Result<(), ProbeError>, check: HealthCheck, now: Timestamp) {
        if self.was_ready != Some(probe.is_ok()) {
            let (count, first) = self.contrary.map_or((1, now), |(count, first)| (count.saturating_add(1), first));
            let needed = match &probe {
                _ if self.was_ready.is_none() => 1,
                Ok(()) => check.success_threshold,
                Err(ProbeError::Malformed(_)) => 1,
                Err(_) => check.failure_threshold,
            };
            if count < needed {
                self.contrary = Some((count, first));
                return;
            }
            self.since = first;
        }
        (self.was_ready, self.contrary) = (Some(probe.is_ok()), None);
        self.verdict = Some(probe);
    }
}

/// What the nodes' labels leave out stays as it is stored, since somebody may have written it by hand.
pub fn topology(from_nodes: Topology, stored: &Topology) -> Topology {
    Topology {
        zones: if from_nodes.zones.is_empty() { stored.zones.clone() } else { from_nodes.zones },
        region: if from_nodes.region.is_empty() { stored.region.clone() } else { from_nodes.region },
    }
}

/// KubeFed's conditions, with its reasons.
pub fn conditions(verdict: &Result<(), ProbeError>) -> Vec<Condition> {
    let reachable = Condition::new("Offline", false, "ClusterReachable", "cluster is reachable");
    let with =
        |kind, reason, why| vec![Condition::new(READY, false, reason, why), Condition::new(kind, true, reason, why)];
    match verdict {
        Ok(()) => vec![Condition::new(READY, true, "ClusterReady", "/healthz responded with ok")],
        Err(ProbeError::Unhealthy(why)) => vec![Condition::new(READY, false, "ClusterNotReady", why), reachable],
        Err(ProbeError::Offline(why)) => with("Offline", "ClusterNotReachable", why),
        Err(ProbeError::Malformed(why)) => with("ConfigMalformed", "ClusterConfigMalformed", why),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// After each probe (`+` passes, `-` fails, `!` cannot be made): `y` ready, `n` not, `?` not known.
    fn verdicts(stored: Option<bool>, probes: &str) -> String {
        let check =
            HealthCheck { period: Duration::ZERO, timeout: Duration::ZERO, failure_threshold: 3, success_threshold: 2 };
        let ready = stored.map(|is_ready| Condition::new(READY, is_ready, "", ""));
        let mut health = ProbeHistory::resume(ready.as_ref(), Timestamp::UNIX_EPOCH);
        let after = |probe| {
            let error = if probe == '!' { ProbeError::Malformed } else { ProbeError::Offline };
            health.observe(if probe == '+' { Ok(()) } else { Err(error(String::new())) }, check, Timestamp::UNIX_EPOCH);
            health.verdict.as_ref().map_or('?', |verdict| if verdict.is_ok() { 'y' } else { 'n' })
        };
        probes.chars().map(after).collect()
    }

    #[test]
    fn thresholds_count_probes_in_a_row() {
        assert_eq!(verdicts(None, "++++--+---+-++"), "yyyyyyyyynnnny");
        assert_eq!(verdicts(None, "-"), "n");
    }

    #[test]
    fn a_stored_ready_is_no_verdict_and_a_lost_credential_needs_no_threshold() {
        assert_eq!(verdicts(Some(true), "---"), "??n");
        assert_eq!(verdicts(Some(true), "!"), "n");
    }
}
