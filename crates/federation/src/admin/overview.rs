//! `status`: what the controller last reported, read from the host alone.

use serde::Serialize;
use stanchion_control::condition::{Condition, READY, find};

use super::{Error, Federation, Result};
use crate::api::cluster::KubeFedCluster;
use crate::api::dns::{IngressRecord, ServiceRecord};
use crate::api::federated::Federated;
use crate::api::preference::Preference;
use crate::api::rollout::RolloutPolicy;
use crate::api::status::{Code, Entry, PROPAGATION};
use crate::api::type_config::TypeConfig;
use crate::api::{DRAIN, Invalid, Kind, Meta, kind};
use crate::client::{FORBIDDEN, NOT_FOUND};
use crate::observe::Query;

/// The reason of a row on which no controller has reported.
pub const UNREPORTED: &str = "Unreported";

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub clusters: Vec<ClusterRow>,
    /// RolloutPolicies come last.
    pub objects: Vec<ObjectRow>,
    pub forbidden_types: Vec<ForbiddenType>,
}

impl Overview {
    pub fn is_down(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|row| row.name == cluster && !row.ready && row.reason != UNREPORTED)
    }

    /// Whether the row of a cluster or of a policy says all that this entry of the object does.
    pub fn explains(&self, object: &ObjectRow, entry: &Entry) -> bool {
        let is_its_policy = |row: &ObjectRow| {
            row.is_policy() && row.namespace == object.namespace && Some(&row.name) == object.policy.as_ref()
        };
        Code::ClusterNotReady.is(&entry.status) && self.is_down(&entry.name)
            || Code::is_about_rollout(&entry.status)
                && entry.health.is_none()
                && self.objects.iter().rev().take_while(|row| row.is_policy()).any(is_its_policy)
    }
}

/// An enabled type that the caller may not list, so that its objects are missing from the overview.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForbiddenType {
    /// As a role names it, such as `federatedsecrets.types.kubefed.io`.
    pub name: String,
    /// Whoever may list such a type can read Secrets, so a role for viewing is right to leave it out.
    pub holds_secrets: bool,
}

impl ForbiddenType {
    pub fn message(&self) -> &'static str {
        if self.holds_secrets {
            "not checked, because this account may not list them; that right would make the Secrets in them readable"
        } else {
            "not checked, because this account may not list them: add the type to its role"
        }
    }
}

#[derive(Serialize)]
pub struct ClusterRow {
    pub name: String,
    pub ready: bool,
    pub draining: bool,
    pub version: String,
    pub reason: String,
    pub message: String,
}

#[derive(Serialize)]
pub struct ObjectRow {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    pub clusters: Vec<Entry>,
    /// The name of its RolloutPolicy.
    #[serde(skip)]
    pub policy: Option<String>,
}

impl ObjectRow {
    pub fn is_policy(&self) -> bool {
        self.kind == kind::ROLLOUT_POLICY.name
    }

    pub fn title(&self) -> String {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        format!("{} {}{separator}{}", self.kind, self.namespace, self.name)
    }

    /// The spec is validated here too, so that an object which crashes KubeFed shows up before Stanchion takes over.
    fn new(kind: &Kind, meta: &Meta, invalid: Option<&Invalid>, observed: i64, conditions: &[Condition]) -> Self {
        let reported =
            find(conditions, READY).or(find(conditions, PROPAGATION)).filter(|_| observed == meta.generation);
        let condition = match (reported, invalid) {
            (Some(reported), _) if !reported.is_true() || invalid.is_none() => reported.clone(),
            (_, Some(invalid)) => Condition::new(READY, false, "InvalidSpec", invalid),
            _ => Condition::new(READY, false, UNREPORTED, "no controller has reported on its latest change"),
        };
        Self {
            kind: kind.name.to_string(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            ready: condition.is_true(),
            reason: condition.reason,
            message: condition.message,
            clusters: Vec::new(),
            policy: None,
        }
    }
}

impl Federation {
    /// Of one namespace, or of all that are served. Objects of other kinds appear only if they are not ready.
    pub async fn overview(&self, namespace: Option<&str>) -> Result<Overview> {
        let clusters = match self.host.list(&Query::new(&kind::CLUSTER, &self.namespace), KubeFedCluster::parse).await {
            Err(error) if error.code() == NOT_FOUND => return Err(Error::NotInstalled),
            clusters => clusters?,
        };
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => self.served_namespace().await?,
        };
        let (mut objects, mut forbidden_types) = (Vec::new(), Vec::new());
        for spec in self.types_in(namespace).await? {
            let read = |json: &str| object_row(&spec.federated, Federated::parse(json));
            match self.list(&Query::new(&spec.federated, namespace), read).await {
                Err(Error::Host(error)) if error.code() == FORBIDDEN => {
                    let holds_secrets = spec.target.is(&kind::SECRET);
                    forbidden_types.push(ForbiddenType { name: spec.federated.qualified(), holds_secrets });
                }
                rows => objects.extend(rows?),
            }
        }
        macro_rules! rows {
            ($kind:expr, $namespace:expr, $object:ty) => {
                self.list(&Query::new($kind, $namespace), |json| {
                    let object = <$object>::parse(json);
                    let (status, invalid) = (&object.status, object.spec.as_ref().err());
                    ObjectRow::new($kind, &object.meta, invalid, status.observed_generation, &status.conditions)
                })
                .await?
            };
        }
        let others = [
            rows!(&kind::TYPE_CONFIG, &self.namespace, TypeConfig),
            rows!(&kind::PREFERENCE, namespace, Preference),
            rows!(&kind::SERVICE_RECORD, namespace, ServiceRecord),
            rows!(&kind::INGRESS_RECORD, namespace, IngressRecord),
        ];
        let read = |json: &str| {
            let policy = RolloutPolicy::parse(json);
            let (status, invalid) = (&policy.status, policy.strategy().err());
            ObjectRow::new(&kind::ROLLOUT_POLICY, &policy.meta, invalid, status.observed_generation, &status.conditions)
        };
        let policies = match self.list(&Query::new(&kind::ROLLOUT_POLICY, namespace), read).await {
            // Each object that a policy keeps back says so itself.
            Err(Error::Host(error)) if error.code() == FORBIDDEN => Vec::new(),
            policies => policies?,
        };
        objects.extend(others.into_iter().flatten().chain(policies).filter(|row| !row.ready));
        Ok(Overview { clusters: clusters.into_iter().map(cluster_row).collect(), objects, forbidden_types })
    }
}

fn object_row(kind: &Kind, object: Federated) -> ObjectRow {
    let (status, invalid) = (object.status, object.spec.as_ref().err());
    let row = ObjectRow::new(kind, &object.meta, invalid, status.observed_generation, &status.conditions);
    let clusters = status.clusters.into_iter().map(|entry| Entry { remote_status: None, ..entry }).collect();
    ObjectRow { clusters, policy: status.rollout_policy, ..row }
}

fn cluster_row(cluster: KubeFedCluster) -> ClusterRow {
    let unreported = || Condition::new(READY, false, UNREPORTED, "no controller has probed it");
    let condition = find(&cluster.status.conditions, READY).cloned().unwrap_or_else(unreported);
    ClusterRow {
        draining: cluster.meta.is_marked(DRAIN),
        name: cluster.meta.name,
        ready: condition.is_true(),
        version: cluster.status.kubernetes_version,
        reason: condition.reason,
        message: condition.message,
    }
}
