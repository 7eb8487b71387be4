//! What is due on each node and what holds it up, as a function of the picture, the inventory and the record.
//!
//! The tasks that nothing holds up go into the picture. The roll's planner then takes their nodes out, within the
//! policies' budgets.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod obstacles;
mod reboot;
mod report;
mod upgrade;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Reason as Own;
use super::api::settings::Settings;
use super::change::Change;
use super::inventory::{Inventory, Rolls};
use crate::api::Role;
use crate::api::keys::{NO_SCHEDULE_TAINT, UPDATE_TAINT};
use crate::api::window::{Window, first_open, is_open};
use crate::picture::{Cause, Cluster, DrainRules, InstanceId, Node, Outdated, Picture, Task, TaskState, Work};
use crate::plan::policy::Policies;
use crate::reason::Reason;
use crate::record::{Record, Stage, Target};
use obstacles::Obstacles;

/// All but the picture.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub inventory: &'a Inventory,
    pub record: &'a Record,
    pub rolls: &'a Rolls,
    pub settings: &'a Settings,
    pub put_back: &'a BTreeMap<String, PutBack>,
}

/// A node whose drain has failed.
#[derive(Clone, Debug)]
pub struct PutBack {
    pub until: Timestamp,
    pub why: String,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// They take no node out, so they need neither the lock nor a budget.
    pub changes: Vec<Change>,
    pub troubles: Vec<Reason>,
    /// By node, in the order in which they are done.
    pub due: BTreeMap<String, Vec<Due>>,
    /// By node, where the windows are closed.
    pub next_windows: BTreeMap<String, Timestamp>,
    /// The nodes that have been away for too long.
    pub overdue: Vec<String>,
    /// Whether a node may go as soon as its gates pass.
    pub needs_gates: bool,
    /// The work and the data that keep nodes from being drained.
    postponed: BTreeMap<String, Vec<Reason>>,
}

#[derive(Clone, Debug)]
pub struct Due {
    pub task: Task,
    drain: DrainRules,
    windows: Vec<Window>,
    /// It holds the task up even on a node that was taken out for it.
    blocker: Option<Reason>,
    /// It only keeps a node from being taken out for the task.
    delay: Option<Reason>,
}

struct Surveyor<'a> {
    input: Input<'a>,
    cluster: &'a Cluster,
    policies: Policies<'a>,
    obstacles: Obstacles,
    survey: Survey,
}

/// Adds the work to `picture`.
pub fn survey(picture: &mut Picture, input: Input<'_>) -> Survey {
    picture.own_workload = own_workload(picture, input.settings);
    // That annotation asks for a roll.
    for node in picture.cluster.iter_mut().flat_map(|it| it.nodes.values_mut()).filter(|node| node.needs_update) {
        Arc::make_mut(node).needs_update = false;
    }
    let Some(cluster) = &picture.cluster else { return Survey::default() };
    let policies = Policies::new(picture, &input.settings.options);
    let obstacles = Obstacles::find(cluster, input);
    let mut surveyor = Surveyor { input, cluster, policies, obstacles, survey: Survey::default() };
    surveyor.find_overdue_nodes();
    surveyor.survey_upgrades(picture);
    cluster.nodes.values().for_each(|node| surveyor.survey_reboot(node));
    surveyor.find_next_windows();
    surveyor.find_troubles();
    let mut survey = surveyor.survey;
    add_work(picture, &survey, input.record);
    if !picture.work.is_empty() {
        survey.postponed = crate::plan::postponed_nodes(picture, &input.settings.options);
    }
    survey
}

/// Whether the roll's planner has anything to do: a node to take out, or one to put back.
pub fn needs_planner(picture: &Picture, Input { record, rolls, .. }: Input<'_>) -> bool {
    let is_marked = |node: &Node| (node.draining || node.has_taint(NO_SCHEDULE_TAINT)) && !node.has_taint(UPDATE_TAINT);
    let has_marks = picture.cluster.iter().flat_map(|cluster| cluster.nodes.values()).any(|node| is_marked(node));
    let has_begun = record.targets().any(|(_, target)| target.stage != Stage::Queued);
    rolls.holder.is_none() && (has_begun || !picture.work.is_empty() || has_marks && !rolls.has_notes)
}

fn own_workload(picture: &Picture, settings: &Settings) -> Option<crate::picture::Workload> {
    let (namespace, name) = settings.own_pod.as_ref()?;
    let pod = picture.cluster.as_ref()?.pods.iter().find(|pod| pod.name == *name && pod.namespace == *namespace)?;
    pod.controller.as_deref().cloned()
}

