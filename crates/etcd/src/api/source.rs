//! Where the data of a restore comes from.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Location;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Source {
    Object(Location),
    /// The newest of a series.
    Newest(Location),
    /// A member that still answers.
    Member {
        name: String,
        url: String,
        server_name: Option<String>,
    },
    /// The claim of a member that does not.
    Claim {
        name: String,
        node: Option<String>,
    },
    /// A file that `stanchion etcd restore` sends.
    Upload(Upload),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub bytes: u64,
    pub sha256: String,
}

impl Source {
    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Object(location) | Self::Newest(location) => Some(location),
            Self::Member { .. } | Self::Claim { .. } | Self::Upload(_) => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(location) => location.fmt(f),
            Self::Newest(location) => write!(f, "the newest of {location}*"),
            Self::Member { name, .. } => write!(f, "member {name}"),
            Self::Claim { name, .. } => write!(f, "the volume of {name}"),
            Self::Upload(_) => f.write_str("an uploaded file"),
        }
    }
}
