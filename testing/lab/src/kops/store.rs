//! A kops state store in a folder, in the stored form `kops.k8s.io/v1alpha2`.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{ClusterSpec, InstanceGroup, Role};
use crate::pki::Authority;
use crate::tools::Tool;

/// kops numbers keys by their certificate's serial, which does not fit in 64 bits.
const KEY_ID: &str = "7321408529173602841957364012";

/// `authorities` are keysets by name.
pub(super) fn write(store: &Path, spec: &ClusterSpec, api: IpAddr, authorities: &[(&str, &Authority)]) -> Result<()> {
    let folder = store.join(&spec.name);
    let put = |path: &str, kind: &str, metadata: Value, mut body: Value| -> Result<()> {
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let object = json!({"apiVersion": "kops.k8s.io/v1alpha2", "kind": kind, "metadata": metadata, "spec": body});
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        Ok(fs::write(path, serde_saphyr::to_string(&object)?)?)
    };
    put("config", "Cluster", json!({"name": spec.name}), cluster(spec, &folder, api)?)?;
    for group in &spec.groups {
        let metadata = json!({"name": group.name, "labels": {"kops.k8s.io/cluster": spec.name}});
        put(&format!("instancegroup/{}", group.name), "InstanceGroup", metadata, instance_group(group)?)?;
    }
    for (name, authority) in authorities {
        put(&format!("pki/private/{name}/keyset.yaml"), "Keyset", json!({"name": name}), keyset(authority))?;
    }
    Ok(())
}

fn cluster(spec: &ClusterSpec, folder: &Path, api: IpAddr) -> Result<Value> {
    let zones: BTreeSet<_> = spec.groups.iter().flat_map(|group| &group.zones).collect();
    let subnets: Vec<_> = zones.iter().map(|zone| json!({"name": zone, "zone": zone, "type": "Public"})).collect();
    let members: Vec<_> =
        spec.masters().map(|group| json!({"name": group.name, "instanceGroup": group.name})).collect();
    let etcd = ["main", "events"].map(|name| json!({"name": name, "etcdMembers": members}));
    Ok(json!({
        "cloudProvider": "aws",
        "configBase": format!("file://{}", folder.display()),
        "etcdClusters": (!members.is_empty()).then_some(etcd),
        "kubernetesVersion": Tool::Kubelet.version(),
        "masterPublicName": api,
        "rollingUpdate": rolling_update(spec.rolling_update.as_deref())?,
        "subnets": subnets,
    }))
}

fn instance_group(group: &InstanceGroup) -> Result<Value> {
    let role = match group.role {
        Role::ControlPlane => "Master",
        Role::Node => "Node",
        Role::Bastion => "Bastion",
    };
    Ok(json!({
        "machineType": super::MACHINE_TYPE,
        "maxSize": group.max,
        "minSize": group.min,
        "role": role,
        "rollingUpdate": rolling_update(group.rolling_update.as_deref())?,
        "subnets": group.zones,
    }))
}

fn rolling_update(yaml: Option<&str>) -> Result<Option<Value>> {
    yaml.map(serde_saphyr::from_str).transpose().context("reading rollingUpdate")
}

fn keyset(authority: &Authority) -> Value {
    let key = json!({
        "id": KEY_ID,
        "privateMaterial": BASE64_STANDARD.encode(&authority.identity.key),
        "publicMaterial": BASE64_STANDARD.encode(&authority.identity.certificate),
    });
    json!({"type": "Keypair", "primaryId": KEY_ID, "keys": [key]})
}
