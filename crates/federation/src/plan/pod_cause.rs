//! Why a workload's pods do not run. The words stay the same while a pod goes round its cycle of failures.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::copy_health::CopyHealth;

/// An autoscaler may be about to add a node.
const SCHEDULING_TIME: SignedDuration = SignedDuration::from_mins(1);
const STARTING_TIME: SignedDuration = SignedDuration::from_mins(10);
const TEMPLATE_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];
const LONGEST_CAUSE: usize = 400;

/// As much of a pod as [`cause`] needs.
pub struct PodSummary {
    name: String,
    created: Option<Timestamp>,
    template: Option<String>,
    health: CopyHealth,
}

impl PodSummary {
    /// `None` for a pod that is being deleted.
    pub fn of(pod: &Pod, now: Timestamp) -> Option<Self> {
        let meta = Some(&pod.metadata).filter(|meta| meta.deletion_timestamp.is_none())?;
        let (name, created) = (meta.name.clone()?, meta.creation_timestamp.as_ref().map(|time| time.0));
        let template = TEMPLATE_LABELS.iter().find_map(|label| meta.labels.as_ref()?.get(*label).cloned());
        let health = fault(pod).map_or(CopyHealth::Healthy, |(why, tolerated)| {
            let mut why = format!("pod {name}: {why}");
            why.truncate(why.floor_char_boundary(LONGEST_CAUSE));
            let is_early = !tolerated.is_zero() && created.is_some_and(|time| now.duration_since(time) < tolerated);
            if is_early { CopyHealth::Progressing(why.into()) } else { CopyHealth::Unhealthy(why.into()) }
        });
        Some(Self { name, created, template, health })
    }
}

/// Of the worst pod with the newest template. `Healthy` if no pod shows a cause.
pub fn cause(pods: &[PodSummary]) -> CopyHealth {
    let newest = pods.iter().max_by_key(|pod| pod.created).map(|pod| &pod.template);
    let failing = pods.iter().filter(|pod| Some(&pod.template) == newest && pod.health != CopyHealth::Healthy);
    let worst = failing.min_by_key(|pod| (matches!(pod.health, CopyHealth::Progressing(_)), &pod.name));
    worst.map(|pod| pod.health.clone()).unwrap_or_default()
}

/// With how long that is normal for a new pod.
fn fault(pod: &Pod) -> Option<(String, SignedDuration)> {
    let status = pod.status.as_ref().filter(|status| status.phase.as_deref() != Some("Succeeded"))?;
    let condition = |kind: &str| status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == "False");
    if let Some(unscheduled) = condition("PodScheduled") {
        let why = unscheduled.message.as_deref().or(unscheduled.reason.as_deref()).unwrap_or_default();
        return Some((format!("it cannot be scheduled: {why}"), SCHEDULING_TIME));
    }
    let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    if let Some(why) = containers().filter(|container| !container.ready).find_map(container_fault) {
        return Some((why, SignedDuration::ZERO));
    }
    let unready = containers().find(|container| !container.ready)?;
    let is_running = unready.state.as_ref().is_some_and(|state| state.running.is_some());
    let what = if is_running { "runs, but is not ready" } else { "has not started" };
    Some((format!("container {} {what}", unready.name), STARTING_TIME))
}

/// A termination message is the program's own output, and may hold a secret, so it is left out.
fn container_fault(container: &ContainerStatus) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let waiting = state.waiting.as_ref();
    match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            Some(format!("container {name} cannot pull the image {}", container.image))
        }
        Some(reason @ ("CreateContainerConfigError" | "CreateContainerError")) => {
            let message = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or(reason);
            Some(format!("container {name} cannot be created: {message}"))
        }
        _ => {
            let last = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
            let ended = state.terminated.as_ref().filter(|ended| ended.exit_code != 0).or(last)?;
            let reason = ended.reason.as_deref().filter(|reason| !["Error", "Completed"].contains(reason));
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            Some(format!("container {name} exits with code {}{reason}", ended.exit_code))
        }
    }
}
