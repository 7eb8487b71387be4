//! The picture and the record joined: each instance with its node, its pods and its part in the roll.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::core::SelectorExt;

use super::index::Index;
use super::limits::Limits;
use super::policy::Policies;
use crate::api::Role;
use crate::api::keys;
use crate::api::options::{Action, Options};
use crate::picture::{
    Balancer, Cause, Depth, DrainRules, Group, Instance, InstanceId, InstanceState, Node, Outdated, Picture, Pod,
    Source, Task,
};
use crate::record::{Baseline, GroupRecord, Record, Stage, Target};
use crate::validate::Validation;

pub struct ClusterView<'a> {
    pub picture: &'a Picture,
    pub options: &'a Options,
    /// In the order in which they roll.
    pub groups: Vec<GroupView<'a>>,
    pub validation: Validation<'a>,
    pub policies: Policies<'a>,
    default_rules: DrainRules,
    pods_by_node: HashMap<&'a str, Vec<&'a Pod>>,
    index: Index<'a>,
}

pub struct GroupView<'a> {
    pub group: &'a Group,
    pub name: &'a str,
    pub role: Role,
    pub selected: bool,
    pub limits: Limits,
    pub desired: usize,
    pub entry: Option<&'a GroupRecord>,
    /// The name of the change, given now or when the roll began.
    pub revision: Option<&'a str>,
    pub members: Vec<InstanceView<'a>>,
    /// Targets whose machine is gone or has restarted. They stay in the record until the cluster has recovered.
    pub gone: BTreeMap<&'a InstanceId, &'a Target>,
}

/// One member of a group.
#[derive(Clone, Copy)]
pub struct InstanceView<'a> {
    pub id: &'a InstanceId,
    pub instance: &'a Instance,
    pub node: Option<&'a Node>,
    pub target: Option<&'a Target>,
    /// False for bastions and under `--cloudonly`.
    pub needs_node: bool,
    /// Validation fails on this machine, or its own API server or etcd member is unhealthy.
    pub is_unhealthy: bool,
    /// Its node has had the roll's revision.
    pub has_revision: bool,
}

impl<'a> ClusterView<'a> {
    pub fn new(picture: &'a Picture, record: &'a Record, options: &'a Options) -> Self {
        let validation = Validation::of(picture);
        let unhealthy: HashSet<&InstanceId> =
            validation.failures.iter().filter_map(|failure| Some(&failure.instance?.id)).collect();
        let mut groups: Vec<_> =
            picture.groups.iter().map(|group| GroupView::new(group, picture, record, options, &unhealthy)).collect();
        groups.sort_by_key(|view| (view.role, view.name));

        let mut pods_by_node: HashMap<&str, Vec<&Pod>> = HashMap::new();
        for pod in picture.cluster.iter().flat_map(|cluster| &cluster.pods) {
            pods_by_node.entry(&pod.node).or_default().push(pod);
        }
        let (policies, index) = (Policies::new(picture, options), Index::new(picture.cluster.as_ref()));
        Self {
            picture,
            options,
            groups,
            validation,
            policies,
            default_rules: DrainRules::default(),
            pods_by_node,
            index,
        }
    }

    pub fn selected(&self) -> impl Iterator<Item = &GroupView<'a>> {
        self.groups.iter().filter(|view| view.selected)
    }

    pub fn pods_on(&self, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'_, 'a> {
        self.pods_by_node.get(node.name.as_str()).into_iter().flatten().copied()
    }

    pub fn tasks(&self, node: &InstanceId) -> &'a [Task] {
        self.picture.work.get(node.as_str()).map_or(&[], |work| &work.tasks)
    }

    pub fn drain_rules(&self, node: &str) -> &DrainRules {
        self.picture.work.get(node).map_or(&self.default_rules, |work| &work.drain)
    }

    pub fn is_own(&self, pod: &Pod) -> bool {
        pod.controller.is_some() && pod.controller.as_deref() == self.picture.own_workload.as_ref()
    }

    /// Whether the maintenance controller leaves the pod on its node. Its own pods stay where no other node would
    /// take them, since nothing else would end the cordon.
    pub fn leaves_alone(&self, pod: &Pod) -> bool {
        if self.options.action != Action::Maintain {
            return false;
        }
        let rules = self.drain_rules(&pod.node);
        if rules.depth < Depth::Drained || pod.labels.contains_key(keys::PLAN_STEP) {
            true
        } else if self.is_own(pod) {
            !self.index.deployment_of(pod).is_some_and(|deployment| self.index.has_other_node_for(pod, deployment))
        } else {
            !rules.pod_selector.matches(&pod.labels)
        }
    }

    /// Such a roll only terminates, as kops's does. It is for clusters that could not recover while it waited.
    pub fn is_cloud_only(&self) -> bool {
        self.picture.cluster.is_none()
    }

    pub fn index(&self) -> &Index<'a> {
        &self.index
    }

    /// A balancer of the group that would send traffic nowhere without `member` and those `also_gone`.
    pub fn left_empty_by(
        &self,
        view: &GroupView<'a>,
        member: InstanceView<'_>,
        also_gone: &[&InstanceId],
    ) -> Option<&'a Balancer> {
        view.group.balancers.iter().find(|balancer| self.is_last_target(balancer, member.id, also_gone))
    }

    pub fn is_last_target(&self, balancer: &Balancer, instance: &InstanceId, also_gone: &[&InstanceId]) -> bool {
        self.picture.healthy_targets(balancer).filter(|id| !also_gone.contains(id)).eq([instance])
    }
}

