//! What holds up all the tasks of a node: other tools, policies, and nodes that have failed.

use super::reboot::REBOOT;
use super::{Input, Own, PutBack, Surveyor};
use crate::api::keys::UPDATE_TAINT;
use crate::picture::{Cluster, Node, Program};
use crate::reason::Reason;

const KURED: &str = "kured";
const UPGRADE_CONTROLLER: &str = "system-upgrade-controller";

/// Those of the whole cluster.
pub struct Obstacles {
    kured: Option<Own>,
    pub upgrade_controller: Option<Own>,
    roll: Option<Own>,
    node_not_back: Option<Own>,
}

impl Obstacles {
    pub fn find(cluster: &Cluster, Input { settings, rolls, .. }: Input<'_>) -> Self {
        let runs = |program: &Program, name: &str, is_named: bool| {
            program.is_running && program.name.as_ref().is_some_and(|program| is_named || program == name)
        };
        let (namespace, name) = &settings.kured;
        let mut daemon_sets = cluster.daemon_sets.iter();
        let kured = daemon_sets.find(|set| runs(&set.program, KURED, set.namespace == *namespace && set.name == *name));
        // It serves only its own namespace.
        let mut deployments = cluster.deployments.iter().filter(|it| it.namespace == settings.plan_namespace);
        let old = deployments.find(|it| runs(&it.program, UPGRADE_CONTROLLER, it.name == UPGRADE_CONTROLLER));
        let is_unfinished = rolls.has_notes || cluster.nodes.values().any(|node| node.has_taint(UPDATE_TAINT));
        Self {
            kured: kured.map(|set| Own::KuredRuns { workload: format!("kured's DaemonSet {}", set.path()) }),
            upgrade_controller: old
                .map(|it| Own::UpgradeControllerRuns { workload: format!("Deployment {}/{}", it.namespace, it.name) }),
            roll: rolls
                .holder
                .clone()
                .map(|holder| Own::RollRuns { holder })
                .or(is_unfinished.then_some(Own::RollUnfinished)),
            node_not_back: None,
        }
    }

    pub fn kured_runs(&self) -> bool {
        self.kured.is_some()
    }
}

impl Surveyor<'_> {
    /// A Job on a node that is Ready has a deadline of its own.
    pub(super) fn find_overdue_nodes(&mut self) {
        for (id, target) in self.input.record.targets().filter(|(_, target)| !target.finished) {
            let (Some(task), Some(node)) = (&target.task, self.cluster.nodes.get(id.as_str())) else { continue };
            let is_away = !node.is_ready() || task.name == REBOOT && !target.has_rebooted(node);
            if is_away && self.since(task.at) >= self.input.settings.node_timeout() {
                let reason = Own::NodeNotBack { node: node.name.clone(), task: task.name.clone(), since: task.at };
                self.survey.overdue.push(node.name.clone());
                self.trouble(reason.clone());
                self.obstacles.node_not_back.get_or_insert(reason);
            }
        }
    }

    pub(super) fn node_blocker(&self, node: &Node) -> Option<Reason> {
        let has_begun = self.in_progress(node).is_some_and(|target| target.task.is_some());
        let put_back = self.input.put_back.get(&node.name).filter(|it| self.cluster.time < it.until);
        let blocker = self.obstacles.kured.clone().or_else(|| put_back.map(|it| it.reason(&node.name)));
        blocker.or((!node.is_ready() && !has_begun).then_some(Own::NodeDown)).map(Reason::from)
    }

    /// A gate may fail only because this very node is drained, so it keeps no further task from using that drain.
    pub(super) fn node_delay(&self, node: &Node) -> Option<Reason> {
        let Obstacles { roll, node_not_back, .. } = &self.obstacles;
        let gate = || {
            self.policies
                .gate_failure(Some(node))
                .filter(|_| self.in_progress(node).is_none_or(|target| !target.drained))
        };
        node_not_back
            .clone()
            .or_else(|| roll.clone())
            .map(Reason::from)
            .or_else(|| self.policies.refusal(Some(node)))
            .or_else(gate)
    }

    /// Most of what holds a task up needs a person only once a task is due.
    pub(super) fn find_troubles(&mut self) {
        let refusals = self.policies.all().iter().filter_map(|view| view.refusal.clone());
        let mut troubles: Vec<_> = refusals.filter(|it| matches!(it, Reason::InvalidPolicy { .. })).collect();
        for (node, due) in &self.survey.due {
            troubles.extend(self.input.put_back.get(node).map(|put_back| put_back.reason(node).into()));
            let needs_person = |reason: &&Reason| {
                matches!(reason, Reason::GateUnknown { .. } | Reason::Maintenance(Own::RollUnfinished))
            };
            troubles.extend(due.iter().filter_map(|due| due.obstacle().filter(needs_person).cloned()));
        }
        troubles.into_iter().for_each(|trouble| self.trouble(trouble));
    }
}

impl PutBack {
    fn reason(&self, node: &str) -> Own {
        Own::PutBack { node: node.to_owned(), until: self.until, why: self.why.clone() }
    }
}
