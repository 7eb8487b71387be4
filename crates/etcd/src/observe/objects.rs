//! From Kubernetes' objects to the plain data of a picture.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self as core, ContainerStatus, PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;
use stanchion_control::hold;

use crate::api::Spec;
use crate::api::names::{self, *};
use crate::picture::{
    Budget, Claim, ClaimMetadata, Deletion, Fit, Node, Pod, PodMetadata, Report, ResourceState, Role, State, TlsCopy,
    Uid,
};
use crate::record::DataLocation;

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// A predecessor's pod that is this long past its grace period is on a dead node, and no reason to wait.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_MESSAGE: usize = 1000;

/// With the member's name. `owner` is the cluster's UID.
pub fn pod(pod: &core::Pod, owner: &Uid, now: Timestamp) -> Option<(String, Pod)> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.clone().unwrap_or_default());
    let container = spec.containers.iter().find(|container| ["etcd", "survey"].contains(&container.name.as_str()))?;
    let annotation = |key| pod.annotations().get(key).cloned();
    let (role, member) = match annotation(MIRROR_ANNOTATION) {
        Some(_) => (Role::Static, pod.labels().get(MEMBER_LABEL)?.clone()),
        None => (if container.name == "etcd" { Role::Member } else { Role::Survey }, pod.name_any()),
    };
    let is_final = pod.metadata.deletion_grace_period_seconds == Some(0);
    let deletion = pod.metadata.deletion_timestamp.as_ref().map(|due| Deletion { due: due.0, is_final });
    let has_other_owner = role != Role::Static
        && pod.owner_references().iter().any(|it| it.uid != owner.0 && it.controller == Some(true));
    if has_other_owner && deletion.is_some_and(|deletion| now.duration_since(deletion.due) > ABANDONED_AFTER) {
        return None;
    }

    // Early releases wrapped the command in a shell.
    let words = container.command.iter().chain(&container.args).flatten().flat_map(|word| word.split_whitespace());
    let flag = |name: &str| words.clone().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let mount = container.volume_mounts.iter().flatten().find(|mount| mount.mount_path == VOLUME_PATH);
    let volume = spec.volumes.iter().flatten().find(|volume| mount.is_some_and(|mount| mount.name == volume.name));
    let data_location = match volume.map(|volume| (&volume.persistent_volume_claim, &volume.host_path)) {
        Some((Some(claim), _)) if claim.claim_name == member => DataLocation::Claim,
        Some((_, Some(host))) => DataLocation::Host {
            folder: host.path.clone(),
            data_dir: flag("--data-dir").unwrap_or(DATA_DIR).to_owned(),
        },
        _ => DataLocation::Pod,
    };

    let first = status.init_container_statuses.clone().unwrap_or_default();
    let main = status.container_statuses.iter().flatten().find(|it| it.name == container.name);
    let ending = |it: &ContainerStatus| it.state.as_ref()?.terminated.clone();
    let state = state(&status, &first, main);
    let has_run = |it: &ContainerStatus| it.container_id.is_some() || it.restart_count > 0;
    let report = first
        .iter()
        .chain(main)
        .filter_map(ending)
        .find_map(|end| serde_json::from_str(&end.message.filter(|_| end.exit_code == 0)?).ok());
    let metadata = PodMetadata {
        in_cluster: pod.labels().contains_key(CLUSTER_LABEL),
        member_of: pod.labels().contains_key(MEMBER_OF_LABEL),
        safe_to_evict: annotation(SAFE_TO_EVICT_ANNOTATION).is_some_and(|value| value == "true"),
        serving: pod.labels().contains_key(SERVING_LABEL),
        owned: pod.owner_references().iter().any(|it| it.uid == owner.0),
        finalizer: pod.finalizers().iter().any(|it| it == EVIDENCE_FINALIZER),
        founding: annotation(STATE_ANNOTATION).is_some_and(|state| state == "new"),
        peers: annotation(PEERS_ANNOTATION),
        template: annotation(TEMPLATE_ANNOTATION),
    };
    let seen = Pod {
        name: pod.name_any(),
        uid: Uid(pod.uid()?),
        role,
        created: pod.creation_timestamp().map_or(now, |time| time.0),
        node: spec.node_name.clone(),
        ip: status.pod_ip.clone(),
        is_ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
        restarts: main.map_or(0, |main| main.restart_count),
        is_prepared: main.is_some_and(has_run)
            || first.iter().any(|it| it.name == "trial" && has_run(it)) && !matches!(state, State::Stuck(_)),
        // The phase alone may have been set by the garbage collector, which cannot know.
        has_ended_for_good: state == State::Ended && main.and_then(ending).is_some(),
        state,
        deletion,
        metadata,
        has_other_owner,
        version: annotation(VERSION_ANNOTATION).and_then(|version| version.parse().ok()),
        data_location,
        peer_url: flag("--initial-advertise-peer-urls").filter(|url| !url.contains("$(")).map(str::to_owned),
        serves_tls: flag("--listen-client-urls").map(|url| url.starts_with("https:")),
        listens_on_all_interfaces: flag("--listen-client-urls").is_some_and(|urls| urls.contains("//0.0.0.0:")),
        avoids: annotation(AVOIDS_ANNOTATION)
            .iter()
            .flat_map(|names| names.split_terminator(','))
            .map(str::to_owned)
            .collect(),
        never_restarts: spec.restart_policy.as_deref() == Some("Never"),
        report,
    };
    Some((member, seen))
}