impl<'a> GroupView<'a> {
    fn new(
        group: &'a Group,
        picture: &'a Picture,
        record: &'a Record,
        options: &'a Options,
        unhealthy: &HashSet<&InstanceId>,
    ) -> Self {
        let entry = record.groups.get(&group.name);
        let role = entry
            .filter(|_| picture.source == Source::Tags)
            .map_or(group.role, |entry| entry.header.role.min(group.role));
        let revision = options.revision.as_deref().or_else(|| entry?.header.revision.as_deref());
        let mut gone: BTreeMap<&InstanceId, &Target> = entry.iter().flat_map(|entry| &entry.targets).collect();
        let member = |instance: &'a Instance| {
            let id = &instance.id;
            let node = picture
                .cluster
                .as_ref()
                .and_then(|cluster| cluster.nodes.get(instance.node.as_ref()?))
                .map(AsRef::as_ref);
            let target = if gone.get(id).is_some_and(|target| target.is_done(node)) { None } else { gone.remove(id) };
            let needs_node = picture.cluster.is_some() && role != Role::Bastion;
            let fails_probe =
                picture.probes.as_ref().zip(node).is_some_and(|(probes, node)| probes.reports_unhealthy(&node.name));
            let is_unhealthy = fails_probe || unhealthy.contains(id);
            let has_revision = revision.is_some() && node.is_some_and(|node| node.revision.as_deref() == revision);
            InstanceView { id, instance, node, target, needs_node, is_unhealthy, has_revision }
        };
        let members: Vec<_> = group.instances.iter().map(member).collect();
        let size = members.iter().filter(|member| !member.is(InstanceState::Terminating)).count();
        let limits = Limits::resolve(options.rolling_update.or(group.settings), role, group.launcher, size);
        Self {
            group,
            name: &group.name,
            role,
            selected: options.selection.includes(&group.name, role),
            limits: if picture.cluster.is_some() { limits } else { limits.without_surge() },
            desired: entry.and_then(|entry| entry.header.size).unwrap_or(group.desired),
            entry,
            revision,
            members,
            gone,
        }
    }

    /// The targets that still exist.
    pub fn targets(&self) -> impl DoubleEndedIterator<Item = InstanceView<'a>> + use<'_, 'a> {
        self.members.iter().copied().filter(|member| member.target.is_some())
    }

    /// The members that are meant to stay.
    pub fn retained(&self) -> impl Iterator<Item = InstanceView<'a>> + use<'_, 'a> {
        self.members.iter().copied().filter(|member| member.target.is_none() && member.instance.state.is_attached())
    }

    pub fn in_progress(&self) -> impl Iterator<Item = InstanceView<'a>> + use<'_, 'a> {
        self.targets().filter(|member| member.is_in_progress() && !member.is(InstanceState::Terminating))
    }

    pub fn has_begun(&self) -> bool {
        self.entry.is_some_and(|entry| entry.header.begun)
    }

    /// Whether the roll has disturbed the group and has not finished it.
    pub fn is_under_way(&self) -> bool {
        self.selected && self.entry.is_some_and(|entry| entry.header.begun && !entry.targets.is_empty())
    }

    pub fn baseline(&self) -> Option<&'a Baseline> {
        self.entry.map(|entry| &entry.baseline)
    }

    pub fn serving_capacity(&self) -> usize {
        self.members.iter().filter(|member| member.is_serving()).map(|member| member.instance.weight).sum()
    }
}

impl InstanceView<'_> {
    pub fn is(self, state: InstanceState) -> bool {
        self.instance.state == state
    }

    pub fn is_at(self, stage: Stage) -> bool {
        self.target.is_some_and(|target| target.stage == stage)
    }

    pub fn is_in_progress(self) -> bool {
        self.target.is_some_and(Target::is_in_progress)
    }

    /// Whether it runs on top of the group's desired capacity, or is about to.
    pub fn is_extra(self) -> bool {
        self.target.is_some_and(|target| target.surged)
            || self.is(InstanceState::Detached)
            || self.is(InstanceState::Standby)
    }

    /// Whether it is up, whatever the roll is doing to it.
    pub fn is_up(self) -> bool {
        matches!(self.instance.state, InstanceState::InService | InstanceState::Detached | InstanceState::Standby)
            && (!self.needs_node || self.node.is_some_and(Node::is_ready))
    }

    /// Whether it counts towards the capacity that `maxUnavailable` protects.
    pub fn is_serving(self) -> bool {
        self.is_up()
            && self.target.map_or(self.instance.state.is_attached(), |target| target.stage == Stage::Queued)
            && !self.node.is_some_and(|node| node.draining || node.has_taint(keys::AUTOSCALER_DELETING))
    }

    /// Why it needs replacing, `--force` aside.
    pub fn outdated(self) -> Option<Outdated> {
        let because = |cause, detail: String| Outdated { cause, detail };
        self.instance
            .drift
            .clone()
            .filter(|_| !self.has_revision)
            .or_else(|| {
                self.is(InstanceState::Detached).then(|| because(Cause::Detached, "detached from its group".into()))
            })
            .or_else(|| {
                let annotated = self.node.is_some_and(|node| node.needs_update);
                annotated.then(|| because(Cause::Annotation, format!("annotated {}", keys::NEEDS_UPDATE)))
            })
    }
}
