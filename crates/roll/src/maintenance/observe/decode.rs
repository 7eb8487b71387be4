//! Picks the inventory's fields out of Kubernetes objects.

use serde::Deserialize;
use serde_json::Value;

use crate::api::keys::PLAN_STEP;
use crate::maintenance::api::keys::{JOB_EXPIRING, JOB_PLAN, PLAN_LABEL_PREFIX};
use crate::maintenance::api::reboot::{AgentStatus, NodeReboot, Order};
use crate::maintenance::api::upgrade::{JobStep, UpgradePlan};
use crate::maintenance::inventory::{Job, JobState};
use crate::observe::decode::{Decode, list, strings, text, time};
use crate::picture::Uid;

impl Decode for NodeReboot {
    fn decode(object: &Value) -> Self {
        Self::read(object)
    }
}

impl NodeReboot {
    pub fn read(object: &Value) -> Self {
        Self {
            node: text(object, "/metadata/name"),
            version: text(object, "/metadata/resourceVersion"),
            order: object.pointer("/spec/order").and_then(|order| Order::deserialize(order).ok()),
            status: object.get("status").and_then(|status| AgentStatus::deserialize(status).ok()).unwrap_or_default(),
        }
    }
}

impl Decode for UpgradePlan {
    fn decode(object: &Value) -> Self {
        Self::read(object)
    }
}

impl Decode for Job {
    fn decode(job: &Value) -> Self {
        Self::read(job)
    }
}

impl Job {
    pub fn read(job: &Value) -> Self {
        let labels = strings(job, "/metadata/labels");
        let label = |key: &str| labels.get(key).cloned().unwrap_or_default();
        let condition = |kind: &str| {
            list(job, "/status/conditions").find(|it| text(it, "/type") == kind && text(it, "/status") == "True")
        };
        let state = match (condition("Complete"), condition("Failed")) {
            (Some(_), _) => JobState::Succeeded { at: time(job, "/status/completionTime").unwrap_or_default() },
            (None, Some(failed)) => {
                let (reason, message) = (text(failed, "/reason"), text(failed, "/message"));
                JobState::Failed { timed_out: reason == "DeadlineExceeded", why: format!("{reason}: {message}") }
            }
            (None, None) => JobState::Running,
        };
        Self {
            name: text(job, "/metadata/name"),
            uid: Uid::new(text(job, "/metadata/uid")),
            plan: label(JOB_PLAN),
            hash: label(&format!("{PLAN_LABEL_PREFIX}{}", label(JOB_PLAN))),
            node: text(job, "/spec/template/spec/nodeName"),
            step: if label(PLAN_STEP) == JobStep::Prepare.word() { JobStep::Prepare } else { JobStep::Upgrade },
            state,
            expires: labels.contains_key(JOB_EXPIRING),
        }
    }
}
