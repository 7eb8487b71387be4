//! The NodeReboot, through which the controller and one node's agent agree on a reboot.
//!
//! 1. The agent sees the sentinel, and reports a request.
//! 2. The controller drains the node, and writes an order for the agent's present boot.
//! 3. The agent answers with a token, which it keeps in memory for [`TOKEN_LIFETIME`].
//! 4. The controller checks the drain again, and confirms the order with that token.
//! 5. The agent notes its attempt, and then reboots.
//!
//! So an order or a confirmation that is old, replayed or from another boot reboots nothing.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use crate::api::policy::API_VERSION;

pub const KIND: &str = "NodeReboot";
pub const PLURAL: &str = "nodereboots";
pub const TOKEN_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReboot {
    pub node: String,
    pub version: String,
    /// The latest. It stays after the reboot, to say which request has been served.
    pub order: Option<Order>,
    pub status: AgentStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// It also identifies the order.
    pub at: Timestamp,
    pub request: String,
    /// As the agent reported it.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The Node's, by which the controller sees that the reboot has happened.
    pub incarnation: String,
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentStatus {
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// It stays the same for as long as the sentinel does, also across a reboot.
    pub request: Option<String>,
    pub answer: Option<Answer>,
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub order: Timestamp,
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub order: Timestamp,
    pub token: String,
    pub state: AttemptState,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptState {
    Started,
    Succeeded,
    Failed,
}

impl AgentStatus {
    pub fn answer_to(&self, order: &Order) -> Option<&Answer> {
        self.answer.as_ref().filter(|answer| answer.order == order.at)
    }

    pub fn attempt_at(&self, order: &Order) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.order == order.at)
    }
}
