//! Reads the MaintenancePolicies, and keeps a verdict on each of their gates.
//!
//! The controller evaluates the gates and writes its verdicts into each policy's status. A roll takes those while the
//! controller keeps renewing them, since a laptop may not reach what a gate names. Otherwise it evaluates them itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection::Connection;
use super::decode::{list, text};
use super::error::ApiError;
use super::polled::Polled;
use super::{gates, web};
use crate::api::object::Invalid;
use crate::api::policy::{API_VERSION, Check, PLURAL, Policy};
use crate::picture::{GateResult, GateVerdict, PolicyState};

/// How often the gates are evaluated while a node may be about to go.
pub const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// From the start of an evaluation by the controller to its verdict's appearing in the status.
const PUBLICATION_LAG: Duration = Duration::from_secs(5);
/// Verdicts that are not renewed for this long are not those of a running controller.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct PolicyReader {
    /// Those that the controller's flags stand for. `None` in a roll.
    of_flags: Option<Vec<Arc<Policy>>>,
    pub interval: Duration,
    /// By name.
    known: BTreeMap<String, Known>,
    /// An API server that has just started may deny a custom resource, so its absence then is an error.
    was_served: bool,
    verdicts: Polled<Check, GateResult>,
}

struct Known {
    spec: Option<Value>,
    policy: Arc<Policy>,
    generation: i64,
    status: PolicyStatus,
    /// When we saw the controller renew the status.
    renewed: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    observed_generation: i64,
    /// Why the policy is invalid.
    problem: Option<String>,
    gates: Vec<GateResult>,
    /// Of the oldest verdict. It is kept current only while a roll runs.
    evaluated_at: Option<Timestamp>,
}

impl PolicyReader {
    pub fn new(of_flags: Option<Vec<Policy>>, changed: Arc<Notify>) -> Self {
        Self {
            of_flags: of_flags.map(|policies| policies.into_iter().map(Arc::new).collect()),
            interval: BUSY_INTERVAL,
            known: BTreeMap::new(),
            was_served: false,
            verdicts: Polled::new(changed),
        }
    }

    pub fn is_served(&self) -> bool {
        self.was_served
    }

    /// A gate that has not been evaluated yet is pending, unless this `waits`, as it does for a preview.
    pub async fn read(&mut self, connection: &Connection, waits: bool) -> Result<Vec<PolicyState>, ApiError> {
        let objects = match connection.get(&format!("/apis/{API_VERSION}/{PLURAL}")).await {
            Ok(Some(objects)) if objects.get("items").is_some_and(Value::is_array) => Some(objects),
            Ok(None) if !self.was_served => None,
            Ok(_) => return Err(ApiError::UnexpectedReply("a list of MaintenancePolicies")),
            Err(error) if error.status() != Some(403) => return Err(error),
            Err(_) if connection.serves(API_VERSION, PLURAL).await? => return Ok(vec![forbidden().into()]),
            Err(_) => None,
        };
        self.was_served |= objects.is_some();
        let mut before = std::mem::take(&mut self.known);
        for object in objects.iter().flat_map(|objects| list(objects, "/items")) {
            let name = text(object, "/metadata/name");
            let known = Known::of(object, before.remove(&name));
            self.known.insert(name, known);
        }

        let policies = self.known.values().map(|known| &known.policy).chain(self.of_flags.iter().flatten());
        let checks: Vec<&Check> = policies.flat_map(|policy| &policy.gates).map(|gate| &gate.check).collect();
        self.verdicts.retain(|check| checks.contains(&check));
        for check in checks {
            let fetch = || gates::evaluate(connection.client(), check.clone());
            self.verdicts.refresh(check, |answer| answer.asked.elapsed() < self.interval, fetch);
        }
        if waits {
            self.verdicts.first_answers(web::TIMEOUT * 2).await;
        }
        let of_flags = self.of_flags.iter().flatten().map(|policy| self.with_own_verdicts(policy));
        Ok(self.known.values().map(|known| self.with_best_verdicts(known, waits)).chain(of_flags).collect())
    }

    fn with_own_verdicts(&self, policy: &Arc<Policy>) -> PolicyState {
        let verdict = |check| match self.verdicts.latest(check) {
            Some(answer) => GateVerdict { result: answer.value, age: answer.asked.elapsed() },
            None => GateVerdict { result: GateResult::Pending, age: Duration::MAX },
        };
        PolicyState { policy: Arc::clone(policy), verdicts: policy.gates.iter().map(|it| verdict(&it.check)).collect() }
    }

    fn with_best_verdicts(&self, known: &Known, is_preview: bool) -> PolicyState {
        let mut state = self.with_own_verdicts(&known.policy);
        if self.of_flags.is_some() || known.status.observed_generation != known.generation {
            return state;
        }
        let age = known.renewed.map(|renewed| renewed.elapsed()).filter(|age| *age < RENEWAL_TIMEOUT);
        for (own, published) in state.verdicts.iter_mut().zip(&known.status.gates) {
            // An old verdict lets no node go. It keeps an optional gate from passing only because we cannot reach it.
            let says_more = matches!(published, GateResult::Fails(_)) || is_preview;
            if age.is_some() || matches!(own.result, GateResult::Unknown(_)) && says_more {
                *own = GateVerdict {
                    result: published.clone(),
                    age: age.map_or(Duration::MAX, |it| it + PUBLICATION_LAG),
                };
            }
        }
        state
    }

    /// The statuses that differ from the stored ones, by name. With `renews`, a newer evaluation is a difference.
    pub fn changed_statuses(&self, renews: bool) -> Vec<(String, PolicyStatus)> {
        let changed = |(name, known): (&String, &Known)| {
            let answers = known.policy.gates.iter().map(|gate| self.verdicts.latest(&gate.check));
            let answers: Vec<_> = answers.collect::<Option<_>>()?;
            let status = PolicyStatus {
                observed_generation: known.generation,
                problem: known.policy.invalid.as_ref().map(Invalid::to_string),
                evaluated_at: answers.iter().map(|answer| answer.asked_at).min(),
                gates: answers.into_iter().map(|answer| answer.value).collect(),
            };
            let evaluated_at = if renews { known.status.evaluated_at } else { status.evaluated_at };
            (status != PolicyStatus { evaluated_at, ..known.status.clone() }).then(|| (name.clone(), status))
        };
        self.known.iter().filter_map(changed).collect()
    }
}

impl Known {
    fn of(object: &Value, before: Option<Self>) -> Self {
        let spec = object.get("spec").cloned();
        let status = object.get("status").and_then(|status| PolicyStatus::deserialize(status).ok()).unwrap_or_default();
        let renewed = before.as_ref().and_then(|before| {
            if before.status.evaluated_at == status.evaluated_at { before.renewed } else { Some(Instant::now()) }
        });
        let policy = before.filter(|before| before.spec == spec).map(|before| before.policy);
        Self {
            policy: policy.unwrap_or_else(|| Arc::new(Policy::read(object))),
            generation: object.pointer("/metadata/generation").and_then(Value::as_i64).unwrap_or_default(),
            spec,
            status,
            renewed,
        }
    }
}

/// Stands for the policies that we may not read.
fn forbidden() -> Policy {
    let invalid = Invalid::new("access", format!("this account needs to list {PLURAL}.stanchion.dev"));
    Policy { title: "the cluster's policy".to_owned(), invalid: Some(invalid), ..Policy::default() }
}
