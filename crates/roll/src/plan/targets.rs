//! Which instances a roll replaces. They are chosen once and recorded, so that a replacement is never mistaken for one.

use std::collections::BTreeSet;
use std::time::Duration;

use super::timers::Timer;
use super::view::{ClusterView, GroupView, InstanceView};
use super::{Planner, Stop, recovery};
use crate::api::Role;
use crate::api::options::Action;
use crate::picture::{Cause, InstanceState, Minor, Registration, Source};
use crate::reason::Reason;
use crate::record::{Baseline, GroupRecord, Header, Record, Stage, Target};

/// A new template version can reach an instance before it reaches our read of the template.
const TEMPLATE_LAG: Duration = Duration::from_secs(10);

/// Credentials for another cluster would make every instance look as if it had nothing to drain.
pub fn wrong_cluster(cluster_view: &ClusterView<'_>, record: &Record) -> Option<Reason> {
    let cluster = cluster_view.picture.cluster.as_ref()?;
    let members = || cluster_view.groups.iter().flat_map(|view| &view.members).filter(|member| member.needs_node);
    // Mid-roll, the only instance may be a replacement that has yet to join.
    let established = |member: &&InstanceView<'_>| member.target.is_some() || record.is_empty();
    let running =
        |member: &&InstanceView<'_>| !matches!(member.instance.state, InstanceState::Warm | InstanceState::Terminating);
    let instances = members().filter(running).filter(established).count();
    (instances > 0 && members().all(|member| member.node.is_none()))
        .then_some(Reason::WrongCluster { nodes: cluster.nodes.len(), instances })
}

/// The wrong account, or a mistyped selector, would otherwise look like a cluster that is up to date.
pub fn nothing_found(cluster_view: &ClusterView<'_>, stored: &Record) -> Option<Reason> {
    let (groups, selected) = (&cluster_view.groups, || cluster_view.selected());
    let is_new = stored.is_empty() && !cluster_view.options.abort && cluster_view.options.action != Action::Maintain;
    if selected().next().is_some() && selected().all(|view| !view.group.exists) && !cluster_view.options.abort {
        Some(Reason::GroupsMissing { groups: selected().map(|view| view.name.to_owned()).collect() })
    } else if !is_new {
        None
    } else if groups.iter().all(|view| view.members.is_empty()) {
        Some(Reason::NoInstances)
    } else if selected().next().is_none() {
        Some(Reason::NoGroupChosen)
    } else {
        let matches = selected().flat_map(|view| &view.members).any(|member| member.instance.drift.is_some());
        let selector = groups.first().map(|view| view.group.configuration.clone()).unwrap_or_default();
        (cluster_view.picture.source == Source::Nodes && !matches).then_some(Reason::NothingSelected { selector })
    }
}

/// The cluster's tag is also put on machines that are not nodes, such as databases. Only Kubernetes can tell them from
/// workers, so under `--cloudonly` the user must name the groups, unless a single one can be the workers.
pub fn unconfirmed_groups(cluster_view: &ClusterView<'_>, stored: &Record) -> Option<Reason> {
    let (picture, options) = (cluster_view.picture, cluster_view.options);
    let is_guess = picture.source == Source::Tags && picture.cluster.is_none() && options.selection.groups.is_empty();
    let workers = || cluster_view.groups.iter().filter(|view| view.role == Role::Node);
    if !is_guess || options.abort || workers().count() + picture.left_out.len() < 2 {
        return None;
    }
    let is_due = |member: &InstanceView<'_>| options.force || member.outdated().is_some();
    let groups: Vec<_> = workers()
        .filter(|view| view.selected && !stored.groups.contains_key(view.name) && view.members.iter().any(is_due))
        .map(|view| view.name.to_owned())
        .collect();
    (!groups.is_empty()).then_some(Reason::GroupsUnconfirmed { groups })
}

/// `fresh` says that the user has just started this run, and so may have annotated more nodes.
pub fn update(cluster_view: &ClusterView<'_>, record: &mut Record, fresh: bool) {
    if cluster_view.options.selection.is_everything() {
        record.groups.retain(|name, _| cluster_view.groups.iter().any(|view| view.name == name));
    }
    let closing = cluster_view.selected().any(|view| view.entry.is_some_and(|entry| entry.header.closing));
    let forces = cluster_view.options.force && !closing && cluster_view.picture.source != Source::Nodes;
    for view in cluster_view.selected() {
        let mut entry = view.entry.cloned().unwrap_or_else(|| GroupRecord::new(new_header(view)));
        adopt(view, &mut entry, forces, fresh);
        release(view, &mut entry);
        // An entry without targets still says that this group's present instances are not to be chosen again.
        if view.entry.is_some()
            || !entry.targets.is_empty()
            || entry.header.forced
            || cluster_view.picture.source == Source::Nodes
        {
            record.groups.insert(view.name.to_owned(), entry);
        }
    }
}

fn new_header(view: &GroupView<'_>) -> Header {
    let configuration = view.group.configuration.clone();
    Header {
        role: view.role,
        configuration,
        forced: false,
        begun: false,
        closing: false,
        grown_from: None,
        size: None,
        revision: None,
    }
}

