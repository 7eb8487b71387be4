//! Where the data of a restore comes from.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Location, Moment};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Source {
    Object(Location),
    /// The newest of a series.
    Newest(Location),
    /// A continuous backup: the folder of its histories, or of one.
    History {
        location: Location,
        moment: Moment,
    },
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
    /// The revision that it stands for, if it comes from a replay and so has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
}

impl Source {
    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Object(location) | Self::Newest(location) | Self::History { location, .. } => Some(location),
            Self::Member { .. } | Self::Claim { .. } | Self::Upload(_) => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(location) => location.fmt(f),
            Self::Newest(location) => write!(f, "the newest of {location}*"),
            Self::History { location, moment } => write!(f, "{moment} in {location}"),
            Self::Member { name, .. } => write!(f, "member {name}"),
            Self::Claim { name, .. } => write!(f, "the volume of {name}"),
            Self::Upload(_) => f.write_str("an uploaded file"),
        }
    }
}