/// With the member's name.
pub(super) fn tls_copy(pod: &core::Pod) -> Option<(String, TlsCopy)> {
    let member = pod.labels().get(MEMBER_LABEL).filter(|member| names::tls_copy(member) == pod.name_any())?;
    let status = pod.status.clone().unwrap_or_default();
    let copy = TlsCopy {
        uid: Uid(pod.uid()?),
        is_deleting: pod.metadata.deletion_timestamp.is_some(),
        fingerprint: pod.annotations().get(TEMPLATE_ANNOTATION).cloned().unwrap_or_default(),
        state: state(&status, &[], status.container_statuses.iter().flatten().next()),
        has_succeeded: status.phase.as_deref() == Some("Succeeded"),
    };
    Some((member.clone(), copy))
}

/// How far a pod has come that runs once, and reports in its termination message.
pub(crate) enum Outcome {
    Waiting(String),
    Running,
    Reported(Report),
    /// Its program says why.
    Failed(String),
    /// It was evicted, killed or out of time.
    Lost(String),
}

pub(crate) fn outcome_of(pod: &core::Pod) -> Outcome {
    let status = pod.status.clone().unwrap_or_default();
    let main = status.container_statuses.iter().flatten().next();
    let end = main.and_then(|main| main.state.as_ref()?.terminated.as_ref());
    let words = end.and_then(|end| end.message.as_deref()).unwrap_or_default();
    match state(&status, status.init_container_statuses.as_deref().unwrap_or_default(), main) {
        State::Unschedulable(why) | State::Stuck(why) => Outcome::Waiting(why),
        State::Starting | State::Running { .. } => Outcome::Running,
        State::Ended => match (end.map(|end| end.exit_code), serde_json::from_str(words), fatal_line(words)) {
            (Some(0), Ok(report), _) => Outcome::Reported(report),
            (Some(1), _, Some(why)) if status.reason.is_none() => Outcome::Failed(format!("{why:.LONGEST_MESSAGE$}")),
            _ => Outcome::Lost(status.message.clone().or_else(|| end?.reason.clone()).unwrap_or_default()),
        },
    }
}

fn state(status: &core::PodStatus, first: &[ContainerStatus], main: Option<&ContainerStatus>) -> State {
    let is_refused = |it: &&core::PodCondition| it.type_ == "PodScheduled" && it.status == "False";
    let running = main.and_then(|main| main.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        State::Ended
    } else if let Some(refusal) = status.conditions.iter().flatten().find(is_refused) {
        let why = refusal.message.as_deref().unwrap_or("it cannot be scheduled");
        State::Unschedulable(why.split(" preemption:").next().unwrap_or(why).to_owned())
    } else if let Some(since) = running {
        State::Running { since: since.0 }
    } else {
        first.iter().chain(main).find_map(failure).map_or(State::Starting, State::Stuck)
    }
}

