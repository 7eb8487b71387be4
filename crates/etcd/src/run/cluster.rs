//! The environment of a real cluster: the API server and the etcd members.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use stanchion_control::queue::Action;
use stanchion_control::write::RequestError;

use super::restore::Open;
use super::{Environment, Reconcile, reconcile, status};
use crate::act::{StepError, Updated};
use crate::api::{Kind, Spec};
use crate::fingerprint;
use crate::observe::{Backups, DialMode, Observation, ObserveContext, observe, regular_backups_of};
use crate::picture::Picture;
use crate::plan::{Plan, Step};
use crate::reason::{Reason, ReasonCode};

const IN_DRY_RUN: Action = Action::Requeue(Duration::from_secs(10));

struct LiveEnvironment<'a> {
    cluster: Reconcile<'a>,
    restores: Vec<Open<'a>>,
    certificate_warnings: Vec<String>,
}

impl Reconcile<'_> {
    pub(super) async fn reconcile_cluster(self) -> Action {
        let is_dry_run = self.operator.writer.is_dry_run();
        let mut environment = LiveEnvironment { cluster: self, restores: Vec::new(), certificate_warnings: Vec::new() };
        let action = reconcile(&mut environment).await;
        if is_dry_run { IN_DRY_RUN } else { action }
    }
}

impl LiveEnvironment<'_> {
    async fn observe_with(&mut self, spec: Spec) -> crate::Result<Observation> {
        let Reconcile { operator, key, object, .. } = &self.cluster;
        self.certificate_warnings.extend(self.cluster.executor().sync_certificates(&spec).await?);
        let has_backups = operator.permissions.kinds.contains(&Kind::EtcdBackup)
            && operator.cache.may_have(Kind::EtcdBackup, &key.namespace);
        let context = ObserveContext {
            nodes: operator.cache.nodes(),
            reads_budgets: operator.permissions.budgets,
            reads_network_policies: operator.permissions.network_policies,
            operator_pod: operator.settings.own_pod.clone(),
            allows_self_hosted: key.namespace == "kube-system"
                || operator.settings.self_hosted_namespaces.contains(&key.namespace),
            backups: if has_backups { regular_backups_of(&operator.client, key).await? } else { Backups::default() },
            requests: self.restores.iter().map(|restore| restore.request.clone()).collect(),
            lease: Some(operator.settings.lease()),
            can_restore: operator.settings.helper_image.is_some(),
            grants: operator.settings.grants.clone(),
        };
        let mut observation = observe(&operator.client, DialMode::Direct, key, object, spec, context).await?;
        if operator.writer.is_dry_run() {
            // Otherwise each reconcile would announce a member of another name.
            let picture = &mut observation.picture;
            picture.nonce = u64::from_str_radix(&fingerprint(&picture.record.uid.0), 16).unwrap_or_default();
        }
        Ok(observation)
    }
}

impl Environment for LiveEnvironment<'_> {
    type Observation = Observation;

    async fn observe(&mut self) -> Result<Observation, Reason> {
        let obstructed = |error| ReasonCode::Obstructed.because(error);
        self.restores = self.cluster.open_restores().await.map_err(obstructed)?;
        let Reconcile { operator, key, object, .. } = &self.cluster;
        let spec = Spec::read(key, &object.data, &operator.settings.defaults);
        self.observe_with(spec.map_err(|error| ReasonCode::InvalidSpec.because(error))?).await.map_err(obstructed)
    }

    async fn perform(&mut self, observation: &Observation, step: &Step) -> Result<(), StepError> {
        let updated = self.cluster.executor().perform(&self.cluster.object, observation, step).await?;
        match updated {
            Updated::Nothing => {}
            Updated::Cluster(object) => self.cluster.object = *object,
            Updated::Node(node) => self.cluster.operator.note_patched_node(&node),
        }
        Ok(())
    }

    async fn emit_event(&mut self, reason: &str, message: &str) {
        let Reconcile { operator, key, object, .. } = &self.cluster;
        if !operator.writer.is_dry_run() {
            operator.events.inform(&key.reference(object.uid()), reason, message).await;
        }
    }

    async fn report(&mut self, picture: &Picture, mut plan: Plan) -> Result<(), RequestError> {
        plan.warnings.append(&mut self.certificate_warnings);
        let mut reported = self.cluster.report_cluster(picture, &plan).await;
        for restore in &mut self.restores {
            let Some(reason) = plan.restores.get(&restore.request.id) else { continue };
            reported = reported.and(restore.report(reason, plan.record.restored.as_ref()).await);
        }
        reported
    }

    async fn report_failure(&mut self, reason: &Reason) -> Result<(), RequestError> {
        let fields = json!({"reason": reason.message});
        let mut reported = self.cluster.report(None, fields, vec![status::ready(reason)]).await;
        let of_restores = ReasonCode::Obstructed.because(format!("the cluster: {reason}"));
        for restore in &mut self.restores {
            reported = reported.and(restore.report(&of_restores, None).await);
        }
        reported
    }
}
