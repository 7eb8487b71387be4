//! How many of a group's instances may be extra, and how many missing.

use crate::api::{Amount, Role, RollingUpdate};
use crate::picture::Launcher;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub surge: usize,
    pub unavailable: usize,
    pub drain_and_terminate: bool,
}

impl Limits {
    /// kops's rules. `members` counts detached and warm instances too.
    pub fn resolve(settings: RollingUpdate, role: Role, launcher: Launcher, members: usize) -> Self {
        let can_surge = launcher == Launcher::ScalingGroup && !role.hosts_etcd();
        let surge = match settings.max_surge.unwrap_or(Amount::Count(1)) {
            _ if !can_surge => 0,
            Amount::Count(count) => count,
            Amount::Percent(percent) => members.saturating_mul(percent).div_ceil(100),
        };
        let unavailable = match settings.max_unavailable {
            // etcd is checked for the loss of one member, never of two.
            _ if role.hosts_etcd() => 1,
            None | Some(Amount::Count(0) | Amount::Percent(0)) => usize::from(surge == 0),
            Some(Amount::Count(count)) => count,
            Some(Amount::Percent(percent)) => (members.saturating_mul(percent) / 100).max(1),
        };
        Self { surge, unavailable, drain_and_terminate: settings.drain_and_terminate.unwrap_or(true) }
    }

    /// As many instances go at once, with none started ahead.
    pub fn without_surge(self) -> Self {
        Self { surge: 0, unavailable: self.window(), ..self }
    }

    /// How many instances may be on their way out at once.
    pub fn window(self) -> usize {
        self.surge.saturating_add(self.unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_follow_kops() {
        for (surge, unavailable, role, launcher, expected) in [
            ("", "", Role::Node, Launcher::ScalingGroup, (1, 0)),
            ("0", "", Role::Node, Launcher::ScalingGroup, (0, 1)),
            ("25%", "25%", Role::Node, Launcher::ScalingGroup, (3, 2)),
            ("0", "1%", Role::Node, Launcher::ScalingGroup, (0, 1)),
            ("2", "0%", Role::Node, Launcher::ScalingGroup, (2, 0)),
            ("3", "3", Role::ControlPlane, Launcher::ScalingGroup, (0, 1)),
            ("1", "0", Role::ControlPlane, Launcher::ScalingGroup, (0, 1)),
            ("", "", Role::ApiServer, Launcher::ScalingGroup, (1, 0)),
            ("", "", Role::Node, Launcher::Unknown, (0, 1)),
        ] {
            let settings = RollingUpdate {
                max_surge: surge.parse().ok(),
                max_unavailable: unavailable.parse().ok(),
                drain_and_terminate: None,
            };
            let limits = Limits::resolve(settings, role, launcher, 10);
            assert_eq!((limits.surge, limits.unavailable), expected, "{surge:?} {unavailable:?} {role}");
        }
    }
}
