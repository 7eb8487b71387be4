//! What the controller tells people: the report that it keeps in a ConfigMap, and the notices that it sends.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

use super::api::keys::{LEASE, REPORT_KEY};
use crate::api::keys::LEASE_NAMESPACE;
use crate::reason::Reason;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Nodes of which there is the same to say share an entry.
    pub entries: Vec<Entry>,
    /// What needs a person.
    pub troubles: Vec<Explanation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub nodes: Vec<String>,
    #[serde(flatten)]
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub state: NodeState,
    /// The names of its tasks.
    pub due: Vec<String>,
    pub waits_for: Vec<Explanation>,
    /// `None` while it is open.
    pub next_window: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeState {
    InProgress,
    /// Its tasks are done, and the cluster has yet to recover.
    Recovering,
    Waiting,
    #[default]
    UpToDate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub code: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub node: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NoticeKind {
    Started,
    Rebooting,
    Finished,
    Trouble,
}

impl NodeState {
    pub const ALL: [Self; 4] = [Self::InProgress, Self::Recovering, Self::Waiting, Self::UpToDate];
}

impl From<&Reason> for Explanation {
    fn from(reason: &Reason) -> Self {
        serde_json::to_value(reason.explained()).and_then(serde_json::from_value).unwrap_or_default()
    }
}

impl Report {
    pub fn count(&self, state: NodeState) -> usize {
        self.entries.iter().filter(|entry| entry.status.state == state).map(|entry| entry.nodes.len()).sum()
    }

    /// The controller's latest, if one has ever run.
    pub async fn read(client: &Client) -> Result<Option<Self>, RequestError> {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), LEASE_NAMESPACE);
        let text = with_timeout(DEADLINE, maps.get_opt(LEASE)).await?.and_then(|map| map.data?.remove(REPORT_KEY));
        let damaged = |error| RequestError::Failed(format!("ConfigMap {LEASE_NAMESPACE}/{LEASE} is damaged: {error}"));
        text.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
    }
}
