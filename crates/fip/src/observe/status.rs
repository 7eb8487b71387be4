//! What each deployment's leader last published. It needs no cloud credentials.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use serde::Serialize;
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

use crate::record::Record;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// `NAMESPACE/NAME`.
    pub lease: String,
    /// Why the rest may be out of date.
    pub stale: Option<String>,
    #[serde(flatten)]
    pub record: Record,
}

/// One for each Lease with a record, in one namespace or all.
pub async fn read(client: kube::Client, namespace: Option<&str>) -> Result<Vec<Status>, RequestError> {
    let leases: Api<Lease> = match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    let query = ListParams::default().fields("metadata.namespace!=kube-node-lease");
    let leases = with_timeout(DEADLINE, leases.list(&query)).await?;
    Ok(leases.items.iter().filter_map(|lease| Status::of(lease, Timestamp::now())).collect())
}

impl Status {
    fn of(lease: &Lease, now: Timestamp) -> Option<Self> {
        let record = Record::from_annotations(lease.annotations())?;
        let spec = lease.spec.clone().unwrap_or_default();
        // Good enough for a hint to a person. The election itself never compares clocks.
        let silence = spec.renew_time.map_or(0, |renewed| now.duration_since(renewed.0).as_secs());
        let stale = match spec.holder_identity.unwrap_or_default() {
            holder if holder.is_empty() => Some("nobody leads".to_owned()),
            holder if silence > spec.lease_duration_seconds.unwrap_or_default().into() => {
                Some(format!("{holder} has not renewed the Lease for {silence}s, by this machine's clock"))
            }
            holder if holder != record.leader => Some(format!("{holder} leads now, and has not reported")),
            _ => None,
        };
        Some(Self { lease: format!("{}/{}", lease.namespace().unwrap_or_default(), lease.name_any()), stale, record })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::keys::STATUS_ANNOTATION;

    #[test]
    fn a_record_whose_leader_is_gone_is_marked_as_stale() {
        let stale = |holder: &str, second| {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "1970-01-01T00:00:00.000000Z"});
            let lease = json!({"metadata": {"annotations": {STATUS_ANNOTATION: r#"{"leader": "a"}"#}}, "spec": spec});
            Status::of(&serde_json::from_value(lease).unwrap(), Timestamp::from_second(second).unwrap()).unwrap().stale
        };
        assert_eq!(stale("a", 15), None);
        assert!(stale("a", 16).unwrap().contains("not renewed the Lease for 16s"));
        assert_eq!(stale("", 0).unwrap(), "nobody leads");
        assert_eq!(stale("b", 0).unwrap(), "b leads now, and has not reported");
    }
}
