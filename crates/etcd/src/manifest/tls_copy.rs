//! The pod that [saves a self-hosted member's certificates on its node](crate::saved_tls).

use serde_json::{Value, json};

use super::helper::helper;
use super::volumes::tls_volume;
use super::{DATA_VOLUME, Mount, PodContext, merged, owner};
use crate::api::names::{self, HELPER_LABEL, MEMBER_LABEL, TEMPLATE_ANNOTATION, VOLUME_PATH};
use crate::picture::Picture;
use crate::plan::PodRequest;
use crate::restore_helper::{Command, SOURCE_PATH};
use crate::saved_tls::Hosts;
use crate::tls::Credentials;

pub(super) fn tls_copy(
    picture: &Picture,
    request: &PodRequest,
    context: &PodContext,
    data_volume: Value,
    hosts: &Hosts,
    fingerprint: &str,
) -> Value {
    let Credentials { peer, server, operator, .. } = context.credentials;
    let (mut volumes, mut mounts) = (vec![data_volume], vec![json!({"name": DATA_VOLUME, "mountPath": VOLUME_PATH})]);
    for (keys, stem) in [(peer, "peer"), (server, "server"), (operator, "etcd-client")] {
        if keys.is_some() {
            volumes.push(tls_volume(keys, Mount { volume: stem, path: SOURCE_PATH, stem }));
            mounts.push(json!({"name": stem, "mountPath": format!("{SOURCE_PATH}/{stem}"), "readOnly": true}));
        }
    }
    let command =
        Command::SaveTls { hosts: hosts.clone(), certificates: picture.certificates.clone().unwrap_or_default() };
    json!({
        "metadata": {
            "name": names::tls_copy(&request.member),
            "labels": {HELPER_LABEL: picture.key.name, MEMBER_LABEL: request.member},
            "annotations": {TEMPLATE_ANNOTATION: fingerprint},
            "ownerReferences": [owner(&picture.key, &picture.record.uid)],
        },
        "spec": {
            "restartPolicy": "OnFailure",
            // Like the member, it must run on a node that is cordoned or has no pod network yet.
            "nodeName": request.recorded.node,
            "hostNetwork": true,
            "containers": [merged(helper(picture, context, "save-tls", &command), json!({"volumeMounts": mounts}))],
            "volumes": volumes,
        },
    })
}
