//! `drain` and `undrain`. They only annotate the cluster, and the controller does the work, so they can be interrupted.

use serde_json::json;

use super::{Federation, Result};
use crate::api::dns::{IngressRecord, RecordStatus, ServiceRecord};
use crate::api::preference::{Preference, ShareState};
use crate::api::{DRAIN, Meta, kind};
use crate::observe::Query;

impl Federation {
    pub async fn set_draining(&self, cluster: &str, drains: bool) -> Result<()> {
        let meta = self.cluster(cluster).await?.meta;
        let patch = json!({"metadata": {"uid": meta.uid, "annotations": {DRAIN: drains.then_some("true")}}});
        let verb = if drains { "drain" } else { "undrain" };
        Ok(self.host.merge(verb, &kind::CLUSTER, &meta.key(), &patch).await.map(drop)?)
    }

    /// What has yet to leave the cluster, and why.
    pub async fn remaining_in(&self, cluster: &str) -> Result<Vec<String>> {
        let (namespace, mut remaining) = (self.served_namespace().await?, Vec::new());
        for preference in self.list(&Query::new(&kind::PREFERENCE, namespace), Preference::parse).await? {
            let (name, status) = (kind::PREFERENCE.describe(&preference.meta.key()), &preference.status);
            let why = match status.share(cluster).map(|share| (share.state, share.replicas)) {
                _ if status.observed_generation != preference.meta.generation => {
                    "the controller has not seen it yet".into()
                }
                Some((ShareState::Scheduled, _)) => "its plan does not take the drain into account yet".into(),
                Some((ShareState::Draining, count)) => format!("{count} stay until their replacements are ready"),
                Some((ShareState::Unavailable, _)) => {
                    "the cluster is unreachable, and replacements are not ready".into()
                }
                _ => continue,
            };
            remaining.push(format!("{name}: {why}"));
        }
        let service: fn(&str) -> (Meta, RecordStatus) = |json| {
            let record = ServiceRecord::parse(json);
            (record.meta, record.status)
        };
        let ingress: fn(&str) -> (Meta, RecordStatus) = |json| {
            let record = IngressRecord::parse(json);
            (record.meta, record.status)
        };
        for (kind, read) in [(&kind::SERVICE_RECORD, service), (&kind::INGRESS_RECORD, ingress)] {
            for (meta, status) in self.list(&Query::new(kind, namespace), read).await? {
                if status.dns.iter().any(|entry| entry.cluster == cluster && !entry.load_balancer.ingress.is_empty()) {
                    remaining.push(format!(
                        "{}: its addresses stay until another cluster has some",
                        kind.describe(&meta.key())
                    ));
                }
            }
        }
        Ok(remaining)
    }
}
