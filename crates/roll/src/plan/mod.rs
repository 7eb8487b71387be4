//! What to do next, as a function of the picture, the record and the time. Nothing here reads a clock or does I/O.
//!
//! One plan, in order:
//!
//! 1. [`targets`] brings the record up to date: which instances are old.
//! 2. [`node_changes`] makes the nodes' taints, cordons and shields agree with the record.
//! 3. [`replace`] takes each instance that is already being replaced one step further. This comes before any
//!    validation, which a half-drained node might fail for ever.
//! 4. [`checks`] collects the evidence that the cluster has recovered from what was done so far.
//! 5. Only then does [`start`] disturb more: it surges, or begins to replace the next instances of the [`queue`],
//!    as far as each [`policy`] allows.
//! 6. When only [`postponed`] nodes are left, it waits for their work, or stops and names their data.
//!
//! The plan's record is stored before its steps are taken, and a step is only planned from a stored intent.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod abort;
mod balancers;
mod checks;
mod control_plane;
mod data;
mod drain;
mod eviction;
mod forecast;
mod index;
mod limits;
mod node_changes;
pub(crate) mod policy;
mod postponed;
mod preview;
mod queue;
mod recovery;
mod replace;
mod restart;
mod start;
mod surge;
mod targets;
mod tasks;
mod timers;
mod view;

use std::time::Duration;

pub use forecast::Forecast;
pub(crate) use postponed::reasons_by_node as postponed_nodes;
pub use preview::{GroupPreview, InstancePreview, Preview};
pub use timers::RunState;
use view::{ClusterView, GroupView};

use crate::api::options::{Action, Options};
use crate::picture::{InstanceId, Picture, Source};
use crate::reason::Reason;
use crate::record::{Record, Stage};
use crate::step::Step;

#[derive(Debug, Default)]
pub struct Plan {
    pub record: Record,
    pub steps: Vec<InGroup<Step>>,
    pub waits: Vec<Wait>,
    /// Problems that do not stop the roll.
    pub warnings: Vec<InGroup<Reason>>,
    /// Instances put back into service so that others can go first, with what blocked them.
    pub deferred: Vec<InGroup<(InstanceId, Reason)>>,
    /// Targets that are gone, and that the cluster has recovered from.
    pub replaced: Vec<InGroup<InstanceId>>,
    /// Whether the next picture needs the control plane's own answers.
    pub wants_probes: bool,
    /// When the plan will differ even if nothing else changes.
    pub look_again_in: Option<Duration>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InGroup<T> {
    /// Empty for what concerns the whole cluster.
    pub group: String,
    pub what: T,
}

fn in_group<T>(view: &GroupView<'_>, what: T) -> InGroup<T> {
    InGroup { group: view.name.to_owned(), what }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub group: String,
    pub reason: Reason,
    /// Until the roll stops waiting; `None` under `--drain-timeout=0`, and for work while other nodes can go.
    pub time_left: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Continue,
    Done,
    Stop(Stop),
}

/// Why a run gave up. The record stays, so the next run goes on from here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    /// The flag whose time ran out, if any did.
    pub timeout: Option<&'static str>,
    pub reasons: Vec<Reason>,
}

impl Stop {
    pub fn at_once(reason: Reason) -> Self {
        Self { timeout: None, reasons: vec![reason] }
    }
}

/// A time limit, and how much of it is used.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub flag: &'static str,
    pub limit: Option<Duration>,
    pub elapsed: Duration,
}

impl Deadline {
    pub fn validation(options: &Options, elapsed: Duration) -> Self {
        Self { flag: "--validation-timeout", limit: Some(options.validation_timeout), elapsed }
    }

    fn drain(options: &Options, elapsed: Duration) -> Self {
        Self { flag: "--drain-timeout", limit: options.drain_limit(), elapsed }
    }

    pub fn time_left(self) -> Option<Duration> {
        self.limit.map(|limit| limit.saturating_sub(self.elapsed))
    }

    pub fn has_passed(self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }
}

pub fn plan(picture: &Picture, record: &Record, options: &Options, run_state: &mut RunState, now: Duration) -> Plan {
    run_state.begin_plan(now);
    let picture = restart::without_old_boots(picture, record);
    let cluster_view = ClusterView::new(&picture, record, options);
    let mut planner =
        Planner { cluster_view: &cluster_view, run_state, plan: Plan { record: record.clone(), ..Plan::default() } };
    if let Some(reason) = targets::wrong_cluster(&cluster_view, record)
        .or_else(|| targets::nothing_found(&cluster_view, record))
        .or_else(|| targets::unconfirmed_groups(&cluster_view, record))
        .or_else(|| policy::node_in_maintenance(&cluster_view))
    {
        planner.stop(Stop::at_once(reason));
    } else if options.abort {
        planner.abort();
    } else {
        planner.roll(record);
    }
    planner.run_state.end_plan();
    planner.plan
}

