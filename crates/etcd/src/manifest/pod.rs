//! The pods of members and seeds.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodSecurityContext;
use serde_json::{Value, json};

use super::helper::{seed_containers, source_volumes, survey};
use super::tls_copy::tls_copy;
use super::volumes::{claim_volume, tls_volume};
use super::{
    DATA_VOLUME, Launch, PEER_TLS, PodContext, SERVER_TLS, labels, merged, on_node, owner, owner_patch, without_nulls,
};
use crate::api::names::*;
use crate::api::{PodPolicy, Source};
use crate::picture::{Picture, PodMetadata, Uid};
use crate::plan::{PodRequest, Purpose};
use crate::record::{DataLocation, Stage};
use crate::tls::Credentials;

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn pod(picture: &Picture, request: &PodRequest, context: &PodContext) -> Value {
    let policy = &picture.spec.pod;
    let owners = picture.spec.self_hosted.is_none().then(|| [owner(&picture.key, &picture.record.uid)]);
    let common =
        merged(common(policy, security_context(picture, request)), json!({"metadata": {"ownerReferences": owners}}));
    let particular = match &request.purpose {
        Purpose::Survey => survey(picture, request, context),
        Purpose::SaveTls { hosts, fingerprint } => {
            tls_copy(picture, request, context, data_volume(picture, request), hosts, fingerprint)
        }
        _ => member(picture, request, context),
    };
    finished(merged(common, particular), policy)
}

/// What every pod takes from `spec.pod`.
pub(super) fn common(policy: &PodPolicy, security_context: Option<PodSecurityContext>) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": policy.labels, "annotations": policy.annotations},
        "spec": {
            "automountServiceAccountToken": false,
            // A Service named etcd would set variables that etcd complains of.
            "enableServiceLinks": false,
            "nodeSelector": policy.node_selector,
            "tolerations": policy.tolerations,
            "securityContext": security_context,
            "priorityClassName": policy.priority_class_name,
            "imagePullSecrets": policy.image_pull_secrets,
        },
    })
}

pub(super) fn finished(mut pod: Value, policy: &PodPolicy) -> Value {
    if policy.security_context.as_ref().is_some_and(|context| context.run_as_non_root == Some(true)) {
        drop_privileges(&mut pod);
    }
    without_nulls(pod)
}

/// Unlike an emptyDir, a new volume belongs to root, so on a default claim another user needs `fsGroup` to write.
fn security_context(picture: &Picture, request: &PodRequest) -> Option<PodSecurityContext> {
    let mut context = picture.spec.pod.security_context.clone()?;
    if request.recorded.data_location == DataLocation::Claim && picture.spec.stated_storage().is_none() {
        context.fs_group = context.fs_group.or(context.run_as_group).or(context.run_as_user);
    }
    Some(context)
}

/// What the `restricted` Pod Security profile asks of containers, and `spec.pod` has no field for.
fn drop_privileges(pod: &mut Value) {
    let context = json!({"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            *container = merged(container.take(), context.clone());
        }
    }
}

