//! Decides which clusters get a policy's latest revision, and whether it has failed.
//!
//! Stages run in order. A stage ends when all its clusters have been healthy on the revision for the soak. No cluster
//! gets the revision while one that has passed with it is not known to be healthy. A cluster fails:
//!
//! 1. at once, if a Job has failed there;
//! 2. when it has been unhealthy for the deadline;
//! 3. when it has shown a failure, and is unhealthy after the deadline and the soak together. That catches pods that
//!    keep crashing, and spares those that an autoscaler keeps adding.
//!
//! A cluster that cannot be judged stops the clocks, and its stage waits for it until the user skips it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use stanchion_input::go::format_duration;

use super::placement::Cluster;
use crate::api::revision::{Failure, Index, Outcome, Position, Record, Trial};
use crate::api::rollout::{Command, OnFailure, Request, Stage, Strategy};

/// A pod without a readiness probe is ready for a moment between two crashes. So after a failure, health counts only
/// once it has lasted this long.
const RECOVERY: Duration = Duration::from_secs(10);

/// How the copies in one cluster are doing, from the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Healthy,
    /// Writes or reads are under way.
    Pending,
    Unhealthy(String),
    /// Unhealthy, with a copy or a pod that shows a failure.
    Failing(String),
    /// It cannot be judged until somebody acts.
    Blocked(String),
    /// Waiting cannot help.
    Failed(String),
}

pub struct RolloutInput<'a> {
    pub strategy: &'a Strategy,
    pub members: &'a [Cluster<'a>],
    /// For each member with a [`Trial`], on the position that the record gives it. For the others, only `Blocked`.
    pub verdicts: &'a BTreeMap<String, Verdict>,
    pub now: Timestamp,
}

/// A stage with the clusters that belong to it.
pub struct Group {
    /// Counted from 1.
    pub number: usize,
    pub stage: Stage,
    pub clusters: Vec<String>,
}

pub struct Plan {
    pub groups: Vec<Group>,
    /// The number of the stage that is under way.
    pub current: Option<usize>,
    pub awaits_approval: bool,
    /// When a soak or a deadline ends.
    pub next_check: Option<Timestamp>,
}

impl RolloutInput<'_> {
    pub fn verdict(&self, cluster: &str) -> &Verdict {
        self.verdicts.get(cluster).unwrap_or(&Verdict::Pending)
    }

    /// Those that a stage names, and that have not joined. A misspelt canary must not let the next stage begin.
    pub fn missing_clusters(&self) -> BTreeSet<&str> {
        let joined: BTreeSet<_> = self.members.iter().map(|member| member.name).collect();
        let named = self.strategy.stages.iter().flat_map(|stage| &stage.clusters).map(String::as_str);
        named.filter(|name| !joined.contains(name)).collect()
    }

    /// The last has the clusters that no stage matches.
    fn groups(&self) -> Vec<Group> {
        let stages = self.strategy.stages.iter().cloned().chain([Stage::default()]);
        let mut groups: Vec<_> =
            (1..).zip(stages).map(|(number, stage)| Group { number, stage, clusters: Vec::new() }).collect();
        let (last, mut missing) = (groups.len(), self.missing_clusters());
        for Cluster { name, labels } in self.members {
            let group = groups.iter_mut().find(|group| group.number == last || group.stage.matches(name, labels));
            group.into_iter().for_each(|group| group.clusters.push((*name).to_owned()));
        }
        for Group { stage, clusters, .. } in &mut groups {
            clusters.extend(stage.clusters.iter().filter(|name| missing.remove(name.as_str())).cloned());
        }
        groups
    }
}

