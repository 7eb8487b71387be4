//! `rollout`. A command leaves a request on the policy, and waits until the controller has taken it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use stanchion_control::condition::{READY, find};
use stanchion_control::write::DEADLINE;
use tokio::time::{Instant, sleep};

use super::{Error, Federation, Result};
use crate::api::config::Switch;
use crate::api::revision::Outcome;
use crate::api::rollout::{ClusterState, Command, Phase, Request, RolloutPolicy};
use crate::api::type_config::TypeSpec;
use crate::api::{Key, Meta, ROLLOUT_REQUEST, kind};
use crate::client::FORBIDDEN;
use crate::observe::Query;

const REQUEST_POLL: Duration = Duration::from_millis(100);

impl RolloutPolicy {
    /// With its message. `None` until the controller has reported on the policy as it now is.
    pub fn phase(&self) -> Option<(Phase, &str)> {
        let ready =
            find(&self.status.conditions, READY).filter(|_| self.status.observed_generation == self.meta.generation)?;
        Some((Phase::named(&ready.reason)?, &ready.message))
    }

    fn outcome(&self) -> Option<Outcome> {
        self.status.history.last().map(|latest| latest.outcome)
    }

    fn refusal(&self, what: &str) -> Error {
        let state = self.phase().map_or("no controller has reported on it", |(_, message)| message);
        Error::RolloutRefused { what: what.to_owned(), state: state.to_owned() }
    }

    pub fn approval(&self) -> Result<Command> {
        match (self.phase(), self.status.stage) {
            (Some((Phase::WaitingForApproval, _)), Some(stage)) => Ok(Command::Approve { stage }),
            _ => Err(self.refusal("no stage waits for approval")),
        }
    }

    pub fn skip(&self, clusters: &[String]) -> Result<Command> {
        if self.outcome() != Some(Outcome::Progressing) {
            return Err(self.refusal("no revision is under way"));
        }
        let is_awaited =
            |name: &String| self.status.clusters.iter().any(|it| it.name == *name && it.state != ClusterState::Done);
        match clusters.iter().find(|name| !is_awaited(name)) {
            Some(name) => Err(self.refusal(&format!("no stage waits for a cluster named {name}"))),
            None => Ok(Command::Skip { clusters: clusters.to_vec() }),
        }
    }

    pub fn retry(&self) -> Result<Command> {
        match self.outcome() {
            Some(Outcome::Halted | Outcome::RolledBack) => Ok(Command::Retry),
            _ => Err(self.refusal("the latest revision has not failed")),
        }
    }

    /// By default to the last complete revision before the latest.
    pub fn undo(&self, to: Option<u64>, secrets: bool) -> Result<Command> {
        let status = &self.status;
        let complete =
            status.history.iter().filter(|it| it.outcome == Outcome::Complete && it.revision != status.revision);
        let complete: Vec<_> = complete.map(|it| it.revision).collect();
        let stable = Some(status.stable_revision).filter(|stable| *stable != status.revision);
        match to.or(stable).or(complete.last().copied()).filter(|to| complete.contains(to)) {
            Some(to) => {
                Ok(Command::Undo { to, secrets: secrets || self.strategy().is_ok_and(|it| it.rolls_back_secrets) })
            }
            None => Err(Error::NoRevisionToReturnTo { complete }),
        }
    }
}

impl Federation {
    /// Without a name, the namespace's only one.
    pub async fn rollout_policy(&self, namespace: &str, name: Option<&str>) -> Result<RolloutPolicy> {
        if let Some(key) = name.map(|name| Key::new(namespace, name)) {
            let json = self.host.get(&kind::ROLLOUT_POLICY, &key).await?;
            let absent = || Error::NoSuchObject { object: kind::ROLLOUT_POLICY.describe(&key) };
            return json.map(|json| RolloutPolicy::parse(&json)).ok_or_else(absent);
        }
        let mut all = self.list(&Query::new(&kind::ROLLOUT_POLICY, namespace), RolloutPolicy::parse).await?;
        if all.len() > 1 {
            return Err(Error::SeveralPolicies { names: all.into_iter().map(|policy| policy.meta.name).collect() });
        }
        all.pop().ok_or_else(|| Error::NoSuchObject { object: format!("RolloutPolicy in namespace {namespace}") })
    }

    /// Whether its status covers the latest edits of its objects, as far as this account may list them.
    pub async fn covers_latest_edits(&self, policy: &RolloutPolicy) -> Result<bool> {
        let namespace = &policy.meta.namespace;
        let types = match self.types_in(namespace).await {
            Err(Error::Host(error)) if error.code() == FORBIDDEN => TypeSpec::defaults().collect(),
            types => types?,
        };
        for spec in types.iter().filter(|spec| spec.propagation == Switch::Enabled && spec.federated.is_namespaced()) {
            let query = Query { metadata_only: true, ..Query::new(&spec.federated, namespace) };
            let objects = match self.list(&query, Meta::of).await {
                Err(Error::Host(error)) if error.code() == FORBIDDEN => continue,
                objects => objects?,
            };
            if policy.digest_of(objects.iter()).as_ref() != policy.status.observed_objects.get(&spec.target.qualified())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn set_paused(&self, policy: &RolloutPolicy, is_paused: bool) -> Result<()> {
        let patch = json!({"metadata": {"uid": policy.meta.uid}, "spec": {"paused": is_paused.then_some(true)}});
        let verb = if is_paused { "pause" } else { "resume" };
        Ok(self.host.merge(verb, &kind::ROLLOUT_POLICY, &policy.meta.key(), &patch).await.map(drop)?)
    }

    /// `command` is for the revision that `policy` shows.
    pub async fn request(&self, policy: &RolloutPolicy, command: Command) -> Result<()> {
        policy.strategy().map_err(Clone::clone)?;
        let (key, revision) = (policy.meta.key(), policy.status.revision);
        let request = Request { id: Timestamp::now().to_string(), revision, command };
        let patch =
            json!({"metadata": {"uid": policy.meta.uid, "annotations": {ROLLOUT_REQUEST: json!(request).to_string()}}});
        if self.host.merge("annotate", &kind::ROLLOUT_POLICY, &key, &patch).await?.is_none() {
            return Ok(());
        }
        let deadline = Instant::now() + DEADLINE;
        while Instant::now() < deadline {
            sleep(REQUEST_POLL).await;
            let current = match self.rollout_policy(key.namespace(), Some(key.name())).await {
                Err(error) if error.is_transient() => continue,
                current => current?,
            };
            if current.status.observed_request == request.id && current.status.revision == revision {
                return Ok(());
            } else if current.status.revision != revision {
                return Err(current.refusal("a newer revision has begun"));
            } else if current.request().as_ref() != Some(&request) {
                return Err(current.refusal("another command has replaced this one"));
            }
        }
        Err(Error::RequestNotTaken)
    }
}
