//! The result of `status`. Its JSON is what `-o json` prints; `docs/operations.md` describes it.

use serde::Serialize;
use stanchion_control::lease::Owner;

/// From the least to the most urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Worth knowing, and no fault. No section has this state.
    Note,
    #[default]
    Ok,
    Held,
    Progress,
    Unknown,
    Attention,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub needs_attention: bool,
    pub sections: Vec<Section>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Section {
    pub name: &'static str,
    pub state: State,
    pub summary: String,
    pub leaders: Vec<Holder>,
    pub findings: Vec<Finding>,
}

/// Who has a lock.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Holder {
    /// `NAMESPACE/NAME`. The old etcd operator's lock is no Lease.
    pub lease: Option<String>,
    pub holder: Option<String>,
    /// `None` if that cannot be told.
    pub alive: Option<bool>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub state: State,
    pub subject: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldDetails>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct HoldDetails {
    pub name: String,
    pub node: String,
    pub leaving: bool,
    pub permanent: bool,
    /// A user's hold has none.
    pub owner: Option<Holder>,
}

impl State {
    /// An unknown state counts, since it may hide a fault.
    pub fn needs_attention(self) -> bool {
        self >= Self::Unknown
    }

    pub fn of(self, subject: impl ToString, reason: &str, message: impl ToString) -> Finding {
        let (subject, reason, message) = (subject.to_string(), reason.to_owned(), message.to_string());
        Finding { state: self, subject, reason, message, hold: None }
    }
}

impl Holder {
    pub fn new(lease: Option<String>, owner: &Owner) -> Self {
        let (holder, alive) = match owner {
            Owner::Alive(holder) => (Some(holder.clone()), Some(true)),
            Owner::Dead(holder) => (Some(holder.clone()), Some(false)),
            Owner::Nobody => (None, Some(false)),
            Owner::Unknown(_) => (None, None),
        };
        Self { lease, holder, alive }
    }
}

impl Report {
    /// Puts the most urgent findings of each section first, and gives it their state.
    pub fn new(mut sections: Vec<Section>) -> Self {
        for section in &mut sections {
            section.findings.sort_by_key(|finding| std::cmp::Reverse(finding.state));
            section.state = section.findings.iter().map(|finding| finding.state).fold(State::Ok, State::max);
        }
        Self { needs_attention: sections.iter().any(|section| section.state.needs_attention()), sections }
    }
}