/// Carries out a request that is new, if it is meant for the latest revision.
pub fn obey(record: &mut Record, request: &Request) {
    if std::mem::replace(&mut record.request, request.id.clone()) == request.id || request.revision != record.latest() {
        return;
    }
    match &request.command {
        Command::Approve { stage } => drop(record.approved_stages.insert(*stage)),
        Command::Skip { clusters } => record.skipped_clusters.extend(clusters.iter().cloned()),
        Command::Retry if record.has_failed() => {
            record.restart();
            conclude(record, Outcome::Progressing, None);
        }
        Command::Undo { to, secrets } if can_return_to(record, *to) => {
            let failure = record.revisions.last().and_then(|latest| latest.failure.clone());
            roll_back(record, *to, *secrets);
            conclude(
                record,
                Outcome::RolledBack,
                failure.or(Some(Failure { cluster: None, message: "it was undone".into() })),
            );
        }
        Command::Retry | Command::Undo { .. } => {}
    }
}

fn can_return_to(record: &Record, number: u64) -> bool {
    number != record.latest() && record.revision(number).is_some_and(|revision| revision.outcome == Outcome::Complete)
}

/// Moves `record` on. It must be stored before any copy follows it.
pub fn advance(record: &mut Record, input: &RolloutInput) -> Plan {
    let mut plan = Plan { groups: input.groups(), current: None, awaits_approval: false, next_check: None };
    if record.outcome() != Outcome::Progressing {
        return plan;
    }
    if record.layout.replace(input.strategy.layout).is_some_and(|layout| layout != input.strategy.layout) {
        record.approved_stages.clear();
    }
    let known: BTreeSet<_> = plan.groups.iter().flat_map(|group| &group.clusters).collect();
    record.skipped_clusters.retain(|name| known.contains(name));
    let mut checks = Vec::new();
    if let Err(failure) = judge_trials(record, input, &plan.groups, &mut checks) {
        let rolls_back = input.strategy.on_failure == OnFailure::Rollback;
        if rolls_back {
            roll_back(record, record.stable.revision, input.strategy.rolls_back_secrets);
        }
        conclude(record, if rolls_back { Outcome::RolledBack } else { Outcome::Halted }, Some(failure));
        return plan;
    }
    let has_relapse = plan.groups.iter().flat_map(|group| awaited(record, group)).any(|name| {
        record.trials.get(name).is_some_and(|trial| {
            trial.has_passed && (*input.verdict(name) != Verdict::Healthy || trial.is_recovering(input.now))
        })
    });
    match plan.groups.iter().find(|group| !pass(record, input, group, &mut checks)) {
        Some(group) => {
            plan.current = Some(group.number);
            plan.awaits_approval = group.stage.needs_approval && !record.approved_stages.contains(&group.number);
            if !plan.awaits_approval && !input.strategy.is_paused && !has_relapse {
                begin_trials(record, input, group);
            }
        }
        None if has_relapse || input.strategy.is_paused => {}
        None => complete(record),
    }
    plan.next_check = checks.into_iter().filter(|time| *time > input.now).min();
    plan
}

/// The clusters of a stage that the user has not skipped.
pub fn awaited<'a>(record: &Record, group: &'a Group) -> Vec<&'a String> {
    group.clusters.iter().filter(|name| !record.skipped_clusters.contains(*name)).collect()
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

