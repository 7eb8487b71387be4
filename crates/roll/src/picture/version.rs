//! Versions of Kubernetes and etcd.

use std::fmt;

/// A Kubernetes version without its patch number, which the skew policy ignores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u32, pub u32);

impl Minor {
    /// Reads `v1.34.2`, with any suffix.
    pub fn parse(version: &str) -> Option<Self> {
        let mut parts = version.trim_start_matches('v').splitn(3, '.');
        let minor = Self(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        parts.next().map(|_| minor)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
