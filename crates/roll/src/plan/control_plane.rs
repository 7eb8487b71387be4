//! Whether the control plane can spare a node.
//!
//! An API server is healthy with two etcd members of three, so neither validation nor the balancer's answer will do:
//! every API server and every member is looked at by itself. What cannot be seen counts as unhealthy.

use std::collections::BTreeSet;

use super::view::{ClusterView, GroupView, InstanceView};
use crate::picture::{EtcdStatus, InstanceId, InstanceState, MAIN_ETCD, Node, ProbeResult, Source};
use crate::reason::Reason;
use crate::step::Step;

/// An etcd member that should exist, with the instance that runs it, if any.
struct ExpectedMember<'a> {
    name: &'a str,
    member: Option<InstanceView<'a>>,
}

/// Everything that is wrong with the control plane, apart from the instance that is `going` anyway.
pub fn problems(cluster_view: &ClusterView<'_>, going: Option<&InstanceId>) -> Vec<Reason> {
    if cluster_view.picture.cluster.is_none() {
        return Vec::new();
    }
    let mut problems: Vec<_> = members(cluster_view, |view| view.role.is_control_plane())
        .filter(|member| member.is_in_progress() && going.is_some_and(|id| id != member.id))
        .map(|member| Reason::ControlPlaneBusy { instance: member.id.clone() })
        .collect();
    let api_servers = members(cluster_view, |view| view.role.serves_api()).filter(|member| Some(member.id) != going);
    problems.extend(api_servers.filter_map(|member| api_server_problem(cluster_view, member.node?)));
    for cluster in etcd_clusters(cluster_view) {
        problems.extend(etcd_problems(cluster_view, cluster, going));
    }
    if problems.is_empty() && cluster_view.picture.probes.is_none() {
        problems.push(Reason::AskingControlPlane);
    }
    problems
}

/// Hands over each leadership that `going` holds, to a member that will stay if there is one.
pub fn leader_moves(cluster_view: &ClusterView<'_>, going: InstanceView<'_>) -> Vec<Step> {
    let hand_over = |cluster: &str| {
        let from = going.node?;
        status(cluster_view, cluster, from).filter(|status| status.id == status.leader && status.can_hand_over)?;
        let others = expected_members(cluster_view, cluster)
            .into_iter()
            .filter_map(|expected| expected.member)
            .filter(|member| member.id != going.id);
        let successors = others.filter_map(|member| {
            Some((member.target.is_none(), member.node?, status(cluster_view, cluster, member.node?)?))
        });
        // Among equal candidates this picks the last, which is also rolled last.
        let (_, to, status) = successors.max_by_key(|(stays, ..)| *stays)?;
        Some(Step::MoveEtcdLeader {
            cluster: cluster.to_owned(),
            from: from.name.clone(),
            to: to.name.clone(),
            to_member: status.id,
        })
    };
    etcd_clusters(cluster_view).into_iter().filter_map(hand_over).collect()
}

/// Those of the state store, or else the main one and those that have a pod on a control-plane node.
pub fn etcd_clusters<'a>(cluster_view: &ClusterView<'a>) -> BTreeSet<&'a str> {
    if cluster_view.picture.source == Source::Kops {
        let declared = cluster_view.picture.etcd.iter().map(|layout| layout.name.as_str());
        return declared.filter(|cluster| !is_being_added(cluster_view, cluster)).collect();
    }
    let nodes = members(cluster_view, |view| view.role.hosts_etcd()).filter_map(|member| member.node);
    let in_pods = nodes.flat_map(|node| cluster_view.pods_on(node)).filter_map(|pod| pod.etcd_cluster());
    in_pods.chain([MAIN_ETCD]).collect()
}