fn member(picture: &Picture, request: &PodRequest, context: &PodContext) -> Value {
    let (PodRequest { member, recorded, purpose, peers, .. }, spec) = (request, &picture.spec);
    let on_host = matches!(recorded.data_location, DataLocation::Host { .. });
    let (dns_name, is_seed) = (picture.dns_name(member), recorded.stage == Stage::Seeding);
    let by_address = on_host && spec.tls.server.is_none();
    let is_ipv6 =
        picture.nodes.iter().flat_map(|nodes| nodes.values()).any(|node| node.address.is_some_and(|it| it.is_ipv6()));
    let pod_ip = if is_ipv6 { "[$(POD_IP)]" } else { super::POD_IP };
    let launch = Launch {
        name: member,
        image: format!("{}:v{}", spec.repository, recorded.version),
        version: &recorded.version,
        data_dir: if let DataLocation::Host { data_dir, .. } = &recorded.data_location { data_dir } else { DATA_DIR },
        peer_url: recorded.peer_url.clone().unwrap_or_else(|| picture.peer_url(pod_ip)),
        client_url: picture.client_url(if by_address { pod_ip } else { &dns_name }),
        peers: "$(INITIAL_PEERS)",
        state: "$(INITIAL_STATE)",
        // Our peer authority signs nothing but peers, and self-hosted members must meet while DNS is down.
        trusts_peer_names: spec.tls.validity.is_some() || on_host,
        env: &spec.pod.etcd_env,
        host_address: on_host.then(|| pod_ip.to_owned()),
    };
    let field = |name, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let annotation = |name, key| field(name, &format!("metadata.annotations['{key}']"));
    let env = [annotation("INITIAL_PEERS", PEERS_ANNOTATION), annotation("INITIAL_STATE", STATE_ANNOTATION)];
    // On the host's network a declared port would make the kubelet refuse the pod beside a static one.
    let ports = (!on_host).then(
        || json!([{"name": "client", "containerPort": CLIENT_PORT}, {"name": "server", "containerPort": PEER_PORT}]),
    );
    let resources = json!({"resources": spec.pod.resources});
    let etcd = merged(merged(launch.member(), json!({"env": env, "ports": ports})), resources.clone());

    let Credentials { peer, server, .. } = context.credentials;
    let mut volumes = vec![data_volume(picture, request), tls_volume(peer, PEER_TLS), tls_volume(server, SERVER_TLS)];
    let first = match purpose {
        Purpose::EarlyJoiner => vec![launch.trial("trial")],
        Purpose::Seed { source, seen } => {
            volumes.extend(source_volumes(context, source));
            seed_containers(picture, context, launch, source, *seen)
        }
        Purpose::Member | Purpose::Survey | Purpose::SaveTls { .. } => Vec::new(),
    };
    let first: Vec<_> = first.into_iter().map(|container| merged(container, resources.clone())).collect();

    // etcd resolves its own name before it starts, and would otherwise wait for DNS to learn of the pod.
    let mut aliases = vec![json!({"ip": "127.0.0.1", "hostnames": [dns_name]})];
    let known = picture
        .pods
        .iter()
        .filter(|(name, _)| on_host && *name != member && picture.record.members.contains_key(*name));
    aliases.extend(
        known.filter_map(|(name, pod)| Some(json!({"ip": pod.ip.as_ref()?, "hostnames": [picture.dns_name(name)]}))),
    );

    let cluster =
        if is_seed { json!({"app": "etcd", HELPER_LABEL: picture.key.name}) } else { labels(&picture.key.name) };
    json!({
        "metadata": {
            "name": member,
            "labels": merged(cluster, json!({MEMBER_LABEL: member, MEMBER_OF_LABEL: picture.key.name})),
            "annotations": {
                VERSION_ANNOTATION: recorded.version,
                TEMPLATE_ANNOTATION: if is_seed { seed_template(&picture.template) } else { picture.template.clone() },
                STATE_ANNOTATION: state(recorded.stage == Stage::Founding),
                PEERS_ANNOTATION: peers,
                AVOIDS_ANNOTATION: (!request.avoids.is_empty()).then(|| Vec::from_iter(request.avoids.clone()).join(",")),
                "checkpointer.alpha.coreos.com/checkpoint": on_host.then_some("true"),
            },
            "finalizers": spec.recover_after.map(|_| [EVIDENCE_FINALIZER]),
        },
        "spec": {
            "hostname": member,
            "subdomain": picture.key.name,
            "hostAliases": aliases,
            "hostNetwork": on_host,
            "dnsPolicy": on_host.then_some("ClusterFirstWithHostNet"),
            "terminationGracePeriodSeconds": 15,
            "affinity": affinity(picture, request),
            "initContainers": first,
            "containers": [etcd],
            "volumes": volumes,
        },
    })
}

fn data_volume(picture: &Picture, PodRequest { member, recorded, .. }: &PodRequest) -> Value {
    match &recorded.data_location {
        DataLocation::Claim => claim_volume(DATA_VOLUME, member),
        DataLocation::Host { folder, .. } => {
            json!({"name": DATA_VOLUME, "hostPath": {"path": folder, "type": "DirectoryOrCreate"}})
        }
        DataLocation::Pod | DataLocation::Elsewhere { .. } => {
            json!({"name": DATA_VOLUME, "emptyDir": {"medium": picture.spec.pod.tmpfs.then_some("Memory")}})
        }
    }
}

