//! Restores an EtcdBackup's newest data in a pod of its own, and compares that with the cluster.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stanchion_control::condition;
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd_client::Error as EtcdError;

use super::{Reconcile, status};
use crate::api::names::{self, DEFAULT_REPOSITORY, TEMPLATE_ANNOTATION};
use crate::api::{BackupSpec, Cadence, PodPolicy, Source, Spec};
use crate::error::fail;
use crate::history::digest;
use crate::manifest::{Images, Verification};
use crate::observe::{Outcome, outcome_of};
use crate::picture::{Report, Uid};
use crate::reason::condition::VERIFIED;
use crate::reason::{Reason, ReasonCode};
use crate::record::Record;
use crate::{Context, Result, fingerprint};

/// The field of the status that holds a [`LastVerification`].
const FIELD: &str = "lastVerification";
const AFTER_FAILURE: Cadence = Cadence::Every(Duration::from_mins(15));
/// For a pod to find a node and its images.
const START_TIMEOUT: Duration = Duration::from_mins(10);
const PAGE_DEADLINE: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize)]
struct LastVerification {
    date: Timestamp,
    /// Of the spec and the cluster's ID. If either changes, the backup is verified at once.
    fingerprint: String,
}

/// What goes into the status.
pub(super) struct Verdict {
    pub fields: Value,
    pub reason: Reason,
    /// Until the next verification. `None` if none can begin without a change.
    pub time_left: Option<Duration>,
}

