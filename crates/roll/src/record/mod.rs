//! The intent of a roll, stored before each action so that any later run, on any machine, can go on with it.
//!
//! It holds only what cannot be observed afterwards: which instances are old, which one is being replaced, and what
//! ran before. Users keep these across upgrades, so fields are only ever added, with defaults.

mod fragments;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use fragments::{FragmentWrite, Fragments, Layout, Mark};

use crate::Error;
use crate::api::Role;
use crate::picture::{Balancer, Cause, InstanceId, Node, Workload};
use crate::reason::Reason;

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(default)]
    pub groups: BTreeMap<String, GroupRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    #[serde(flatten)]
    pub header: Header,
    #[serde(default, skip_serializing_if = "is_default")]
    pub targets: BTreeMap<InstanceId, Target>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Baseline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// Without a state store the role comes from the nodes, and a group may have none for a while.
    pub role: Role,
    /// The group's configuration when its targets were chosen.
    pub configuration: String,
    /// Every instance of that moment was made a target, so a rerun with `--force` adds none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub begun: bool,
    /// The forced roll is over. Its headers go one by one, and a group that has lost its own must not be forced again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closing: bool,
    /// The desired capacity before the roll raised it by one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grown_from: Option<usize>,
    /// The number of nodes to get back to, where no cloud keeps a desired capacity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub size: Option<usize>,
    /// The `--revision` that its nodes are marked with once they are done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Stage,
    /// It is, or is about to be, detached so that its replacement starts first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surged: bool,
    /// The node's incarnation when the user's command was started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Option<String>,
    /// The node's kubelet at that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: Option<KubeletBefore>,
    /// The containers of its ready pods before any reboot. Afterwards, a status that names one is of the old boot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containers: BTreeSet<String>,
    /// The command has done its work without a reboot, or the maintenance controller has no task left for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: bool,
    /// The tasks that it was taken out of service for, by name, with their revisions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<String, Option<String>>,
    /// Whether any of them drains it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// The latest task to begin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<BegunTask>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BegunTask {
    pub name: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubeletBefore {
    pub version: String,
    /// In seconds since 1970.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Queued,
    /// Being drained and terminated.
    Leaving,
    /// Going back into service, to be queued again.
    Returning,
    /// The user's command has succeeded.
    Replaced,
}

/// What worked before, and so must work again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// The static pods that every old node ran.
    #[serde(skip_serializing_if = "is_default")]
    pub static_pods: BTreeSet<String>,
    /// DaemonSets and static pods that were failing in this group already.
    #[serde(skip_serializing_if = "is_default")]
    pub excused: BTreeSet<String>,
    /// The balancers in which the old instances were healthy, all but one at most.
    #[serde(skip_serializing_if = "is_default")]
    pub balancers: BTreeSet<Balancer>,
    /// By drained instance.
    #[serde(skip_serializing_if = "is_default")]
    pub evicted: BTreeMap<InstanceId, Vec<Availability>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Availability {
    #[serde(flatten)]
    pub workload: Workload,
    pub ready: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it has format {0}, which a newer Stanchion wrote: use that version to finish or abort the roll")]
    Newer(u64),
    #[error("it is damaged ({0}): remove it to start afresh; outdated instances will be found again")]
    Damaged(#[from] serde_json::Error),
}

impl DecodeError {
    pub(crate) fn in_place(&self, place: &str) -> Error {
        Error::Fatal(Reason::Failed { what: format!("read the roll's record in {place}"), error: self.to_string() })
    }
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn targets(&self) -> impl Iterator<Item = (&InstanceId, &Target)> {
        self.groups.values().flat_map(|group| &group.targets)
    }

    pub fn target_mut(&mut self, group: &str, instance: &InstanceId) -> Option<&mut Target> {
        self.groups.get_mut(group)?.targets.get_mut(instance)
    }

    /// `None` for an empty record, which is stored as nothing.
    pub fn encode(&self) -> Result<Option<String>, serde_json::Error> {
        (!self.is_empty()).then(|| encode(self)).transpose()
    }

    pub fn decode(text: Option<&str>) -> Result<Self, DecodeError> {
        text.map_or_else(|| Ok(Self::default()), decode)
    }
}

impl GroupRecord {
    pub fn new(header: Header) -> Self {
        Self { header, targets: BTreeMap::new(), baseline: Baseline::default() }
    }

    pub fn remove_target(&mut self, instance: &InstanceId) {
        self.targets.remove(instance);
        self.baseline.evicted.remove(instance);
    }
}

impl Target {
    pub fn queued(cause: Cause) -> Self {
        Self {
            cause,
            stage: Stage::Queued,
            surged: false,
            incarnation: None,
            kubelet: None,
            containers: BTreeSet::new(),
            finished: false,
            tasks: BTreeMap::new(),
            drained: false,
            task: None,
        }
    }

    /// Whether `node` was rebooted or rebuilt after the user's command was started.
    pub fn has_rebooted(&self, node: &Node) -> bool {
        self.incarnation.as_ref().is_some_and(|before| *before != node.incarnation())
    }

    pub fn has_task(&self, name: &str, revision: Option<&str>) -> bool {
        self.tasks.get(name).is_some_and(|own| own.as_deref() == revision)
    }

    pub fn has_begun_upgrade(&self) -> bool {
        self.task.as_ref().and_then(|task| self.tasks.get(&task.name)).is_some_and(Option::is_some)
    }

    /// Whether all that is left is to see the cluster recover. A further task may follow a task that reboots.
    pub fn is_done(&self, node: Option<&Node>) -> bool {
        self.finished || self.task.is_none() && node.is_some_and(|node| self.has_rebooted(node))
    }

    /// Whether the roll has taken it out of service.
    pub fn is_in_progress(&self) -> bool {
        matches!(self.stage, Stage::Leaving | Stage::Replaced)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

fn encode(content: &impl Serialize) -> Result<String, serde_json::Error> {
    serde_json::to_string(&Versioned { format: FORMAT, content })
}

fn decode<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, DecodeError> {
    let Versioned::<serde_json::Value> { format, content } = serde_json::from_str(text)?;
    if format > FORMAT { Err(DecodeError::Newer(format)) } else { Ok(serde_json::from_value(content)?) }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
