//! The gauges of `/metrics`.

use std::time::Duration;

use stanchion_control::condition::{READY, find};
use stanchion_control::telemetry::Labels;

use super::context::Context;

const PERIOD: Duration = Duration::from_secs(2);

pub async fn run(context: &Context) {
    loop {
        measure(context);
        tokio::time::sleep(PERIOD).await;
    }
}

fn measure(context: &Context) {
    let (mut objects, mut queued): (Vec<(Labels, usize)>, Vec<_>) = Default::default();
    for state in context.propagated_types() {
        let (name, all) = (state.spec.target.qualified(), state.objects.all());
        let mut by_reason = std::collections::BTreeMap::<&str, usize>::new();
        for object in &all {
            let reason = find(&object.status.conditions, READY).map_or("Unreported", |ready| &ready.reason);
            *by_reason.entry(reason).or_default() += 1;
        }
        let of_type = |label, value: &str| vec![("type", name.clone()), (label, value.to_owned())];
        objects.extend(by_reason.into_iter().map(|(reason, count)| (of_type("reason", reason), count)));
        queued.push((of_type("queue", "finalizers"), state.intake.depth()));
        queued.push((of_type("queue", "statuses"), state.statuses.depth()));
        for (cluster, copies) in state.members.read().iter() {
            queued.push((of_type("queue", &format!("cluster/{cluster}")), copies.queue.depth()));
        }
    }
    let (fleet, telemetry) = (context.fleet(), &context.telemetry);
    let ready =
        fleet.members.iter().map(|member| (vec![("cluster", member.name.clone())], member.client().is_some().into()));
    let paused = context.removals.reviewed.read().paused();
    let paused = paused.into_iter().map(|(cause, count)| (vec![("cause", cause.to_string())], count));
    telemetry.set_gauge("fed_objects", "Federated objects, by the reason of their Ready condition", objects);
    telemetry.set_gauge("fed_queued", "Objects that are queued or being reconciled", queued);
    telemetry.set_gauge("fed_cluster_ready", "1 for a member that passes its health checks", ready);
    telemetry.set_gauge("fed_paused_removals", "Copies whose removal waits for `fed confirm`", paused);
}
