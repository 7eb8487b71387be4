//! Nodes that stay in service while the others go: those with work that must finish, and those with data at risk.
//!
//! They are not cordoned, so they take none of `maxUnavailable`. The roll waits for them only when no other is left.

use std::collections::{BTreeMap, BTreeSet};

use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use super::{Deadline, Planner, Stop, data};
use crate::api::options::Options;
use crate::picture::{InstanceId, InstanceState, Node, Picture, Pod, Protection};
use crate::reason::Reason;
use crate::record::{Record, Stage};

pub struct Postponed<'s, 'a> {
    pub view: &'s GroupView<'a>,
    pub member: InstanceView<'a>,
    pub reasons: Vec<Reason>,
}

impl Postponed<'_, '_> {
    /// Whether the node can go once some pods have finished. Data stays at risk until a person decides.
    fn only_has_work(&self) -> bool {
        self.reasons.iter().all(|reason| matches!(reason, Reason::Work { .. }))
    }
}

/// In the order of their groups.
pub fn all<'s, 'a>(cluster_view: &'s ClusterView<'a>, deferred: &BTreeSet<InstanceId>) -> Vec<Postponed<'s, 'a>> {
    let of_group = |view: &'s GroupView<'a>| {
        let queued = view.targets().filter(|it| it.is_at(Stage::Queued) && !it.is(InstanceState::Terminating));
        queued.map(move |member| Postponed { view, member, reasons: reasons(cluster_view, view, member, deferred) })
    };
    cluster_view.selected().flat_map(of_group).filter(|postponed| !postponed.reasons.is_empty()).collect()
}

/// Empty for a target that can start to leave.
pub fn reasons(
    cluster_view: &ClusterView<'_>,
    view: &GroupView<'_>,
    member: InstanceView<'_>,
    deferred: &BTreeSet<InstanceId>,
) -> Vec<Reason> {
    let Some(node) = member.node.filter(|_| view.limits.drain_and_terminate) else { return Vec::new() };
    // A cordon asks the owner of a hold to move its data or give it up, so such a node is tried once.
    let mut reasons = if deferred.contains(member.id) {
        data::at_risk(cluster_view, node).blockers
    } else {
        data::before_cordon(cluster_view, node).blockers
    };
    reasons.extend(unfinished_work(cluster_view, node));
    reasons
}

/// The work and the data that would keep each node from being drained now. Nodes without any are left out.
pub fn reasons_by_node(picture: &Picture, options: &Options) -> BTreeMap<String, Vec<Reason>> {
    let record = Record::default();
    let cluster_view = ClusterView::new(picture, &record, options);
    let members = cluster_view.groups.iter().flat_map(|view| view.members.iter().map(move |member| (view, *member)));
    let all =
        members.map(|(view, member)| (member.id.to_string(), reasons(&cluster_view, view, member, &BTreeSet::new())));
    all.filter(|(_, reasons)| !reasons.is_empty()).collect()
}

/// Nothing finishes on a node that is down.
pub fn unfinished_work(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let pods = cluster_view.pods_on(node).filter(|_| node.is_ready());
    let work =
        |pod| Some(Reason::Work { why: why_to_wait(cluster_view, pod)?, node: node.name.clone(), pod: pod.path() });
    pods.filter_map(work).collect()
}

pub fn why_to_wait(cluster_view: &ClusterView<'_>, pod: &Pod) -> Option<String> {
    let now = cluster_view.picture.cluster.as_ref()?.time;
    match pod.protection {
        _ if !pod.is_active() || pod.disposable || cluster_view.leaves_alone(pod) => None,
        Some(Protection::WaitCompleted) => Some("it is labelled cluster.x-k8s.io/drain=wait-completed".to_owned()),
        Some(Protection::DoNotDisrupt { until }) if until.is_none_or(|until| now < until) => {
            Some("it is annotated karpenter.sh/do-not-disrupt".to_owned())
        }
        _ => pod.controller_of_kind("Job").map(|job| format!("it runs {job}")),
    }
}

/// A node that keeps getting new Jobs would never be free, so one such node at a time takes no new pods.
pub fn node_to_keep_clear<'a>(cluster_view: &ClusterView<'a>, postponed: &[Postponed<'_, 'a>]) -> Option<&'a Node> {
    let runs_jobs = |node: &&Node| {
        let mut work = cluster_view.pods_on(node).filter(|pod| why_to_wait(cluster_view, pod).is_some());
        work.all(|pod| pod.controller_of_kind("Job").is_some())
    };
    let has_stand_in =
        |it: &&Postponed<'_, 'a>| it.view.members.iter().any(|other| other.id != it.member.id && other.is_serving());
    let waiting = postponed.iter().filter(|it| it.only_has_work()).filter(has_stand_in);
    waiting.filter_map(|it| it.member.node).find(runs_jobs)
}

impl<'a> Planner<'_, 'a> {
    /// It runs while no node is leaving and none can start to.
    pub(super) fn work_deadline(&mut self) -> Deadline {
        let limit = Some(self.cluster_view.options.work_timeout);
        Deadline { flag: "--work-timeout", limit, elapsed: self.run_state.elapsed(Timer::Work) }
    }

    /// `settled` says that the roll has nothing else to do or to wait for.
    pub(super) fn await_postponed(
        &mut self,
        postponed: Vec<Postponed<'_, 'a>>,
        deadline: Option<Deadline>,
        settled: bool,
    ) {
        // A later role cannot go before an earlier one, so only the first role's work is worth waiting for.
        let first_role = postponed.first().map(|it| it.view.role);
        let is_awaited = |it: &Postponed<'_, 'a>| it.only_has_work() && Some(it.view.role) == first_role;
        if settled {
            self.run_state.restart(&Timer::Stalled);
            let can_wait = postponed.iter().any(is_awaited);
            if let Some(deadline) = deadline.filter(|deadline| deadline.has_passed() || !can_wait) {
                let reasons = postponed.into_iter().flat_map(|it| it.reasons).collect();
                return self.stop(Stop { timeout: can_wait.then_some(deadline.flag), reasons });
            }
        }
        for Postponed { view, reasons, .. } in postponed.into_iter().filter(is_awaited) {
            reasons.into_iter().for_each(|reason| self.wait(view.name, reason, deadline.and_then(Deadline::time_left)));
        }
    }
}
