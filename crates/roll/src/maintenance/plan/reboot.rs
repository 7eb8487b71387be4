//! The controller's side of a reboot. `api::reboot` has the protocol.

use std::time::Duration;

use kube::core::SelectorExt;

use super::{Due, Own, Surveyor};
use crate::maintenance::api::reboot::{AttemptState, NodeReboot, TOKEN_LIFETIME};
use crate::maintenance::change::Change;
use crate::picture::{Node, Phase, Task, TaskState};
use crate::reason::Reason;

pub const REBOOT: &str = "reboot";

/// An older order is written anew, since the agent's token might expire before it sees the confirmation.
const CONFIRM_WITHIN: Duration = Duration::from_secs(45);
/// By then the token of any confirmation has expired.
const ANSWER_TIMEOUT: Duration = TOKEN_LIFETIME.saturating_mul(2);

/// The state of a reboot that is asked for, or why it will not be made.
type Progress = Result<TaskState, Own>;

impl Surveyor<'_> {
    /// After the node's upgrades, which come first.
    pub(super) fn survey_reboot(&mut self, node: &Node) {
        let reboot = self.input.inventory.reboots.get(&node.name);
        if reboot.is_none() {
            self.survey.changes.push(Change::CreateNodeReboot { node: node.name.clone(), uid: node.uid.clone() });
        }
        let progress = reboot.and_then(|reboot| self.progress(node, reboot));
        let is_wanted = matches!(progress, Some(Ok(_)));
        if let Some(progress) = progress {
            let due = self.due_reboot(node, progress);
            self.add(node, due);
        }
        if !self.obstacles.kured_runs() {
            self.mark_for_reboot(node);
            self.taint_for_reboot(node, is_wanted);
        }
    }

    fn progress(&self, node: &Node, NodeReboot { version, order, status, .. }: &NodeReboot) -> Option<Progress> {
        let name = || node.name.clone();
        let is_requested_still = |request: &String| status.request.as_ref() == Some(request);
        let new_order = status.request.clone().map(|request| {
            let (version, boot_id, incarnation) = (version.clone(), status.boot_id.clone(), node.incarnation());
            Ok(TaskState::Ready(Change::OrderReboot { node: name(), version, request, boot_id, incarnation }))
        });
        let Some(order) = order else { return new_order };
        if order.incarnation != node.incarnation() {
            return if is_requested_still(&order.request) {
                Some(Err(Own::SentinelSurvived { node: name() }))
            } else {
                new_order
            };
        }
        let (age, running) =
            (self.since(order.at), Some(Ok(TaskState::Running(Own::Rebooting { node: name() }.into()))));
        match (status.attempt_at(order), status.answer_to(order)) {
            (Some(attempt), _) if attempt.state != AttemptState::Failed => running,
            (Some(attempt), _) if is_requested_still(&order.request) => {
                Some(Err(Own::RebootFailed { node: name(), why: attempt.failure.clone().unwrap_or_default() }))
            }
            (Some(_), _) => new_order,
            (None, Some(answer)) if order.token.as_ref() == Some(&answer.token) && age < ANSWER_TIMEOUT => running,
            _ if !is_requested_still(&order.request) || order.boot_id != status.boot_id => new_order,
            (None, Some(answer)) if age < CONFIRM_WITHIN => {
                let (version, token) = (version.clone(), answer.token.clone());
                Some(Ok(TaskState::Ready(Change::ConfirmReboot { node: name(), version, token })))
            }
            (None, Some(_)) => new_order,
            (None, None) if age < ANSWER_TIMEOUT => {
                Some(Ok(TaskState::Waiting(Own::AgentAsked { node: name() }.into())))
            }
            (None, None) => Some(Err(Own::AgentSilent { node: name() })),
        }
    }

    fn due_reboot(&mut self, node: &Node, progress: Progress) -> Due {
        let settings = &self.input.settings.reboots;
        let (state, blocker) = match progress {
            Ok(TaskState::Ready(_)) if self.wants_marks() && !node.has_reboot_marks => {
                (TaskState::Waiting(Own::Labelling { node: node.name.clone() }.into()), None)
            }
            Ok(state) => (state, None),
            Err(reason) => {
                // Just after a reboot, the agent has yet to look for the sentinel.
                if !matches!(reason, Own::SentinelSurvived { .. })
                    || super::target_of(self.input.record, &node.name).is_none()
                {
                    self.trouble(reason.clone());
                }
                (TaskState::Waiting(reason.clone().into()), Some(reason.into()))
            }
        };
        let upgrades = || self.survey.due.get(&node.name).into_iter().flatten();
        let failed = upgrades().find(|due| matches!(due.blocker, Some(Reason::Maintenance(Own::JobFailed { .. }))));
        let is_coming = |reason: &Reason| {
            matches!(
                reason,
                Reason::Maintenance(Own::PlanTurn { .. } | Own::ControlPlaneFirst { .. } | Own::Preparing { .. })
            )
        };
        let coming = upgrades().find(|due| due.obstacle().is_some_and(is_coming));
        Due {
            blocker: blocker.or(failed.map(|due| Own::UpgradeFailed { task: due.task.name.clone() }.into())),
            delay: self
                .closed_window(|| "--reboot-days, --start-time and --end-time".to_owned(), &settings.windows)
                .or_else(|| self.blocking_pod(node))
                .or(coming.map(|due| Own::UpgradeFirst { task: due.task.name.clone() }.into())),
            ..Due::new(Task { name: REBOOT.to_owned(), revision: None, state }, &settings.drain, &settings.windows)
        }
    }

    fn blocking_pod(&self, node: &Node) -> Option<Reason> {
        let selectors = Some(&self.input.settings.reboots.blocking_pods).filter(|selectors| !selectors.is_empty())?;
        let pods = self.cluster.pods.iter().filter(|pod| pod.node == node.name);
        let mut running = pods.filter(|pod| matches!(pod.phase, Phase::Pending | Phase::Running));
        let pod = running.find(|pod| selectors.iter().any(|selector| selector.matches(&pod.labels)))?;
        Some(Own::BlockingPod { pod: pod.path() }.into())
    }

    fn wants_marks(&self) -> bool {
        let settings = &self.input.settings.reboots;
        settings.annotates || !settings.labels_before.is_empty() || !settings.labels_after.is_empty()
    }

    /// The labels come only once the reboot is next, since people use them to keep Plans off a node that reboots.
    fn mark_for_reboot(&mut self, node: &Node) {
        let next = self.survey.due.get(&node.name).and_then(|due| due.iter().find(|due| due.obstacle().is_none()));
        let is_rebooting = match self.in_progress(node) {
            Some(_) => node.has_reboot_marks || self.wants_marks() && next.is_some_and(|due| due.task.name == REBOOT),
            None => false,
        };
        if is_rebooting != node.has_reboot_marks {
            let settings = &self.input.settings.reboots;
            self.survey.changes.push(Change::MarkReboot {
                node: node.name.clone(),
                uid: node.uid.clone(),
                is_rebooting,
                labels: if is_rebooting { &settings.labels_before } else { &settings.labels_after }.clone(),
                annotates: settings.annotates,
            });
        }
    }

    fn taint_for_reboot(&mut self, node: &Node, is_wanted: bool) {
        if let Some(key) = self.input.settings.reboots.taint.clone().filter(|key| node.has_taint(key) != is_wanted) {
            self.survey.changes.push(Change::TaintForReboot {
                node: node.name.clone(),
                uid: node.uid.clone(),
                key,
                is_wanted,
            });
        }
    }
}
