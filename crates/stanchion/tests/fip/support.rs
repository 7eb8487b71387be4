//! Running the binary, and reading what it leaves in a cluster.

use std::ops::Deref;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::api::{Api, ListParams, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::json;
use stanchion_fip::record::Record;
use stanchion_lab::process::output;
use stanchion_lab::program::Program;
pub use stanchion_lab::program::get;
use stanchion_lab::wait;

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");

/// What `stanchion manifests fip` prints with these flags.
pub fn manifests(flags: &str) -> Result<String> {
    output(std::process::Command::new(STANCHION).args(["manifests", "fip"]).args(flags.split_whitespace()))
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) -> Result<()> {
    wait::until(what, || async { holds().await.then_some(()).context("not yet") }).await
}

/// For showing that something does not happen. A slow machine makes such a check weaker, and never fails it.
pub async fn quiet_period() {
    tokio::time::sleep(Duration::from_secs(4)).await;
}

/// A running `fip run`.
pub struct Replica(Program);

impl Replica {
    /// `file` becomes `config/config.json`.
    pub fn start(arguments: &str, variables: &[(&str, String)], file: Option<&str>) -> Result<Self> {
        let variables = [&[("HEALTH_CHECK_ADDRESS", "127.0.0.1:0".to_owned())], variables].concat();
        let file = file.map(|text| ("config/config.json", text));
        Program::start(STANCHION, &format!("fip run {arguments}"), &variables, file.as_slice()).map(Self)
    }

    /// Requires that it was still running, and ends well.
    pub async fn terminate(self) -> Result<()> {
        self.0.terminate().await?.with(0).map(drop)
    }
}

impl Deref for Replica {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}

pub async fn set_cordoned(client: &Client, node: &str, is_cordoned: bool) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"unschedulable": is_cordoned}}));
    Ok(Api::<Node>::all(client.clone()).patch(node, &PatchParams::default(), &patch).await.map(drop)?)
}

/// The keys of our annotations and labels on the node.
pub async fn marks(client: &Client, node: &str) -> Vec<String> {
    let node = Api::<Node>::all(client.clone()).get(node).await.unwrap();
    node.annotations().keys().chain(node.labels().keys()).filter(|key| key.contains("stanchion.dev")).cloned().collect()
}

pub async fn events(client: &Client, node: &str) -> Vec<String> {
    let query = ListParams::default().fields(&format!("involvedObject.name={node}"));
    let events = Api::<Event>::default_namespaced(client.clone()).list(&query).await.unwrap();
    events.into_iter().map(|event| format!("{}: {}", event.reason.unwrap(), event.message.unwrap())).collect()
}

pub fn leases(client: &Client) -> Api<Lease> {
    Api::namespaced(client.clone(), "fip-controller")
}

/// Waits until the record on a Lease is the holder's and meets the condition.
pub async fn record_where(client: &Client, lease: &str, what: &str, holds: impl Fn(&Record) -> bool) -> Result<Record> {
    wait::until(what, || async {
        let lease = leases(client).get(lease).await?;
        let record = Record::from_annotations(lease.annotations()).context("there is no record")?;
        let holder = lease.spec.and_then(|spec| spec.holder_identity);
        ensure!(holder.as_ref() == Some(&record.leader) && holds(&record), "{holder:?} leads: {record:?}");
        Ok(record)
    })
    .await
}
