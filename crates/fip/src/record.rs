//! What the leader publishes in an annotation of its Lease, the one object that hcloud-fip-controller's role can write.
//!
//! Standbys read from it what to probe and which addresses to configure, a new leader reads why each address last
//! moved, and `fip status` prints it. The cloud alone says where an address is, so losing the record loses only
//! history.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::keys::STATUS_ANNOTATION;
use crate::picture::ServerId;
use crate::reason::Reason;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Who wrote this.
    pub leader: String,
    pub leader_node: Option<String>,
    /// Where standbys probe the leader's node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_probe: Option<SocketAddr>,
    pub addresses: Vec<AddressStatus>,
    /// Some of the Services that lack an address which they ask for, each with the cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_services: BTreeMap<String, String>,
    /// Addresses that nobody listed or selected and that are on a server outside the cluster, each with that server's
    /// name. They are left alone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub foreign: BTreeMap<String, String>,
    /// The holders, the leader's node and a few spares, for standbys to probe.
    pub probed: Vec<SocketAddr>,
    /// The nodes that match no server, each with the cause.
    pub skipped: BTreeMap<String, String>,
    pub problems: Vec<String>,
    /// The leader keeps failing to read the cloud, and hands over to a standby that can.
    #[serde(rename = "cutOff", skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddressStatus {
    pub address: String,
    pub hosts: Vec<IpAddr>,
    pub server: Option<ServerId>,
    pub node: Option<String>,
    /// The node that its server was until it left the cluster. It tells a discovered address of ours from a foreign
    /// one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_node: Option<String>,
    /// The Services that have it, as `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    pub health: Health,
    /// Why it is not known to answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Until then an assignment may still be on its way to the cloud, so the leader reads the address often.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_doubt_until: Option<Timestamp>,
    /// Since when the drain of its node has waited for an endpoint that is starting on another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_endpoint_since: Option<Timestamp>,
    /// Why it should move and does not.
    pub waiting: Option<String>,
    pub moving: Option<Intent>,
    pub last_move: Option<LastMove>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Healthy,
    /// Its node is alive, but nothing shows that it accepts the address.
    Unconfirmed,
    /// Its node is alive, but the address has stopped answering, or its Service has no endpoint.
    Unanswered,
    /// It is listed for Services, and none has it.
    Unused,
    /// Its node is Ready, but has never passed a probe of this leader's: only Kubernetes will notice its death.
    Unprobed,
    /// The cloud drops its traffic.
    Blocked,
    NotFound,
    #[default]
    Unknown,
    #[serde(untagged)]
    ShouldMove(Reason),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub to: String,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastMove {
    pub at: Timestamp,
    pub from: Option<String>,
    pub reason: Reason,
    /// How many moves after failed probes have followed closely on each other.
    #[serde(default)]
    pub flaps: u32,
    /// How many moves after a Service's endpoints count as recent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub endpoint_moves: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Record {
    /// `None` if there is none, or it cannot be read.
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(STATUS_ANNOTATION)?).ok()
    }

    pub fn status_of(&self, address: &str) -> Option<&AddressStatus> {
        self.addresses.iter().find(|status| status.address == address)
    }

    pub fn is_holder(&self, node: Option<&str>) -> bool {
        node.is_some() && self.addresses.iter().any(|status| status.node.as_deref() == node)
    }
}

/// Explains an entry of [`Record::foreign`].
pub fn left_alone(address: &str, server: &str) -> String {
    format!("{address} is left alone: its server {server} is not a node, and nobody listed or selected the address")
}

impl Health {
    /// Its name in JSON, in metrics and in `status`.
    pub fn word(self) -> String {
        match self {
            Self::ShouldMove(reason) => format!("{reason:?}"),
            other => format!("{other:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Record> {
        Record::from_annotations(&[(STATUS_ANNOTATION.to_owned(), text.to_owned())].into())
    }

    #[test]
    fn a_later_versions_record_is_read_and_a_damaged_one_is_none() {
        let record = read(r#"{"new": 1, "addresses": [{"health": "Haunted"}, {"health": "NodeLeaving"}, {}]}"#);
        let words: Vec<_> = record.unwrap().addresses.iter().map(|status| status.health.word()).collect();
        assert_eq!(words, ["Other", "NodeLeaving", "Unknown"]);
        assert_eq!(read(r#"{"addresses": 5"#), None);
    }
}
