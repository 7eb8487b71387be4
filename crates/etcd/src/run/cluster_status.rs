//! The status of a cluster, from its plan.

use std::collections::BTreeSet;

use serde_json::json;
use stanchion_control::condition::{self, READY};

use super::status::{self, ConditionUpdate, HEALTHY};
use super::{Reconcile, backup};
use crate::api::names;
use crate::picture::Picture;
use crate::plan::Plan;
use crate::reason::ReasonCode;
use crate::reason::condition::*;
use crate::record::Stage;

impl Reconcile<'_> {
    pub(super) async fn report_cluster(
        &mut self,
        picture: &Picture,
        plan: &Plan,
    ) -> Result<(), stanchion_control::write::RequestError> {
        let Plan { record, state, .. } = plan;
        // A name here means "it once had data" to an operator that has lost its record.
        let has_joined = |name: &&String| {
            record
                .members
                .get(*name)
                .is_some_and(|recorded| !matches!(recorded.stage, Stage::Founding | Stage::Joining))
        };
        let named = |wanted: bool| {
            plan.members.iter().filter(move |(_, healthy)| **healthy == wanted).map(|(name, _)| name).filter(has_joined)
        };
        let (ready, unready): (Vec<_>, Vec<_>) = (named(true).collect(), named(false).collect());
        let size = ready.len() + unready.len();
        let versions: BTreeSet<_> =
            ready.iter().chain(&unready).filter_map(|name| Some(&record.members.get(*name)?.version)).collect();
        let target = Some(&picture.spec.version).filter(|wanted| versions.iter().any(|version| version != wanted));
        self.operator.set_gauge(HEALTHY, &self.key, None, ready.len());

        let backups = status::conditions(self.status().get(backup::SECTION).unwrap_or(&json!({})));
        let last_backup = condition::find(&backups, READY).filter(|_| picture.spec.backup.is_some());
        let failing_backup = last_backup.filter(|last| !last.is_true()).map(|last| last.message.clone());
        let failing_backup = (picture.spec.backup_blocker.clone().or(failing_backup)).map(|why| {
            ReasonCode::BackupFailed.because(format!("the members are healthy, but have no backups: {why}"))
        });
        let quorum = ReasonCode::Healthy.because("a quorum of members serves");
        let mut updates: Vec<ConditionUpdate> = vec![
            status::ready(failing_backup.as_ref().filter(|_| state.is_good()).unwrap_or(state)),
            (AVAILABLE, plan.has_quorum, if plan.has_quorum { quorum } else { state.clone() }),
        ];
        if size != picture.spec.size && plan.has_quorum {
            let why = if size < picture.spec.size { ReasonCode::AddingMember } else { ReasonCode::RemovingMember };
            updates.push((SCALING, true, why.because(format!("from {size} to {} members", picture.spec.size))));
        }
        updates.extend(target.map(|target| match &plan.upgrade_blocker {
            Some(obstacle) => (UPGRADING, false, ReasonCode::Paused.because(obstacle)),
            None => (UPGRADING, true, ReasonCode::RestartingMember.because(format!("to {target}"))),
        }));
        updates.extend(match (&record.restore, &record.restored) {
            (Some(_), _) => {
                Some((RECOVERING, true, ReasonCode::Restoring.because("a restored member is being prepared")))
            }
            (None, Some(restored)) if restored.is_complete => {
                Some((RECOVERING, false, ReasonCode::Succeeded.because(restored)))
            }
            (None, restored) => {
                restored.as_ref().map(|restored| (RECOVERING, true, ReasonCode::Restoring.because(restored)))
            }
        });
        updates.extend(last_backup.map(|last| match last.is_true() {
            true => (BACKED_UP, true, ReasonCode::Succeeded.because("")),
            // The backup's own reconcile has sent the Event.
            false => (BACKED_UP, false, ReasonCode::BackingUp.because(&last.message)),
        }));
        let robust = if !plan.warnings.is_empty() {
            let code = if plan.is_storage_unstated { ReasonCode::StorageUnstated } else { ReasonCode::Fragile };
            code.because(plan.warnings.join("; "))
        } else if ready.len() < picture.spec.size {
            ReasonCode::BelowFullSize.because(format!("fewer than {} members are healthy", picture.spec.size))
        } else {
            ReasonCode::Healthy.because("")
        };
        updates.extend([status::supported(&picture.spec.unsupported), (ROBUST, robust.is_good(), robust)]);

        let fields = json!({
            // Never `Failed`, which would make the old operator forget the cluster if it came back.
            "phase": if record.cluster_id.is_some() || size > 0 { "Running" } else { "Creating" },
            "reason": state.code.is_trouble().then_some(&state.message),
            "controlPaused": picture.spec.paused,
            "size": size,
            "serviceName": names::client_service(&self.key.name),
            "clientPort": names::CLIENT_PORT,
            "members": {"ready": ready, "unready": unready},
            "currentVersion": versions.first().map(ToString::to_string).unwrap_or_default(),
            "targetVersion": target.map(ToString::to_string).unwrap_or_default(),
            "clusterID": record.cluster_id,
            "leader": plan.leader,
            "selector": format!("app=etcd,{}={}", names::CLUSTER_LABEL, self.key.name),
        });
        self.report(None, fields, updates).await
    }
}
