//! The policies in force, with the latest verdict on each of their gates.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::policy::Policy;

#[derive(Clone, Debug)]
pub struct PolicyState {
    pub policy: Arc<Policy>,
    /// One for each gate.
    pub verdicts: Vec<GateVerdict>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateVerdict {
    pub result: GateResult,
    /// Since its evaluation began.
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", content = "message")]
pub enum GateResult {
    /// It is being evaluated for the first time.
    Pending,
    Passes,
    Fails(String),
    /// It cannot be read, matches no object or fails to evaluate.
    Unknown(String),
}

impl From<Policy> for PolicyState {
    fn from(policy: Policy) -> Self {
        let pending = GateVerdict { result: GateResult::Pending, age: Duration::MAX };
        Self { verdicts: vec![pending; policy.gates.len()], policy: Arc::new(policy) }
    }
}
