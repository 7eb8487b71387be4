//! Turns a stream of plans, which repeat themselves, into events that do not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::picture::{InstanceId, Picture};
use crate::plan::{InGroup, Plan, Wait};
use crate::reason::Reason;
use crate::step::Step;

/// The person, or the pipeline, that a roll reports to.
#[expect(async_fn_in_trait, reason = "a roll runs on one task, so its futures need not be Send")]
pub trait ProgressSink {
    /// `group` is empty for what concerns the whole cluster.
    fn event(&mut self, group: &str, event: Event);
    /// The present state, after every read of the cluster.
    fn progress(&mut self, _groups: &[GroupProgress], _waits: &[Wait]) {}
    /// Whether to go on, under `--interactive`.
    async fn confirm(&mut self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// About to be taken.
    Step(Step),
    Waiting {
        reason: Reason,
        time_left: Option<Duration>,
    },
    Warning(Reason),
    Deferred {
        instance: InstanceId,
        reason: Reason,
    },
    Replaced {
        instance: InstanceId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupProgress {
    pub name: String,
    /// By this run.
    pub replaced: usize,
    pub remaining: usize,
}

pub struct Reporter<'r, O> {
    sink: &'r mut O,
    groups: Vec<GroupProgress>,
    replaced: BTreeMap<String, usize>,
    waiting: BTreeSet<(String, String)>,
    warned: BTreeSet<String>,
}

impl<'r, O: ProgressSink> Reporter<'r, O> {
    pub fn new(sink: &'r mut O) -> Self {
        Self { sink, groups: Vec::new(), replaced: BTreeMap::new(), waiting: BTreeSet::new(), warned: BTreeSet::new() }
    }

    /// For a plan whose record has been stored.
    pub fn plan(&mut self, picture: &Picture, plan: &Plan) {
        for InGroup { group, what } in
            plan.warnings.iter().filter(|warning| self.warned.insert(warning.what.to_string()))
        {
            self.sink.event(group, Event::Warning(what.clone()));
        }
        for InGroup { group, what: (instance, reason) } in &plan.deferred {
            self.sink.event(group, Event::Deferred { instance: instance.clone(), reason: reason.clone() });
        }
        for InGroup { group, what } in &plan.replaced {
            *self.replaced.entry(group.clone()).or_default() += 1;
            self.sink.event(group, Event::Replaced { instance: what.clone() });
        }

        let mut groups: Vec<_> = picture.groups.iter().collect();
        groups.sort_by_key(|group| (group.role, &group.name));
        let progress = groups.into_iter().map(|group| GroupProgress {
            name: group.name.clone(),
            replaced: self.replaced.get(&group.name).copied().unwrap_or(0),
            remaining: plan.record.groups.get(&group.name).map_or(0, |entry| entry.targets.len()),
        });
        self.groups = progress.filter(|group| group.replaced + group.remaining > 0).collect();
    }

    pub fn step(&mut self, step: &InGroup<Step>) {
        self.sink.event(&step.group, Event::Step(step.what.clone()));
    }

    /// Returns whether they differ from the last ones.
    pub fn waits(&mut self, waits: &[Wait]) -> bool {
        let before = std::mem::take(&mut self.waiting);
        for Wait { group, reason, time_left } in waits {
            let key = (group.clone(), reason.to_string());
            if self.waiting.insert(key.clone()) && !before.contains(&key) {
                self.sink.event(group, Event::Waiting { reason: reason.clone(), time_left: *time_left });
            }
        }
        self.sink.progress(&self.groups, waits);
        self.waiting != before
    }

    pub async fn confirm(&mut self) -> bool {
        self.sink.confirm().await
    }
}