/// kops starts a newly declared etcd cluster only on new instances. So no old one has a member that could be lost.
fn is_being_added(cluster_view: &ClusterView<'_>, cluster: &str) -> bool {
    let members = expected_members(cluster_view, cluster).into_iter().filter_map(|expected| expected.member);
    let (old, new): (Vec<_>, Vec<_>) =
        members.partition(|member| member.target.is_some() || member.outdated().is_some());
    let runs_it = |member: &InstanceView<'_>| member.node.is_some_and(|node| has_pod(cluster_view, cluster, node));
    cluster != MAIN_ETCD && !old.iter().any(runs_it) && (!old.is_empty() || !new.iter().any(runs_it))
}

/// As in k3s, or on machines of its own. kops always runs it in pods.
pub fn runs_outside_pods(cluster_view: &ClusterView<'_>, cluster: &str) -> bool {
    let mut nodes = members(cluster_view, |view| view.role.hosts_etcd()).filter_map(|member| member.node);
    cluster_view.picture.source != Source::Kops && !nodes.any(|node| has_pod(cluster_view, cluster, node))
}

fn has_pod(cluster_view: &ClusterView<'_>, cluster: &str, node: &Node) -> bool {
    cluster_view.pods_on(node).any(|pod| pod.etcd_cluster() == Some(cluster))
}

pub fn etcd_size(cluster_view: &ClusterView<'_>, cluster: &str) -> usize {
    expected_members(cluster_view, cluster).len()
}

fn members<'s, 'a>(
    cluster_view: &'s ClusterView<'a>,
    of: impl Fn(&GroupView<'a>) -> bool + 's,
) -> impl Iterator<Item = InstanceView<'a>> + 's {
    let members = cluster_view.groups.iter().filter(move |view| of(view)).flat_map(|view| &view.members).copied();
    members.filter(|member| !member.is(InstanceState::Warm) && !member.is(InstanceState::Terminating))
}

fn expected_members<'a>(cluster_view: &ClusterView<'a>, cluster: &str) -> Vec<ExpectedMember<'a>> {
    let layout = cluster_view.picture.etcd.iter().find(|layout| layout.name == cluster);
    let hosts = |view: &&GroupView<'a>| match layout {
        Some(layout) => layout.groups.iter().any(|group| group == view.name),
        None => view.role.hosts_etcd(),
    };
    let mut expected_members = Vec::new();
    for view in cluster_view.groups.iter().filter(hosts) {
        let taken: Vec<_> = members(cluster_view, |other| other.name == view.name).collect();
        let declared =
            layout.map_or(view.desired, |layout| layout.groups.iter().filter(|group| *group == view.name).count());
        expected_members.extend((taken.len()..declared).map(|_| ExpectedMember { name: view.name, member: None }));
        expected_members.extend(taken.into_iter().map(|member| ExpectedMember {
            name: member.node.map_or(member.id.as_str(), |node| &node.name),
            member: Some(member),
        }));
    }
    // k3s and RKE2 label the nodes that run etcd, and their other control-plane nodes run none.
    let is_labelled = |expected: &ExpectedMember<'_>| Some(expected.member?.node?.has_role("etcd"));
    if layout.is_none() && expected_members.iter().any(|expected| is_labelled(expected) == Some(true)) {
        expected_members.retain(|expected| is_labelled(expected) != Some(false));
    }
    expected_members
}

fn api_server_problem(cluster_view: &ClusterView<'_>, node: &Node) -> Option<Reason> {
    let answer = cluster_view.picture.probes.as_ref().and_then(|probes| probes.api_servers.get(&node.name));
    let problem = match answer {
        _ if !node.is_ready() => "is on a node that is not ready".to_owned(),
        _ if cluster_view.pods_on(node).any(|pod| pod.is_api_server() && !pod.ready) => {
            "has a pod that is not ready".to_owned()
        }
        None if cluster_view.picture.source == Source::Kops
            && !cluster_view.pods_on(node).any(|pod| pod.is_api_server()) =>
        {
            "has no pod".to_owned()
        }
        Some(ProbeResult::Unhealthy(problem)) => problem.clone(),
        Some(ProbeResult::Healthy(()) | ProbeResult::NotAsked(_)) | None => return None,
    };
    Some(Reason::ApiServer { node: node.name.clone(), problem })
}

