//! The containers that run the operator's own image: those that restore a seed's data, and a survey's.

use serde_json::{Value, json};

use super::volumes::{claim_volume, tls_volume};
use super::{DATA_VOLUME, Launch, Mount, PodContext, merged, on_node};
use crate::api::names::{self, HELPER_LABEL, MEMBER_LABEL, VOLUME_PATH};
use crate::api::{PodPolicy, Source};
use crate::picture::{Picture, RequestId};
use crate::plan::PodRequest;
use crate::restore_helper::{self, Command, IDENTITY_PATH, SOURCE_PATH, install};

const SOURCE_TLS: Mount = Mount { volume: "source", path: SOURCE_PATH, stem: "etcd-client" };

/// The images of a pod that runs this program.
pub struct Images<'a> {
    helper: &'a str,
    etcd: String,
    /// Whose files etcd will read.
    user: i64,
}

impl<'a> Images<'a> {
    const VOLUME: &'static str = "stanchion";

    pub fn new(helper: &'a str, etcd: String, policy: &PodPolicy) -> Self {
        Self {
            helper,
            etcd,
            user: policy.security_context.as_ref().and_then(|context| context.run_as_user).unwrap_or(0),
        }
    }

    fn container(&self, name: &str, command: &Command) -> Value {
        json!({
            "name": name,
            "image": self.helper,
            // The kubelet would expand a `$(NAME)` in a key.
            "args": ["etcd", "seed", json!(command).to_string().replace('$', "$$")],
            "securityContext": {"runAsUser": self.user},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    fn with_data(&self, name: &str, command: &Command) -> Value {
        merged(
            self.container(name, command),
            json!({"volumeMounts": [{"name": DATA_VOLUME, "mountPath": VOLUME_PATH}]}),
        )
    }

    /// Where [`Self::install`] puts this program.
    pub(super) fn volume() -> Value {
        json!({"name": Self::VOLUME, "emptyDir": {}})
    }

    fn mount() -> Value {
        json!({"volumeMounts": [{"name": Self::VOLUME, "mountPath": install::FOLDER}]})
    }

    pub(super) fn install(&self) -> Value {
        merged(self.container("install", &Command::Install), Self::mount())
    }

    /// This program in etcd's image, after [`Self::install`].
    pub(super) fn beside_etcd(&self, name: &str, command: &Command) -> Value {
        let env = [json!({"name": "SSL_CERT_FILE", "value": install::authorities()})];
        let program = json!({"image": self.etcd, "command": install::command(), "env": env});
        merged(merged(self.with_data(name, command), Self::mount()), program)
    }
}

/// The name of each volume, its Secret, and where it is mounted.
fn store_secrets(source: &Source) -> impl Iterator<Item = (&'static str, &String, &'static str)> {
    let (store, identity) =
        source.location().map_or((None, None), |it| (it.secret.as_ref(), it.identity_secret.as_ref()));
    let secrets = [("source", store, SOURCE_PATH), ("identity", identity, IDENTITY_PATH)];
    secrets.into_iter().filter_map(|(name, secret, path)| Some((name, secret?, path)))
}

pub(super) fn store_volumes(source: &Source) -> Value {
    store_secrets(source).map(|(name, secret, _)| json!({"name": name, "secret": {"secretName": secret}})).collect()
}

pub(super) fn store_mounts(source: &Source) -> Value {
    store_secrets(source).map(|(name, _, path)| json!({"name": name, "mountPath": path, "readOnly": true})).collect()
}

/// The certificates or the claim that a seed needs in order to read a survivor.
fn survivor_volume(context: &PodContext, source: &Source) -> Option<Value> {
    match source {
        Source::Member { .. } => Some(tls_volume(&context.credentials.operator, SOURCE_TLS)).filter(|it| !it.is_null()),
        Source::Claim { name, .. } => Some(claim_volume("source", name)),
        Source::Object(_) | Source::Newest(_) | Source::History { .. } | Source::Upload(_) => None,
    }
}

/// What a seed needs in order to read its source.
pub(super) fn source_volumes(context: &PodContext, source: &Source) -> Vec<Value> {
    let program = matches!(source, Source::History { .. }).then(Images::volume);
    let stores = store_volumes(source).as_array().cloned().unwrap_or_default();
    stores.into_iter().chain(survivor_volume(context, source)).chain(program).collect()
}

/// The init containers of a seed.
pub(super) fn seed_containers(
    picture: &Picture,
    context: &PodContext,
    launch: Launch,
    source: &Source,
    seen: i64,
) -> Vec<Value> {
    let images = Images::new(context.helper_image, launch.image.clone(), &picture.spec.pod);
    let survivor =
        survivor_volume(context, source).map(|_| json!({"name": "source", "mountPath": SOURCE_PATH, "readOnly": true}));
    let mounts = json!({"volumeMounts": merged(store_mounts(source), json!([survivor]))});
    let fetch = Command::Fetch { source: source.clone(), seen, ignores_v2_keys: ignores_v2_keys(picture, source) };
    let mut containers = match source {
        Source::History { .. } => vec![images.install(), merged(images.beside_etcd("fetch", &fetch), mounts)],
        _ => vec![merged(images.with_data("fetch", &fetch), mounts)],
    };
    containers.push(Launch { peers: "", ..launch }.restore(restore_helper::SNAPSHOT, restore_helper::DRAFT));
    containers.push(images.with_data("place", &Command::Place));
    containers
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
    let mounts = json!({"volumeMounts": [{"name": "source", "mountPath": SOURCE_PATH, "readOnly": true}]});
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
    Images::new(context.helper_image, String::new(), &picture.spec.pod).container(name, command)
}
