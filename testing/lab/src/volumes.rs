//! A default storage class whose volumes are folders on the node that the scheduler picks.
//!
//! As with real node-local provisioners, deleting a claim deletes its volume and erases the folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{DeleteParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{Cluster, Node, wait};

const CLASS: &str = r#"
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: lab.local/folder
reclaimPolicy: Delete
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
"#;
const PROVISIONER: &str = "lab.local/folder";
/// Tells the controller manager to leave the deletion of a volume to its provisioner.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Provisions and deletes volumes until it is dropped.
pub struct LocalVolumes {
    _task: JoinSet<()>,
}

impl LocalVolumes {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        cluster.apply(CLASS).await?;
        let (client, mut task) = (cluster.client(), JoinSet::new());
        task.spawn(async move {
            let claims = watcher(Api::all(client.clone()), watcher::Config::default());
            let mut claims = pin!(claims.default_backoff().applied_objects());
            while let Some(claim) = claims.next().await {
                if let Some(volume) = claim.ok().as_ref().and_then(volume_for) {
                    // Each change to a claim brings it here again, so the volume may exist.
                    let _ = Api::all(client.clone()).create(&PostParams::default(), &volume).await;
                }
            }
        });
        task.spawn(delete_released(Api::all(cluster.client()), cluster.lab.folder("nodes")?));
        Ok(Self { _task: task })
    }

    /// Where the rest of the lab finds the claim's files, if it is bound on this node.
    pub fn folder(node: &Node, claim: &PersistentVolumeClaim) -> Option<PathBuf> {
        let here = claim.annotations().get(SELECTED_NODE)? == node.name();
        here.then(|| node.var_lib().join("volumes").join(claim.uid().unwrap_or_default()))
    }
}

async fn delete_released(volumes: Api<PersistentVolume>, nodes: PathBuf) {
    let mut changes = pin!(watcher(volumes.clone(), watcher::Config::default()).default_backoff().applied_objects());
    while let Some(change) = changes.next().await {
        let Ok(volume) = change else { continue };
        let Some(claim_uid) = released_claim(&volume) else { continue };
        let delete = || async {
            erase(&nodes, claim_uid)?;
            match volumes.delete(&volume.name_any(), &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => Ok(deleted.map(drop)?),
            }
        };
        // If this fails, the volume stays `Released`, as it would with a real provisioner.
        let _ = wait::until("a released volume to be deleted", delete).await;
    }
}

/// The UID of the volume's claim, if the volume is ours, the claim is gone and the data is not to be retained.
fn released_claim(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let is_due = volume.annotations().get(PROVISIONED_BY)? == PROVISIONER
        && volume.status.as_ref()?.phase.as_deref()? == "Released"
        && spec.persistent_volume_reclaim_policy.as_deref()? == "Delete";
    spec.claim_ref.as_ref()?.uid.as_deref().filter(|_| is_due)
}

/// Nodes' folders are not named after the nodes, so this looks in each.
fn erase(nodes: &Path, claim_uid: &str) -> Result<()> {
    for node in fs::read_dir(nodes)? {
        let folder = node?.path().join("lib/volumes").join(claim_uid);
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
    }
    Ok(())
}

fn volume_for(claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
    let (node, uid) = (claim.annotations().get(SELECTED_NODE)?, claim.uid()?);
    let spec = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none())?;
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let volume = json!({
        "metadata": {"name": format!("pvc-{uid}"), "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "storageClassName": "local",
            "persistentVolumeReclaimPolicy": "Delete",
            "accessModes": spec.access_modes,
            "capacity": spec.resources.as_ref()?.requests,
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any(), "uid": uid},
            "hostPath": {"path": format!("/var/lib/volumes/{uid}"), "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    });
    serde_json::from_value(volume).ok()
}
