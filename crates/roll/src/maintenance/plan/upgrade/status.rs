//! A Plan's status, with the conditions that system-upgrade-controller gives it.

use super::PlanView;
use crate::maintenance::api::keys::HOSTNAME;
use crate::maintenance::api::upgrade::{Condition, PlanStatus, UpgradePlan, VersionSource};
use crate::maintenance::change::Change;
use crate::maintenance::inventory::ResolvedPlan;
use crate::maintenance::plan::{Own, Surveyor};
use crate::picture::Node;

const RESOLVED: &str = "LatestResolved";
const VALIDATED: &str = "Validated";
const COMPLETE: &str = "Complete";

fn condition(kind: &str, holds: bool, reason: &str, message: impl ToString) -> Condition {
    let status = if holds { "True" } else { "False" }.to_owned();
    Condition { kind: kind.to_owned(), status, reason: reason.to_owned(), message: message.to_string() }
}

pub(super) fn of_revision(view: &PlanView<'_>, turns: &[&Node], failure: Option<&Own>) -> PlanStatus {
    let resolved = match (&view.channel_failure, &view.spec.source) {
        (Some(failure), _) => condition(RESOLVED, false, "Error", failure),
        (None, VersionSource::Version(_)) => condition(RESOLVED, true, "Version", ""),
        (None, VersionSource::Channel(_)) => condition(RESOLVED, true, "Channel", ""),
    };
    let selects_none = view.spec.selector.is_none() || view.spec.concurrency == 0;
    let complete = match (failure, view.nodes.len()) {
        (Some(failure), _) => condition(COMPLETE, false, "JobFailed", failure),
        (None, 0) if selects_none => {
            condition(COMPLETE, true, "Complete", "without nodeSelector and concurrency, it selects no node")
        }
        (None, 0) => condition(COMPLETE, true, "Complete", ""),
        (None, left) => condition(COMPLETE, false, "SyncJob", format!("nodes left: {left}")),
    };
    let mut applying: Vec<_> = turns.iter().filter_map(|node| node.labels.get(HOSTNAME).cloned()).collect();
    applying.sort();
    PlanStatus {
        latest_version: view.revision.version.clone(),
        latest_hash: view.revision.hash.clone(),
        applying,
        conditions: vec![resolved, condition(VALIDATED, true, "PlanIsValid", ""), complete],
    }
}

impl Surveyor<'_> {
    /// The rest of the status stays, so that a Plan which waits for this one goes on waiting.
    pub(super) fn report_unresolved(&mut self, ResolvedPlan { plan, revision, .. }: &ResolvedPlan) {
        let Err(problem) = revision else { return };
        self.trouble(Own::InvalidPlan { plan: plan.name.clone(), problem: problem.clone() });
        let conditions = [RESOLVED, VALIDATED, COMPLETE].map(|kind| condition(kind, false, "Error", problem));
        self.set_status(plan, PlanStatus { conditions: conditions.into(), ..plan.status.clone() });
    }

    pub(super) fn set_status(&mut self, plan: &UpgradePlan, status: PlanStatus) {
        if status != plan.status {
            let namespace = self.input.settings.plan_namespace.clone();
            self.survey.changes.push(Change::SetPlanStatus {
                namespace,
                plan: plan.name.clone(),
                status: status.into(),
            });
        }
    }
}
