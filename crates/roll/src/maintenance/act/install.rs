//! Installs the CRDs.

use std::time::Duration;

use kube::Client;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::Value;
use stanchion_control::write::{DEADLINE, RequestError, Writer, with_timeout};

use crate::maintenance::api::{crds, upgrade};
use crate::maintenance::observe::resource;
use crate::observe::decode::{list, text};

const POLL: Duration = Duration::from_millis(100);

/// Ours are brought up to date. The Plan's belongs to whoever made it first. Without the right to, they are used as
/// they are.
pub async fn install(client: &Client, writer: &Writer) -> Result<(), RequestError> {
    let kind = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
    for crd in crds::all() {
        match install_one(&api, &crd, writer).await {
            Err(error) if error.code() == Some(403) => {
                tracing::warn!(
                    "the role does not allow installing CRD {}: it is used as it is",
                    text(&crd, "/metadata/name")
                );
            }
            result => result?,
        }
    }
    Ok(())
}

async fn install_one(api: &Api<DynamicObject>, crd: &Value, writer: &Writer) -> Result<(), RequestError> {
    let name = text(crd, "/metadata/name");
    let is_ours = text(crd, "/spec/names/kind") != upgrade::KIND;
    let present = with_timeout(DEADLINE, api.get_opt(&name)).await?;
    if present
        .is_some_and(|present| !is_ours || present.data.pointer("/spec/versions") == crd.pointer("/spec/versions"))
    {
        return Ok(());
    }
    let (options, patch) = (PatchParams::apply("stanchion").force(), Patch::Apply(crd));
    if writer.write("maintenance", "apply", format!("CRD {name}"), api.patch(&name, &options, &patch)).await?.is_none()
    {
        return Ok(());
    }
    let is_established = |crd: DynamicObject| {
        list(&crd.data, "/status/conditions")
            .any(|it| text(it, "/type") == "Established" && text(it, "/status") == "True")
    };
    let established = async {
        while !is_established(api.get(&name).await?) {
            tokio::time::sleep(POLL).await;
        }
        Ok::<_, RequestError>(())
    };
    with_timeout(DEADLINE, established).await
}
