//! What the maintenance controller has to do on a node, and how the node is emptied for it.

use std::time::Duration;

use kube::core::Selector;

use crate::maintenance::change::Change;
use crate::reason::Reason;

#[derive(Clone, Debug, Default)]
pub struct Work {
    /// In order. Nothing but the node's turn holds them up.
    pub tasks: Vec<Task>,
    pub drain: DrainRules,
}

/// A reboot, or the upgrade of one Plan.
#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// An upgrade's hash. Another revision is another task, which must wait for its own turn.
    pub revision: Option<String>,
    pub state: TaskState,
}

#[derive(Clone, Debug)]
pub enum TaskState {
    /// Its next write, for when the node is drained.
    Ready(Change),
    /// The node is kept drained until the next write is known.
    Waiting(Reason),
    /// It cannot be called off.
    Running(Reason),
}

/// How far a node is taken out of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    InService,
    Cordoned,
    #[default]
    Drained,
}

/// The settings of a Plan's `drain` and of kured's flags. The default is a roll's own drain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainRules {
    pub depth: Depth,
    /// Other pods stay.
    pub pod_selector: Selector,
    /// In place of `--drain-timeout`. Zero waits for ever.
    pub timeout: Option<Duration>,
    /// The task begins although pods have outlasted the timeout.
    pub ignores_timeout: bool,
    /// A pod that has been stopping for this long counts as gone.
    pub skips_stopping_after: Option<Duration>,
    pub deletes_bare_pods: bool,
    /// A pod with an emptyDir keeps the node from going.
    pub keeps_empty_dirs: bool,
    pub eviction: Eviction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Eviction {
    /// In place of the pod's own.
    pub grace_period: Option<Duration>,
    /// The pod is deleted, whatever its PodDisruptionBudget allows.
    pub ignores_budgets: bool,
}
