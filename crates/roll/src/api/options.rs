//! What the user asked of one run.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settings::{Role, RollingUpdate};

#[derive(Clone, Debug)]
pub struct Options {
    pub selection: Selection,
    /// Overrides every group's own settings, field by field.
    pub rolling_update: RollingUpdate,
    pub action: Action,
    pub done_when: DoneWhen,
    /// The user's name for the change. Nodes that have had it are not due.
    pub revision: Option<String>,
    pub force: bool,
    pub interactive: bool,
    /// Undo the roll's marks instead of rolling.
    pub abort: bool,
    pub intervals: Intervals,
    /// `--now`: the windows of policies do not count.
    pub ignores_windows: bool,
    /// From a node's cordon to its first eviction.
    pub pre_drain_delay: Duration,
    pub post_drain_delay: Duration,
    /// The least time from a worker's cordon to its end, where a Service's load balancer sends to nodes.
    pub service_balancer_delay: Duration,
    pub validation_timeout: Duration,
    /// Consecutive passes needed. Zero skips validation, but not the wait for replacements or the etcd checks.
    pub validate_count: u32,
    /// Zero waits for ever, as in kops.
    pub drain_timeout: Duration,
    pub deregister_timeout: Duration,
    /// How long a pod's successor may be without a node.
    pub surge_timeout: Duration,
    /// How long to wait for Jobs once no other node is left.
    pub work_timeout: Duration,
    /// The user's word that their command leaves a node's disks as they are.
    pub keeps_disks: bool,
    pub allowed_losses: AllowedLosses,
    pub fail_on_drain_error: bool,
    pub fail_on_validate_error: bool,
    pub ignored_holds: BTreeSet<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            rolling_update: RollingUpdate::default(),
            action: Action::default(),
            done_when: DoneWhen::default(),
            revision: None,
            force: false,
            interactive: false,
            abort: false,
            intervals: Intervals::default(),
            ignores_windows: false,
            pre_drain_delay: Duration::ZERO,
            post_drain_delay: Duration::ZERO,
            service_balancer_delay: Duration::from_mins(2),
            validation_timeout: Duration::from_mins(15),
            validate_count: 2,
            drain_timeout: Duration::from_mins(15),
            deregister_timeout: Duration::from_mins(15),
            surge_timeout: Duration::from_mins(2),
            work_timeout: Duration::from_hours(1),
            keeps_disks: false,
            allowed_losses: AllowedLosses::Only(BTreeSet::new()),
            fail_on_drain_error: true,
            fail_on_validate_error: true,
            ignored_holds: BTreeSet::new(),
        }
    }
}

impl Options {
    pub(crate) fn drain_limit(&self) -> Option<Duration> {
        Some(self.drain_timeout).filter(|limit| !limit.is_zero())
    }

    /// How long to wait for something that may never come and that the roll can do without. It ends well before the
    /// validation timeout, so that such a wait never stops a roll.
    pub(crate) fn soft_timeout(&self, at_most: Duration) -> Duration {
        at_most.min(self.validation_timeout / 3)
    }
}

/// What is done to a drained node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Terminate,
    RunCommand,
    /// The tasks that the picture has for it.
    Maintain,
}

/// What shows that the user's command has done its work. A reboot or a rebuild always does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DoneWhen {
    /// Also a restart of the kubelet that no reboot follows.
    #[default]
    Auto,
    /// Nothing else, and the command must have ended.
    Reboot,
    /// Also a restart of the kubelet.
    Kubelet,
    /// Also the command's success.
    Command,
}

/// The pods without a controller, and the claims of local volumes, that the roll may destroy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedLosses {
    /// Each is `NAMESPACE/NAME`.
    Only(BTreeSet<String>),
    All,
}

impl AllowedLosses {
    pub fn includes(&self, path: &str) -> bool {
        match self {
            Self::Only(paths) => paths.contains(path),
            Self::All => true,
        }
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
