//! What the maintenance controller works with: agents, which run the real agent's decisions, Plans and their Jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stanchion_roll::maintenance::agent::state::{Action, AgentState};
use stanchion_roll::maintenance::api::reboot::{NodeReboot, Order};
use stanchion_roll::maintenance::api::upgrade::{JobStep, UpgradePlan, VersionSource};
use stanchion_roll::maintenance::change::Change;
use stanchion_roll::maintenance::inventory::{Inventory, Job, JobState, ResolvedPlan, Rolls};
use stanchion_roll::maintenance::report::{Notice, Report};
use stanchion_roll::picture::{Depth, Uid};
use stanchion_roll::record::Record;

use crate::cluster::Cluster;
use crate::effects::set_taint;
use crate::tick::PODS_READY;

const JOB_SECONDS: u64 = 3;

#[derive(Default)]
pub struct Maintenance {
    /// The nodes that have one.
    pub sentinels: BTreeSet<String>,
    pub agent_faults: BTreeMap<String, AgentFault>,
    /// Removing one kills it, and another starts.
    pub agents: BTreeMap<String, (u32, AgentState)>,
    pub reboots: BTreeMap<String, NodeReboot>,
    pub plans: Vec<Plan>,
    /// Each with the time of its creation.
    pub jobs: Vec<(u64, Job)>,
    /// When each reboot and each Job began, as `reboot NODE`, `prepare PLAN NODE` or `upgrade PLAN NODE`.
    pub history: Vec<(u64, String)>,
    pub rolls: Rolls,
    pub record: Record,
    pub is_locked: bool,
    pub report: Report,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentFault {
    Absent,
    CommandFails,
    CommandDoesNothing,
    SentinelSurvives,
}

pub struct Plan {
    pub plan: UpgradePlan,
    pub fails_on: Option<String>,
    /// As in k3s, its `prepare` ends once that Plan is applying to no node.
    pub prepare_waits_for: Option<String>,
}

impl Plan {
    pub fn new(object: &Value) -> Self {
        Self { plan: UpgradePlan::read(object), fails_on: None, prepare_waits_for: None }
    }

    fn resolved(&self) -> ResolvedPlan {
        let revision = self.plan.spec.as_ref().map_err(ToString::to_string).and_then(|spec| match &spec.source {
            VersionSource::Version(version) => Ok(spec.revision(version.clone(), &[])),
            VersionSource::Channel(_) => Err("the simulation has no channels".to_owned()),
        });
        ResolvedPlan { plan: Arc::new(self.plan.clone()), revision, channel_failure: None }
    }
}

impl Maintenance {
    pub(crate) fn inventory(&self) -> Inventory {
        Inventory {
            reboots: self.reboots.iter().map(|(node, reboot)| (node.clone(), Arc::new(reboot.clone()))).collect(),
            plans: self.plans.iter().map(Plan::resolved).collect(),
            jobs: self.jobs.iter().map(|(_, job)| Arc::new(job.clone())).collect(),
        }
    }

    fn plan(&self, name: &str) -> Option<&Plan> {
        self.plans.iter().find(|it| it.plan.name == name)
    }

    /// Only if it still has that version.
    fn edit_reboot(&mut self, node: &str, version: &str, edit: impl FnOnce(&mut NodeReboot)) {
        if let Some(reboot) = self.reboots.get_mut(node).filter(|reboot| reboot.version == version) {
            edit(reboot);
            reboot.version.push('+');
        }
    }
}

impl Cluster {
    pub(crate) fn make(&mut self, change: &Change) {
        let (at, maintenance) = (self.time(), &mut self.maintenance);
        match change.clone() {
            Change::CreateNodeReboot { node, .. } => {
                maintenance.reboots.entry(node.clone()).or_insert(NodeReboot { node, ..NodeReboot::default() });
            }
            Change::OrderReboot { node, version, request, boot_id, incarnation } => {
                let order = Order { at, request, boot_id, incarnation, token: None };
                maintenance.edit_reboot(&node, &version, |reboot| reboot.order = Some(order));
            }
            Change::ConfirmReboot { node, version, token } => {
                maintenance.edit_reboot(&node, &version, |it| {
                    it.order.iter_mut().for_each(|it| it.token = Some(token.clone()))
                });
            }
            Change::MarkReboot { node, is_rebooting, labels, .. } => {
                if let Some(node) = self.nodes.get_mut(&node) {
                    node.has_reboot_marks = is_rebooting;
                    node.labels.extend(labels);
                }
            }
            Change::TaintForReboot { node, key, is_wanted, .. } => {
                let effect = is_wanted.then_some("PreferNoSchedule");
                self.nodes.get_mut(&node).into_iter().for_each(|node| set_taint(node, &key, effect));
            }
            Change::SetPlanStatus { plan, status, .. } => {
                maintenance
                    .plans
                    .iter_mut()
                    .filter(|it| it.plan.name == plan)
                    .for_each(|it| it.plan.status = *status.clone());
            }
            Change::CreateJob { job, manifest, .. } => {
                self.create_job(job, &serde_json::from_str(&manifest).unwrap_or_default())
            }
            Change::ExpireJob { uid, .. } => {
                maintenance.jobs.iter_mut().filter(|(_, job)| job.uid == uid).for_each(|(_, job)| job.expires = true);
            }
            Change::DeleteJob { uid, .. } => maintenance.jobs.retain(|(_, job)| job.uid != uid),
            Change::LabelUpgraded { node, labels, .. } => {
                self.nodes.get_mut(&node).into_iter().for_each(|node| node.labels.extend(labels.clone()));
            }
        }
    }