fn adopt(view: &GroupView<'_>, entry: &mut GroupRecord, forces: bool, fresh: bool) {
    let forcing = forces && !entry.header.forced;
    let is_other_change = entry.header.configuration != view.group.configuration
        || entry.header.revision.as_deref().is_some_and(|revision| view.revision != Some(revision));
    let choosing = forcing || view.entry.is_none() || is_other_change;
    let was_finished = entry.targets.is_empty();
    for member in view.members.iter().filter(|member| !member.is(InstanceState::Terminating)) {
        let cause = member.outdated().map(|outdated| outdated.cause).or(forcing.then_some(Cause::Force));
        let wanted = |cause: &Cause| match cause {
            _ if choosing => true,
            Cause::Detached | Cause::Maintenance => true,
            Cause::Annotation => fresh,
            // Until the group has begun, no instance can be a replacement.
            _ => cause.is_launch_drift() && !entry.header.begun,
        };
        if let Some(cause) = cause.filter(wanted) {
            entry.targets.entry(member.id.clone()).or_insert_with(|| Target::queued(cause));
        }
    }
    entry.header.forced |= forcing;
    entry.header.revision = view.revision.map(str::to_owned);
    entry.header.configuration.clone_from(&view.group.configuration);
    entry.header.begun &= !was_finished || entry.targets.is_empty();
}

/// Lets go of targets that vanished before their group began, and of those that a reverted change has made current
/// again.
fn release(view: &GroupView<'_>, entry: &mut GroupRecord) {
    if !entry.header.begun {
        view.gone.keys().for_each(|id| entry.remove_target(id));
    }
    for member in view.targets().filter(|member| member.outdated().is_none() && !member.is(InstanceState::Terminating))
    {
        let Some(target) = entry.targets.get_mut(member.id).filter(|_| !entry.header.forced) else { continue };
        // Without the template or the Node, we cannot tell that the cause is gone.
        let seen =
            if target.cause.is_launch_drift() { view.group.cannot_launch.is_none() } else { member.node.is_some() };
        match target.stage {
            _ if !seen || target.incarnation.is_some() => {}
            Stage::Queued => entry.remove_target(member.id),
            Stage::Leaving => target.stage = Stage::Returning,
            Stage::Returning | Stage::Replaced => {}
        }
    }
}

/// What works in the group now, just before the roll first disturbs it.
pub fn baseline(cluster_view: &ClusterView<'_>, view: &GroupView<'_>) -> Baseline {
    let up = || view.members.iter().filter(|member| member.is_up());
    let nodes = || up().filter_map(|member| member.node);
    let static_pods = |node| {
        cluster_view.pods_on(node).filter(|pod| pod.ready).filter_map(|pod| pod.static_name()).collect::<BTreeSet<_>>()
    };
    // One odd instance must not switch the evidence off. With more, health depends on which pods a node runs.
    let expects_health = |balancer: &&_| {
        let old = up().filter(|member| member.target.is_some() && member.instance.state.is_attached());
        let (healthy, failing): (Vec<&InstanceView<'_>>, Vec<_>) = old
            .partition(|member| cluster_view.picture.registration(balancer, member.id) == Some(Registration::Healthy));
        failing.len() <= 1 && healthy.len() > failing.len()
    };
    Baseline {
        static_pods: nodes().map(static_pods).reduce(|common, more| &common & &more).unwrap_or_default(),
        excused: nodes()
            .flat_map(|node| recovery::unready_node_pods(cluster_view, node))
            .map(|(name, _)| name)
            .collect(),
        balancers: view.group.balancers.iter().filter(expects_health).cloned().collect(),
        evicted: view.baseline().map(|baseline| baseline.evicted.clone()).unwrap_or_default(),
    }
}

/// A new worker whose kubelet is outside the version skew policy.
pub fn kubelet_too_new(cluster_view: &ClusterView<'_>, view: &GroupView<'_>) -> Option<Reason> {
    let cluster = cluster_view.picture.cluster.as_ref().filter(|_| view.role == Role::Node)?;
    let api_nodes = cluster_view.groups.iter().filter(|view| view.role.serves_api()).flat_map(|view| &view.members);
    let api_pods = api_nodes
        .filter_map(|member| member.node)
        .flat_map(|node| cluster_view.pods_on(node))
        .filter(|pod| pod.is_api_server());
    let oldest = api_pods.filter_map(|pod| pod.container.as_ref()?.version).chain(cluster.version).min()?;
    let mut nodes = view.retained().filter_map(|member| member.node);
    let node = nodes.find(|node| Minor::parse(&node.kubelet_version).is_some_and(|kubelet| kubelet > oldest))?;
    Some(Reason::KubeletTooNew {
        node: node.name.clone(),
        kubelet: node.kubelet_version.clone(),
        api_server: oldest.to_string(),
    })
}

impl Planner<'_, '_> {
    /// Stops where going on would only make more replacements like the last.
    pub(super) fn stop_for_bad_replacements(&mut self) {
        let cluster_view = self.cluster_view;
        for view in cluster_view.groups.iter().filter(|view| view.is_under_way()) {
            for member in view.retained() {
                let Some(outdated) = member.instance.drift.as_ref().filter(|drift| drift.cause.is_launch_drift())
                else {
                    continue;
                };
                if self.plan.record.target_mut(view.name, member.id).is_some() {
                    continue;
                }
                if self.run_state.elapsed(Timer::OutdatedAtLaunch(member.id.clone()))
                    >= cluster_view.options.soft_timeout(TEMPLATE_LAG)
                {
                    self.stop(Stop::at_once(Reason::OutdatedAtLaunch {
                        instance: member.id.clone(),
                        detail: outdated.detail.clone(),
                    }));
                }
            }
            // After a rollback that node has just become a target, and replacing it is the fix.
            if self.plan.record.groups.get(view.name) == view.entry
                && let Some(reason) = kubelet_too_new(cluster_view, view)
            {
                self.stop(Stop::at_once(reason));
            }
        }
    }
}
