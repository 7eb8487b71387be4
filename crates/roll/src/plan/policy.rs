//! What the policies allow for each node. Where several select a node, all of them must allow it.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::core::SelectorExt;

use super::timers::Timer;
use super::view::{ClusterView, InstanceView};
use super::{Planner, Stop};
use crate::api::Amount;
use crate::api::options::{Action, Options};
use crate::api::policy::Policy;
use crate::api::window::{first_open, is_open};
use crate::picture::{GateResult, Labels, Node, Picture, PolicyState};
use crate::reason::Reason;
use crate::record::Stage;

/// An older verdict does not count, even if no node has gone since.
const OLDEST_VERDICT: Duration = Duration::from_secs(30);
const VERDICT_POLL: Duration = Duration::from_secs(1);
const NODES_NAMED: usize = 3;

pub struct Policies<'a>(Vec<PolicyView<'a>>);

pub struct PolicyView<'a> {
    pub state: &'a PolicyState,
    /// It is invalid, paused or outside its windows. A roll does not wait for that to change.
    pub refusal: Option<Reason>,
    pub gate_failure: Option<Reason>,
}

impl<'a> Policies<'a> {
    pub fn new(picture: &'a Picture, options: &Options) -> Self {
        let view = |state: &'a PolicyState| PolicyView {
            refusal: refusal(&state.policy, picture, options),
            gate_failure: gate_failure(state),
            state,
        };
        Self(picture.policies.iter().map(view).collect())
    }

    pub fn all(&self) -> &[PolicyView<'a>] {
        &self.0
    }

    /// A machine without a node counts as one without labels.
    pub fn of<'s>(&'s self, node: Option<&'s Node>) -> impl Iterator<Item = &'s PolicyView<'a>> {
        static NONE: Labels = Labels::new();
        self.0.iter().filter(move |view| view.state.policy.selector.matches(node.map_or(&NONE, |node| &node.labels)))
    }

    pub fn refusal(&self, node: Option<&Node>) -> Option<Reason> {
        self.of(node).find_map(|view| view.refusal.clone())
    }

    pub fn gate_failure(&self, node: Option<&Node>) -> Option<Reason> {
        self.of(node).find_map(|view| view.gate_failure.clone())
    }
}

fn refusal(policy: &Policy, picture: &Picture, options: &Options) -> Option<Reason> {
    let (title, now) = (policy.title.clone(), picture.cluster.as_ref()?.time);
    if let Some(invalid) = &policy.invalid {
        Some(Reason::InvalidPolicy { policy: title, problem: invalid.to_string() })
    } else if policy.paused {
        Some(Reason::Paused { policy: title })
    } else if !options.ignores_windows && !is_open(&policy.windows, now) {
        let (opens, has_flag) = (first_open(&[&policy.windows], now), options.action != Action::Maintain);
        Some(Reason::OutsideWindow { owner: title, opens, has_flag })
    } else {
        None
    }
}

fn gate_failure(PolicyState { policy, verdicts }: &PolicyState) -> Option<Reason> {
    policy.gates.iter().zip(verdicts).zip(1..).find_map(|((gate, verdict), number)| {
        let title = || format!("gate {number} ({}) of {}", gate.check, policy.title);
        match &verdict.result {
            GateResult::Passes => None,
            GateResult::Unknown(_) if gate.optional => None,
            GateResult::Pending => Some(Reason::GatePending { gate: title() }),
            GateResult::Fails(why) => Some(Reason::GateFails { gate: title(), why: why.clone() }),
            GateResult::Unknown(why) => Some(Reason::GateUnknown { gate: title(), why: why.clone() }),
        }
    })
}

/// Shares out the policies' `maxUnavailable` among the nodes that start to leave in one plan.
pub struct Budgets<'a>(Vec<Budget<'a>>);

struct Budget<'a> {
    title: &'a str,
    allowed: usize,
    nodes: BTreeSet<&'a str>,
    unavailable: BTreeSet<&'a str>,
}

