//! The maintenance controller's own writes. Each can be repeated.

use std::fmt;

use super::api::upgrade::PlanStatus;
use crate::picture::{Labels, Uid};

/// A `version` is the resource version that the change was planned from. It applies to no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    CreateNodeReboot {
        node: String,
        uid: Uid,
    },
    OrderReboot {
        node: String,
        version: String,
        request: String,
        boot_id: String,
        incarnation: String,
    },
    ConfirmReboot {
        node: String,
        version: String,
        token: String,
    },
    /// kured's labels and annotations, as a reboot begins or ends.
    MarkReboot {
        node: String,
        uid: Uid,
        is_rebooting: bool,
        labels: Labels,
        annotates: bool,
    },
    /// `--prefer-no-schedule-taint`
    TaintForReboot {
        node: String,
        uid: Uid,
        key: String,
        is_wanted: bool,
    },
    SetPlanStatus {
        namespace: String,
        plan: String,
        status: Box<PlanStatus>,
    },
    CreateJob {
        namespace: String,
        job: String,
        manifest: String,
    },
    /// Kubernetes deletes it a while later.
    ExpireJob {
        namespace: String,
        job: String,
        uid: Uid,
    },
    DeleteJob {
        namespace: String,
        job: String,
        uid: Uid,
    },
    LabelUpgraded {
        node: String,
        uid: Uid,
        plan: String,
        labels: Labels,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateNodeReboot { node, .. } => write!(f, "create NodeReboot {node}"),
            Self::OrderReboot { node, .. } => write!(f, "order the reboot of node {node}"),
            Self::ConfirmReboot { node, .. } => write!(f, "confirm the reboot of node {node}"),
            Self::MarkReboot { node, is_rebooting: true, .. } => write!(f, "mark node {node} as rebooting"),
            Self::MarkReboot { node, .. } => write!(f, "mark node {node} as no longer rebooting"),
            Self::TaintForReboot { node, key, is_wanted: true, .. } => write!(f, "add the taint {key} to node {node}"),
            Self::TaintForReboot { node, key, .. } => write!(f, "remove the taint {key} from node {node}"),
            Self::SetPlanStatus { plan, status, .. } => {
                write!(f, "update the status of Plan {plan}, which is applying to [{}]", status.applying.join(", "))
            }
            Self::CreateJob { namespace, job, .. } => write!(f, "create Job {namespace}/{job}"),
            Self::ExpireJob { namespace, job, .. } => write!(f, "let Job {namespace}/{job} expire"),
            Self::DeleteJob { namespace, job, .. } => write!(f, "delete Job {namespace}/{job}"),
            Self::LabelUpgraded { node, plan, .. } => write!(f, "label node {node} as upgraded by Plan {plan}"),
        }
    }
}
