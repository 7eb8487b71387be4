//! A lock kept in a Lease. It needs only get, create and update, which is all that older roles allow.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, PostParams};

use super::{Record, Store, StoreError, Stored};

#[derive(Clone)]
pub struct KubernetesLease {
    api: Api<Lease>,
    namespace: String,
    name: String,
}

impl KubernetesLease {
    pub fn new(client: kube::Client, namespace: &str, name: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    fn failed(&self, verb: &str, error: &kube::Error) -> StoreError {
        let message = format!("cannot {verb} Lease {}/{}: {}", self.namespace, self.name, crate::error_chain(error));
        match error {
            kube::Error::Api(status) => match status.code {
                409 => StoreError::Conflict,
                404 if verb == "update" => StoreError::Conflict,
                408 | 429 | 500.. => StoreError::Transient(message),
                _ => StoreError::Permanent(message),
            },
            _ => StoreError::Transient(message),
        }
    }
}

impl Store for KubernetesLease {
    /// The Lease's annotations.
    type Payload = BTreeMap<String, String>;
    /// The whole object, so that an update keeps the labels and fields that others set.
    type Version = Lease;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let lease = self.api.get_opt(&self.name).await.map_err(|error| self.failed("get", &error))?;
        Ok(lease.map(|lease| Stored {
            record: record_of(&lease),
            payload: lease.metadata.annotations.clone().unwrap_or_default(),
            version: lease,
        }))
    }

    async fn create(&self, record: &Record, annotations: &Self::Payload) -> Result<Lease, StoreError> {
        let blank = Lease { metadata: ObjectMeta { name: Some(self.name.clone()), ..Default::default() }, spec: None };
        let lease = filled(blank, record, annotations);
        self.api.create(&PostParams::default(), &lease).await.map_err(|error| self.failed("create", &error))
    }

    async fn replace(&self, record: &Record, annotations: &Self::Payload, old: &Lease) -> Result<Lease, StoreError> {
        let lease = filled(old.clone(), record, annotations);
        let replaced = self.api.replace(&self.name, &PostParams::default(), &lease).await;
        replaced.map_err(|error| self.failed("update", &error))
    }
}

pub fn record_of(lease: &Lease) -> Record {
    let spec = lease.spec.clone().unwrap_or_default();
    let count = |value: Option<i32>| value.and_then(|value| u32::try_from(value).ok()).unwrap_or(0);
    Record {
        holder: spec.holder_identity.unwrap_or_default(),
        duration_seconds: count(spec.lease_duration_seconds),
        acquired: spec.acquire_time.map(|time| time.0),
        renewed: spec.renew_time.map(|time| time.0),
        transitions: count(spec.lease_transitions),
    }
}

fn filled(mut lease: Lease, record: &Record, annotations: &BTreeMap<String, String>) -> Lease {
    let count = |value: u32| Some(i32::try_from(value).unwrap_or(i32::MAX));
    lease.metadata.annotations = Some(annotations.clone());
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(record.holder.clone()),
        lease_duration_seconds: count(record.duration_seconds),
        acquire_time: record.acquired.map(MicroTime),
        renew_time: record.renewed.map(MicroTime),
        lease_transitions: count(record.transitions),
        ..lease.spec.unwrap_or_default()
    });
    lease
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use serde_json::{Map, Value, json};

    use super::super::election::{Observer, Verdict};
    use super::*;

    fn sparse_leases() -> impl Iterator<Item = Value> {
        let fields = [
            ("holderIdentity", json!("old")),
            ("leaseDurationSeconds", json!(15)),
            ("acquireTime", json!("2020-01-01T00:00:00.000000Z")),
            ("renewTime", json!("2020-01-01T00:00:05.000000Z")),
            ("leaseTransitions", json!(7)),
        ];
        let specs = (0..32).map(move |present| {
            let kept = fields.iter().enumerate().filter(|(bit, _)| present >> bit & 1 == 1);
            json!({"spec": kept.map(|(_, (name, value))| ((*name).to_owned(), value.clone())).collect::<Map<_, _>>()})
        });
        specs.chain([json!({})])
    }

    #[test]
    fn a_lease_with_any_fields_absent_is_taken_and_written_whole() {
        for sparse in sparse_leases() {
            let has = |field: &str| sparse["spec"].get(field).is_some();
            let lease: Lease = serde_json::from_value(sparse.clone()).unwrap();
            let record = record_of(&lease);

            let expected = match (has("holderIdentity"), has("leaseDurationSeconds")) {
                (false, _) => Verdict::Free,
                (true, false) => Verdict::Lapsed,
                (true, true) => Verdict::Undecided { lapses_in: Duration::from_secs(15) },
            };
            assert_eq!(Observer::default().observe(Some(&record), Instant::now()), expected, "{sparse}");

            let now = "2026-01-01T00:00:00Z".parse().unwrap();
            let claim = Record::claimed(Some(&record), "new", Duration::from_secs(10), now);
            let whole = json!({
                "holderIdentity": "new",
                "leaseDurationSeconds": 10,
                "acquireTime": "2026-01-01T00:00:00.000000Z",
                "renewTime": "2026-01-01T00:00:00.000000Z",
                "leaseTransitions": if has("leaseTransitions") { 8 } else { 1 },
            });
            assert_eq!(json!(filled(lease, &claim, &BTreeMap::new()).spec), whole, "{sparse}");
        }
    }
}
