//! The whole roll as it looks now: what is outdated and why, in what order it goes, and what would hold it up.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::forecast::{self, Forecast};
use super::view::{ClusterView, GroupView, InstanceView};
use super::{balancers, checks, control_plane, data, node_changes, policy, postponed, queue, restart, start, targets};
use crate::api::Role;
use crate::api::options::{Action, Options};
use crate::picture::{Cause, InstanceId, InstanceState, Picture, ProbeResult};
use crate::reason::Reason;
use crate::record::{Record, Stage};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// Whether an earlier roll of these groups is unfinished.
    pub resumes: bool,
    pub groups: Vec<GroupPreview>,
    /// In order.
    pub instances: Vec<InstancePreview>,
    /// What would hold up the first instance now.
    #[serde(serialize_with = "explained")]
    pub blockers: Vec<Reason>,
    /// Which checks stand before each control-plane instance's end.
    pub control_plane_checks: Vec<String>,
    /// A Service whose load balancer each worker must leave before it goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balanced_service: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balanced_ingress: Option<String>,
    pub left_out: BTreeMap<String, String>,
    /// Nodes with a roll's taint, cordon or shield.
    pub marked_nodes: usize,
}

/// A row of kops's table.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupPreview {
    pub name: String,
    pub role: Role,
    pub status: &'static str,
    pub need_update: usize,
    /// Up to date, which is not to say healthy.
    pub ready: usize,
    pub min: usize,
    pub target: usize,
    pub max: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub drain_and_terminate: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstancePreview {
    pub id: InstanceId,
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub cause: Cause,
    pub detail: String,
    #[serde(rename = "inFlight")]
    pub in_progress: bool,
    #[serde(serialize_with = "explained")]
    pub blockers: Vec<Reason>,
    #[serde(serialize_with = "explained")]
    pub warnings: Vec<Reason>,
    #[serde(flatten)]
    pub forecast: Forecast,
}

impl Preview {
    /// Fails if the cluster is not the groups', or if there is nothing to look at.
    pub fn of(picture: &Picture, stored: &Record, options: &Options) -> Result<Self, Reason> {
        let picture = &*restart::without_old_boots(picture, stored);
        let mut record = stored.clone();
        {
            let cluster_view = ClusterView::new(picture, stored, options);
            targets::wrong_cluster(&cluster_view, stored).map_or(Ok(()), Err)?;
            targets::nothing_found(&cluster_view, stored).map_or(Ok(()), Err)?;
            targets::update(&cluster_view, &mut record, true);
        }
        let cluster_view = ClusterView::new(picture, &record, options);
        let group_queues = queue::group_queues(&cluster_view, &BTreeSet::new());
        let in_order = group_queues.iter().flat_map(|group_queue| {
            let queued = group_queue.entries.iter().map(|(_, member)| *member);
            let returning = group_queue.view.targets().filter(|member| member.is_at(Stage::Returning));
            group_queue.view.in_progress().chain(queued).chain(returning).map(|member| (group_queue.view, member))
        });
        let postponed = postponed::all(&cluster_view, &BTreeSet::new());
        let mut in_order: Vec<_> = in_order.chain(postponed.iter().map(|it| (it.view, it.member))).collect();
        in_order.sort_by_key(|(view, _)| view.role);
        let nodes = cluster_view.selected().flat_map(|view| &view.members).filter_map(|member| member.node);
        let rolls_control_plane = in_order.iter().any(|(view, _)| view.role.is_control_plane());
        let first_blockers =
            in_order.first().map(|(view, member)| blockers(&cluster_view, view, *member)).unwrap_or_default();
        let node_balancers = in_order.last().map(|(view, _)| balancers::of_nodes(&cluster_view, view));
        let balanced = |is_of_ingress| {
            node_balancers.iter().flatten().find(|it| it.is_of_ingress == is_of_ingress).map(|it| it.owner.clone())
        };
        Ok(Self {
            resumes: cluster_view.selected().any(|view| stored.groups.contains_key(view.name)),
            groups: cluster_view.selected().map(|view| group(&cluster_view, view)).collect(),
            instances: in_order.iter().filter_map(|(view, member)| instance(&cluster_view, view, *member)).collect(),
            blockers: targets::unconfirmed_groups(&cluster_view, stored).into_iter().chain(first_blockers).collect(),
            control_plane_checks: if rolls_control_plane { control_plane_checks(&cluster_view) } else { Vec::new() },
            balanced_service: balanced(false),
            balanced_ingress: balanced(true),
            left_out: picture.left_out.clone(),
            marked_nodes: nodes.filter(|node| node_changes::unmarking(node).next().is_some()).count(),
        })
    }

