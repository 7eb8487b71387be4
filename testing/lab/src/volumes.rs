//! A default storage class whose volumes are folders on the node that the scheduler picks.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{Cluster, Node};

const CLASS: &str = r#"
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: lab.local/folder
volumeBindingMode: WaitForFirstConsumer
"#;
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Provisions volumes until it is dropped.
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
        Ok(Self { _task: task })
    }

    /// Where the rest of the lab finds the claim's files, if it is bound on this node.
    pub fn folder(node: &Node, claim: &PersistentVolumeClaim) -> Option<PathBuf> {
        let here = claim.annotations().get(SELECTED_NODE)? == node.name();
        here.then(|| node.var_lib().join("volumes").join(claim.uid().unwrap_or_default()))
    }
}

fn volume_for(claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
    let (node, uid) = (claim.annotations().get(SELECTED_NODE)?, claim.uid()?);
    let spec = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none())?;
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let volume = json!({
        "metadata": {"name": format!("pvc-{uid}")},
        "spec": {
            "storageClassName": "local",
            "accessModes": spec.access_modes,
            "capacity": spec.resources.as_ref()?.requests,
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any(), "uid": uid},
            "hostPath": {"path": format!("/var/lib/volumes/{uid}"), "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    });
    serde_json::from_value(volume).ok()
}