struct Planner<'p, 'a> {
    cluster_view: &'p ClusterView<'a>,
    run_state: &'p mut RunState,
    plan: Plan,
}

impl Planner<'_, '_> {
    fn roll(&mut self, stored: &Record) {
        let cluster_view = self.cluster_view;
        targets::update(cluster_view, &mut self.plan.record, self.run_state.is_first_plan());
        let targets_changed = self.plan.record != *stored;
        if cluster_view.options.action != Action::Maintain {
            self.stop_for_bad_replacements();
            self.stop_if_all_are_refused();
        }
        let postponed = postponed::all(cluster_view, &self.run_state.deferred);
        let only_postponed = !postponed.is_empty() && queue::current(cluster_view, &self.run_state.deferred).is_empty();
        let work_deadline = only_postponed.then(|| self.work_deadline());
        let is_waiting = work_deadline.is_some_and(|deadline| !deadline.has_passed());
        let kept_clear = is_waiting.then(|| postponed::node_to_keep_clear(cluster_view, &postponed)).flatten();
        self.reconcile_nodes(&postponed, kept_clear);
        for view in cluster_view.selected() {
            self.advance_replacements(view);
        }
        // The view shows the stored record, so nothing new is begun from it once it is out of date.
        let settled = self.pass_checks(targets_changed || self.plan.record != *stored);
        self.record_tasks();
        let settled = settled && self.plan.steps.is_empty() && self.plan.record == *stored;
        if !postponed.is_empty() {
            self.await_postponed(postponed, work_deadline, settled);
        } else if settled && !self.announce_closing() {
            self.finish();
        }
    }

    /// Returns whether that has to be stored first.
    fn announce_closing(&mut self) -> bool {
        let mut announced = false;
        for view in self.cluster_view.selected().filter(|_| self.cluster_view.picture.source == Source::Tags) {
            if let Some(entry) = self.plan.record.groups.get_mut(view.name).filter(|entry| entry.header.forced) {
                announced |= !std::mem::replace(&mut entry.header.closing, true);
            }
        }
        announced
    }

    fn finish(&mut self) {
        for view in self.cluster_view.selected() {
            if let Some(from) = view.entry.and_then(|entry| entry.header.grown_from).filter(|from| view.desired > *from)
            {
                self.warn(view, Reason::StaysGrown { from });
            }
            self.plan.record.groups.remove(view.name);
        }
        if self.plan.verdict == Verdict::Continue {
            self.plan.verdict = Verdict::Done;
        }
    }

    fn step(&mut self, view: &GroupView<'_>, step: Step) {
        self.plan.steps.push(InGroup { group: view.name.to_owned(), what: step });
    }

    fn warn(&mut self, view: &GroupView<'_>, reason: Reason) {
        self.plan.warnings.push(InGroup { group: view.name.to_owned(), what: reason });
    }

    fn wait(&mut self, group: &str, reason: Reason, time_left: Option<Duration>) {
        self.plan.waits.push(Wait { group: group.to_owned(), reason, time_left });
        if let Some(time_left) = time_left {
            self.look_again_in(time_left);
        }
    }

    /// Waits for `reasons` to go away, and stops the roll if they outlast the deadline.
    fn wait_or_stop(&mut self, view: &GroupView<'_>, reasons: Vec<Reason>, deadline: Deadline) {
        if deadline.has_passed() {
            return self.stop(Stop { timeout: Some(deadline.flag), reasons });
        }
        for reason in reasons {
            self.wait(view.name, reason, deadline.time_left());
        }
    }

    fn look_again_in(&mut self, time: Duration) {
        self.plan.look_again_in = Some(self.plan.look_again_in.map_or(time, |sooner| sooner.min(time)));
    }

    fn stop(&mut self, stop: Stop) {
        if self.plan.verdict == Verdict::Continue {
            self.plan.verdict = Verdict::Stop(stop);
        }
    }

    fn set_stage(&mut self, view: &GroupView<'_>, instance: &InstanceId, stage: Stage) {
        if let Some(target) = self.plan.record.target_mut(view.name, instance) {
            target.stage = stage;
        }
    }
}
