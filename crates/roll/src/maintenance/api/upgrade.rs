//! The Plan of Rancher's system-upgrade-controller.

use std::time::Duration;

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, LocalObjectReference, SecurityContext, Toleration};
use kube::core::Selector;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha224};
use stanchion_control::selector::is_valid_label;
use stanchion_input::go::parse_duration;
use stanchion_input::{given, is_plain_name};

use super::hash::{digest_fields, hex, secret_hash};
use super::keys::PLAN_LABEL_PREFIX;
use crate::api::object::{Invalid, LabelSelector, decode, parse_url};
use crate::api::window::{Window, WindowText};
use crate::picture::{Depth, DrainRules, Eviction, Labels};

pub const API_VERSION: &str = "upgrade.cattle.io/v1";
pub const KIND: &str = "Plan";
pub const PLURAL: &str = "plans";

const DEFAULT_JOB_DEADLINE: u64 = 900;
/// A Plan's name and its version are in labels.
const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub struct UpgradePlan {
    pub name: String,
    pub spec: Result<PlanSpec, Invalid>,
    pub status: PlanStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlanSpec {
    pub concurrency: usize,
    /// `None` selects no node.
    pub selector: Option<Selector>,
    pub source: VersionSource,
    pub windows: Vec<Window>,
    pub drain: DrainRules,
    pub post_complete_delay: Duration,
    pub post_complete_labels: Labels,
    pub job: JobSpec,
    /// The values of the fields that its digest annotation names.
    digest_fields: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VersionSource {
    Version(String),
    Channel(Url),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobSpec {
    pub prepare: Option<Container>,
    pub upgrade: Container,
    pub service_account: String,
    pub secrets: Vec<SecretMount>,
    pub tolerations: Vec<Toleration>,
    pub image_pull_secrets: Vec<LocalObjectReference>,
    pub priority_class: Option<String>,
    /// In seconds.
    pub deadline: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobStep {
    Prepare,
    Upgrade,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Container {
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub envs: Vec<EnvVar>,
    pub env_from: Vec<EnvFromSource>,
    pub volumes: Vec<HostVolume>,
    pub security_context: Option<SecurityContext>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostVolume {
    pub name: String,
    pub source: String,
    pub destination: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SecretMount {
    pub name: String,
    pub path: String,
    pub ignore_updates: bool,
    pub default_mode: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlanStatus {
    pub latest_version: String,
    pub latest_hash: String,
    /// The host names of the nodes whose turn it is. It is empty only when no node is left.
    pub applying: Vec<String>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub version: String,
    pub hash: String,
}

/// A misspelt field is an error, since ignoring `drain` or `window` would take a safeguard away.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    concurrency: usize,
    node_selector: Option<LabelSelector>,
    version: String,
    channel: String,
    service_account_name: String,
    secrets: Vec<SecretMount>,
    tolerations: Vec<Toleration>,
    /// A node never runs two upgrades at once.
    #[serde(rename = "exclusive")]
    _exclusive: bool,
    window: Option<WindowSpec>,
    prepare: Option<Container>,
    upgrade: Container,
    cordon: bool,
    drain: Option<DrainSpec>,
    image_pull_secrets: Vec<LocalObjectReference>,
    priority_class_name: Option<String>,
    job_active_deadline_secs: Option<u64>,
    post_complete_delay: Option<String>,
    post_complete_labels: Labels,
    /// The earlier name of `postCompleteLabels`.
    custom_node_labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WindowSpec {
    days: Vec<String>,
    start_time: Option<String>,
    end_time: Option<String>,
    time_zone: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct DrainSpec {
    timeout: Option<Value>,
    grace_period: Option<i64>,
    delete_local_data: Option<bool>,
    delete_emptydir_data: Option<bool>,
    /// With false, `kubectl drain` fails on every node that has a DaemonSet's pod.
    #[serde(rename = "ignoreDaemonSets")]
    _ignore_daemon_sets: bool,
    force: bool,
    disable_eviction: bool,
    skip_wait_for_delete_timeout: u64,
    pod_selector: LabelSelector,
}

impl UpgradePlan {
    pub fn read(object: &Value) -> Self {
        let name = object.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default().to_owned();
        let spec = if name.len() > LONGEST_LABEL {
            Err(Invalid::new(
                "metadata.name",
                format!("it is part of a label, so keep it to {LONGEST_LABEL} characters"),
            ))
        } else {
            decode::<Spec>("spec", object.get("spec")).and_then(|spec| spec.checked(digest_fields(object)))
        };
        Self { name, spec, status: decode("status", object.get("status")).unwrap_or_default() }
    }

    /// The key of the label that has a node's hash.
    pub fn label(&self) -> String {
        format!("{PLAN_LABEL_PREFIX}{}", self.name)
    }
}

impl Revision {
    /// The value of one of `postCompleteLabels`.
    pub fn fill(&self, text: &str) -> String {
        text.replace("$(LATEST_VERSION)", &self.version).replace("$(LATEST_HASH)", &self.hash)
    }
}

impl Spec {
    fn checked(mut self, digest_fields: String) -> Result<PlanSpec, Invalid> {
        let source = match (given(Some(&self.version)), given(Some(&self.channel))) {
            (Some(version), _) => {
                VersionSource::Version(checked_version(&version).map_err(|why| Invalid::new("spec.version", why))?)
            }
            (None, Some(url)) => {
                VersionSource::Channel(parse_url(&url).map_err(|why| Invalid::new("spec.channel", why))?)
            }
            (None, None) => return Err(Invalid::new("spec.version", "give a version or a channel")),
        };
        for (field, container) in [("spec.prepare", self.prepare.as_ref()), ("spec.upgrade", Some(&self.upgrade))] {
            if container.is_some_and(|container| container.image.trim().is_empty()) {
                return Err(Invalid::new(format!("{field}.image"), "this field is required: add it"));
            }
        }
        if let Some(index) = self.secrets.iter().position(|secret| !is_plain_name(&secret.name)) {
            return Err(Invalid::new(format!("spec.secrets[{index}].name"), "write the name of a Secret"));
        }
        let windows = self.window.as_ref().map(|WindowSpec { days, start_time, end_time, time_zone }| {
            let (start, end, zone) = (start_time.as_deref(), end_time.as_deref(), time_zone.as_deref());
            Window::parse_as_kured(WindowText { days, start, end, zone })
        });
        let undrained =
            DrainRules { depth: if self.cordon { Depth::Cordoned } else { Depth::InService }, ..DrainRules::default() };
        let delay = self.post_complete_delay.as_deref().map_or(Ok(Duration::ZERO), parse_duration);
        self.custom_node_labels.append(&mut self.post_complete_labels);
        let version = if let VersionSource::Version(version) = &source { version.as_str() } else { "v0" };
        let example = Revision { version: version.to_owned(), hash: hex(&Sha224::digest("")) };
        if let Some((key, _)) = self.custom_node_labels.iter().find(|(key, it)| !is_valid_label(key, &example.fill(it)))
        {
            let remedy = format!("{key:?} gives no valid label: write at most 63 letters, digits and -_.");
            return Err(Invalid::new("spec.postCompleteLabels", remedy));
        }
        if !self.service_account_name.is_empty() && !is_plain_name(&self.service_account_name) {
            return Err(Invalid::new("spec.serviceAccountName", "write the name of a ServiceAccount"));
        }
        Ok(PlanSpec {
            concurrency: self.concurrency,
            selector: self.node_selector.map(|it| it.into_selector("spec.nodeSelector")).transpose()?,
            source,
            windows: windows.transpose().map_err(|error| Invalid::new("spec.window", error))?.unwrap_or_default(),
            drain: self.drain.map_or(Ok(undrained), DrainSpec::checked)?,
            post_complete_delay: delay.map_err(|error| Invalid::new("spec.postCompleteDelay", error))?,
            post_complete_labels: self.custom_node_labels,
            job: JobSpec {
                prepare: self.prepare,
                upgrade: self.upgrade,
                service_account: self.service_account_name,
                secrets: self.secrets,
                tolerations: self.tolerations,
                image_pull_secrets: self.image_pull_secrets,
                priority_class: given(self.priority_class_name),
                deadline: Some(self.job_active_deadline_secs.unwrap_or(DEFAULT_JOB_DEADLINE)).filter(|it| *it > 0),
            },
            digest_fields,
        })
    }
}

impl DrainSpec {
    fn checked(self) -> Result<DrainRules, Invalid> {
        // A number counts nanoseconds, as Go's durations do.
        let timeout = |value: Value| match value.as_u64() {
            Some(nanoseconds) => Ok(Duration::from_nanos(nanoseconds)),
            None => parse_duration(value.as_str().unwrap_or_default()),
        };
        let seconds = |seconds: i64| u64::try_from(seconds).ok().map(Duration::from_secs);
        Ok(DrainRules {
            pod_selector: self.pod_selector.into_selector("spec.drain.podSelector")?,
            timeout: self.timeout.map(timeout).transpose().map_err(|it| Invalid::new("spec.drain.timeout", it))?,
            skips_stopping_after: Some(Duration::from_secs(self.skip_wait_for_delete_timeout))
                .filter(|it| !it.is_zero()),
            deletes_bare_pods: self.force,
            keeps_empty_dirs: [self.delete_local_data, self.delete_emptydir_data].contains(&Some(false)),
            eviction: Eviction {
                grace_period: self.grace_period.and_then(seconds),
                ignores_budgets: self.disable_eviction,
            },
            ..DrainRules::default()
        })
    }
}

/// The version as an image's tag and a label can hold it.
pub fn checked_version(text: &str) -> Result<String, String> {
    let version = text.replace('+', "-");
    if stanchion_control::selector::is_label_word(&version) {
        return Ok(version);
    }
    Err(format!(
        "{text:.80?} is no version: one has up to {LONGEST_LABEL} letters, digits, dots, hyphens and plus signs"
    ))
}

impl PlanSpec {
    /// The Secrets whose change reruns the Plan.
    pub fn hashed_secrets(&self) -> impl Iterator<Item = &str> {
        self.job.secrets.iter().filter(|secret| !secret.ignore_updates).map(|secret| secret.name.as_str())
    }

    /// `secrets` are the objects of [`Self::hashed_secrets`].
    pub fn revision(&self, version: String, secrets: &[Value]) -> Revision {
        let parts = [version.as_str(), &self.job.service_account, &self.digest_fields].map(str::to_owned);
        let text: String = parts.into_iter().chain(secrets.iter().map(secret_hash)).collect();
        Revision { version, hash: hex(&Sha224::digest(text)) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::maintenance::api::keys::DIGEST;

    fn plan() -> Value {
        json!({"metadata": {"name": "server"}, "spec": {
            "concurrency": 1, "version": "v1.33.4+k3s1", "serviceAccountName": "system-upgrade",
            "nodeSelector": {"matchLabels": {"pool": "a"}},
            "window": {"days": ["monday"], "startTime": "19:00", "endTime": "21:00", "timeZone": "UTC"},
            "drain": {"force": true, "timeout": "5m", "gracePeriod": -1},
            "secrets": [{"name": "script"}],
            "upgrade": {"image": "rancher/k3s-upgrade", "envs": [{"name": "A", "value": "1"}, {"name": "B"}]},
        }})
    }

    fn hash(plan: &Value, secrets: &[Value]) -> String {
        let spec = UpgradePlan::read(plan).spec.unwrap();
        let VersionSource::Version(version) = spec.source.clone() else { panic!("it has no version") };
        spec.revision(version, secrets).hash
    }

    /// Each value is what `sha224sum` prints for the text beside it.
    #[test]
    fn the_hash_is_of_the_version_the_account_the_annotated_fields_and_the_secrets() {
        // v1.33.4-k3s1system-upgrade
        assert_eq!(hash(&plan(), &[]), "abe372452d389dd6e01c16fa0f44dbcaff680482de72a49b6cbc604e");
        let mut annotated = plan();
        annotated["metadata"]["annotations"] = json!({DIGEST: "spec.upgrade.image,spec.upgrade.envs,spec.absent"});
        let secret = json!({"metadata": {"name": ""}, "type": "my-type", "data": {}});
        // v1.33.4-k3s1system-upgraderancher/k3s-upgrademap[name:A value:1]t75bgf6ctb
        assert_eq!(hash(&annotated, &[secret]), "e37773314704e55ca63e0bd485693d86d669fc74e2fa655f1e672d52");
    }

    #[test]
    fn a_plan_takes_a_node_as_far_out_as_it_says_and_destroys_only_what_it_names() {
        let rules = |more: Value| {
            let mut spec = json!({"version": "1", "upgrade": {"image": "a"}});
            spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            UpgradePlan::read(&json!({"spec": spec})).spec.map(|spec| spec.drain)
        };
        assert_eq!(rules(json!({})).unwrap().depth, Depth::InService);
        assert_eq!(rules(json!({"cordon": true})).unwrap().depth, Depth::Cordoned);
        assert_eq!(rules(json!({"drain": {}})), Ok(DrainRules::default()));
        assert_eq!(rules(json!({"drain": {"timeout": 2_000_000_000}})).unwrap().timeout, Some(Duration::from_secs(2)));
        assert_eq!(rules(json!({"drian": {}})).unwrap_err().field, "spec.drian");
        assert_eq!(rules(json!({"version": "a b"})).unwrap_err().field, "spec.version");
    }

    #[test]
    fn damage_never_loses_the_plans_name() {
        stanchion_fault_injection::mutation::every_field(&plan(), |damaged| {
            assert_eq!(UpgradePlan::read(&damaged.value).name == "server", !damaged.touches("/metadata/name"));
        });
    }
}