impl<'a> Budgets<'a> {
    pub fn new(cluster_view: &ClusterView<'a>) -> Self {
        let picture = cluster_view.picture;
        let limited = || picture.policies.iter().filter_map(|it| Some((&*it.policy, it.policy.max_unavailable?)));
        let leaving = cluster_view.groups.iter().flat_map(|view| view.in_progress());
        let leaving: BTreeSet<&str> = leaving.filter_map(|member| Some(member.node?.name.as_str())).collect();
        let budget = |(policy, amount): (&'a Policy, Amount)| {
            let has_own = |node: &Node| limited().any(|(it, _)| !it.is_fallback && it.selector.matches(&node.labels));
            let nodes = picture.cluster.iter().flat_map(|cluster| cluster.nodes.values());
            let nodes: Vec<&'a Node> = nodes
                .map(AsRef::as_ref)
                .filter(|node| policy.selector.matches(&node.labels) && !(policy.is_fallback && has_own(node)))
                .collect();
            let is_unavailable = |node: &&&Node| {
                !node.is_ready() || node.cordoned && !policy.is_fallback || leaving.contains(node.name.as_str())
            };
            Budget {
                title: &policy.title,
                allowed: match amount {
                    Amount::Count(count) => count,
                    Amount::Percent(percent) => nodes.len().saturating_mul(percent).div_ceil(100),
                },
                unavailable: nodes.iter().filter(is_unavailable).map(|node| node.name.as_str()).collect(),
                nodes: nodes.iter().map(|node| node.name.as_str()).collect(),
            }
        };
        Self(limited().map(budget).collect())
    }

    /// A node that is down already needs none.
    pub fn claim(&mut self, node: Option<&'a Node>) -> Result<(), Reason> {
        let Some(name) = node.filter(|node| node.is_ready()).map(|node| node.name.as_str()) else { return Ok(()) };
        for budget in self.0.iter().filter(|budget| budget.nodes.contains(name)) {
            let count = budget.unavailable.len() - usize::from(budget.unavailable.contains(name));
            if count >= budget.allowed {
                let others = budget.unavailable.iter().filter(|other| **other != name);
                return Err(Reason::PolicyBudget {
                    policy: budget.title.to_owned(),
                    allowed: budget.allowed,
                    count,
                    nodes: others.take(NODES_NAMED).map(|other| (*other).to_owned()).collect(),
                });
            }
        }
        for budget in self.0.iter_mut().filter(|budget| budget.nodes.contains(name)) {
            budget.unavailable.insert(name);
        }
        Ok(())
    }
}

impl<'a> Planner<'_, 'a> {
    /// The titles of the policies whose gates have yet to pass for long enough since the last node returned. Every
    /// plan must ask, or the time starts again.
    pub(super) fn unsettled_policies(&mut self) -> Vec<&'a str> {
        let mut unsettled = Vec::new();
        for view in self.cluster_view.policies.all().iter().filter(|view| view.gate_failure.is_none()) {
            let PolicyState { policy, verdicts } = view.state;
            let Some(age) = verdicts.iter().map(|verdict| verdict.age).max() else { continue };
            let elapsed = self.run_state.elapsed(Timer::Gates(policy.title.clone(), self.run_state.replaced));
            if age > OLDEST_VERDICT || elapsed < age.saturating_add(policy.stable_for) {
                unsettled.push(policy.title.as_str());
                self.look_again_in(VERDICT_POLL);
            }
        }
        unsettled
    }

    /// Why the policies let nothing be done to this member now, their budgets aside.
    pub(super) fn policy_obstacle(&self, member: InstanceView<'a>, unsettled: &[&str]) -> Option<Reason> {
        let policies = &self.cluster_view.policies;
        policies.refusal(member.node).or_else(|| policies.gate_failure(member.node)).or_else(|| {
            let mut own = policies.of(member.node).map(|view| &view.state.policy);
            let policy = own.find(|policy| unsettled.contains(&policy.title.as_str()))?;
            Some(Reason::GatesSettling { policy: policy.title.clone(), seconds: policy.stable_for.as_secs() })
        })
    }

    /// Stops before anything is recorded, so that a roll which is refused as a whole leaves no trace.
    pub(super) fn stop_if_all_are_refused(&mut self) {
        let cluster_view = self.cluster_view;
        let mut reasons = Vec::new();
        for view in cluster_view.selected().filter(|_| !cluster_view.policies.all().is_empty()) {
            for (id, target) in self.plan.record.groups.get(view.name).into_iter().flat_map(|entry| &entry.targets) {
                let member = view.members.iter().find(|member| member.id == id && target.stage == Stage::Queued);
                let Some(reason) = member.and_then(|member| cluster_view.policies.refusal(member.node)) else { return };
                if !reasons.contains(&reason) {
                    reasons.push(reason);
                }
            }
        }
        if !reasons.is_empty() {
            self.stop(Stop { timeout: None, reasons });
        }
    }
}

/// The controller holds the lock while it works on a node. This keeps a roll out while it is between two leaders.
pub fn node_in_maintenance(cluster_view: &ClusterView<'_>) -> Option<Reason> {
    let (picture, is_roll) = (cluster_view.picture, cluster_view.options.action != Action::Maintain);
    let is_up =
        |name: &&String| picture.cluster.as_ref().and_then(|it| it.nodes.get(*name)).is_some_and(|it| it.is_ready());
    let node = picture.in_maintenance.iter().find(is_up).filter(|_| is_roll)?;
    Some(Reason::InMaintenance { node: node.clone() })
}
