//! Statuses, the Events that a change in them calls for, and gauges.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_control::condition::{self, Condition, READY};
use stanchion_control::telemetry::Labels;
use stanchion_control::write::RequestError;

use super::{Operator, Reconcile};
use crate::api::{Key, Kind};
use crate::manifest::{merged, without_nulls};
use crate::reason::condition::{AVAILABLE, SPEC_SUPPORTED};
use crate::reason::{Reason, ReasonCode};

pub(super) type Sample = (Labels, usize);

/// A name and its help text.
pub(super) const STATE: (&str, &str) = ("etcd_state", "1 for the reason of each object's Ready condition");
pub(super) const HEALTHY: (&str, &str) = ("etcd_healthy_members", "Members that are in a quorum");
pub(super) const LAST_BACKUP: (&str, &str) =
    ("etcd_last_backup_timestamp_seconds", "When the last verified backup was taken");

pub const LAG: (&str, &str) =
    ("etcd_backup_lag_seconds", "How long ago the latest moment is that a continuous backup has whole");

/// A condition's type, whether it is true, and why.
pub(super) type ConditionUpdate = (&'static str, bool, Reason);

pub(super) fn ready(reason: &Reason) -> ConditionUpdate {
    (READY, reason.is_good(), reason.clone())
}

pub(super) fn supported(unsupported: &[String]) -> ConditionUpdate {
    let reason = if unsupported.is_empty() {
        ReasonCode::Healthy.because("")
    } else {
        ReasonCode::Unsupported.because(unsupported.join("; "))
    };
    (SPEC_SUPPORTED, unsupported.is_empty(), reason)
}

pub fn conditions(status: &Value) -> Vec<Condition> {
    let listed = status.get("conditions").and_then(Value::as_array).into_iter().flatten();
    listed.filter_map(|condition| serde_json::from_value(condition.clone()).ok()).collect()
}

impl Reconcile<'_> {
    pub(super) fn status(&self) -> Value {
        let unwritten = self.operator.unwritten.lock().get(&self.object.uid().unwrap_or_default()).cloned();
        unwritten.or_else(|| self.object.data.get("status").cloned()).unwrap_or_default()
    }

    /// Sets these fields and conditions of the status, or of the `section` in it, unless they are so already. A null
    /// removes a field. Trouble that is new also gets an Event.
    pub(super) async fn report(
        &mut self,
        section: Option<&str>,
        fields: Value,
        updates: Vec<ConditionUpdate>,
    ) -> Result<(), RequestError> {
        let whole = self.status();
        let before = section.map_or(Some(&whole), |section| whole.get(section)).cloned().unwrap_or_default();
        let (previous, now) = (conditions(&before), Timestamp::now());
        let written = |(kind, is_true, reason): &ConditionUpdate| {
            let condition = reason.condition(kind, *is_true).with_times_from(&previous, now);
            let in_v1beta1 = condition.last_transition_time.filter(|_| self.key.kind == Kind::Cluster);
            without_nulls(merged(json!(condition), json!({"transitionTime": in_v1beta1})))
        };
        let generation = self.object.metadata.generation.filter(|_| section.is_none());
        let fields = merged(
            fields,
            json!({"conditions": updates.iter().map(written).collect::<Value>(), "observedGeneration": generation}),
        );
        if let Some((_, _, reason)) = updates.iter().find(|(kind, ..)| *kind == READY && section.is_none()) {
            self.operator.set_gauge(STATE, &self.key, Some(("reason", reason.code.to_string())), 1);
        }
        let is_so = |(name, value): (&String, &Value)| before.get(name).unwrap_or(&Value::Null) == value;
        if fields.as_object().into_iter().flatten().all(is_so) {
            return Ok(());
        }
        self.write_status(whole, section, fields).await?;

        let reference = self.key.reference(self.object.uid());
        for (kind, _, Reason { code: why, message }) in
            updates.iter().filter(|(kind, _, reason)| reason.code.is_trouble() && *kind != AVAILABLE)
        {
            // The details of an outage change as it goes on. Each new message about the spec gets an Event.
            let is_about_spec = matches!(
                why,
                ReasonCode::InvalidSpec | ReasonCode::Unsupported | ReasonCode::Fragile | ReasonCode::StorageUnstated
            );
            let is_old = |old: &Condition| old.reason == why.to_string() && (old.message == *message || !is_about_spec);
            if !condition::find(&previous, kind).is_some_and(is_old) {
                self.operator.events.warn(&reference, &why.to_string(), message).await;
            }
        }
        Ok(())
    }

    async fn write_status(&mut self, whole: Value, section: Option<&str>, fields: Value) -> Result<(), RequestError> {
        let (api, options, uid) =
            (self.key.api(&self.operator.client), PatchParams::default(), self.object.uid().unwrap_or_default());
        let status = section.map_or(fields.clone(), |section| json!({section: fields}));
        let patch = json!({"metadata": {"uid": uid}, "status": status});
        let mut reply = None;
        let mut has_subresource = self.operator.permissions.status;
        if has_subresource {
            match self
                .executor()
                .write("update", "the status", api.patch_status(&self.key.name, &options, &Patch::Merge(&patch)))
                .await
            {
                Err(error) if error.code() == Some(404) => has_subresource = false,
                result => reply = result?,
            }
        }
        if !has_subresource {
            // This write itself then counts as a generation.
            let next = self.object.metadata.generation.filter(|_| section.is_none()).map(|generation| generation + 1);
            let more = json!({"metadata": {"resourceVersion": self.object.resource_version()}, "status": {"observedGeneration": next}});
            let patch = Patch::Merge(merged(patch, without_nulls(more)));
            let written =
                self.executor().write("update", "the status", api.patch(&self.key.name, &options, &patch)).await?;
            reply = written.filter(|object| object.resource_version() != self.object.resource_version());
        }
        match reply {
            Some(object) => self.object = object,
            None => {
                let mut kept = whole.as_object().cloned().unwrap_or_default();
                kept.extend(status.as_object().cloned().unwrap_or_default());
                self.operator.unwritten.lock().insert(uid, kept.into());
            }
        }
        Ok(())
    }
}

impl Operator {
    pub(super) fn set_gauge(
        &self,
        gauge: (&'static str, &str),
        key: &Key,
        label: Option<(&'static str, String)>,
        value: usize,
    ) {
        let own = [("kind", key.kind.to_string()), ("namespace", key.namespace.clone()), ("name", key.name.clone())];
        let sample = (own.into_iter().chain(label).collect(), value);
        if self.gauges.lock().insert((gauge.0, key.clone()), sample.clone()) != Some(sample) {
            self.publish(gauge);
        }
    }

    pub(super) fn drop_gauge(&self, gauge: (&'static str, &str), key: &Key) {
        self.gauges.lock().remove(&(gauge.0, key.clone()));
        self.publish(gauge);
    }

    pub(super) fn drop_gauges(&self, key: &Key) {
        self.gauges.lock().retain(|(_, other), _| other != key);
        [STATE, HEALTHY, LAST_BACKUP, LAG].into_iter().for_each(|gauge| self.publish(gauge));
    }

    fn publish(&self, (name, help): (&'static str, &str)) {
        let gauges = self.gauges.lock();
        let samples = gauges.iter().filter(|((gauge, _), _)| *gauge == name).map(|(_, sample)| sample.clone());
        self.telemetry.set_gauge(name, help, samples);
    }
}
