//! Digests that are stored, and so must be the same in every process and release.

use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub fn digest(value: &impl Serialize) -> u64 {
    let hash = <Sha256 as sha2::Digest>::digest(serde_json::to_vec(value).unwrap_or_default());
    hash.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// A digest as a status stores it. The default matches nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Digest(u64);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        Self(digest(value))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl From<String> for Digest {
    fn from(text: String) -> Self {
        Self(u64::from_str_radix(&text, 16).unwrap_or(0))
    }
}
