//! The point in a history that a restore goes back to.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::fail;
use crate::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    Latest,
    Revision(i64),
    Time(Timestamp),
}

impl Moment {
    /// A time needs its offset, since the operator's zone may not be its user's.
    pub fn parse_time(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        let form = "write `latest`, or a time with its zone, such as 2026-01-05T12:00:00Z or 2026-01-05T13:00:00+01:00";
        text.trim().parse().ok().map(Self::Time).context(form)
    }

    pub fn at_revision(revision: i64) -> Result<Self> {
        if revision < 1 {
            fail!("revisions begin at 1");
        }
        Ok(Self::Revision(revision))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("the latest revision"),
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Time(time) => time.fmt(f),
        }
    }
}
