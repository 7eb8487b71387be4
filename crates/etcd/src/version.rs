//! etcd's versions: what each can do, and which steps between them are safe.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::core::v1::EnvVar;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version {
    /// The major version is always 3.
    pub minor: u32,
    pub patch: u32,
    /// The rest of the image's tag, such as `-rc.1` or `-arm64`.
    suffix: String,
}

impl Version {
    /// For a new cluster whose spec states none: the newest 3.5 that the tests run.
    pub const DEFAULT: Self = Self::new(5, 16);

    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { minor, patch, suffix: String::new() }
    }

    pub fn has_learners(&self) -> bool {
        self.minor >= 4
    }

    pub fn can_move_leader(&self) -> bool {
        self.minor >= 3
    }

    pub fn has_metrics_port(&self) -> bool {
        self.minor >= 3
    }

    pub fn reloads_certificates(&self) -> bool {
        self.minor >= 2
    }

    pub fn can_lose_writes(&self) -> bool {
        self.minor == 5 && self.patch <= 2
    }

    /// Earlier releases can corrupt the database when they defragment it, or are stopped while they do.
    pub fn defragments_safely(&self) -> bool {
        (self.minor == 4 && self.patch >= 4) || (self.minor, self.patch) >= (5, 6)
    }

    /// The program in the image that restores snapshots.
    pub fn restore_tool(&self) -> &'static str {
        if self.minor >= 5 { "/usr/local/bin/etcdutl" } else { "/usr/local/bin/etcdctl" }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a version of etcd 3: write all three numbers, such as 3.5.16")]
pub struct InvalidVersion(String);

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        let text = text.trim();
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = bare.split_at(bare.find('-').unwrap_or(bare.len()));
        let fits_a_tag = suffix.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match numbers.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[3, minor, patch]) if fits_a_tag => Ok(Self { minor, patch, suffix: suffix.to_owned() }),
            _ => Err(InvalidVersion(text.to_owned())),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, InvalidVersion> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}.{}{}", self.minor, self.patch, self.suffix)
    }
}

/// A change of version that has been asked for.
pub struct Change<'a> {
    /// The oldest version among the members.
    pub from: &'a Version,
    pub to: &'a Version,
    pub env: &'a [EnvVar],
    /// `None` if etcd could not be asked.
    pub has_authentication: Option<bool>,
    /// `None` if that is not known.
    pub has_v2_keys: Option<bool>,
    /// Every member has rewritten its storage for `to`, as `etcdctl downgrade enable` makes them.
    pub downgrade_enabled: bool,
}

