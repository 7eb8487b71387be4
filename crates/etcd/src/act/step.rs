//! Executes one step of a plan.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Resource};
use serde_json::{Value, json};
use stanchion_control::hold::{ANNOTATION_PREFIX, Hold};
use stanchion_control::write::RequestError;
use stanchion_etcd_client::{Client, Error as EtcdError};

use super::Executor;
use crate::api::names::{self, RECORD_ANNOTATION};
use crate::manifest::{self, PodContext, without_nulls};
use crate::observe::Observation;
use crate::picture::Uid;
use crate::plan::{Call, Step};
use crate::record::Record;
use crate::{Context, Error};

const MEMBERSHIP_DEADLINE: Duration = Duration::from_secs(10);
const MAINTENANCE_DEADLINE: Duration = Duration::from_mins(10);

/// The errors with which etcd says that a change is not possible yet, or has been made already.
const EXPECTED_REFUSALS: [&str; 6] = [
    "in sync with leader",
    "can only promote a learner",
    "already exists",
    "member not found",
    "not enough started",
    "been compacted",
];

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    /// The object has changed since it was read, or etcd is not ready. The next reconcile tries again.
    #[error(transparent)]
    Expected(Error),
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<RequestError> for StepError {
    fn from(error: RequestError) -> Self {
        // A UID that no longer matches is reported as an attempt to change it.
        let is_stale = matches!(error.code(), Some(404 | 409)) || error.to_string().contains("metadata.uid");
        let error = Error::from_cause(error);
        if is_stale { Self::Expected(error) } else { Self::Failed(error) }
    }
}

impl From<EtcdError> for StepError {
    fn from(error: EtcdError) -> Self {
        let words = error.to_string();
        let is_expected = error.is_transient()
            || error == EtcdError::NotLeader
            || EXPECTED_REFUSALS.iter().any(|it| words.contains(it));
        if is_expected { Self::Expected(error.into()) } else { Self::Failed(error.into()) }
    }
}

/// The object that a step changed, where the caller keeps a copy of it.
pub(crate) enum Updated {
    Nothing,
    Cluster(Box<DynamicObject>),
    Node(Box<Node>),
}

enum Request<'a> {
    Create(Value),
    Patch(&'a str, Value),
    Delete(&'a str, &'a Uid),
}