fn add_work(picture: &mut Picture, survey: &Survey, record: &Record) {
    for (node, due) in &survey.due {
        let free: Vec<_> = due.iter().filter(|due| due.obstacle().is_none()).collect();
        // Of equally deep drains, the first task's.
        if let Some(deepest) = free.iter().rev().max_by_key(|due| due.drain.depth) {
            let work = Work { tasks: free.iter().map(|due| due.task.clone()).collect(), drain: deepest.drain.clone() };
            picture.work.insert(node.clone(), work);
        }
    }
    let Some(cluster) = &picture.cluster else { return };
    for group in &mut picture.groups {
        // A worker that is down for another reason counts against the budgets. The planner would wait for it instead.
        let is_kept = |id: &InstanceId| {
            let is_up = cluster.nodes.get(id.as_str()).is_some_and(|node| node.is_ready() || node.draining);
            let is_begun = || target_of(record, id.as_str()).is_some_and(|target| target.stage != Stage::Queued);
            is_up || group.role != Role::Node || is_begun() || picture.work.contains_key(id.as_str())
        };
        group.instances = std::mem::take(&mut group.instances).into_iter().filter(|it| is_kept(&it.id)).collect();
        group.desired = group.instances.len();
        for instance in &mut group.instances {
            instance.drift = picture.work.get(instance.id.as_str()).map(|work| {
                let names: Vec<_> = work.tasks.iter().map(|task| task.name.as_str()).collect();
                Outdated { cause: Cause::Maintenance, detail: names.join(", ") }
            });
        }
    }
}

fn target_of<'r>(record: &'r Record, node: &str) -> Option<&'r Target> {
    record.groups.values().find_map(|group| group.targets.get(node))
}

impl Due {
    fn new(task: Task, drain: &DrainRules, windows: &[Window]) -> Self {
        Self { task, drain: drain.clone(), windows: windows.to_vec(), blocker: None, delay: None }
    }

    fn obstacle(&self) -> Option<&Reason> {
        let is_running = matches!(self.task.state, TaskState::Running(_));
        self.blocker.as_ref().or(self.delay.as_ref()).filter(|_| !is_running)
    }
}

impl<'a> Surveyor<'a> {
    /// Its target, while the node is out of service and may get further tasks.
    fn in_progress(&self, node: &Node) -> Option<&'a Target> {
        target_of(self.input.record, &node.name).filter(|target| target.is_in_progress() && !target.finished)
    }

    /// Adds what holds up every task of the node, which is said before what holds up this one.
    fn add(&mut self, node: &Node, mut due: Due) {
        due.blocker = due.blocker.or_else(|| self.node_blocker(node));
        let delay = self.node_delay(node).or(due.delay);
        self.survey.needs_gates |= due.blocker.is_none()
            && self.policies.refusal(Some(node)).is_none()
            && is_open(&due.windows, self.cluster.time);
        let Task { name, revision, .. } = &due.task;
        let was_taken_out_for_it = self.in_progress(node).is_some_and(|it| it.has_task(name, revision.as_deref()));
        due.delay = delay.filter(|_| !was_taken_out_for_it);
        self.survey.due.entry(node.name.clone()).or_default().push(due);
    }

    fn closed_window(&self, owner: impl FnOnce() -> String, windows: &[Window]) -> Option<Reason> {
        let now = self.cluster.time;
        let closed = || Reason::OutsideWindow { owner: owner(), opens: first_open(&[windows], now), has_flag: false };
        (!is_open(windows, now)).then(closed)
    }

    fn since(&self, time: Timestamp) -> Duration {
        self.cluster.time.duration_since(time).try_into().unwrap_or_default()
    }

    fn trouble(&mut self, reason: impl Into<Reason>) {
        let reason = reason.into();
        if !self.survey.troubles.contains(&reason) {
            self.survey.troubles.push(reason);
        }
    }

    /// When the first of each node's tasks may begin. Most nodes share their windows, so each set is worked out once.
    fn find_next_windows(&mut self) {
        let now = self.cluster.time;
        let mut known: Vec<(Vec<&[Window]>, Option<Timestamp>)> = Vec::new();
        let mut never = None;
        for node in self.cluster.nodes.values() {
            let due = self.survey.due.get(&node.name);
            let of_tasks: Vec<&[Window]> =
                due.map_or(vec![&[]], |due| due.iter().map(|due| &due.windows[..]).collect());
            let mut openings = Vec::new();
            for of_task in of_tasks {
                let of_policies = self.policies.of(Some(node)).map(|view| &view.state.policy.windows[..]);
                let lists: Vec<_> = of_policies.chain([of_task]).filter(|windows| !windows.is_empty()).collect();
                let opens = known.iter().find(|(others, _)| *others == lists).map(|(_, opens)| *opens);
                openings.push(opens.unwrap_or_else(|| {
                    let opens = first_open(&lists, now);
                    known.push((lists, opens));
                    opens
                }));
            }
            never = never.or((due.is_some() && openings.contains(&None)).then(|| node.name.clone()));
            let first = openings.into_iter().flatten().min().filter(|opens| *opens > now);
            self.survey.next_windows.extend(first.map(|opens| (node.name.clone(), opens)));
        }
        never.into_iter().for_each(|node| self.trouble(Own::WindowsNeverMeet { node }));
    }
}