/// Why a container does not run, in the same words whether the kubelet is trying or backing off.
fn failure(container: &ContainerStatus) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let waiting = state.waiting.as_ref();
    let end = match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            return Some(format!("cannot pull image {}", container.image));
        }
        Some("CrashLoopBackOff") => container.last_state.as_ref()?.terminated.as_ref()?,
        Some("ContainerCreating" | "PodInitializing") => return None,
        Some(reason) => return Some(format!("{reason}: {}", waiting?.message.as_deref().unwrap_or_default())),
        // The first restart comes at once.
        None => state
            .terminated
            .as_ref()
            .filter(|end| container.restart_count > 0 && (end.exit_code != 0 || name == "etcd"))?,
    };
    let words = end.message.as_deref().and_then(fatal_line).or_else(|| end.reason.clone()).unwrap_or_default();
    Some(format!("container {name} exits with {}: {words:.LONGEST_MESSAGE$}", end.exit_code))
}

/// The line of a log that says why it ends, without its time.
pub(crate) fn fatal_line(log: &str) -> Option<String> {
    let is_fatal =
        |line: &&str| [" C | ", "\"fatal\"", "\"panic\"", "panic: ", "Error: "].iter().any(|mark| line.contains(mark));
    let line = log.lines().find(is_fatal).or_else(|| log.lines().rfind(|line| !line.trim().is_empty()))?;
    let Ok(Value::Object(fields)) = serde_json::from_str(line) else {
        return Some(line.rsplit(" | ").next()?.trim_start_matches("Error: ").trim().to_owned());
    };
    Some(["msg", "error"].iter().filter_map(|name| fields.get(*name)?.as_str()).collect::<Vec<_>>().join(": "))
}

pub(super) fn claim(claim: &PersistentVolumeClaim, owner: &Uid, can_move: bool) -> Claim {
    let owners = claim.owner_references();
    // The garbage collector is about to delete it with the object that had this name before.
    let is_being_deleted = owners.iter().any(|it| it.uid != owner.0 && it.kind.ends_with("Cluster"));
    // A kubelet that can grow a mounted file system does so within a minute or two.
    let is_resize_stalled = |it: &core::PersistentVolumeClaimCondition| {
        let since = it.last_transition_time.as_ref().map(|time| Timestamp::now().duration_since(time.0));
        it.type_ == "FileSystemResizePending" && it.status == "True" && since > Some(SignedDuration::from_mins(5))
    };
    Claim {
        uid: Uid::of(claim),
        is_deleting: claim.metadata.deletion_timestamp.is_some() || is_being_deleted,
        can_move,
        fit: Fit::Other,
        awaits_restart: claim
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten())
            .any(is_resize_stalled),
        metadata: ClaimMetadata {
            version: claim.annotations().get(VERSION_ANNOTATION).and_then(|version| version.parse().ok()),
            spare: claim.labels().contains_key(SPARE_LABEL),
            disposable: claim.annotations().contains_key(stanchion_control::hold::DISPOSABLE),
            owned: owners.iter().any(|it| it.uid == owner.0),
        },
    }
}

/// A volume that is tied to anything narrower than a zone may be tied to its node.
pub(super) fn can_move(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().is_some_and(|spec| {
        let terms = spec.node_affinity.iter().flat_map(|it| &it.required).flat_map(|it| &it.node_selector_terms);
        let mut keys = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
        spec.local.is_none()
            && spec.host_path.is_none()
            && keys.all(|it| it.key.ends_with("zone") || it.key.ends_with("region"))
    })
}

pub(super) fn service(service: Option<&Service>, cluster: &str, for_clients: bool) -> ResourceState {
    let Some(spec) = service.and_then(|service| service.spec.as_ref()) else { return ResourceState::Missing };
    let selects = |label| spec.selector.as_ref().and_then(|selector| selector.get(label));
    let is_current =
        if for_clients { selects(SERVING_LABEL).is_some() } else { spec.publish_not_ready_addresses == Some(true) };
    match selects(CLUSTER_LABEL) {
        Some(selected) if selected == cluster && is_current => ResourceState::Current,
        Some(selected) if selected == cluster => ResourceState::Outdated,
        _ => ResourceState::Taken,
    }
}