fn etcd_problems(cluster_view: &ClusterView<'_>, cluster: &str, going: Option<&InstanceId>) -> Vec<Reason> {
    let reason = |member: &str, problem: String| Reason::EtcdMember {
        cluster: cluster.to_owned(),
        member: member.to_owned(),
        problem,
    };
    let expected_members = expected_members(cluster_view, cluster);
    let staying = || {
        expected_members.iter().filter(|expected| going.is_none() || expected.member.map(|member| member.id) != going)
    };
    let mut problems: Vec<_> = staying()
        .filter_map(|expected| Some(reason(expected.name, member_problem(cluster_view, cluster, expected)?)))
        .collect();
    let answers = cluster_view.picture.probes.iter().flat_map(|probes| &probes.etcd);
    // Those of `--etcd-endpoints` that are on none of its nodes.
    let elsewhere =
        answers.filter(|((name, host), _)| name == cluster && expected_members.iter().all(|it| it.name != host));
    let mut answered = Vec::new();
    for ((_, host), answer) in elsewhere {
        match answer {
            ProbeResult::Healthy(status) => answered.push(status),
            ProbeResult::Unhealthy(problem) => problems.push(reason(host, problem.clone())),
            ProbeResult::NotAsked(_) => {}
        }
    }
    if !problems.is_empty() {
        return problems;
    }

    // The members' own list may name one that we know nothing of: a stale entry weakens the quorum like a dead member.
    let on_nodes = expected_members.iter().map(|expected| status(cluster_view, cluster, expected.member?.node?));
    let not_answered = on_nodes.clone().filter(Option::is_none).count();
    answered.extend(on_nodes.flatten());
    let voters = answered.iter().flat_map(|status| &status.voters);
    let silent: BTreeSet<_> = voters.filter(|(id, _)| !answered.iter().any(|status| status.id == **id)).collect();
    if silent.len() <= not_answered {
        return Vec::new();
    }
    silent
        .into_iter()
        .map(|(_, name)| reason(name, "is in the member list but runs on no known node".to_owned()))
        .collect()
}

fn member_problem(cluster_view: &ClusterView<'_>, cluster: &str, expected: &ExpectedMember<'_>) -> Option<String> {
    let Some(node) = expected.member.and_then(|member| member.node).filter(|node| node.is_ready()) else {
        return Some("has no ready node".to_owned());
    };
    let pod = cluster_view.pods_on(node).find(|pod| pod.etcd_cluster() == Some(cluster));
    match (pod, answer(cluster_view, cluster, node)) {
        (None, _) if !runs_outside_pods(cluster_view, cluster) => Some("has no pod".to_owned()),
        (Some(pod), _) if !pod.ready => Some("has a pod that is not ready".to_owned()),
        (_, Some(ProbeResult::Unhealthy(problem))) => Some(problem.clone()),
        (_, Some(ProbeResult::Healthy(status))) if !status.voters.contains_key(&status.id) => {
            Some("is not a voter yet".to_owned())
        }
        (_, Some(ProbeResult::Healthy(_) | ProbeResult::NotAsked(_)) | None) => None,
    }
}

fn answer<'a>(cluster_view: &ClusterView<'a>, cluster: &str, node: &Node) -> Option<&'a ProbeResult<EtcdStatus>> {
    cluster_view.picture.probes.as_ref()?.etcd.get(&(cluster.to_owned(), node.name.clone()))
}

fn status<'a>(cluster_view: &ClusterView<'a>, cluster: &str, node: &Node) -> Option<&'a EtcdStatus> {
    match answer(cluster_view, cluster, node)? {
        ProbeResult::Healthy(status) => Some(status),
        ProbeResult::Unhealthy(_) | ProbeResult::NotAsked(_) => None,
    }
}
