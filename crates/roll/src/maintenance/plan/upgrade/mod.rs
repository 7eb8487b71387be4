//! Which nodes each Plan is due on, whose turn it is, and what becomes of its Jobs.

mod status;

use std::collections::{BTreeMap, BTreeSet};

use kube::core::SelectorExt;

use super::{Due, Own, Surveyor};
use crate::maintenance::api::job::PlanJob;
use crate::maintenance::api::keys::{DISABLED, HOSTNAME};
use crate::maintenance::api::upgrade::{JobStep, PlanSpec, Revision, UpgradePlan};
use crate::maintenance::change::Change;
use crate::maintenance::inventory::{Job, JobState, ResolvedPlan};
use crate::picture::{Depth, DrainRules, Node, Picture, Task, TaskState};
use crate::reason::Reason;
use crate::record::Stage;

/// A valid Plan whose revision is known.
struct PlanView<'a> {
    plan: &'a UpgradePlan,
    spec: &'a PlanSpec,
    revision: &'a Revision,
    channel_failure: Option<Own>,
    /// Those that it selects, and that lack its hash.
    nodes: Vec<&'a Node>,
    /// Those of this revision, by node and step.
    jobs: BTreeMap<(&'a str, JobStep), &'a Job>,
}

fn task_name(plan: &str) -> String {
    format!("upgrade by Plan {plan}")
}

fn task(plan: &str, hash: &str, state: TaskState) -> Task {
    Task { name: task_name(plan), revision: Some(hash.to_owned()), state }
}

impl<'a> PlanView<'a> {
    fn job(&self, node: &'a Node, step: JobStep) -> Option<&'a Job> {
        self.jobs.get(&(node.name.as_str(), step)).copied()
    }

    fn is_due_on_control_plane(&self) -> bool {
        self.nodes.iter().any(|node| node.role().is_control_plane())
    }

    fn lacks_label(&self, node: &Node) -> bool {
        node.labels.get(&self.plan.label()).is_none_or(|value| *value != self.revision.hash && value != DISABLED)
    }
}

impl<'a> Surveyor<'a> {
    pub(super) fn survey_upgrades(&mut self, picture: &Picture) {
        let plans = &self.input.inventory.plans;
        let views: Vec<_> = plans.iter().filter_map(|resolved| self.view_of(resolved)).collect();
        self.await_former_jobs(&views);
        if let Some(reason) = self.obstacles.upgrade_controller.clone() {
            for (view, node) in views.iter().flat_map(|view| view.nodes.iter().map(move |node| (view, node))) {
                let due = self.due(view, TaskState::Waiting(reason.clone().into()));
                self.add(node, Due { blocker: Some(reason.clone().into()), ..due });
            }
            return;
        }
        let postponed = if views.iter().any(|view| !view.nodes.is_empty() && view.spec.drain.depth == Depth::Drained) {
            crate::plan::postponed_nodes(picture, &self.input.settings.options).into_keys().collect()
        } else {
            BTreeSet::new()
        };
        for view in &views {
            self.survey_plan(view, &views, &postponed);
        }
        plans.iter().for_each(|resolved| self.report_unresolved(resolved));
        self.input.inventory.jobs.iter().for_each(|job| self.clean_up(job, &views));
    }