fn judge_trials(
    record: &mut Record,
    input: &RolloutInput,
    groups: &[Group],
    checks: &mut Vec<Timestamp>,
) -> Result<(), Failure> {
    let (now, deadline) = (input.now, input.strategy.progress_deadline);
    for group in groups {
        for name in awaited(record, group) {
            let Some(trial) = record.trials.get_mut(name) else { continue };
            note(trial, input.verdict(name), input);
            checks.extend(trial.healthy_since);
            let failure = |message| Failure { cluster: Some(name.clone()), message };
            match (input.verdict(name), trial.unhealthy_since.zip(trial.began)) {
                _ if input.strategy.is_paused => {}
                (Verdict::Failed(why), _) => return Err(failure(why.clone())),
                (Verdict::Unhealthy(why) | Verdict::Failing(why), Some((since, began))) => {
                    let overall = Some(after(began, deadline + group.stage.soak))
                        .filter(|_| trial.was_failing && !trial.has_passed);
                    let limit = after(since, deadline).min(overall.unwrap_or(Timestamp::MAX));
                    if now >= limit {
                        return Err(failure(format!("not healthy within {}: {why}", format_duration(deadline))));
                    }
                    checks.push(limit);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn note(trial: &mut Trial, verdict: &Verdict, input: &RolloutInput) {
    let started = |time: Option<Timestamp>| time.or(Some(input.now));
    trial.was_failing |= matches!(verdict, Verdict::Failing(_));
    let recovery = if trial.was_failing { RECOVERY } else { Duration::ZERO };
    let Trial { began, unhealthy_since, healthy_since, .. } = *trial;
    (trial.began, trial.unhealthy_since, trial.healthy_since) = match verdict {
        Verdict::Pending => return,
        Verdict::Healthy => (started(began), None, healthy_since.or(Some(after(input.now, recovery)))),
        Verdict::Blocked(_) => (None, None, None),
        Verdict::Unhealthy(_) | Verdict::Failing(_) | Verdict::Failed(_) if input.strategy.is_paused => {
            (None, None, None)
        }
        Verdict::Unhealthy(_) | Verdict::Failing(_) | Verdict::Failed(_) => {
            (started(began), started(unhealthy_since), None)
        }
    };
}

/// Whether the stage has ended.
fn pass(record: &mut Record, input: &RolloutInput, group: &Group, checks: &mut Vec<Timestamp>) -> bool {
    let clusters = awaited(record, group);
    let soaked_at = |name: &&String| match record.trials.get(*name)? {
        Trial { has_passed: true, .. } => Some(input.now),
        trial if *input.verdict(name) == Verdict::Healthy => Some(after(trial.healthy_since?, group.stage.soak)),
        _ => None,
    };
    let Some(ends) = clusters.iter().map(soaked_at).collect::<Option<Vec<_>>>() else { return false };
    if let Some(end) = ends.into_iter().max().filter(|end| *end > input.now) {
        checks.push(end);
        return false;
    }
    for name in clusters {
        record.trials.entry(name.clone()).or_default().has_passed = true;
    }
    true
}

/// A cluster counts against `maxConcurrent` until it is healthy.
fn begin_trials(record: &mut Record, input: &RolloutInput, group: &Group) {
    let (begun, waiting): (Vec<_>, Vec<_>) =
        awaited(record, group).into_iter().partition(|it| record.trials.contains_key(*it));
    let is_recovering = |name: &str| record.trials.get(name).is_some_and(|trial| trial.is_recovering(input.now));
    let busy = begun.iter().filter(|name| *input.verdict(name) != Verdict::Healthy || is_recovering(name)).count();
    let (room, missing) =
        (group.stage.max_concurrent.unwrap_or(usize::MAX).saturating_sub(busy), input.missing_clusters());
    let can_begin =
        |name: &&String| !missing.contains(name.as_str()) && !matches!(input.verdict(name), Verdict::Blocked(_));
    for name in waiting.into_iter().filter(can_begin).take(room) {
        record.positions.insert(name.clone(), Position::at(record.latest()));
        record.trials.insert(name.clone(), Trial::default());
    }
}

/// What a complete revision has created may hold data by the time of an undo, which therefore leaves it.
fn complete(record: &mut Record) {
    record.stable = Position::at(record.latest());
    record.positions.clear();
    record.trials.clear();
    conclude(record, Outcome::Complete, None);
    if let Some(latest) = record.revisions.last_mut().filter(|it| it.objects.values().any(|entry| entry.is_new)) {
        let mut objects = Index::clone(&latest.objects);
        objects.values_mut().for_each(|entry| entry.is_new = false);
        latest.set_objects(objects);
    }
}

fn roll_back(record: &mut Record, to: u64, with_secrets: bool) {
    for position in record.positions.values_mut().chain([&mut record.stable]) {
        position.has_late_secrets |= with_secrets && position.revision == to && position.secrets != to;
        position.revision = to;
        position.secrets = if with_secrets { to } else { position.secrets };
    }
}

fn conclude(record: &mut Record, outcome: Outcome, failure: Option<Failure>) {
    if let Some(latest) = record.revisions.last_mut() {
        (latest.outcome, latest.failure) = (outcome, failure);
    }
}