    fn create_job(&mut self, name: String, manifest: &Value) {
        if self.maintenance.jobs.iter().any(|(_, job)| job.name == name) {
            return;
        }
        let job = Job { uid: Uid::new(format!("{name}-{}", self.now)), ..Job::read(manifest) };
        let spec = self.maintenance.plan(&job.plan).and_then(|it| it.plan.spec.as_ref().ok());
        if job.step == JobStep::Upgrade && spec.is_some_and(|spec| spec.drain.depth == Depth::Drained) {
            self.check_termination(&job.node);
        }
        self.maintenance.history.push((self.now, format!("{} {} {}", job.step.word(), job.plan, job.node)));
        self.maintenance.jobs.push((self.now, job));
    }

    pub(crate) fn run_agents_and_jobs(&mut self) {
        for node in Vec::from_iter(self.maintenance.reboots.keys().cloned()) {
            self.run_agent(&node);
        }
        let mut jobs = std::mem::take(&mut self.maintenance.jobs);
        for (created, job) in jobs.iter_mut().filter(|(_, job)| job.state == JobState::Running) {
            let plan = self.maintenance.plan(&job.plan);
            let awaited = plan.and_then(|it| self.maintenance.plan(it.prepare_waits_for.as_ref()?));
            let waits = job.step == JobStep::Prepare && awaited.is_some_and(|it| !it.plan.status.applying.is_empty());
            let fails = job.step == JobStep::Upgrade && plan.is_some_and(|it| it.fails_on.as_ref() == Some(&job.node));
            let deadline = plan.and_then(|it| it.plan.spec.as_ref().ok()?.job.deadline).unwrap_or(u64::MAX);
            job.state = match self.now - *created {
                age if age >= deadline => JobState::Failed { why: "DeadlineExceeded".into(), timed_out: true },
                age if age < JOB_SECONDS || waits => JobState::Running,
                _ if fails => JobState::Failed { why: "BackoffLimitExceeded".into(), timed_out: false },
                _ => JobState::Succeeded { at: self.time() },
            };
        }
        self.maintenance.jobs = jobs;
    }

    fn run_agent(&mut self, node: &str) {
        let fault = self.maintenance.agent_faults.get(node).copied();
        let runs = self.machine(node).filter(|machine| self.has_run(machine, PODS_READY) && self.is_ready(machine));
        let Some(boot) =
            runs.map(|machine| machine.reboots).filter(|_| fault != Some(AgentFault::Absent) && self.api_answers())
        else {
            return;
        };
        let (now, maintenance) = (self.now, &mut self.maintenance);
        let Some(reboot) = maintenance.reboots.get(node).cloned() else { return };
        maintenance.agents.retain(|name, (started_in, _)| name != node || *started_in == boot);
        let start = || (boot, AgentState::new(boot.to_string(), now.to_string()));
        let (_, agent) = maintenance.agents.entry(node.to_owned()).or_insert_with(start);
        match agent.next(&reboot, maintenance.sentinels.contains(node).then_some(""), Duration::from_secs(now)) {
            Action::Wait => {}
            Action::Write(status) => maintenance.edit_reboot(node, &reboot.version, |reboot| reboot.status = status),
            Action::Reboot => {
                agent.set_outcome(if fault == Some(AgentFault::CommandFails) {
                    Err("exit status 1".into())
                } else {
                    Ok(())
                });
                maintenance.history.push((now, format!("reboot {node}")));
                if matches!(fault, None | Some(AgentFault::SentinelSurvives)) {
                    maintenance.sentinels.retain(|name| name != node || fault.is_some());
                    self.check_termination(node);
                    self.machine_mut(node).into_iter().for_each(|it| (it.booted, it.reboots) = (now, boot + 1));
                }
            }
        }
    }
}