    fn view_of(&self, ResolvedPlan { plan, revision, channel_failure }: &'a ResolvedPlan) -> Option<PlanView<'a>> {
        let (spec, revision) = (plan.spec.as_ref().ok()?, revision.as_ref().ok()?);
        let jobs = self.input.inventory.jobs.iter().filter(|job| job.plan == plan.name && job.hash == revision.hash);
        let mut view = PlanView {
            plan,
            spec,
            revision,
            channel_failure: channel_failure.clone().map(|why| Own::ChannelFails { plan: plan.name.clone(), why }),
            nodes: Vec::new(),
            jobs: jobs.filter(|job| !job.expires).map(|job| ((job.node.as_str(), job.step), &**job)).collect(),
        };
        let selects = |node: &Node| {
            let selector =
                spec.selector.as_ref().filter(|_| spec.concurrency > 0 && node.labels.contains_key(HOSTNAME));
            // An upgrade may itself change the labels by which its node was selected.
            selector.is_some_and(|it| it.matches(&node.labels))
                || view
                    .jobs
                    .get(&(node.name.as_str(), JobStep::Upgrade))
                    .is_some_and(|job| !matches!(job.state, JobState::Failed { .. }))
        };
        let nodes =
            self.cluster.nodes.values().map(AsRef::as_ref).filter(|node| selects(node) && view.lacks_label(node));
        view.nodes = nodes.collect();
        Some(view)
    }

    /// A Job that runs is never cut short, whatever has become of its Plan.
    fn await_former_jobs(&mut self, views: &[PlanView<'a>]) {
        for job in self
            .input
            .inventory
            .jobs
            .iter()
            .filter(|job| job.step == JobStep::Upgrade && job.state == JobState::Running)
        {
            let Some(node) = self.cluster.nodes.get(&job.node) else { continue };
            if self.obstacles.upgrade_controller.is_some() || !is_current(job, views) {
                let rules = DrainRules { depth: Depth::InService, ..DrainRules::default() };
                let state = TaskState::Running(Own::JobRuns { node: job.node.clone(), job: self.path_of(job) }.into());
                self.add(node, Due::new(task(&job.plan, &job.hash, state), &rules, &[]));
            }
        }
    }

    fn survey_plan(&mut self, view: &PlanView<'a>, views: &[PlanView<'a>], postponed: &BTreeSet<String>) {
        let failure = view.nodes.iter().find_map(|node| self.failure(view, node, views));
        let turns = self.turns(view, postponed);
        let status = status::of_revision(view, &turns, failure.as_ref());
        failure.iter().chain(&view.channel_failure).for_each(|reason| self.trouble(reason.clone()));
        let of_plan = failure.or(view.channel_failure.clone()).map(Reason::from);
        let of_plan = of_plan.or_else(|| self.closed_window(|| format!("Plan {}", view.plan.name), &view.spec.windows));
        // Other Plans read whose turn it is, so nothing begins before that is stored.
        let stored = &view.plan.status;
        let has_turn = |node: &Node| {
            let is_stored = node.labels.get(HOSTNAME).is_some_and(|host| stored.applying.contains(host));
            is_stored && stored.latest_hash == view.revision.hash && turns.iter().any(|it| it.name == node.name)
        };
        let control_plane_first = self.control_plane_first(view, views);
        for node in &view.nodes {
            let first = control_plane_first.clone().filter(|_| !node.role().is_control_plane()).map(Reason::from);
            let may_prepare = of_plan.is_none() && self.node_delay(node).or_else(|| self.node_blocker(node)).is_none();
            let state = self.state(view, node, has_turn(node), may_prepare);
            let waiting = if let TaskState::Waiting(reason) = &state { Some(reason.clone()) } else { None };
            let blocker = self.failure(view, node, views).map(Reason::from);
            self.add(node, Due { blocker, delay: of_plan.clone().or(first).or(waiting), ..self.due(view, state) });
        }
        self.set_status(view.plan, status);
    }

    fn due(&self, view: &PlanView<'a>, state: TaskState) -> Due {
        Due::new(task(&view.plan.name, &view.revision.hash, state), &view.spec.drain, &view.spec.windows)
    }

    fn state(&mut self, view: &PlanView<'a>, node: &'a Node, has_turn: bool, may_prepare: bool) -> TaskState {
        let plan = view.plan.name.clone();
        if let Some(job) = view.job(node, JobStep::Upgrade) {
            let (name, path) = (node.name.clone(), self.path_of(job));
            return match job.state {
                JobState::Running => TaskState::Running(Own::JobRuns { node: name, job: path }.into()),
                JobState::Succeeded { at } => {
                    self.label(view, node, at);
                    TaskState::Running(Own::JobSucceeded { node: name, job: path }.into())
                }
                JobState::Failed { .. } => TaskState::Waiting(Own::PlanTurn { plan }.into()),
            };
        }
        let prepared = view.job(node, JobStep::Prepare).map(|job| matches!(job.state, JobState::Succeeded { .. }));
        if !has_turn {
            TaskState::Waiting(Own::PlanTurn { plan }.into())
        } else if view.spec.job.prepare.is_none() || prepared == Some(true) {
            TaskState::Ready(self.create(view, node, JobStep::Upgrade))
        } else {
            if prepared.is_none() && (may_prepare || self.is_out_for(view, node)) {
                self.survey.changes.push(self.create(view, node, JobStep::Prepare));
            }
            TaskState::Waiting(Own::Preparing { plan }.into())
        }
    }

    fn is_out_for(&self, view: &PlanView<'a>, node: &Node) -> bool {
        self.in_progress(node)
            .is_some_and(|target| target.has_task(&task_name(&view.plan.name), Some(&view.revision.hash)))
    }

    fn create(&self, view: &PlanView<'a>, node: &Node, step: JobStep) -> Change {
        let (spec, pull_policy) = (&view.spec.job, &self.input.settings.image_pull_policy);
        let job = PlanJob { plan: view.plan, spec, revision: view.revision, node: &node.name, step, pull_policy };
        let namespace = self.input.settings.plan_namespace.clone();
        Change::CreateJob { namespace, job: job.name(), manifest: job.manifest().to_string() }
    }

    fn label(&mut self, view: &PlanView<'a>, node: &Node, succeeded: jiff::Timestamp) {
        if self.since(succeeded) >= view.spec.post_complete_delay {
            let revision = view.revision;
            let own = view.spec.post_complete_labels.iter().map(|(key, value)| (key.clone(), revision.fill(value)));
            let (labels, plan) =
                (own.chain([(view.plan.label(), revision.hash.clone())]).collect(), view.plan.name.clone());
            self.survey.changes.push(Change::LabelUpgraded {
                node: node.name.clone(),
                uid: node.uid.clone(),
                plan,
                labels,
            });
        }
    }

    /// The nodes whose turn it is: the control plane's one at a time, and then up to `concurrency` workers. A node that
    /// cannot go now gives its turn to one that can.
    fn turns(&self, view: &PlanView<'a>, postponed: &BTreeSet<String>) -> Vec<&'a Node> {
        let is_begun = |node: &&'a Node| self.is_out_for(view, node) || view.job(node, JobStep::Upgrade).is_some();
        let (mut turns, mut rest): (Vec<_>, Vec<_>) = view.nodes.iter().copied().partition(is_begun);
        let is_late = |node: &Node| {
            self.node_blocker(node).is_some()
                || self.policies.refusal(Some(node)).is_some()
                || view.spec.drain.depth == Depth::Drained && postponed.contains(&node.name)
        };
        let has_turn = |node: &Node| node.labels.get(HOSTNAME).is_some_and(|it| view.plan.status.applying.contains(it));
        rest.sort_by_cached_key(|node| (node.role(), is_late(node), !has_turn(node)));
        let most = if view.is_due_on_control_plane() { 1 } else { view.spec.concurrency };
        let room = most.saturating_sub(turns.len());
        turns.extend(rest.into_iter().take(room));
        turns
    }

    /// A Plan that has failed holds up only the workers that would get the same version.
    fn control_plane_first(&self, view: &PlanView<'a>, views: &[PlanView<'a>]) -> Option<Own> {
        let has_failed =
            |other: &PlanView<'a>| other.jobs.values().any(|job| matches!(job.state, JobState::Failed { .. }));
        let mut ahead = views.iter().filter(|other| other.is_due_on_control_plane());
        let first = ahead.find(|other| !has_failed(other) || other.revision.version == view.revision.version)?;
        Some(Own::ControlPlaneFirst { plan: first.plan.name.clone() })
    }

    fn failure(&self, view: &PlanView<'a>, node: &'a Node, views: &[PlanView<'a>]) -> Option<Own> {
        [JobStep::Upgrade, JobStep::Prepare].into_iter().find_map(|step| {
            let job = view.job(node, step)?;
            let JobState::Failed { why, .. } = &job.state else { return None };
            let (plan, node, why) = (view.plan.name.clone(), node.name.clone(), why.clone());
            (!self.is_to_be_rerun(job, views)).then(|| Own::JobFailed { plan, node, job: self.path_of(job), why })
        })
    }

    /// A worker's `prepare` that waits for another Plan may run into its deadline while that Plan is still at work.
    fn is_to_be_rerun(&self, job: &Job, views: &[PlanView<'a>]) -> bool {
        let is_worker = self.cluster.nodes.get(&job.node).is_some_and(|node| !node.role().is_control_plane());
        let others_work = || {
            views.iter().any(PlanView::is_due_on_control_plane)
                || self.input.record.targets().any(|(id, it)| it.stage != Stage::Queued && id.as_str() != job.node)
        };
        job.step == JobStep::Prepare
            && matches!(job.state, JobState::Failed { timed_out: true, .. })
            && is_worker
            && others_work()
    }

    /// A Job is kept for as long as its result decides anything, and a while longer for its log.
    fn clean_up(&mut self, job: &Job, views: &[PlanView<'a>]) {
        let is_unresolved =
            self.input.inventory.plans.iter().any(|it| it.plan.name == job.plan && it.revision.is_err());
        let (namespace, name, uid) = (self.input.settings.plan_namespace.clone(), job.name.clone(), job.uid.clone());
        let (is_current, is_running) = (is_current(job, views), job.state == JobState::Running);
        // An expiring Job of a node that is due again has the name that the next one needs.
        if is_current && (job.expires || self.is_to_be_rerun(job, views))
            || !is_current && !is_unresolved && is_running && job.step == JobStep::Prepare
        {
            self.survey.changes.push(Change::DeleteJob { namespace, job: name, uid });
        } else if !is_current && !is_unresolved && !is_running && !job.expires {
            self.survey.changes.push(Change::ExpireJob { namespace, job: name, uid });
        }
    }

    fn path_of(&self, job: &Job) -> String {
        format!("{}/{}", self.input.settings.plan_namespace, job.name)
    }
}

/// Whether the Job is of a Plan's present revision, and its node has yet to get that.
fn is_current(job: &Job, views: &[PlanView<'_>]) -> bool {
    let view = views.iter().find(|view| view.plan.name == job.plan && view.revision.hash == job.hash);
    view.is_some_and(|view| view.nodes.iter().any(|node| node.name == job.node))
}
