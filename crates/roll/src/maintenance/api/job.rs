//! The Jobs of a Plan. Their containers get what system-upgrade-controller gives them.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::hash::hex;
use super::keys::{JOB_NODE, JOB_PLAN, JOB_VERSION};
use super::upgrade::{Container, JobSpec, JobStep, Revision, UpgradePlan};
use crate::api::keys::PLAN_STEP;

const LONGEST_NAME: usize = 63;
const SUFFIX_LENGTH: usize = 10;
/// An upgrade that reboots its node loses its first pod to that.
const RETRIES: u32 = 2;
const SECRETS: &str = "/run/system-upgrade/secrets";

impl JobStep {
    pub fn word(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Upgrade => "upgrade",
        }
    }
}

pub struct PlanJob<'a> {
    pub plan: &'a UpgradePlan,
    pub spec: &'a JobSpec,
    pub revision: &'a Revision,
    pub node: &'a str,
    pub step: JobStep,
    pub pull_policy: &'a str,
}

impl PlanJob<'_> {
    /// The same for the same work, so that creating it twice runs it once.
    pub fn name(&self) -> String {
        let words = format!("{}-{}-on-{}", self.step.word(), self.plan.name, self.node);
        let suffix = hex(&Sha256::digest(format!("{} {} {}", self.plan.name, self.node, self.revision.hash)));
        format!("{}-{suffix:.SUFFIX_LENGTH$}", cut(&words, LONGEST_NAME - SUFFIX_LENGTH - 1))
    }

    /// It has no owner, so that deleting the Plan does not end an upgrade halfway.
    pub fn manifest(&self) -> Value {
        let Self { plan, spec, revision, node, step, .. } = *self;
        let container = spec.prepare.as_ref().filter(|_| step == JobStep::Prepare).unwrap_or(&spec.upgrade);
        let labels = json!({
            PLAN_STEP: step.word(),
            JOB_PLAN: plan.name,
            JOB_NODE: cut(node, LONGEST_NAME),
            JOB_VERSION: revision.version,
            plan.label(): revision.hash,
        });
        let (volumes, mounts): (Vec<_>, Vec<_>) = self.volumes(container).into_iter().unzip();
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"});
        let tolerations: Vec<_> = [cordon].into_iter().chain(spec.tolerations.iter().map(|it| json!(it))).collect();
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name(), "labels": labels},
            "spec": {
                "backoffLimit": RETRIES,
                "activeDeadlineSeconds": spec.deadline,
                "template": {"metadata": {"labels": labels}, "spec": {
                    "nodeName": node,
                    "restartPolicy": "Never",
                    "hostIPC": true,
                    "hostPID": true,
                    "hostNetwork": true,
                    "dnsPolicy": "ClusterFirstWithHostNet",
                    "serviceAccountName": spec.service_account,
                    "priorityClassName": spec.priority_class,
                    "imagePullSecrets": spec.image_pull_secrets,
                    "tolerations": tolerations,
                    "volumes": volumes,
                    "containers": [self.container(container, &mounts)],
                }},
            },
        })
    }

    fn container(&self, container: &Container, mounts: &[Value]) -> Value {
        let variable = |name: &str| format!("SYSTEM_UPGRADE_{name}");
        let of_pod = [("NODE_NAME", "spec.nodeName"), ("POD_NAME", "metadata.name"), ("POD_UID", "metadata.uid")]
            .map(|(name, path)| json!({"name": variable(name), "valueFrom": {"fieldRef": {"fieldPath": path}}}));
        let Revision { version, hash } = self.revision;
        let of_plan = [("PLAN_NAME", &self.plan.name), ("PLAN_LATEST_HASH", hash), ("PLAN_LATEST_VERSION", version)]
            .map(|(name, value)| json!({"name": variable(name), "value": value}));
        let own = container.envs.iter().map(|variable| json!(variable));
        let privileged = json!({"privileged": true, "capabilities": {"add": ["SYS_BOOT"]}});
        json!({
            "name": self.step.word(),
            "image": tagged(container.image.trim(), version),
            "imagePullPolicy": self.pull_policy,
            "command": container.command,
            "args": container.args,
            "env": of_pod.into_iter().chain(of_plan).chain(own).collect::<Vec<_>>(),
            "envFrom": container.env_from,
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": container.security_context.as_ref().map_or(privileged, |context| json!(context)),
        })
    }

    /// Each with its mount.
    fn volumes(&self, container: &Container) -> Vec<(Value, Value)> {
        let about_pod = ["labels", "annotations"]
            .map(|it| json!({"path": it, "fieldRef": {"fieldPath": format!("metadata.{it}")}}));
        let mut volumes = vec![
            (
                json!({"name": "host-root", "hostPath": {"path": "/", "type": "Directory"}}),
                json!({"name": "host-root", "mountPath": "/host"}),
            ),
            (
                json!({"name": "pod-info", "downwardAPI": {"items": about_pod}}),
                json!({"name": "pod-info", "mountPath": "/run/system-upgrade/pod", "readOnly": true}),
            ),
        ];
        for (index, secret) in self.spec.secrets.iter().enumerate() {
            let name = format!("secret-{index}");
            let path = Path::new(SECRETS).join(if secret.path.is_empty() { &secret.name } else { &secret.path });
            let source = json!({"secretName": secret.name, "defaultMode": secret.default_mode, "optional": secret.ignore_updates});
            volumes.push((
                json!({"name": name, "secret": source}),
                json!({"name": name, "mountPath": path, "readOnly": true}),
            ));
        }
        for volume in &container.volumes {
            let mount = json!({"name": volume.name, "mountPath": volume.destination});
            volumes.push((json!({"name": volume.name, "hostPath": {"path": volume.source}}), mount));
        }
        volumes
    }
}

/// A name or a label's value must not end in punctuation.
fn cut(text: &str, length: usize) -> &str {
    text.get(..length).unwrap_or(text).trim_end_matches(['-', '.'])
}

fn tagged(image: &str, version: &str) -> String {
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    if has_tag { image.to_owned() } else { format!("{image}:{version}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_image_without_a_tag_gets_the_version() {
        for (image, expected) in
            [("a/b", "a/b:1"), ("a:5000/b", "a:5000/b:1"), ("b:2", "b:2"), ("b@sha256:0", "b@sha256:0")]
        {
            assert_eq!(tagged(image, "1"), expected);
        }
    }

    #[test]
    fn long_names_give_valid_and_distinct_jobs() {
        let plan = json!({"metadata": {"name": "p".repeat(39)}, "spec": {"version": "1", "upgrade": {"image": "a"}}});
        let plan = UpgradePlan::read(&plan);
        let (spec, revision) = (plan.spec.as_ref().unwrap(), Revision { version: "1".into(), hash: "a".into() });
        let name = |node| {
            PlanJob { plan: &plan, spec: &spec.job, revision: &revision, node, step: JobStep::Upgrade, pull_policy: "" }
                .name()
        };
        let (one, other) = (name("a.example.com"), name("a.example.org"));
        assert!(one != other && one.len() <= LONGEST_NAME && stanchion_input::is_plain_name(&one), "{one}");
    }
}
