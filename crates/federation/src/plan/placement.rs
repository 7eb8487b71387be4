//! What is wanted of an object in each cluster.

use kube::core::SelectorExt;

use super::render::{DesiredCopy, render};
use super::staging::{Staging, Version};
use crate::api::federated::{Federated, FederatedSpec, Placement};
use crate::api::preference::{Share, ShareState};
use crate::api::state::Cause;
use crate::api::status::{Problem, Reason};
use crate::api::type_config::TypeSpec;
use crate::api::{Invalid, Labels};

/// Every cluster has its own. Their FederatedNamespaces only decide where their contents go.
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
}

/// Everything outside the members that bears on one object.
#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub types: &'a TypeSpec,
    pub object: &'a Federated,
    pub namespace: NamespacePlacement<'a>,
    pub replica_plan: ReplicaPlan<'a>,
    /// Ours, which is treated like a system namespace.
    pub own_namespace: &'a str,
    pub staging: &'a Staging,
    /// That of the FederatedNamespace.
    pub namespace_staging: &'a Staging,
}

/// The FederatedNamespace of the object's namespace.
#[derive(Clone, Copy)]
pub enum NamespacePlacement<'a> {
    NotNeeded,
    Starting,
    /// Why we cannot tell.
    Unknown(&'a str),
    /// There is none, or it is going in a way that keeps the copies. That is no request to delete them.
    Missing,
    /// It is being deleted, and keeps our finalizer until the copies in the namespace are gone.
    Deleting,
    Found(&'a Federated),
}

/// What else is being deleted together with a federated object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The object is not being deleted, or the host has not been asked yet.
    Unchecked,
    Alone,
    /// Its namespace on the host. The object itself may not have been reached yet.
    WithNamespace,
    /// The CRD of its kind. Whoever deletes that is uninstalling, and does not mean the copies.
    WithCrd,
}