impl Reconcile<'_> {
    pub(super) fn last_verdict(&self) -> Option<Reason> {
        let conditions = status::conditions(&self.status());
        let verified = condition::find(&conditions, VERIFIED)?;
        Some(ReasonCode::named(&verified.reason)?.because(&verified.message))
    }

    pub(super) fn has_failed_verification(&self) -> bool {
        self.last_verdict().is_some_and(|verdict| verdict.code == ReasonCode::VerificationFailed)
    }

    pub(super) fn is_verifying(&self) -> bool {
        self.status().get("verifying") == Some(&json!(true))
    }

    /// Takes the verification one step further. `status` is about to be written, and `newest` is what it describes.
    pub(super) async fn verify(&self, spec: &BackupSpec, newest: Option<Source>, status: &Value) -> Option<Verdict> {
        let (schedule, before, now) = (&spec.schedule, self.last_verdict(), Timestamp::now());
        let cadence = schedule.verification.as_ref()?;
        let stands = |reason, time_left| Some(Verdict { fields: json!({"verifying": null}), reason, time_left });
        let obstacle = if !schedule.recipients.is_empty() && schedule.location.identity_secret.is_none() {
            Some(
                "the backups are encrypted, so restoring one needs a key: set spec.backupPolicy.encryption.identitySecret",
            )
        } else {
            self.operator
                .settings
                .helper_image
                .is_none()
                .then_some("the operator knows no image of itself: start it with --helper-image")
        };
        let before = before.unwrap_or_else(|| ReasonCode::NotVerified.because("no backup has been restored yet"));
        // Only a comparison clears a failure.
        let after = |reason: Reason| match (before.code, reason.code) {
            (ReasonCode::VerificationFailed, ReasonCode::NotVerified) => before.clone(),
            _ => reason,
        };
        if let Some(obstacle) = obstacle {
            return stands(after(ReasonCode::NotVerified.because(obstacle)), None);
        }
        let Some(newest) = newest else { return stands(before, None) };

        let fingerprint = fingerprint(&json!([self.object.data.get("spec"), status.get("clusterID")]).to_string());
        let last = status.get(FIELD).and_then(|last| LastVerification::deserialize(last).ok());
        let time_left = |date, reason: &Reason| {
            let retry = if reason.is_good() { cadence } else { &AFTER_FAILURE };
            cadence.time_left(date, now).min(retry.time_left(date, now))
        };
        if let Some(left) =
            last.filter(|last| last.fingerprint == fingerprint).and_then(|it| time_left(it.date, &before))
        {
            return stands(before, Some(left));
        }
        match self.advance_verification(spec, newest, &fingerprint, status).await.transpose() {
            None => {
                Some(Verdict { fields: json!({"verifying": true}), reason: before, time_left: Some(Duration::ZERO) })
            }
            Some(ended) => {
                let reason = after(ended.unwrap_or_else(|error| ReasonCode::NotVerified.because(error)));
                let fields = json!({"verifying": null, FIELD: LastVerification { date: now, fingerprint }});
                Some(Verdict { fields, time_left: time_left(now, &reason), reason })
            }
        }
    }

    /// `None` while the pod is on its way. An error says nothing about the backup.
    async fn advance_verification(
        &self,
        spec: &BackupSpec,
        newest: Source,
        fingerprint: &str,
        status: &Value,
    ) -> Result<Option<Reason>> {
        let (executor, name) = (self.executor(), names::verification(&self.key.name));
        let (pods, what) = (executor.api::<Pod>(), format!("pod {name}"));
        let Some(pod) =
            with_timeout(DEADLINE, pods.get_opt(&name)).await.context(format_args!("cannot read {what}"))?
        else {
            let pod = self.verification_pod(spec, newest, fingerprint, status).await?;
            let created = executor.write("create", &what, pods.create(&PostParams::default(), &pod)).await;
            return created.map(|_| None).context(format_args!("cannot create {what}"));
        };
        let is_going = pod.metadata.deletion_timestamp.is_some();
        if !pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == self.key.kind.to_string() && owner.name == self.key.name)
        {
            fail!("{what} is not the operator's, and is in the way");
        }
        let age = pod.creation_timestamp().map(|created| Timestamp::now().duration_since(created.0).unsigned_abs());
        let ended = match outcome_of(&pod) {
            _ if is_going => return Ok(None),
            _ if pod.annotations().get(TEMPLATE_ANNOTATION).is_none_or(|made_for| made_for != fingerprint) => Ok(None),
            Outcome::Reported(report) => self.compare(spec, &report).await.map(Some),
            Outcome::Failed(why) => {
                Ok(Some(ReasonCode::VerificationFailed.because(format!("it cannot be restored: {why}"))))
            }
            Outcome::Lost(why) => Err(crate::Error::new(format_args!("{what} did not finish: {why}"))),
            Outcome::Waiting(why) if age > Some(START_TIMEOUT) => {
                Err(crate::Error::new(format_args!("{what} does not start: {why}")))
            }
            Outcome::Waiting(_) | Outcome::Running => return Ok(None),
        };
        let options = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        executor
            .write("delete", &what, pods.delete(&name, &options))
            .await
            .context(format_args!("cannot delete {what}"))?;
        ended
    }

    async fn verification_pod(
        &self,
        spec: &BackupSpec,
        source: Source,
        fingerprint: &str,
        status: &Value,
    ) -> Result<Pod> {
        let (settings, namespace) = (&self.operator.settings, &self.key.namespace);
        source.location().map(|location| settings.grants.check_store(namespace, location)).transpose()?;
        let (etcd, policy) = match self.find_cluster(&spec.clusters(namespace)).await? {
            Some((key, object)) => {
                let cluster = Spec::read(&key, &object.data, &settings.defaults).context(&key)?;
                let version = Record::of(&object).version.unwrap_or(cluster.version);
                // Labels and annotations may make the pod count as a member.
                let mut policy = cluster.pod;
                (policy.labels, policy.annotations) = Default::default();
                (format!("{}:v{version}", cluster.repository), policy)
            }
            None => {
                let version =
                    status.get("etcdVersion").and_then(Value::as_str).context("etcd's version is not known")?;
                (format!("{DEFAULT_REPOSITORY}:v{version}"), PodPolicy::default())
            }
        };
        let images = Images::new(settings.helper_image.as_deref().unwrap_or_default(), etcd, &policy);
        let (backup, uid, timeout) = (&self.key, &Uid::of(&self.object), spec.schedule.timeout);
        let pod = Verification { backup, uid, fingerprint, source, images, policy: &policy, timeout }.pod();
        serde_json::from_value(pod).context("cannot describe the pod")
    }

    async fn compare(&self, spec: &BackupSpec, Report { revision, digest: restored, .. }: &Report) -> Result<Reason> {
        let member = self.connect(spec).await?;
        Ok(match digest(&member.client.with_deadline(PAGE_DEADLINE), *revision).await {
            Ok(live) if live == *restored => ReasonCode::Succeeded
                .because(format!("revision {revision} was restored, and equals the cluster's: {live}")),
            Ok(live) => ReasonCode::VerificationFailed
                .because(format!("revision {revision} was restored with {restored}, but the cluster has {live}")),
            Err(EtcdError::Compacted) => ReasonCode::NotVerified.because(format!(
                "revision {revision} was restored, but not compared, since the cluster has compacted it"
            )),
            Err(error) => return Err(error).context("cannot read the cluster, to compare it"),
        })
    }
}