fn affinity(picture: &Picture, PodRequest { recorded, purpose, replaces, avoids, .. }: &PodRequest) -> Value {
    let policy = &picture.spec.pod;
    let mut own = policy.affinity.clone().unwrap_or_default();
    let pinned = match purpose {
        Purpose::Seed { source: Source::Claim { node, .. }, .. } => node.as_deref(),
        _ if matches!(recorded.data_location, DataLocation::Host { .. })
            || (recorded.spreads && recorded.stage == Stage::Joining) =>
        {
            recorded.node.as_deref()
        }
        _ => None,
    };
    if pinned.is_some() {
        own.node_affinity = None;
    }
    let members = json!({"matchLabels": {CLUSTER_LABEL: picture.key.name}});
    let is_strict = picture.spec.needs_separate_nodes() || matches!(recorded.data_location, DataLocation::Host { .. });
    let required = is_strict.then(|| [json!({"labelSelector": members, "topologyKey": HOSTNAME})]);
    let staying = json!({"matchExpressions": replaces.as_ref().map(|name| [json!({"key": MEMBER_LABEL, "operator": "NotIn", "values": [name]})])});
    let prefer = |key| json!({"weight": 100, "podAffinityTerm": {"labelSelector": merged(members.clone(), staying.clone()), "topologyKey": key}});
    let apart = json!({"podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": required,
        "preferredDuringSchedulingIgnoredDuringExecution": own.pod_anti_affinity.is_none().then(|| [prefer(HOSTNAME), prefer(ZONE)]),
    }});
    // A seed has to run beside the members that it will replace.
    let apart = Some(apart).filter(|_| recorded.stage != Stage::Seeding);
    own.pod_anti_affinity = own.pod_anti_affinity.filter(|_| apart.is_some());
    avoiding(merged(merged(json!(own), json!(apart)), json!(pinned.map(on_node))), avoids)
}

/// A cordon does not keep off a pod that tolerates it, so the affinity names these nodes.
fn avoiding(mut affinity: Value, nodes: &BTreeSet<String>) -> Value {
    const TERMS: &str = "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    if nodes.is_empty() {
        return affinity;
    }
    // A field requirement takes one value only.
    let not_on = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
    let term = json!({"matchFields": nodes.iter().map(not_on).collect::<Value>()});
    match affinity.pointer_mut(TERMS).and_then(Value::as_array_mut).filter(|terms| !terms.is_empty()) {
        Some(terms) => {
            terms.iter_mut().for_each(|it| *it = merged(it.take(), term.clone()));
            affinity
        }
        None => merged(
            affinity,
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}),
        ),
    }
}

fn state(is_founding: bool) -> &'static str {
    if is_founding { "new" } else { "existing" }
}

/// A strategic merge patch.
pub fn pod_patch(picture: &Picture, uid: &Uid, metadata: &PodMetadata) -> Value {
    let finalizers = if metadata.finalizer { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    let (cluster, helper) =
        if metadata.in_cluster { (Some(&picture.key.name), None) } else { (None, Some(&picture.key.name)) };
    let patch = json!({"metadata": {
        "uid": uid,
        "labels": {CLUSTER_LABEL: cluster, HELPER_LABEL: helper, MEMBER_OF_LABEL: metadata.member_of.then_some(&picture.key.name), SERVING_LABEL: metadata.serving.then_some("true")},
        "annotations": {
            TEMPLATE_ANNOTATION: metadata.template,
            PEERS_ANNOTATION: metadata.peers,
            STATE_ANNOTATION: metadata.peers.as_ref().map(|_| state(metadata.founding)),
        },
        finalizers: [EVIDENCE_FINALIZER],
    }});
    let was = picture.pods.values().find(|pod| pod.uid == *uid).map(|pod| pod.metadata.clone()).unwrap_or_default();
    let mut patch = merged(patch, owner_patch(picture, was.owned, metadata.owned));
    // Only on a change, so that a value from `spec.pod.annotations` stays.
    if was.safe_to_evict != metadata.safe_to_evict
        && let Some(annotations) = patch.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.insert(SAFE_TO_EVICT_ANNOTATION.to_owned(), json!(metadata.safe_to_evict.then_some("true")));
    }
    patch
}
