//! Tells the cluster and the monitors what the controller sees: the report, the policies' statuses, Events and metrics.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::Client;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::json;
use stanchion_control::event::Events;
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::Writer;
use tokio::time::Instant;

use super::live::JOB;
use crate::api::keys::LEASE_NAMESPACE;
use crate::api::policy;
use crate::maintenance::api::keys::{LEASE, REPORT_KEY};
use crate::maintenance::observe::resource;
use crate::maintenance::report::{NodeState, Notice, NoticeKind, Report};
use crate::observe::policies::PolicyStatus;

/// A larger report is written less often, so that its bytes grow with the nodes and not with their square.
const BYTES_A_SECOND: u32 = 4096;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A ConfigMap holds 1 MiB.
const LARGEST_REPORT: usize = 900_000;

pub struct Publisher {
    telemetry: Telemetry,
    writer: Writer,
    written: Option<Report>,
    next_write: Instant,
}

impl Publisher {
    pub fn new(telemetry: Telemetry, writer: Writer) -> Self {
        Self { telemetry, writer, written: None, next_write: Instant::now() }
    }

    /// Returns when a report that was held back can be written.
    pub async fn report(&mut self, client: Client, report: &Report) -> Option<Instant> {
        if self.written.as_ref() == Some(report) {
            return None;
        }
        self.set_metrics(report);
        if Instant::now() < self.next_write {
            return Some(self.next_write);
        }
        let text = encoded(report);
        let pause = Duration::from_secs(text.len() as u64) / BYTES_A_SECOND;
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEASE}, "data": {REPORT_KEY: text}});
        let (maps, options) =
            (Api::<ConfigMap>::namespaced(client, LEASE_NAMESPACE), PatchParams::apply("stanchion").force());
        match self.writer.write(JOB, "apply", "the report", maps.patch(LEASE, &options, &Patch::Apply(map))).await {
            Ok(_) => self.written = Some(report.clone()),
            Err(error) => tracing::warn!("cannot write the report to ConfigMap {LEASE_NAMESPACE}/{LEASE}: {error}"),
        }
        self.next_write = Instant::now() + pause.max(SHORTEST_PAUSE);
        None
    }

    fn set_metrics(&self, report: &Report) {
        let nodes = NodeState::ALL.map(|state| (vec![("state", format!("{state:?}"))], report.count(state)));
        self.telemetry.set_gauge("maintenance_nodes", "Nodes by the state of their maintenance", nodes);
        let troubles = report.troubles.iter().map(|trouble| {
            (vec![("reason", trouble.code.clone()), ("target", trouble.node.clone().unwrap_or_default())], 1)
        });
        self.telemetry.set_gauge("maintenance_troubles", "What needs a person", troubles);
    }

    pub async fn policy_status(&self, client: Client, name: &str, status: &PolicyStatus) {
        let policies =
            Api::<DynamicObject>::all_with(client, &resource(policy::API_VERSION, policy::KIND, policy::PLURAL));
        let (options, patch) = (PatchParams::default(), Patch::Merge(json!({"status": status})));
        let what = format!("the status of policy {name}");
        if let Err(error) = self.writer.write(JOB, "patch", &what, policies.patch_status(name, &options, &patch)).await
        {
            tracing::warn!("cannot write {what}: {error}");
        }
    }

    /// On the node, or else on the controller's Lease.
    pub async fn event(&self, client: Client, Notice { kind, node, message }: &Notice) {
        let (api_version, object_kind, namespace, name) = match node {
            Some(node) => ("v1", "Node", None, node.as_str()),
            None => ("coordination.k8s.io/v1", "Lease", Some(LEASE_NAMESPACE), LEASE),
        };
        let object = ObjectReference {
            api_version: Some(api_version.to_owned()),
            kind: Some(object_kind.to_owned()),
            namespace: namespace.map(str::to_owned),
            name: Some(name.to_owned()),
            // As the kubelet does, which is what `kubectl describe node` looks for.
            uid: node.clone(),
            ..ObjectReference::default()
        };
        let (events, reason) = (Events::new(client, LEASE, self.writer.clone()), format!("Maintenance{kind:?}"));
        match kind {
            NoticeKind::Trouble => events.warn(&object, &reason, message).await,
            NoticeKind::Started | NoticeKind::Rebooting | NoticeKind::Finished => {
                events.inform(&object, &reason, message).await
            }
        }
    }
}

/// The entries that matter least are last, and are left out if the rest would not fit.
fn encoded(report: &Report) -> String {
    let mut report = report.clone();
    loop {
        let text = json!(report).to_string();
        if text.len() <= LARGEST_REPORT || report.entries.is_empty() {
            return text;
        }
        report.entries.truncate(report.entries.len() / 2);
    }
}