impl Executor<'_> {
    /// `object` is the cluster's, as it was last read or written.
    pub async fn perform(&self, object: &DynamicObject, seen: &Observation, step: &Step) -> Result<Updated, StepError> {
        let (picture, cluster) = (&seen.picture, &seen.picture.key.name);
        let (budget, clients) = (names::budget(cluster), names::client_service(cluster));
        let policy = names::network_policy(cluster);
        let connection =
            |via| seen.connections.get(via).context(format_args!("{via} is out of reach")).map_err(StepError::Expected);
        match step {
            Step::Record(record) => self.save(object, step, record).await,
            Step::Service { for_clients, exists: false } => {
                self.send::<Service>(step, Request::Create(manifest::service(picture, *for_clients))).await
            }
            Step::Service { for_clients, exists: true } => {
                let name = if *for_clients { &clients } else { cluster };
                self.send::<Service>(step, Request::Patch(name, manifest::service_patch(picture, *for_clients))).await
            }
            Step::Budget { min_available, exists: false } => {
                self.send::<PodDisruptionBudget>(step, Request::Create(manifest::budget(picture, *min_available))).await
            }
            Step::Budget { min_available, exists: true } => {
                self.send::<PodDisruptionBudget>(
                    step,
                    Request::Patch(&budget, json!({"spec": {"minAvailable": min_available}})),
                )
                .await
            }
            Step::DeleteBudget { uid } => self.send::<PodDisruptionBudget>(step, Request::Delete(&budget, uid)).await,
            Step::PublishUnready(publish) => {
                let patch = json!({"spec": {"publishNotReadyAddresses": publish}});
                self.send::<Service>(step, Request::Patch(&clients, patch)).await
            }
            Step::NetworkPolicy { exists } => {
                let object = manifest::network_policy(picture);
                let request =
                    if *exists { Request::Patch(&policy, without_nulls(object)) } else { Request::Create(object) };
                self.send::<NetworkPolicy>(step, request).await
            }
            Step::DeleteNetworkPolicy { uid } => self.send::<NetworkPolicy>(step, Request::Delete(&policy, uid)).await,
            Step::CreateClaim { member, metadata } => {
                self.send::<PersistentVolumeClaim>(step, Request::Create(manifest::claim(picture, member, metadata)))
                    .await
            }
            Step::PatchClaim { member, uid, metadata } => {
                self.send::<PersistentVolumeClaim>(
                    step,
                    Request::Patch(member, manifest::claim_patch(picture, uid, metadata)),
                )
                .await
            }
            Step::GrowClaim { member, uid } => {
                self.send::<PersistentVolumeClaim>(
                    step,
                    Request::Patch(member, manifest::claim_size_patch(picture, uid)),
                )
                .await
            }
            Step::DeleteClaim { member, uid } => {
                self.send::<PersistentVolumeClaim>(step, Request::Delete(member, uid)).await
            }
            Step::CreatePod(request) => {
                let helper_image = self.helper_image.unwrap_or_default();
                let pod = manifest::pod(picture, request, &PodContext { credentials: &seen.credentials, helper_image });
                self.send::<Pod>(step, Request::Create(pod)).await
            }
            Step::PatchPod { pod, uid, metadata } => {
                self.send::<Pod>(step, Request::Patch(pod, manifest::pod_patch(picture, uid, metadata))).await
            }
            Step::DeletePod { pod, uid } => self.send::<Pod>(step, Request::Delete(pod, uid)).await,
            Step::Hold { node, resource_version, hold } => {
                let (name, (verb, what)) = (names::hold(&picture.key.namespace, cluster), step.words());
                let hold = hold.as_ref().map(|hold| (hold, resource_version.as_str()));
                let patched = self.write(verb, what, set_hold(self.client, node, &name, hold)).await?;
                Ok(patched.map_or(Updated::Nothing, |node| Updated::Node(Box::new(node))))
            }
            Step::Etcd { via, call } => {
                let (verb, what) = step.words();
                if self.may_begin(verb, what).await? {
                    make(&connection(via)?.client, call).await?;
                    tracing::info!("{}: done: {step}", self.key);
                }
                Ok(Updated::Nothing)
            }
            Step::Snapshot { via, schedule } => {
                let (verb, what) = step.words();
                if self.may_begin(verb, what).await? {
                    self.back_up_before_upgrade(seen, connection(via)?, schedule).await?;
                }
                Ok(Updated::Nothing)
            }
        }
    }

    async fn send<K: Resource<DynamicType = ()>>(
        &self,
        step: &Step,
        request: Request<'_>,
    ) -> Result<Updated, StepError> {
        self.send_as(&ApiResource::erase::<K>(&()), step, request).await
    }

    async fn send_as(&self, resource: &ApiResource, step: &Step, request: Request<'_>) -> Result<Updated, StepError> {
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.key.namespace, resource);
        let sending = async {
            match request {
                Request::Create(object) => {
                    let object = serde_json::from_value(without_nulls(object)).map_err(kube::Error::SerdeError)?;
                    api.create(&PostParams::default(), &object).await.map(drop)
                }
                Request::Patch(name, patch) => {
                    api.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
                }
                Request::Delete(name, uid) => {
                    let preconditions = Preconditions { uid: Some(uid.0.clone()), resource_version: None };
                    api.delete(name, &DeleteParams::default().preconditions(preconditions)).await.map(drop)
                }
            }
        };
        let (verb, what) = step.words();
        Ok(self.write(verb, what, sending).await.map(|_| Updated::Nothing)?)
    }

    /// Only over the record and spec that the plan was made from. A status that was written meanwhile is no obstacle.
    async fn save(&self, object: &DynamicObject, step: &Step, record: &Record) -> Result<Updated, StepError> {
        let (api, options, (verb, what)) = (self.key.api(self.client), PatchParams::default(), step.words());
        let write = async |version: &Option<String>| {
            let annotations = json!({RECORD_ANNOTATION: json!(record).to_string()});
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "annotations": annotations}}));
            api.patch(&self.key.name, &options, &patch).await
        };
        let saving = async {
            let first = write(&object.metadata.resource_version).await;
            if !matches!(&first, Err(kube::Error::Api(status)) if status.code == 409) {
                return first;
            }
            let fresh = api.get(&self.key.name).await?;
            let is_same = Record::of(&fresh) == Record::of(object) && fresh.data.get("spec") == object.data.get("spec");
            if is_same { write(&fresh.metadata.resource_version).await } else { first }
        };
        Ok(self.write(verb, what, saving).await?.map_or(Updated::Nothing, |object| Updated::Cluster(Box::new(object))))
    }
}

/// `hold` comes with the version of the node on which it was decided. `None` takes the hold off.
pub(crate) async fn set_hold(
    client: &kube::Client,
    node: &str,
    name: &str,
    hold: Option<(&Hold, &str)>,
) -> kube::Result<Node> {
    let value = hold.map(|(hold, _)| hold.annotation_value());
    let mut patch = json!({"metadata": {"annotations": {format!("{ANNOTATION_PREFIX}{name}"): value}}});
    if let Some((_, version)) = hold {
        patch = manifest::merged(patch, json!({"metadata": {"resourceVersion": version}}));
    }
    Api::all(client.clone()).patch(node, &PatchParams::default(), &Patch::Merge(patch)).await
}

async fn make(client: &Client, call: &Call) -> Result<(), EtcdError> {
    let (quick, slow) = (client.with_deadline(MEMBERSHIP_DEADLINE), client.with_deadline(MAINTENANCE_DEADLINE));
    match call {
        Call::Add { peer_url, is_learner, .. } => quick.add_member(peer_url, *is_learner).await,
        Call::Promote { id, .. } => quick.promote_member(*id).await,
        Call::Remove { id, .. } => quick.remove_member(*id).await,
        Call::MoveLeader { id, .. } => quick.move_leader(*id).await,
        Call::Disarm(alarm) => quick.disarm(*alarm).await,
        Call::Defragment => slow.defragment().await,
        Call::Compact { revision } => slow.compact(*revision).await,
    }
}
