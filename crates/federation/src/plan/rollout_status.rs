//! The status of a RolloutPolicy.

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};

use super::message::some_of;
use super::rollout::{Group, Plan, RolloutInput, Verdict, after};
use crate::api::revision::{Failure, Outcome, Record, Revision, Rollback};
use crate::api::rollout::{ClusterProgress, ClusterState, HistoryEntry, Phase, PolicyStatus, RolloutPolicy};

/// For a policy that cannot go on. The rest of its status stands.
pub fn stuck(policy: &RolloutPolicy, phase: Phase, why: impl ToString, now: Timestamp) -> PolicyStatus {
    let message = format!("{}. Edits of its objects are held back", why.to_string());
    with_phase(policy, policy.status.clone(), (phase, message), now)
}

/// The edits that are in no revision.
pub enum Edits {
    None,
    Due,
    /// With what is wrong with one of them.
    Invalid(String),
}

pub fn status(
    policy: &RolloutPolicy,
    record: &Record,
    input: &RolloutInput,
    plan: &Plan,
    edits: Edits,
) -> PolicyStatus {
    let missing = input.missing_clusters();
    let of_cluster = |group: &Group, name: &String| {
        let (state, message) = cluster_state(record, input, group, name, missing.contains(name.as_str()));
        ClusterProgress {
            name: name.clone(),
            stage: group.number,
            revision: record.position(name).revision,
            state,
            message,
        }
    };
    let clusters = plan.groups.iter().flat_map(|group| group.clusters.iter().map(move |name| (group, name)));
    let clusters: Vec<_> = clusters.map(|(group, name)| of_cluster(group, name)).collect();
    let phase = match edits {
        Edits::Invalid(why) if record.outcome() == Outcome::Complete => (Phase::InvalidSpec, why),
        Edits::Due => (Phase::Progressing, "an edit is about to become the next revision".to_owned()),
        Edits::None | Edits::Invalid(_) => phase(policy, record, input, plan, &clusters),
    };
    let status = PolicyStatus {
        revision: record.latest(),
        stable_revision: record.stable.revision,
        stage: plan.current,
        clusters,
        history: record.revisions.iter().map(history_entry).collect(),
        observed_request: record.request.clone(),
        ..PolicyStatus::default()
    };
    with_phase(policy, status, phase, input.now)
}

fn with_phase(
    policy: &RolloutPolicy,
    status: PolicyStatus,
    (phase, message): (Phase, String),
    now: Timestamp,
) -> PolicyStatus {
    let ready = Condition::new(READY, phase == Phase::Complete, format!("{phase:?}"), message);
    let conditions = vec![ready.with_times_from(&policy.status.conditions, now)];
    PolicyStatus { observed_generation: policy.meta.generation, conditions, ..status }
}

fn history_entry(revision: &Revision) -> HistoryEntry {
    let message = revision.failure.as_ref().map(describe).unwrap_or_default();
    HistoryEntry {
        revision: revision.number,
        time: revision.time,
        outcome: revision.outcome,
        changes: revision.changes.clone(),
        message,
    }
}

fn describe(Failure { cluster, message }: &Failure) -> String {
    cluster.as_ref().map_or_else(|| message.clone(), |cluster| format!("{cluster}: {message}"))
}

fn failure(record: &Record) -> Option<&Failure> {
    record.revisions.last()?.failure.as_ref()
}

fn cluster_state(
    record: &Record,
    input: &RolloutInput,
    group: &Group,
    name: &str,
    is_missing: bool,
) -> (ClusterState, String) {
    use ClusterState::*;
    let (trial, plain) = (record.trials.get(name), |state| (state, String::new()));
    let own_failure = failure(record).filter(|it| it.cluster.as_deref() == Some(name)).map(|it| it.message.clone());
    match (record.outcome(), input.verdict(name)) {
        (Outcome::Complete, _) if is_missing => (Skipped, "it has not joined".into()),
        (Outcome::Complete, _) if record.skipped_clusters.contains(name) => plain(Skipped),
        (Outcome::Complete, _) => plain(Done),
        (Outcome::RolledBack, _) if record.position(name).is_rolled_back() => {
            (RolledBack, own_failure.unwrap_or_default())
        }
        (Outcome::Halted, _) if trial.is_some() => own_failure.map_or(plain(Halted), |why| (Failed, why)),
        (Outcome::Halted | Outcome::RolledBack, _) => plain(Waiting),
        _ if record.skipped_clusters.contains(name) => plain(Skipped),
        (_, Verdict::Unhealthy(why) | Verdict::Failing(why) | Verdict::Failed(why)) if trial.is_some() => {
            (Updating, why.clone())
        }
        _ if is_missing => (Blocked, "it has not joined".into()),
        (_, Verdict::Blocked(why)) => (Blocked, why.clone()),
        _ if trial.is_some_and(|trial| trial.has_passed) => plain(Done),
        _ => match trial.map(|trial| trial.healthy_since.map(|since| after(since, group.stage.soak))) {
            None => plain(Waiting),
            Some(None) => plain(Updating),
            Some(Some(end)) if end > input.now => (Soaking, format!("until {end:.0}")),
            Some(Some(_)) => plain(Done),
        },
    }
}