/// The ReplicaSchedulingPreference of the object's name.
#[derive(Clone, Copy)]
pub enum ReplicaPlan<'a> {
    None,
    /// There may be one, or there is one and its first plan is not made yet.
    Starting,
    Planned {
        shares: &'a [Share],
        within_selector: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DesiredState {
    /// With its share of the replicas, if they are divided.
    Present(Option<u64>),
    /// With the changes outside the object that made it so. Each may remove many other copies too.
    Absent(Vec<Cause>),
    /// The copy stays, and is ours no longer.
    Released,
    /// We do not know what the user wants, so whatever is there stays as it is.
    Untouched,
    /// As for `Untouched`, but the answer is on its way.
    Undecided,
    /// As for `Absent`, but the deletion waits for `fed confirm`.
    Paused(Cause),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    In,
    NotListed,
    NotMatched,
    /// It could mean either.
    Ambiguous,
}

impl Placement {
    /// Until v0.1.0-rc6 KubeFed went by the selector here, and later it chose no cluster.
    fn is_ambiguous(&self) -> bool {
        self.selector.is_some() && self.clusters.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn includes(&self, cluster: Cluster) -> bool {
        self.choose(cluster) == Choice::In
    }

    fn choose(&self, cluster: Cluster) -> Choice {
        match (&self.clusters, self.by_selector(cluster)) {
            (_, Choice::In) if self.is_ambiguous() => Choice::Ambiguous,
            (Some(names), _) if names.iter().any(|name| name == cluster.name) => Choice::In,
            (Some(_), _) if !self.is_ambiguous() => Choice::NotListed,
            (_, by_selector) => by_selector,
        }
    }

    fn by_selector(&self, cluster: Cluster) -> Choice {
        match &self.selector {
            Some(selector) if selector.matches(cluster.labels) => Choice::In,
            Some(_) => Choice::NotMatched,
            None => Choice::NotListed,
        }
    }
}

impl<'a> PlanInput<'a> {
    /// For an object that no other bears on.
    pub fn alone(types: &'a TypeSpec, object: &'a Federated, own_namespace: &'a str) -> Self {
        let (namespace, replica_plan, staging) = (NamespacePlacement::NotNeeded, ReplicaPlan::None, &Staging::None);
        Self { types, object, namespace, replica_plan, own_namespace, staging, namespace_staging: staging }
    }

    /// The spec that the cluster follows, which under a policy may be an earlier one.
    fn spec_for(&self, cluster: Cluster) -> Option<&'a FederatedSpec> {
        if let Version::Recorded(spec, _) = self.staging.version(cluster) { Some(spec) } else { self.spec().ok() }
    }

    /// `None` if the spec is invalid. `replicas` is the cluster's share of them.
    pub fn render(&self, cluster: Cluster, replicas: Option<u64>) -> Option<Result<DesiredCopy, Problem>> {
        let config = self.staging.config_digest(self.object, cluster);
        let copy = render(&self.types.target, &self.object.meta.key(), self.spec_for(cluster)?, cluster, replicas);
        Some(copy.map(|copy| copy.with_config_digest(config)))
    }

    /// Whether the cluster would have a copy if there were no stages.
    pub fn is_placed_by_host(&self, cluster: Cluster) -> bool {
        let unstaged = Self { staging: &Staging::None, namespace_staging: &Staging::None, ..*self };
        !self.object.meta.is_deleting() && matches!(unstaged.eligible(cluster), DesiredState::Present(_))
    }

    /// What the status says if a policy keeps the host's version from that cluster.
    pub fn held_back(&self, cluster: Cluster) -> Option<Problem> {
        if self.staging.is_behind(self.object, cluster) && !self.is_system_namespace() {
            return self.staging.explanation();
        }
        let unstaged = Self { namespace_staging: &Staging::None, ..*self };
        let awaits_namespace = unstaged.by_namespace(cluster) == Ok(Choice::In)
            && self.by_namespace(cluster) != Ok(Choice::In)
            && !matches!(self.namespace_staging, Staging::Unknown(_));
        awaits_namespace.then(|| self.namespace_staging.explanation()).flatten()
    }

    pub fn spec(&self) -> Result<&'a FederatedSpec, Invalid> {
        let meta = &self.object.meta;
        if self.types.is_namespace() && meta.name != meta.namespace {
            return Err(Invalid::new("metadata.name", format!("it must be {}, like its namespace", meta.namespace)));
        }
        self.object.spec.as_ref().map_err(Clone::clone)
    }

    pub fn is_system_namespace(&self) -> bool {
        let name = self.object.meta.name.as_str();
        self.types.is_namespace() && (SYSTEM_NAMESPACES.contains(&name) || name == self.own_namespace)
    }

    /// Whether the FederatedNamespace, the preference or the policy is yet to be read.
    pub fn is_starting(&self) -> bool {
        [self.staging, self.namespace_staging].iter().any(|staging| matches!(staging, Staging::Starting))
            || matches!(self.namespace, NamespacePlacement::Starting)
            || matches!(self.replica_plan, ReplicaPlan::Starting)
    }

    pub fn desired(&self, cluster: Cluster, deletion: Deletion) -> DesiredState {
        let object = self.object;
        match deletion {
            _ if self.is_system_namespace() => DesiredState::Released,
            _ if !object.meta.is_deleting() && deletion != Deletion::WithNamespace => self.placed(cluster),
            _ if object.orphans() || !object.has_sync_finalizer() => DesiredState::Released,
            Deletion::Unchecked => DesiredState::Undecided,
            Deletion::WithCrd => DesiredState::Released,
            Deletion::Alone if !matches!(self.staging.version(cluster), Version::Latest) => self.placed(cluster),
            _ if object.delete_options().is_err() => DesiredState::Untouched,
            Deletion::Alone | Deletion::WithNamespace => {
                let with_namespace = deletion == Deletion::WithNamespace
                    || self.types.is_namespace()
                    || matches!(self.namespace, NamespacePlacement::Deleting);
                DesiredState::Absent(self.namespace_cause().filter(|_| with_namespace).into_iter().collect())
            }
        }
    }

    /// `Some` if a copy there is due to go, or will be as soon as the division of replicas has caught up.
    pub fn causes_of_removal(&self, cluster: Cluster, deletion: Deletion) -> Option<Vec<Cause>> {
        let replica_plan = match self.replica_plan {
            ReplicaPlan::Starting => ReplicaPlan::Planned { shares: &[], within_selector: false },
            ReplicaPlan::Planned { within_selector, .. } => ReplicaPlan::Planned { shares: &[], within_selector },
            ReplicaPlan::None => ReplicaPlan::None,
        };
        match (Self { replica_plan, ..*self }).desired(cluster, deletion) {
            DesiredState::Absent(causes) => Some(causes),
            _ => None,
        }
    }

    /// What would be wanted if the object were not being deleted.
    pub fn placed(&self, cluster: Cluster) -> DesiredState {
        let is_outside_namespace = || matches!(self.by_namespace(cluster), Ok(Choice::NotListed | Choice::NotMatched));
        match self.staging.version(cluster) {
            Version::Undecided => return DesiredState::Undecided,
            Version::Removed => return DesiredState::Absent(Vec::new()),
            Version::Unrecorded if !is_outside_namespace() => return DesiredState::Untouched,
            Version::Latest | Version::Unrecorded | Version::Recorded(..) => {}
        }
        match (self.eligible(cluster), self.replica_plan) {
            (DesiredState::Present(_), ReplicaPlan::Planned { shares, .. }) => {
                match shares.iter().find(|share| share.name == cluster.name) {
                    Some(share) if share.state == ShareState::Unavailable => DesiredState::Untouched,
                    Some(share) => DesiredState::Present(Some(share.replicas)),
                    None => DesiredState::Undecided,
                }
            }
            // A selector that matches nothing leaves the last plan in force, as in KubeFed.
            (DesiredState::Absent(_), ReplicaPlan::Planned { shares, within_selector: true })
                if self.by_namespace(cluster) == Ok(Choice::In)
                    && shares.iter().any(|share| share.name == cluster.name) =>
            {
                DesiredState::Undecided
            }
            (desired, _) => desired,
        }
    }

    /// The intersection of the object's placement with its namespace's, before any division of replicas.
    pub fn eligible(&self, cluster: Cluster) -> DesiredState {
        let Some(spec) = self.spec_for(cluster) else { return DesiredState::Untouched };
        let own = match self.replica_plan {
            ReplicaPlan::None if self.has_lost_its_preference() => Choice::Ambiguous,
            ReplicaPlan::None => spec.placement.choose(cluster),
            ReplicaPlan::Starting => return DesiredState::Undecided,
            ReplicaPlan::Planned { within_selector: true, .. } => spec.placement.by_selector(cluster),
            ReplicaPlan::Planned { within_selector: false, .. } => Choice::In,
        };
        let by_namespace = match self.by_namespace(cluster) {
            Ok(choice) => choice,
            Err(desired) => return desired,
        };
        let choices = [own, by_namespace];
        if choices.iter().all(|choice| matches!(choice, Choice::In | Choice::Ambiguous)) {
            return if choices.contains(&Choice::Ambiguous) {
                DesiredState::Untouched
            } else {
                DesiredState::Present(None)
            };
        }
        let for_namespace = if self.types.is_namespace() { own } else { by_namespace };
        let namespace =
            self.namespace_cause().filter(|_| matches!(for_namespace, Choice::NotListed | Choice::NotMatched));
        let labels = choices.contains(&Choice::NotMatched).then(|| Cause::Cluster(cluster.name.to_owned()));
        DesiredState::Absent(namespace.into_iter().chain(labels).collect())
    }

    /// Without a placement of its own, the object would now be deleted everywhere. KubeFed kept the last plan.
    fn has_lost_its_preference(&self) -> bool {
        let has_no_placement = self.spec().is_ok_and(|spec| spec.placement == Placement::default());
        matches!(self.replica_plan, ReplicaPlan::None) && self.object.status.scheduled && has_no_placement
    }

    pub fn is_scheduled(&self) -> bool {
        match self.replica_plan {
            ReplicaPlan::Planned { .. } => true,
            ReplicaPlan::None if self.spec().is_ok() => self.has_lost_its_preference(),
            ReplicaPlan::None | ReplicaPlan::Starting => self.object.status.scheduled,
        }
    }

    fn by_namespace(&self, cluster: Cluster) -> Result<Choice, DesiredState> {
        let is_federated = matches!(self.namespace, NamespacePlacement::Found(_) | NamespacePlacement::Deleting);
        match self.namespace_staging.version(cluster) {
            Version::Undecided if is_federated => return Err(DesiredState::Undecided),
            Version::Unrecorded if is_federated => return Err(DesiredState::Untouched),
            Version::Recorded(spec, _) if is_federated => return Ok(spec.placement.choose(cluster)),
            _ => {}
        }
        match self.namespace {
            NamespacePlacement::NotNeeded => Ok(Choice::In),
            NamespacePlacement::Starting => Err(DesiredState::Undecided),
            NamespacePlacement::Unknown(_) | NamespacePlacement::Missing => Err(DesiredState::Untouched),
            NamespacePlacement::Deleting => Ok(Choice::NotListed),
            NamespacePlacement::Found(found) => {
                found.spec.as_ref().map(|spec| spec.placement.choose(cluster)).or(Err(DesiredState::Untouched))
            }
        }
    }

    fn namespace_cause(&self) -> Option<Cause> {
        let namespace = &self.object.meta.namespace;
        (!namespace.is_empty()).then(|| Cause::Namespace(namespace.clone()))
    }

    /// What is wrong with the object as a whole.
    pub fn problem(&self) -> Option<Problem<Reason>> {
        let invalid =
            |invalid| Problem::new(Reason::InvalidSpec, format!("{invalid}. Its copies are left as they are"));
        if self.object.meta.is_deleting() {
            return self.object.delete_options().err().map(invalid);
        }
        let spec = match self.spec() {
            Ok(spec) => spec,
            Err(error) => return Some(invalid(error)),
        };
        let namespace = &self.object.meta.namespace;
        let ambiguous = |whose: &str| {
            let message = format!(
                "{whose} has both `clusters: []` and a clusterSelector, which KubeFed's versions read differently. \
                 Existing copies are kept: remove `clusters` to go by the selector, or the selector to delete them"
            );
            Problem::new(Reason::AmbiguousPlacement, message)
        };
        let unknown =
            |why: &str| Problem::new(Reason::ComputePlacementFailed, format!("{why}. Copies are left as they are"));
        match self.namespace {
            NamespacePlacement::Unknown(why) => return Some(unknown(why)),
            NamespacePlacement::Found(found) => match &found.spec {
                Err(error) => return Some(unknown(&format!("the FederatedNamespace {namespace} is invalid: {error}"))),
                Ok(found) if found.placement.is_ambiguous() => {
                    return Some(ambiguous(&format!("the FederatedNamespace {namespace}")));
                }
                Ok(_) => {}
            },
            NamespacePlacement::Missing | NamespacePlacement::Deleting => {
                let remedy = format!("run `stanchion fed federate namespace {namespace}`");
                let message = format!("namespace {namespace} has no FederatedNamespace: {remedy}");
                return Some(Problem::new(Reason::NamespaceNotFederated, message));
            }
            NamespacePlacement::NotNeeded | NamespacePlacement::Starting => {}
        }
        if self.has_lost_its_preference() {
            let message = "its ReplicaSchedulingPreference is gone, and it has no placement. Existing copies are kept: \
                           add spec.placement, with `clusters: []` to delete them";
            return Some(Problem::new(Reason::AmbiguousPlacement, message));
        }
        (matches!(self.replica_plan, ReplicaPlan::None) && spec.placement.is_ambiguous())
            .then(|| ambiguous("spec.placement"))
    }
}
