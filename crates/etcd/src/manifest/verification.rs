//! The pod that restores a backup only to see what it holds.

use std::time::Duration;

use serde_json::{Value, json};

use super::helper::{Images, store_mounts, store_volumes};
use super::pod::{common, finished};
use super::{DATA_VOLUME, merged, owner};
use crate::api::names::{self, TEMPLATE_ANNOTATION};
use crate::api::{Key, PodPolicy, Source};
use crate::ids::Uid;
use crate::restore_helper::Command;

pub struct Verification<'a> {
    pub backup: &'a Key,
    pub uid: &'a Uid,
    /// Tells this pod from one that was made for another spec or cluster.
    pub fingerprint: &'a str,
    pub source: Source,
    pub images: Images<'a>,
    /// That of the cluster's members, if the operator runs them.
    pub policy: &'a PodPolicy,
    pub timeout: Duration,
}

impl Verification<'_> {
    pub fn pod(self) -> Value {
        let Self { backup, uid, fingerprint, source, images, policy, timeout } = self;
        let more = json!({"volumeMounts": store_mounts(&source), "resources": policy.resources});
        let install = merged(images.install(), json!({"resources": policy.resources}));
        let volumes = merged(json!([{"name": DATA_VOLUME, "emptyDir": {}}, Images::volume()]), store_volumes(&source));
        let particular = json!({
            "metadata": {
                "name": names::verification(&backup.name),
                "annotations": {TEMPLATE_ANNOTATION: fingerprint},
                "ownerReferences": [owner(backup, uid)],
            },
            "spec": {
                "restartPolicy": "Never",
                "activeDeadlineSeconds": timeout.as_secs(),
                "affinity": {"nodeAffinity": policy.affinity.as_ref().map(|affinity| &affinity.node_affinity)},
                "initContainers": [install],
                "containers": [merged(images.beside_etcd("verify", &Command::Verify { source }), more)],
                "volumes": volumes,
            },
        });
        finished(merged(common(policy, policy.security_context.clone()), particular), policy)
    }
}
