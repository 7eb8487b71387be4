//! The ConfigMap for what no other object can store: disabled types, confirmations and recent removals.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stanchion_input::is_plain_name;

use super::{Key, Labels, Meta, Uid};

pub const NAME: &str = "stanchion-fed";
/// The entry that has a list of [`RecentRemoval`]s, in JSON.
pub const RECENT_REMOVALS: &str = "recent-removals";
const CONFIRM_COMMAND: &str = "stanchion fed confirm ";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub metadata: Meta,
    pub data: Labels,
}

impl State {
    pub fn key(namespace: &str) -> Key {
        Key::new(namespace, NAME)
    }

    /// The entry that keeps a default type from being enabled again at the next start.
    pub fn disabled_entry(type_config: &str) -> String {
        format!("disabled.{type_config}")
    }

    /// With the time that the command wrote, which tells one confirmation from the next.
    pub fn confirmations(&self) -> BTreeMap<Cause, String> {
        let cause = |entry: &str| entry.strip_prefix("confirmed.")?.replacen('.', "/", 1).parse().ok();
        self.data.iter().filter_map(|(entry, time)| Some((cause(entry)?, time.clone()))).collect()
    }

    pub fn recent_removals(&self) -> Vec<RecentRemoval> {
        self.data.get(RECENT_REMOVALS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

/// The copy of one federated object in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CopyId {
    pub object: Uid,
    pub cluster: String,
}

/// A deletion that went ahead without a confirmation. It is stored before the copy is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentRemoval {
    #[serde(flatten)]
    pub copy: CopyId,
    pub namespace: String,
    pub time: Timestamp,
}

/// What removals are counted against, and what `fed confirm` names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Namespace(String),
    Cluster(String),
}

impl Cause {
    /// As messages quote it.
    pub fn confirm_command(&self) -> String {
        format!("`{CONFIRM_COMMAND}{self}`")
    }

    /// The cause in the [command](Self::confirm_command) that `message` quotes.
    pub fn quoted_in(message: &str) -> Option<Self> {
        message.split_once(CONFIRM_COMMAND)?.1.split_once('`')?.0.parse().ok()
    }

    /// The entry that lets its removals go ahead.
    pub fn confirmed_entry(&self) -> String {
        format!("confirmed.{}", self.to_string().replacen('/', ".", 1))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(name) => write!(f, "namespace/{name}"),
            Self::Cluster(name) => write!(f, "cluster/{name}"),
        }
    }
}

impl FromStr for Cause {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').filter(|(_, name)| is_plain_name(name)) {
            Some(("namespace", name)) => Ok(Self::Namespace(name.to_owned())),
            Some(("cluster", name)) => Ok(Self::Cluster(name.to_owned())),
            _ => Err("write namespace/NAME or cluster/NAME"),
        }
    }
}