/// Whether a selector matches the pods of the cluster's members.
pub(super) fn selects_members(selector: &LabelSelector, cluster: &str, spec: &Spec) -> bool {
    let mut labels = spec.pod.labels.clone();
    let own = [
        ("app", "etcd"),
        (CLUSTER_LABEL, cluster),
        (MEMBER_OF_LABEL, cluster),
        (MEMBER_LABEL, ""),
        (SERVING_LABEL, "true"),
    ];
    labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(&labels))
}

pub(super) fn budget(budgets: &[PodDisruptionBudget], cluster: &str, spec: &Spec) -> Budget {
    let is_ours =
        |it: &&PodDisruptionBudget| it.name_any() == names::budget(cluster) && it.labels().contains_key(CLUSTER_LABEL);
    let covers = |it: &&PodDisruptionBudget| {
        it.spec.as_ref().and_then(|it| it.selector.as_ref()).is_some_and(|it| selects_members(it, cluster, spec))
    };
    let least = |it: &PodDisruptionBudget| serde_json::json!(it.spec.as_ref()?.min_available).as_u64()?.try_into().ok();
    Budget {
        ours: budgets.iter().find(is_ours).map(|it| (Uid::of(it), least(it).unwrap_or(0))),
        other: budgets.iter().filter(|it| !is_ours(it)).find(covers).map(ResourceExt::name_any),
    }
}

pub fn node(node: &core::Node) -> Node {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|it| it.type_ == "Ready");
    let address = |kind| {
        let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        addresses.find(|it| it.type_ == kind)?.address.parse().ok()
    };
    Node {
        labels: node.labels().clone(),
        taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").map(|taint| taint.key.clone()).collect(),
        is_ready: ready.is_some_and(|it| it.status == "True"),
        ready_changed: ready.and_then(|it| it.last_transition_time.as_ref()).map(|time| time.0),
        is_leaving: hold::is_leaving(node),
        address: ["InternalIP", "ExternalIP"].into_iter().find_map(address),
        holds: hold::holds(node),
        resource_version: node.resource_version().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn seen(status: Value) -> Pod {
        let object = json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"containers": [{"name": "etcd"}]}, "status": status});
        pod(&serde_json::from_value(object).unwrap(), &Uid("owner".into()), Timestamp::UNIX_EPOCH).unwrap().1
    }

    #[test]
    fn only_the_kubelets_final_report_fences_a_member() {
        let with =
            |phase, state| seen(json!({"phase": phase, "containerStatuses": [{"name": "etcd", "state": state}]}));
        assert!(with("Failed", json!({"terminated": {"exitCode": 137}})).has_ended_for_good);
        assert!(!with("Running", json!({"terminated": {"exitCode": 1}})).has_ended_for_good, "it will be restarted");
        assert!(!with("Failed", json!({"running": {}})).has_ended_for_good, "the garbage collector set that phase");
    }

    #[test]
    fn a_crash_is_told_without_its_time_in_either_log_format() {
        let old = "2026-01-01 00:00:00.1 I | etcdmain: starting\n2026-01-01 00:00:00.2 C | etcdmain: member count is unequal\n";
        assert_eq!(fatal_line(old).unwrap(), "etcdmain: member count is unequal");
        let new = r#"{"level":"fatal","ts":"2026-01-01","msg":"discovery failed","error":"already bootstrapped"}"#;
        assert_eq!(fatal_line(new).unwrap(), "discovery failed: already bootstrapped");
    }

    #[test]
    fn only_a_volume_that_is_tied_to_no_node_can_move() {
        let tied = |key| {
            let terms = json!([{"matchExpressions": [{"key": key, "operator": "Exists"}]}]);
            can_move(
                &serde_json::from_value(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}))
                    .unwrap(),
            )
        };
        assert!(tied("topology.ebs.csi.aws.com/zone"));
        assert!(!tied("kubernetes.io/hostname") && !tied("topology.topolvm.io/node"));
    }
}
