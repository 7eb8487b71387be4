//! The writes of a roll. Each can be repeated, and each names exactly the object that it is for.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::maintenance::change::Change;
use crate::picture::{Balancer, CloudGroupName, Eviction, InstanceId, Pod, Uid};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Step {
    ChangeNode {
        node: String,
        uid: Uid,
        change: NodeChange,
    },
    Evict {
        namespace: String,
        pod: String,
        uid: Uid,
        #[serde(skip)]
        eviction: Eviction,
    },
    /// Takes a pod out of its ReplicaSet, which then starts a successor.
    SurgePod {
        namespace: String,
        pod: String,
        uid: Uid,
    },
    /// Gives it back to its ReplicaSet.
    ReturnPod {
        namespace: String,
        pod: String,
        uid: Uid,
    },
    MarkRevision {
        node: String,
        uid: Uid,
        revision: String,
    },
    DeleteNode {
        node: String,
        uid: Uid,
    },
    MoveEtcdLeader {
        cluster: String,
        from: String,
        to: String,
        #[serde(skip)]
        to_member: u64,
    },
    Grow {
        cloud_group: CloudGroupName,
        desired: usize,
    },
    /// Tags the instance and then detaches it. Unless the group shrinks, it launches a replacement.
    Detach {
        cloud_group: CloudGroupName,
        instance: InstanceId,
        shrink: bool,
    },
    Attach {
        cloud_group: CloudGroupName,
        instance: InstanceId,
    },
    RemoveDetachTag {
        instance: InstanceId,
    },
    Deregister {
        instance: InstanceId,
        balancer: Balancer,
    },
    Register {
        instance: InstanceId,
        balancer: Balancer,
    },
    Terminate {
        instance: InstanceId,
    },
    RunCommand {
        group: String,
        node: String,
        /// For how long the command may go on once the node is Ready after a reboot.
        #[serde(skip)]
        after_reboot: Option<Duration>,
    },
    Maintain {
        #[serde(skip)]
        change: Change,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeChange {
    Taint,
    Untaint,
    /// Also keeps the node out of the balancers of Services.
    Cordon,
    Uncordon,
    /// The same, where somebody else's cordon stays.
    Unmark,
    /// Keeps away the pods that a cordon does not, without saying that the node is leaving.
    TaintNoSchedule,
    UntaintNoSchedule,
    /// Disables cluster-autoscaler's scale-down, which would otherwise remove a replacement while it is still empty.
    Shield,
    Unshield,
}

impl Step {
    pub fn evict(pod: &Pod, eviction: Eviction) -> Self {
        Self::Evict { namespace: pod.namespace.clone(), pod: pod.name.clone(), uid: pod.uid.clone(), eviction }
    }

    pub fn surge(pod: &Pod) -> Self {
        Self::SurgePod { namespace: pod.namespace.clone(), pod: pod.name.clone(), uid: pod.uid.clone() }
    }

    pub fn return_pod(pod: &Pod) -> Self {
        Self::ReturnPod { namespace: pod.namespace.clone(), pod: pod.name.clone(), uid: pod.uid.clone() }
    }

    /// Whether it only sets or removes a mark, which a person who watches the roll need not see.
    pub fn is_bookkeeping(&self) -> bool {
        match self {
            Self::ChangeNode { change, .. } => !matches!(change, NodeChange::Cordon | NodeChange::Uncordon),
            _ => matches!(self, Self::MarkRevision { .. } | Self::RemoveDetachTag { .. }),
        }
    }

    /// Whether it takes something away, so that what was seen before it says nothing about the time after.
    pub fn disturbs(&self) -> bool {
        matches!(
            self,
            Self::Evict { .. }
                | Self::Grow { .. }
                | Self::Detach { .. }
                | Self::Terminate { .. }
                | Self::RunCommand { .. }
                | Self::Maintain { .. }
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangeNode { node, change, .. } => match change {
                NodeChange::Taint => write!(f, "taint node {node}"),
                NodeChange::Untaint => write!(f, "untaint node {node}"),
                NodeChange::Cordon => write!(f, "cordon node {node}"),
                NodeChange::Uncordon => write!(f, "uncordon node {node}"),
                NodeChange::Unmark => write!(f, "remove the roll's marks from node {node}, which stays cordoned"),
                NodeChange::TaintNoSchedule => write!(f, "keep new pods off node {node}"),
                NodeChange::UntaintNoSchedule => write!(f, "allow new pods on node {node}"),
                NodeChange::Shield => write!(f, "shield node {node} from scale-down"),
                NodeChange::Unshield => write!(f, "allow scale-down of node {node}"),
            },
            Self::Evict { namespace, pod, .. } => write!(f, "evict pod {namespace}/{pod}"),
            Self::SurgePod { namespace, pod, .. } => write!(f, "start a successor for pod {namespace}/{pod}"),
            Self::ReturnPod { namespace, pod, .. } => write!(f, "return pod {namespace}/{pod} to its ReplicaSet"),
            Self::MarkRevision { node, revision, .. } => write!(f, "mark node {node} with revision {revision}"),
            Self::DeleteNode { node, .. } => write!(f, "delete node {node}"),
            Self::MoveEtcdLeader { cluster, from, to, .. } => {
                write!(f, "move the leadership of etcd {cluster} from {from} to {to}")
            }
            Self::Grow { cloud_group, desired } => {
                write!(f, "raise the desired capacity of {cloud_group} to {desired}")
            }
            Self::Detach { instance, shrink: false, .. } => write!(f, "detach {instance} so that a replacement starts"),
            Self::Detach { instance, shrink: true, .. } => {
                write!(f, "detach {instance} and lower the desired capacity again")
            }
            Self::Attach { cloud_group, instance } => write!(f, "attach {instance} to {cloud_group} again"),
            Self::RemoveDetachTag { instance } => write!(f, "untag {instance}"),
            Self::Deregister { instance, balancer } => write!(f, "deregister {instance} from {balancer}"),
            Self::Register { instance, balancer } => write!(f, "register {instance} with {balancer}"),
            Self::Terminate { instance } => write!(f, "terminate {instance}"),
            Self::RunCommand { node, .. } => write!(f, "run the replacement command for node {node}"),
            Self::Maintain { change } => change.fmt(f),
        }
    }
}