fn phase(
    policy: &RolloutPolicy,
    record: &Record,
    input: &RolloutInput,
    plan: &Plan,
    clusters: &[ClusterProgress],
) -> (Phase, String) {
    let (revision, meta) = (record.latest(), &policy.meta);
    let command =
        |verb: &str, flags: &str| format!("`stanchion fed rollout {verb} {} -n {}{flags}`", meta.name, meta.namespace);
    let why = failure(record).map(describe).unwrap_or_default();
    let remedy = format!("Edit the objects, or run {}", command("retry", ""));
    let place = plan
        .current
        .map_or_else(|| format!("revision {revision}"), |stage| format!("revision {revision}, stage {stage}"));
    let first = |wanted: &dyn Fn(&ClusterProgress) -> bool| clusters.iter().find(|cluster| wanted(cluster));
    let blocked = first(&|it| it.state == ClusterState::Blocked && Some(it.stage) == plan.current);
    match (record.outcome(), blocked) {
        (Outcome::Complete, _) => (Phase::Complete, format!("revision {revision} is rolled out")),
        (Outcome::Halted, _) => {
            (Phase::Halted, format!("revision {revision} is halted: {why}. {remedy} or {}", command("undo", "")))
        }
        (Outcome::RolledBack, _) => {
            let stable = record.stable.revision;
            (
                Phase::RolledBack,
                format!("revision {revision} is rolled back to {stable}: {why}{}. {remedy}", left_behind(record)),
            )
        }
        _ if input.strategy.is_paused => (Phase::Paused, format!("{place}: paused until {}", command("resume", ""))),
        _ if plan.awaits_approval => {
            (Phase::WaitingForApproval, format!("{place}: waits for {}", command("approve", "")))
        }
        (_, Some(ClusterProgress { name, message, .. })) => {
            let skip = command("approve", &format!(" --skip {name}"));
            (Phase::Blocked, format!("{place}: waits for {name}: {message}. To go on without it, run {skip}"))
        }
        _ => {
            let busy = first(&|it| it.state == ClusterState::Updating)
                .or_else(|| first(&|it| it.state == ClusterState::Soaking));
            let detail = busy.map(|it| match it.state {
                ClusterState::Soaking => format!(": {} soaks {}", it.name, it.message),
                _ if it.message.is_empty() => format!(": {} is being updated", it.name),
                _ => format!(": {}: {}", it.name, it.message),
            });
            (Phase::Progressing, format!("{place}{}", detail.unwrap_or_default()))
        }
    }
}

/// Names what a rollback has left at a newer version in some cluster.
fn left_behind(record: &Record) -> String {
    let has_newer_secrets = record.positions.values().chain([&record.stable]).any(|it| it.secrets != it.revision);
    let objects = record.revisions.last().into_iter().flat_map(|latest| latest.objects.iter());
    let left = objects.filter(|(uid, entry)| match (record.entry(record.stable.revision, uid), entry.rollback) {
        (Some(stable), _) if stable.spec == entry.spec => false,
        (_, Rollback::Never) => true,
        (_, Rollback::OnRequest) if has_newer_secrets => true,
        (stable, rollback) => stable.is_none() && (!entry.is_new || rollback == Rollback::WithoutDeleting),
    });
    let names: Vec<_> = left.map(|(_, entry)| format!("{}/{}", entry.type_name, entry.name)).collect();
    if names.is_empty() { String::new() } else { format!(". Not rolled back: {}", some_of(&names, ", ")) }
}
