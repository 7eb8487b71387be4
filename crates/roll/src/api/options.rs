//! What the user asked of one run.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settings::{Role, RollingUpdate};

#[derive(Clone, Debug)]
pub struct Options {
    pub selection: Selection,
    /// Overrides every group's own settings, field by field.
    pub rolling_update: RollingUpdate,
    pub force: bool,
    pub interactive: bool,
    /// Undo the roll's marks instead of rolling.
    pub abort: bool,
    pub intervals: Intervals,
    pub post_drain_delay: Duration,
    /// The least time from a worker's cordon to its end, where a Service's load balancer sends to nodes.
    pub service_balancer_delay: Duration,
    pub validation_timeout: Duration,
    /// Consecutive passes needed. Zero skips validation, but not the wait for replacements or the etcd checks.
    pub validate_count: u32,
    /// Zero waits for ever, as in kops.
    pub drain_timeout: Duration,
    pub deregister_timeout: Duration,
    pub fail_on_drain_error: bool,
    pub fail_on_validate_error: bool,
    pub ignored_holds: BTreeSet<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            rolling_update: RollingUpdate::default(),
            force: false,
            interactive: false,
            abort: false,
            intervals: Intervals::default(),
            post_drain_delay: Duration::ZERO,
            service_balancer_delay: Duration::from_mins(2),
            validation_timeout: Duration::from_mins(15),
            validate_count: 2,
            drain_timeout: Duration::from_mins(15),
            deregister_timeout: Duration::from_mins(15),
            fail_on_drain_error: true,
            fail_on_validate_error: true,
            ignored_holds: BTreeSet::new(),
        }
    }
}

impl Options {
    /// How long to wait for something that may never come and that the roll can do without. It ends well before the
    /// validation timeout, so that such a wait never stops a roll.
    pub(crate) fn soft_timeout(&self, at_most: Duration) -> Duration {
        at_most.min(self.validation_timeout / 3)
    }
}

/// The groups to roll. An empty set selects all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub groups: BTreeSet<String>,
    pub roles: BTreeSet<Role>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.groups.is_empty() && self.roles.is_empty()
    }

    pub fn includes(&self, group: &str, role: Role) -> bool {
        (self.groups.is_empty() || self.groups.contains(group)) && (self.roles.is_empty() || self.roles.contains(&role))
    }
}

/// The least time from one instance's end to the next step, by role.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intervals {
    pub bastion: Duration,
    pub control_plane: Duration,
    pub node: Duration,
}

impl Intervals {
    pub fn of(self, role: Role) -> Duration {
        match role {
            Role::Bastion => self.bastion,
            _ if role.is_control_plane() => self.control_plane,
            _ => self.node,
        }
    }
}
