//! RolloutPolicy: which federated objects go out together, and to which clusters first.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stanchion_control::condition::Condition;
use stanchion_input::go::parse_duration;

use super::federated::read_selector;
use super::revision::Outcome;
use super::{Digest, Invalid, Labels, Meta, Object, ROLLOUT_REQUEST, Spec, decode, decode_spec};

pub type RolloutPolicy = Object<PolicySpec, PolicyStatus>;

const DEFAULT_DEADLINE: Duration = Duration::from_mins(10);
const LONGEST_DURATION: Duration = Duration::from_hours(24 * 365);
const DEFAULT_HISTORY: usize = 10;
const LONGEST_HISTORY: usize = 50;
const MOST_STAGES: usize = 50;
const MOST_NAMES: usize = 1000;

/// The selector is read by itself, so that a policy with another mistake holds back only its own objects.
#[derive(Debug)]
pub struct PolicySpec {
    pub selector: Selector,
    pub strategy: Result<Strategy, Invalid>,
}

#[derive(Clone, Debug)]
pub struct Strategy {
    pub stages: Vec<Stage>,
    /// Changes when the number of a stage comes to stand for other clusters.
    pub layout: Digest,
    pub progress_deadline: Duration,
    pub on_failure: OnFailure,
    pub rolls_back_secrets: bool,
    pub history_limit: usize,
    pub is_paused: bool,
}

/// The default is the stage of the clusters that no other matches.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub clusters: Vec<String>,
    pub selector: Option<Selector>,
    pub soak: Duration,
    pub max_concurrent: Option<usize>,
    pub needs_approval: bool,
}

