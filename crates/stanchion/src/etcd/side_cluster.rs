//! The cluster of `restore --into`: one member that is otherwise like those of the cluster that it stands beside.

use anyhow::{Context, Result, ensure};
use kube::api::DeleteParams;
use serde_json::{Map, Value, json};
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd::api::{Defaults, Key, Kind, Spec};
use stanchion_etcd::record::Record;

use super::target::Found;
use crate::terminal;

/// The others would give it the original's backups, nodes or certificates.
const COPIED: [&str; 5] = ["repository", "pod", "authentication", "networkpolicy", "maintenance"];
/// The original's Services and budgets may select by its labels, and its affinity keeps members apart by them.
const NOT_COPIED_OF_POD: [&str; 2] = ["labels", "affinity"];

pub struct SideCluster {
    /// It does not exist yet, so its object is the original's.
    pub cluster: Found,
    pub spec: Value,
}

pub async fn beside(original: &Found, name: &str) -> Result<SideCluster> {
    let (key, spec) = (Key::new(Kind::EtcdCluster, &original.key.namespace, name), spec_like(original)?);
    ensure!(stanchion_input::is_plain_name(name), "--into: write a name in lower-case letters, digits and -");
    Spec::read(&key, &json!({"spec": spec}), &Defaults::default()).context("--into")?;
    for kind in Kind::CLUSTERS {
        let taken = super::target::list(&original.client, kind, Some(&key.namespace)).await?;
        let is_taken = taken.iter().any(|object| object.metadata.name.as_deref() == Some(name));
        ensure!(!is_taken, "--into: {kind} {name} exists: choose a new name");
    }
    Ok(SideCluster { cluster: Found { client: original.client.clone(), key, object: original.object.clone() }, spec })
}

fn spec_like(original: &Found) -> Result<Value> {
    let read = original.spec()?;
    let mut spec: Map<_, _> = original.object.data.get("spec").and_then(Value::as_object).cloned().unwrap_or_default();
    spec.retain(|field, _| COPIED.contains(&field.to_lowercase().as_str()));
    for (_, pod) in spec.iter_mut().filter(|(field, _)| field.eq_ignore_ascii_case("pod")) {
        pod.as_object_mut()
            .into_iter()
            .for_each(|pod| pod.retain(|it, _| !NOT_COPIED_OF_POD.contains(&it.to_lowercase().as_str())));
    }
    let version = Record::of(&original.object).version.unwrap_or(read.version);
    spec.extend(
        [("size", json!(1)), ("version", json!(version)), ("volumeReclaimPolicy", json!("Delete"))]
            .map(|(name, it)| (name.into(), it)),
    );
    spec.extend(read.tls.server.is_some().then(|| ("TLS".into(), json!({"issued": {}}))));
    Ok(spec.into())
}

impl SideCluster {
    /// Without its restore it would start empty, and pass for the restored data.
    pub async fn delete_unless_restored(&self) {
        let Found { client, key, .. } = &self.cluster;
        let Ok(Some(object)) = with_timeout(DEADLINE, key.api(client).get_opt(&key.name)).await else { return };
        if Record::of(&object).restored.is_none() {
            match with_timeout(DEADLINE, key.api(client).delete(&key.name, &DeleteParams::default())).await {
                Ok(_) => terminal::note(format_args!("Deleted {key}, which has no data.")),
                Err(error) => {
                    terminal::note(format_args!("Delete {key}, which has no data. It could not be deleted: {error}"))
                }
            }
        }
    }
}