impl Change<'_> {
    /// Whether the members must be asked if authentication is on.
    pub fn depends_on_authentication(from: &Version, to: &Version) -> bool {
        matches!((from.minor, from.patch, to.minor), (2, ..31, 3) | (4, _, 5))
    }

    /// Why members must not be rolled to the new version, and what to do instead.
    pub fn blocker(&self) -> Option<String> {
        let Self { from, to, .. } = *self;
        let variable = |prefix: &str| self.env.iter().find(|variable| variable.name.starts_with(prefix));
        let reads_3_5 = variable("ETCD_NEXT_CLUSTER_VERSION_COMPATIBLE").is_some() && to.patch >= 32;
        Some(match (from.minor, to.minor) {
            _ if to.can_lose_writes() => "3.5.0 to 3.5.2 can lose writes: choose a later 3.5".into(),
            (old, new) if old == new => return None,
            (old, new) if new > old.saturating_add(1) => {
                format!("etcd upgrades one minor version at a time: go to 3.{} first", old + 1)
            }
            _ if Self::depends_on_authentication(from, to) && self.has_authentication.is_none() => {
                "cannot tell yet whether authentication is on".into()
            }
            (2, 3) if from.patch < 31 && self.has_authentication == Some(true) => {
                "with authentication on, leases can corrupt the data in this upgrade: go to 3.2.31 or later first".into()
            }
            (3, 4) if variable("ETCD_ENABLE_V2").is_none() && self.has_v2_keys != Some(false) => {
                "3.4 turns the v2 API off, and the cluster may have v2 keys: set ETCD_ENABLE_V2 in pod.etcdEnv, to true \
                 to keep serving them or to false to give them up".into()
            }
            (4, 5) if self.has_authentication == Some(true) => {
                "3.4 cannot roll to 3.5 with authentication on: run `etcdctl auth disable` for the upgrade".into()
            }
            (5, 6) if from.patch < 32 => "every member must run 3.5.32 or later first".into(),
            (5, 6) => format!("remove {} from pod.etcdEnv first", variable("ETCD_ENABLE_V2")?.name),
            (6, 7) if from.patch < 11 => "every member must run 3.6.11 or later first".into(),
            (6, 7) => format!("remove {} from pod.etcdEnv first", variable("ETCD_EXPERIMENTAL_")?.name),
            (old, new) if new > old => return None,
            (5, 4) if reads_3_5 => return None,
            (5, 4) => "going back to 3.4 needs 3.4.32 or later and ETCD_NEXT_CLUSTER_VERSION_COMPATIBLE=true in \
                       pod.etcdEnv"
                .into(),
            (old @ 6.., new) if new + 1 == old && self.downgrade_enabled => return None,
            (old @ 6.., new) if new + 1 == old => format!("run `etcdctl downgrade enable 3.{new}` first"),
            _ => "etcd cannot go back to that version: restore a backup that it made".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_keeps_its_suffix_and_drops_its_v() {
        assert_eq!(" v3.5.0-rc.1".parse::<Version>().unwrap().to_string(), "3.5.0-rc.1");
        for bad in ["3.5", "2.3.8", "v${etcd_version}", "latest", "3.5.1-a/b", ""] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }

    #[test]
    fn unsafe_changes_of_version_are_refused() {
        // From, to, what else is so, and words of the refusal.
        let cases = [
            ("3.1.0", "3.1.16", "", None),
            ("3.4.16", "3.4.3", "", None),
            ("3.2.13", "3.3.12", "", None),
            ("3.2.30", "3.3.12", "auth", Some("3.2.31")),
            ("3.2.31", "3.3.12", "auth", None),
            ("3.3.12", "3.4.16", "", None),
            ("3.3.12", "3.4.16", "V2 keys", Some("turns the v2 API off")),
            ("3.3.12", "3.4.16", "ETCD_ENABLE_V2", None),
            ("3.2.13", "3.4.16", "", Some("go to 3.3 first")),
            ("3.4.16", "3.5.16", "", None),
            ("3.4.16", "3.5.16", "auth", Some("auth disable")),
            ("3.4.16", "3.5.2", "", Some("can lose writes")),
            ("3.5.31", "3.6.14", "", Some("3.5.32")),
            ("3.5.32", "3.6.14", "", None),
            ("3.5.32", "3.6.14", "ETCD_ENABLE_V2", Some("remove ETCD_ENABLE_V2")),
            ("3.6.10", "3.7.1", "", Some("3.6.11")),
            ("3.6.11", "3.7.1", "ETCD_EXPERIMENTAL_X", Some("remove ETCD_EXPERIMENTAL_X")),
            ("3.6.11", "3.7.1", "", None),
            ("3.6.11", "3.5.33", "", Some("downgrade enable 3.5")),
            ("3.6.11", "3.5.33", "enabled", None),
            ("3.5.16", "3.4.32", "", Some("COMPATIBLE")),
            ("3.5.16", "3.4.31", "ETCD_NEXT_CLUSTER_VERSION_COMPATIBLE", Some("3.4.32")),
            ("3.5.16", "3.4.32", "ETCD_NEXT_CLUSTER_VERSION_COMPATIBLE", None),
            ("3.4.16", "3.3.12", "", Some("restore a backup")),
        ];
        for (from, to, also, expected) in cases {
            let change = Change {
                from: &from.parse().unwrap(),
                to: &to.parse().unwrap(),
                env: &[EnvVar { name: also.into(), ..EnvVar::default() }],
                has_authentication: Some(also == "auth"),
                has_v2_keys: Some(also.contains("V2")),
                downgrade_enabled: also == "enabled",
            };
            match (change.blocker(), expected) {
                (None, None) => {}
                (Some(obstacle), Some(words)) if obstacle.contains(words) => {}
                (obstacle, _) => panic!("{from} to {to} with {also:?}: {obstacle:?}"),
            }
        }
    }
}
