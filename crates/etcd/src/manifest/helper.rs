//! The containers that run the operator's own image: those that restore a seed's data, and a survey's.

use serde_json::{Value, json};

use super::volumes::{claim_volume, tls_volume};
use super::{DATA_VOLUME, Launch, Mount, PodContext, merged, on_node};
use crate::api::Source;
use crate::api::names::{self, HELPER_LABEL, MEMBER_LABEL, VOLUME_PATH};
use crate::picture::{Picture, RequestId};
use crate::plan::PodRequest;
use crate::restore_helper::{self, Command};

const SOURCE_TLS: Mount = Mount { volume: "source", path: restore_helper::SOURCE_PATH, stem: "etcd-client" };

/// The Secret or claim that a seed needs in order to read its source.
pub(super) fn source_volumes(context: &PodContext, source: &Source) -> Option<Value> {
    let volume = match source {
        Source::Object(location) | Source::Newest(location) => {
            json!({"name": "source", "secret": {"secretName": location.secret.as_ref()?}})
        }
        Source::Member { .. } => tls_volume(&context.credentials.operator, SOURCE_TLS),
        Source::Claim { name, .. } => claim_volume("source", name),
        Source::Upload(_) => Value::Null,
    };
    Some(volume).filter(|volume| !volume.is_null())
}

/// The init containers of a seed.
pub(super) fn seed_containers(
    picture: &Picture,
    context: &PodContext,
    launch: Launch,
    source: &Source,
    seen: i64,
) -> Vec<Value> {
    let mounts = [source_volumes(context, source)
        .map(|_| json!({"name": "source", "mountPath": restore_helper::SOURCE_PATH, "readOnly": true}))];
    let step = |name, command| {
        let data = json!({"volumeMounts": [{"name": DATA_VOLUME, "mountPath": VOLUME_PATH}]});
        merged(helper(picture, context, name, &command), data)
    };
    let fetch = Command::Fetch { source: source.clone(), seen, ignores_v2_keys: ignores_v2_keys(picture, source) };
    vec![
        merged(step("fetch", fetch), json!({"volumeMounts": mounts})),
        Launch { peers: "", ..launch }.restore(restore_helper::SNAPSHOT, restore_helper::DRAFT),
        step("place", Command::Place),
    ]
}

/// Whether the seed may start from data that leaves keys of the v2 store behind.
fn ignores_v2_keys(picture: &Picture, source: &Source) -> bool {
    let is_under_way = |id: &RequestId| picture.record.restore.as_ref().is_none_or(|restore| restore.request == *id);
    let is_allowed = match picture.requests.iter().find(|request| is_under_way(&request.id)) {
        Some(request) => request.ignores_v2_keys,
        None => picture.backups.iter().any(|schedule| schedule.ignores_v2_keys),
    };
    // A volume may still hold v2 keys that no client has been able to read since the API was turned off.
    let minor = picture.record.oldest.as_ref().map_or(0, |version| version.minor);
    let is_enabled = picture.spec.pod.variable("ETCD_ENABLE_V2").is_some_and(|it| it.value.as_deref() != Some("false"));
    is_allowed || (matches!(source, Source::Claim { .. }) && minor >= 4 && !is_enabled)
}

pub(super) fn survey(
    picture: &Picture,
    PodRequest { member, recorded, .. }: &PodRequest,
    context: &PodContext,
) -> Value {
    let name = names::survey(member);
    let mounts =
        json!({"volumeMounts": [{"name": "source", "mountPath": restore_helper::SOURCE_PATH, "readOnly": true}]});
    let container = merged(helper(picture, context, "survey", &Command::Survey), mounts);
    json!({
        "metadata": {"name": name, "labels": {HELPER_LABEL: picture.key.name, MEMBER_LABEL: member}},
        "spec": {
            "restartPolicy": "Never",
            "affinity": recorded.node.as_deref().map(on_node),
            "containers": [merged(container, json!({"resources": picture.spec.pod.resources}))],
            "volumes": [claim_volume("source", member)],
        },
    })
}

/// The operator's own image, as the user whose files etcd will read.
pub(super) fn helper(picture: &Picture, context: &PodContext, name: &str, command: &Command) -> Value {
    let user = picture.spec.pod.security_context.as_ref().and_then(|context| context.run_as_user);
    json!({
        "name": name,
        "image": context.helper_image,
        // The kubelet would expand a `$(NAME)` in a key.
        "args": ["etcd", "seed", json!(command).to_string().replace('$', "$$")],
        "securityContext": {"runAsUser": user.unwrap_or(0)},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
