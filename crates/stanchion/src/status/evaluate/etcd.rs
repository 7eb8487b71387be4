//! etcd clusters, backups and restores, by the conditions that the operator has reported.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use stanchion_control::condition::{Condition, READY, find};
use stanchion_etcd::api::{BackupSpec, Key, Kind};
use stanchion_etcd::reason::ReasonCode;
use stanchion_etcd::reason::condition::{
    AVAILABLE, BACKED_UP, CAUGHT_UP, PRUNED, ROBUST, SPEC_SUPPORTED, UPGRADING, VERIFIED,
};
use stanchion_etcd::run::{BACKUP_SECTION, conditions};

use super::{UNREAD, counted, unreadable};
use crate::status::picture::{Job, Picture};
use crate::status::report::{Finding, Section, State};

/// The operator reports on a new cluster or restore within seconds, even after waiting for the old operator's lock.
const FIRST_REPORT: SignedDuration = SignedDuration::from_mins(2);
/// How long one backup may take by default.
const BACKUP_TIME: SignedDuration = SignedDuration::from_hours(1);

pub fn evaluate(picture: &Picture) -> Option<Section> {
    let (mut section, mut kinds) = (Section::named("etcd"), Vec::new());
    picture.locks_of(Job::Etcd).for_each(|lock| section.add_lock(lock));
    let has_objects = picture.etcd.iter().any(|(_, objects)| objects.as_ref().is_ok_and(|all| !all.is_empty()));
    if has_objects && section.leaders.is_empty() {
        section.add_leader(None, &picture.etcd_leader_without_lease());
    }
    for (kind, objects) in &picture.etcd {
        section.findings.extend(objects.as_ref().err().map(|why| unreadable(format!("{kind} objects"), why)));
        for object in objects.iter().flatten() {
            kinds.push(*kind);
            section.findings.extend(of_object(*kind, object, picture.now));
        }
    }
    let count = |wanted: &[Kind]| kinds.iter().filter(|kind| wanted.contains(kind)).count();
    section.summary = match picture.etcd.iter().any(|(_, objects)| objects.is_err()) {
        true => UNREAD.to_owned(),
        false => [
            counted(count(&Kind::CLUSTERS), "cluster", "clusters"),
            counted(count(&[Kind::EtcdBackup]), "backup", "backups"),
            counted(count(&[Kind::EtcdRestore]), "restore", "restores"),
        ]
        .join(", "),
    };
    (!section.leaders.is_empty() || !section.findings.is_empty()).then_some(section)
}

fn of_object(kind: Kind, object: &DynamicObject, now: Timestamp) -> Vec<Finding> {
    let (key, status) = (Key::of(kind, object), object.data.get("status").unwrap_or(&Value::Null));
    if object.metadata.deletion_timestamp.is_some() {
        return vec![State::Progress.of(key, "Deleting", "being deleted")];
    } else if kind == Kind::EtcdRestore && status.get("succeeded") == Some(&Value::Bool(true)) {
        return Vec::new();
    }
    let (own, backup) = (conditions(status), conditions(status.get(BACKUP_SECTION).unwrap_or(&Value::Null)));
    let mut findings: Vec<_> = own.iter().filter_map(|condition| of_condition(&key, condition)).collect();
    // The section outlives a `spec.backup` that was taken out, and the condition does not.
    if find(&own, BACKED_UP).is_some() {
        findings.extend(backup.iter().filter_map(|it| of_condition(format!("the backup of {key}"), it)));
    }
    if kind == Kind::EtcdBackup && is_overdue(object, status, now) {
        let why = "no backup has succeeded for two intervals and an hour: check that the operator serves it";
        findings.push(State::Attention.of(&key, "Overdue", why));
    }
    let is_reported = find(&own, READY).is_some();
    let is_old = object.creation_timestamp().is_some_and(|created| now.duration_since(created.0) > FIRST_REPORT);
    // A backup's first report comes when it has ended, however long that takes.
    if !is_reported && is_old && kind != Kind::EtcdBackup {
        let why = "the operator has never reported on it: check that it serves this namespace and scope";
        findings.push(State::Attention.of(key, "Unreported", why));
    } else if !is_reported || status.get("observedGeneration").and_then(Value::as_i64) != object.metadata.generation {
        findings.push(State::Progress.of(key, "Unreported", "the operator has not reported on its latest change"));
    }
    findings
}

/// A backup that nobody runs reports no failure.
fn is_overdue(backup: &DynamicObject, status: &Value, now: Timestamp) -> bool {
    let schedule = BackupSpec::read(&Key::of(Kind::EtcdBackup, backup), &backup.data).map(|spec| spec.schedule);
    // A continuous backup of an idle cluster takes none.
    let cadence = schedule.ok().filter(|schedule| !schedule.is_continuous).and_then(|schedule| schedule.cadence);
    let last = status.get("lastSuccessDate").and_then(|date| date.as_str()?.parse().ok());
    let since = last.max(backup.creation_timestamp().map(|created| created.0));
    let second_turn = cadence.zip(since).and_then(|(cadence, since)| cadence.next_after(cadence.next_after(since)?));
    second_turn.is_some_and(|turn| now.duration_since(turn) > BACKUP_TIME)
}

fn of_condition(subject: impl ToString, condition: &Condition) -> Option<Finding> {
    let state = match (condition.kind.as_str(), ReasonCode::named(&condition.reason)) {
        _ if condition.is_true() => return None,
        (READY, Some(ReasonCode::Paused)) => State::Held,
        // The pause is Ready's reason, whatever else is the matter.
        (AVAILABLE, Some(ReasonCode::Paused)) => {
            return Some(State::Attention.of(
                subject,
                &ReasonCode::QuorumLost.to_string(),
                "it has no quorum, and spec.paused is set",
            ));
        }
        (READY, Some(why)) if !why.is_trouble() => State::Progress,
        (READY | PRUNED, _) | (CAUGHT_UP, Some(ReasonCode::BackupLagging)) => State::Attention,
        // `Ready` tells of a verification that has failed.
        (VERIFIED, Some(ReasonCode::NotVerified)) => State::Note,
        (ROBUST, Some(ReasonCode::StorageUnstated)) => State::Attention,
        // `Ready` says why.
        (ROBUST, Some(ReasonCode::BelowFullSize)) => return None,
        (ROBUST | SPEC_SUPPORTED | UPGRADING, _) => State::Note,
        _ => return None,
    };
    Some(state.of(subject, &condition.reason, &condition.message))
}