impl Stage {
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.clusters.iter().any(|listed| listed == name) || self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawStrategy {
    #[serde(default)]
    stages: Vec<RawStage>,
    progress_deadline: Option<String>,
    #[serde(default)]
    on_failure: OnFailure,
    #[serde(default)]
    rollback_secrets: bool,
    revision_history_limit: Option<usize>,
    #[serde(default)]
    paused: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawStage {
    clusters: Option<Vec<Named>>,
    cluster_selector: Option<Value>,
    soak: Option<String>,
    max_concurrent: Option<usize>,
    #[serde(default)]
    approval: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Spec for PolicySpec {
    const CONTENTS: &str = "selector and stages";

    fn read(json: &str, _: &Meta) -> Result<Self, Invalid> {
        let mut fields: BTreeMap<String, Value> = decode_spec(json)?;
        let missing = "it is missing: write {} to select every federated object of this namespace";
        let selector = fields.remove("selector").ok_or_else(|| Invalid::new("spec.selector", missing))?;
        Ok(Self { selector: strict_selector("spec.selector", &selector)?, strategy: read_strategy(json) })
    }
}

fn read_strategy(json: &str) -> Result<Strategy, Invalid> {
    let mut raw: RawStrategy = decode_spec(json)?;
    raw.others.remove("selector");
    let known = "selector, stages, progressDeadline, onFailure, rollbackSecrets, revisionHistoryLimit or paused";
    refuse_unknown("spec", raw.others.keys(), known)?;
    let problem = format!("write from 1 to {MOST_STAGES} stages");
    Invalid::unless((1..=MOST_STAGES).contains(&raw.stages.len()), "spec.stages", &problem)?;
    let names: usize = raw.stages.iter().filter_map(|stage| stage.clusters.as_ref()).map(Vec::len).sum();
    let problem = format!("they name more than {MOST_NAMES} clusters: use clusterSelector");
    Invalid::unless(names <= MOST_NAMES, "spec.stages", &problem)?;
    let progress_deadline = duration("spec.progressDeadline", raw.progress_deadline)?.unwrap_or(DEFAULT_DEADLINE);
    Invalid::unless(!progress_deadline.is_zero(), "spec.progressDeadline", "write a duration above zero, such as 10m")?;
    let history_limit = raw.revision_history_limit.unwrap_or(DEFAULT_HISTORY);
    let problem = format!("write a number from 2 to {LONGEST_HISTORY}");
    Invalid::unless((2..=LONGEST_HISTORY).contains(&history_limit), "spec.revisionHistoryLimit", &problem)?;
    let names_in = |stage: &RawStage| Vec::from_iter(stage.clusters.iter().flatten().map(|it| it.name.clone()));
    Ok(Strategy {
        layout: Digest::of(&Vec::from_iter(raw.stages.iter().map(|stage| (names_in(stage), &stage.cluster_selector)))),
        stages: raw.stages.into_iter().enumerate().map(read_stage).collect::<Result<_, _>>()?,
        progress_deadline,
        on_failure: raw.on_failure,
        rolls_back_secrets: raw.rollback_secrets,
        history_limit,
        is_paused: raw.paused,
    })
}

fn read_stage((index, raw): (usize, RawStage)) -> Result<Stage, Invalid> {
    let stage = format!("spec.stages[{index}]");
    refuse_unknown(&stage, raw.others.keys(), "clusters, clusterSelector, soak, maxConcurrent or approval")?;
    let clusters: Vec<_> = raw.clusters.into_iter().flatten().map(|cluster| cluster.name).collect();
    let problem = "write either clusters, with at least one name, or clusterSelector";
    Invalid::unless(clusters.is_empty() == raw.cluster_selector.is_some(), &stage, problem)?;
    let problem = "write 1 or more, or leave it out for no limit";
    Invalid::unless(raw.max_concurrent != Some(0), &format!("{stage}.maxConcurrent"), problem)?;
    let selector = raw.cluster_selector.map(|it| strict_selector(&format!("{stage}.clusterSelector"), &it));
    Ok(Stage {
        clusters,
        selector: selector.transpose()?,
        soak: duration(&format!("{stage}.soak"), raw.soak)?.unwrap_or_default(),
        max_concurrent: raw.max_concurrent,
        needs_approval: raw.approval,
    })
}

/// Without its unknown fields, `{region: eu}` would select everything.
fn strict_selector(field: &str, selector: &Value) -> Result<Selector, Invalid> {
    let names = selector.as_object().into_iter().flat_map(|fields| fields.keys());
    let unknown = names.filter(|name| !["matchLabels", "matchExpressions"].contains(&name.as_str()));
    refuse_unknown(field, unknown, "matchLabels or matchExpressions")?;
    read_selector(field, decode::<LabelSelector>(field, &selector.to_string())?)
}

/// A misspelt `approval` or `soak` would let an edit through.
fn refuse_unknown<'a>(parent: &str, mut names: impl Iterator<Item = &'a String>, known: &str) -> Result<(), Invalid> {
    names
        .next()
        .map_or(Ok(()), |name| Err(Invalid::new(format!("{parent}.{name}"), format!("no such field: write {known}"))))
}

fn duration(field: &str, text: Option<String>) -> Result<Option<Duration>, Invalid> {
    let invalid = || Invalid::new(field, "write a duration of at most a year, such as 90s, 10m or 24h");
    text.map(|text| parse_duration(&text).ok().filter(|it| *it <= LONGEST_DURATION).ok_or_else(invalid)).transpose()
}

impl RolloutPolicy {
    pub fn strategy(&self) -> Result<&Strategy, &Invalid> {
        self.spec.as_ref()?.strategy.as_ref()
    }

    /// A selector that cannot be read may mean any object.
    pub fn selects(&self, object: &Meta) -> bool {
        self.spec.as_ref().map_or(true, |spec| spec.selector.matches(&object.labels))
    }

    /// Of the versions of those of `objects` that it selects. See [`PolicyStatus::observed_objects`].
    pub fn digest_of<'a>(&self, objects: impl Iterator<Item = &'a Meta>) -> Option<Digest> {
        let mut versions: Vec<_> = objects.filter(|it| self.selects(it)).map(|it| (&it.uid, it.generation)).collect();
        versions.sort();
        (!versions.is_empty()).then(|| Digest::of(&versions))
    }

    pub fn request(&self) -> Option<Request> {
        serde_json::from_str(self.meta.annotations.get(ROLLOUT_REQUEST)?).ok()
    }
}

/// What a command asks of the controller. It is carried out once, and only on the revision that the user saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub revision: u64,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Command {
    /// Stages are counted from 1.
    Approve {
        stage: usize,
    },
    Skip {
        clusters: Vec<String>,
    },
    Retry,
    Undo {
        to: u64,
        secrets: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    pub revision: u64,
    /// The one that a rollback returns to.
    pub stable_revision: u64,
    /// The one that is under way, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterProgress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_request: String,
    /// By type. It tells a status from before an edit of a selected object, as `observedGeneration` does for the policy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub observed_objects: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterProgress {
    pub name: String,
    pub stage: usize,
    pub revision: u64,
    pub state: ClusterState,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterState {
    Waiting,
    Updating,
    Soaking,
    Done,
    Blocked,
    Skipped,
    Failed,
    Halted,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub revision: u64,
    pub time: Timestamp,
    pub outcome: Outcome,
    pub changes: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The reason of a policy's Ready condition, which is true only for `Complete`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Complete,
    Progressing,
    WaitingForApproval,
    Paused,
    Blocked,
    Halted,
    RolledBack,
    InvalidSpec,
    StorageFailed,
}

impl Phase {
    pub fn named(reason: &str) -> Option<Self> {
        use Phase::*;
        [Complete, Progressing, WaitingForApproval, Paused, Blocked, Halted, RolledBack, InvalidSpec, StorageFailed]
            .into_iter()
            .find(|phase| format!("{phase:?}") == reason)
    }

    /// Whether something has gone wrong, as opposed to a wait that the user asked for.
    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Complete | Self::Progressing | Self::WaitingForApproval | Self::Paused)
    }
}