    pub fn is_required(&self) -> bool {
        self.resumes || !self.instances.is_empty()
    }

    /// Whether it lacks the control plane's own answers and would say more with them.
    pub fn wants_probes(&self) -> bool {
        !self.control_plane_checks.is_empty()
    }
}

fn group(cluster_view: &ClusterView<'_>, view: &GroupView<'_>) -> GroupPreview {
    let present = || view.members.iter().filter(|member| !member.is(InstanceState::Terminating));
    let need_update = present().filter(|member| member.target.is_some()).count();
    GroupPreview {
        name: view.name.to_owned(),
        role: view.role,
        status: match need_update {
            _ if !view.group.exists => "Missing",
            0 => "Ready",
            _ => "NeedsUpdate",
        },
        need_update,
        ready: present().count() - need_update,
        min: view.group.min,
        target: view.desired,
        max: view.group.max,
        nodes: cluster_view.picture.cluster.as_ref().map(|_| present().filter(|member| member.node.is_some()).count()),
        max_surge: view.limits.surge,
        max_unavailable: view.limits.unavailable,
        drain_and_terminate: view.limits.drain_and_terminate,
    }
}

fn instance(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, member: InstanceView<'_>) -> Option<InstancePreview> {
    let recorded = member.target?.cause;
    let otherwise = if recorded == Cause::Force { "--force" } else { "recorded by the unfinished roll" };
    let (cause, detail) = member.outdated().map_or((recorded, otherwise.to_owned()), |now| (now.cause, now.detail));
    let only_target = cluster_view.left_empty_by(view, member, &[]).filter(|_| !start::can_grow(view));
    let only_target =
        only_target.map(|balancer| Reason::OnlyTarget { instance: member.id.clone(), balancer: balancer.clone() });
    let drained = member.node.filter(|_| view.limits.drain_and_terminate);
    let mut at_risk = drained.map(|node| data::before_cordon(cluster_view, node)).unwrap_or_default();
    let mut blockers = std::mem::take(&mut at_risk.blockers);
    blockers.extend(queue::obstacles(cluster_view, view, member));
    blockers.extend(cluster_view.policies.refusal(member.node).filter(|_| !member.is_in_progress()));
    let cordon = drained.and_then(|node| forecast::lasting_cordon(cluster_view, view, node));
    Some(InstancePreview {
        id: member.id.clone(),
        group: view.name.to_owned(),
        node: member.node.map(|node| node.name.clone()),
        cause,
        detail,
        in_progress: member.is_in_progress(),
        blockers,
        warnings: only_target.into_iter().chain(cordon).collect(),
        forecast: drained.map(|node| Forecast::of(cluster_view, view, node, at_risk)).unwrap_or_default(),
    })
}

