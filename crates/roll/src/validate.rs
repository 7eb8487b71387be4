//! kops's cluster validation, as a function of a picture. Scripts match its kinds and messages, so they are kept.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use crate::api::Role;
use crate::picture::{Cluster, Group, Instance, InstanceState, Launcher, Node, Phase, Picture, Pod, Priority, Source};

#[derive(Clone, Debug)]
pub struct Failure<'a> {
    pub kind: Kind,
    pub name: String,
    pub message: String,
    /// The machine that it was found on, or the group alone.
    pub group: Option<&'a Group>,
    pub instance: Option<&'a Instance>,
    /// Whether it concerns the whole cluster, wherever it was found.
    pub cluster_wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Kind {
    #[serde(rename = "dns")]
    Dns,
    InstanceGroup,
    Machine,
    Node,
    Pod,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Dns { f.write_str("dns") } else { write!(f, "{self:?}") }
    }
}

/// An instance that has joined the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Joined<'a> {
    pub group: &'a Group,
    pub instance: &'a Instance,
    pub node: &'a Node,
}

#[derive(Clone, Debug, Default)]
pub struct Validation<'a> {
    pub failures: Vec<Failure<'a>>,
    pub nodes: Vec<Joined<'a>>,
}

impl<'a> Validation<'a> {
    pub fn of(picture: &'a Picture) -> Self {
        let mut validation = Self::default();
        if let Some(cluster) = &picture.cluster {
            for group in &picture.groups {
                validation.check_size(group);
                validation.check_instances(group, cluster);
            }
            if picture.source == Source::Kops {
                validation.check_components(cluster);
            }
            validation.check_critical_pods(cluster);
        }
        validation
    }

    /// The result when the API's name still resolves to the address that kops gives it at first.
    pub fn of_placeholder_dns(message: String) -> Self {
        Self { failures: vec![Failure::new(Kind::Dns, "apiserver", message)], nodes: Vec::new() }
    }

    /// Forgets the workers that are absent or not ready, and their pods, if there are at most `limit` of them.
    pub fn tolerate_unready_workers(&mut self, limit: usize) {
        let on_worker = |failure: &Failure<'a>| {
            failure.instance.filter(|_| failure.group.is_some_and(|group| group.role == Role::Node))
        };
        let unready = self.failures.iter().filter(|failure| matches!(failure.kind, Kind::Machine | Kind::Node));
        let unready: HashSet<&str> = unready.filter_map(on_worker).map(|instance| instance.id.as_str()).collect();
        if unready.len() <= limit {
            self.failures
                .retain(|failure| on_worker(failure).is_none_or(|instance| !unready.contains(instance.id.as_str())));
        }
    }

    /// Keeps only what was found in the chosen groups.
    pub fn restrict_to(&mut self, chosen: impl Fn(&Group) -> bool) {
        self.failures.retain(|failure| failure.group.is_some_and(&chosen));
        self.nodes.retain(|joined| chosen(joined.group));
    }

    fn check_size(&mut self, group: &'a Group) {
        let Group { name, desired, .. } = group;
        let have = attached_capacity(group);
        let message = if !group.exists {
            format!("InstanceGroup {name:?} is missing from the cloud provider")
        } else if have < *desired && group.launcher == Launcher::ScalingGroup {
            format!("InstanceGroup {name:?} did not have enough nodes {have} vs {desired}")
        } else {
            return;
        };
        self.failures.push(Failure { group: Some(group), ..Failure::new(Kind::InstanceGroup, name, message) });
    }

    fn check_instances(&mut self, group: &'a Group, cluster: &'a Cluster) {
        let running =
            |instance: &&Instance| !matches!(instance.state, InstanceState::Warm | InstanceState::Terminating);
        for instance in group.instances.iter().filter(running) {
            if let Some(node) = instance.node.as_ref().and_then(|name| cluster.nodes.get(name)) {
                self.nodes.push(Joined { group, instance, node });
                if !node.is_ready() {
                    let message = format!("node {:?} of role {:?} is not ready", node.name, group.role.node_label());
                    self.failures.push(Failure::new(Kind::Node, &node.name, message).on(group, instance));
                }
            } else if group.role != Role::Bastion && instance.state.is_attached() {
                let message = format!("machine {:?} has not yet joined cluster", instance.id.as_str());
                self.failures.push(Failure::new(Kind::Machine, instance.id.as_str(), message).on(group, instance));
            }
        }
    }

    /// A new master is Ready before its static pods appear.
    fn check_components(&mut self, cluster: &Cluster) {
        let present: BTreeSet<_> =
            cluster.pods.iter().filter_map(|pod| Some((pod.node.as_str(), pod.component()?))).collect();
        for &Joined { group, instance, node } in self.nodes.iter().filter(|joined| joined.node.is_ready()) {
            let expected: &[&str] = match group.role {
                Role::ControlPlane => &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
                Role::ApiServer => &["kube-apiserver"],
                _ => &[],
            };
            for component in expected.iter().filter(|component| !present.contains(&(node.name.as_str(), **component))) {
                let message = format!("control-plane node {:?} is missing {component} pod", node.name);
                self.failures.push(Failure::new(Kind::Node, &node.name, message).on(group, instance));
            }
        }
    }

    fn check_critical_pods(&mut self, cluster: &Cluster) {
        let joined: HashMap<&str, &Joined<'a>> =
            self.nodes.iter().map(|joined| (joined.node.name.as_str(), joined)).collect();
        for pod in &cluster.pods {
            let Some(message) = critical_pod_problem(pod) else { continue };
            let host = joined.get(pod.node.as_str());
            // Pods outlive their Node for a while; those are leftovers, not failures.
            if !pod.node.is_empty() && !cluster.nodes.contains_key(&pod.node) {
                continue;
            }
            self.failures.push(Failure {
                group: host.map(|host| host.group),
                instance: host.map(|host| host.instance),
                cluster_wide: pod.priority == Priority::ClusterCritical && (!pod.mirror || host.is_none()),
                ..Failure::new(Kind::Pod, &pod.path(), message)
            });
        }
    }
}

impl<'a> Failure<'a> {
    fn new(kind: Kind, name: &str, message: String) -> Self {
        Self { kind, name: name.to_owned(), message, group: None, instance: None, cluster_wide: false }
    }

    fn on(self, group: &'a Group, instance: &'a Instance) -> Self {
        Self { group: Some(group), instance: Some(instance), ..self }
    }
}

pub(crate) fn attached_capacity(group: &Group) -> usize {
    group.instances.iter().filter(|instance| instance.state.is_attached()).map(|instance| instance.weight).sum()
}

fn critical_pod_problem(pod: &Pod) -> Option<String> {
    let class = match pod.priority {
        Priority::Ordinary => return None,
        Priority::NodeCritical => "system-node-critical",
        Priority::ClusterCritical => "system-cluster-critical",
    };
    let problem = match pod.phase {
        Phase::Succeeded => return None,
        Phase::Pending => "is pending".to_owned(),
        Phase::Unknown => "is unknown phase".to_owned(),
        Phase::Running | Phase::Failed if pod.unready_containers.is_empty() => return None,
        Phase::Running | Phase::Failed => format!("is not ready ({})", pod.unready_containers.join(",")),
    };
    Some(format!("{class} pod {:?} {problem}", pod.name))
}