/// The first instance's own checks, and what every later group would meet if nothing changed.
fn blockers<'a>(cluster_view: &ClusterView<'a>, first: &GroupView<'a>, next: InstanceView<'a>) -> Vec<Reason> {
    let scope: Vec<_> =
        cluster_view.selected().filter(|view| view.is_under_way() || view.targets().next().is_some()).collect();
    let failures = checks::blocking_failures(cluster_view, &scope, Some(next.id))
        .filter(|_| cluster_view.options.validate_count > 0);
    let mut blockers: Vec<_> =
        failures.map(|failure| Reason::Validation { failure: failure.message.clone() }).collect();
    blockers.extend(policy::node_in_maintenance(cluster_view));
    if !next.is_in_progress() {
        let policies = &cluster_view.policies;
        blockers.extend(policies.refusal(next.node).into_iter().chain(policies.gate_failure(next.node)));
        blockers.extend(policy::Budgets::new(cluster_view).claim(next.node).err());
    }
    blockers.extend(scope.iter().filter_map(|view| start::cannot_launch(view)));
    if cluster_view.options.action != Action::Maintain {
        blockers.extend(scope.iter().filter_map(|view| targets::kubelet_too_new(cluster_view, view)));
    }
    if scope.iter().any(|view| view.role.is_control_plane()) {
        let going = first.role.is_control_plane().then_some(next.id);
        blockers.extend(
            control_plane::problems(cluster_view, going)
                .into_iter()
                .filter(|reason| *reason != Reason::AskingControlPlane),
        );
    }
    blockers
}

fn control_plane_checks(cluster_view: &ClusterView<'_>) -> Vec<String> {
    fn not_asked<'a, T: 'a>(mut answers: impl Iterator<Item = &'a ProbeResult<T>>) -> Option<&'a String> {
        answers.find_map(|answer| if let ProbeResult::NotAsked(why) = answer { Some(why) } else { None })
    }

    if cluster_view.picture.cluster.is_none() {
        return vec![
            "none: --cloudonly cannot see etcd, so give --control-plane-interval time for a member to rejoin"
                .to_owned(),
        ];
    }
    let probes = cluster_view.picture.probes.clone().unwrap_or_default();
    let mut checks = vec![match not_asked(probes.api_servers.values()) {
        _ if probes.api_servers.is_empty() => {
            "API servers: only their nodes must be ready, as they run in no pod".to_owned()
        }
        Some(why) => format!("API servers: only their pods must be ready ({why})"),
        None => "API servers: each is asked whether it is ready".to_owned(),
    }];
    let clusters = control_plane::etcd_clusters(cluster_view);
    let declared = cluster_view.picture.etcd.iter().map(|layout| layout.name.as_str());
    let new = declared.filter(|name| !clusters.contains(name));
    checks.extend(new.map(|name| format!("etcd {name}: not checked yet, as it starts only on the new instances")));
    for cluster in clusters {
        let size = control_plane::etcd_size(cluster_view, cluster);
        let answers = probes.etcd.iter().filter(|((name, _), _)| name == cluster).map(|(_, answer)| answer);
        let is_old =
            answers.clone().any(|answer| matches!(answer, ProbeResult::Healthy(status) if !status.can_hand_over));
        let is_asked = answers.clone().next().is_some();
        let how = match not_asked(answers) {
            _ if control_plane::runs_outside_pods(cluster_view, cluster) && is_asked => {
                "each of --etcd-endpoints is asked, and its other nodes must be ready".to_owned()
            }
            _ if control_plane::runs_outside_pods(cluster_view, cluster) => {
                "it runs in no pod, so only its other nodes must be ready; give --etcd-endpoints to ask it".to_owned()
            }
            _ if size < 3 => "it has no member to spare, so it is down while one is replaced".to_owned(),
            Some(why) => format!("each member's pod must be ready; the members are not asked ({why})"),
            None if is_old => {
                "each member's pod must be ready and each member is asked; before 3.3 leadership cannot be moved"
                    .to_owned()
            }
            None => {
                "each member's pod must be ready, each member is asked, and leadership is moved away first".to_owned()
            }
        };
        checks.push(format!("etcd {cluster}: {how}"));
    }
    checks
}

pub(super) fn explained<S: serde::Serializer>(reasons: &[Reason], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(reasons.iter().map(Reason::explained))
}
