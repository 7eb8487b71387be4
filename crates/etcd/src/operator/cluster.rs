//! A cluster's turn: observe, plan, act, report.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use stanchion_control::condition::{self, READY};
use stanchion_control::queue::Action;

use super::act::Failure;
use super::status::{self, Finding, HEALTHY};
use super::{Turn, backup};
use crate::api::{Kind, Spec, names};
use crate::observe::{Reach, Seen, Setting, observe};
use crate::picture::Picture;
use crate::plan::{Plan, Step, plan};
use crate::reason::{Reason, Why};
use crate::record::Stage;
use crate::{Result, fingerprint};

const AFTER_FAILURE: Action = Action::backoff(Duration::from_millis(200), Duration::from_secs(10));
const IN_DRY_RUN: Action = Action::Requeue(Duration::from_secs(10));

impl Turn<'_> {
    pub(super) async fn reconcile(&mut self) -> Action {
        let operator = self.operator;
        let mut restores = match self.open_restores().await {
            Ok(restores) => restores,
            Err(error) => return self.give_up(Why::Obstructed.because(error), &mut []).await,
        };
        let spec = match Spec::read(&self.key, &self.object.data, &operator.settings.defaults) {
            Ok(spec) => spec,
            Err(error) => return self.give_up(Why::InvalidSpec.because(error), &mut restores).await,
        };
        let mut warnings = Vec::new();
        let seeing = async {
            warnings.extend(self.keep_certificates(&spec).await?);
            let has_backups = operator.may.kinds.contains(&Kind::EtcdBackup)
                && operator.known.may_have(Kind::EtcdBackup, &self.key.namespace);
            let setting = Setting {
                nodes: operator.known.nodes(),
                reads_budgets: operator.may.budgets,
                backups: if has_backups {
                    backup::schedules_of(&operator.client, &self.key).await?
                } else {
                    Vec::new()
                },
                requests: restores.iter().map(|restore| restore.request.clone()).collect(),
                lease: Some(operator.settings.lease()),
                can_restore: operator.settings.helper_image.is_some(),
            };
            observe(&operator.client, Reach::Direct, &self.key, &self.object, spec, setting).await
        };
        let seen: Result<Seen> = seeing.await;
        let mut seen = match seen {
            Ok(seen) => seen,
            Err(error) => return self.give_up(Why::Obstructed.because(error), &mut restores).await,
        };
        if operator.writer.is_dry_run() {
            // Or each turn would announce a member of another name.
            seen.picture.nonce = u64::from_str_radix(&fingerprint(&seen.picture.record.uid), 16).unwrap_or_default();
        }

        let mut plan = plan(&seen.picture);
        plan.warnings.extend(warnings);
        let Some(next) = self.carry_out(&seen, &mut plan).await else {
            return Action::backoff(Duration::from_millis(10), Duration::from_secs(1));
        };
        let mut reported = self.report_cluster(&seen.picture, &plan).await;
        for restore in &mut restores {
            let Some(verdict) = plan.restores.get(&restore.request.id) else { continue };
            reported = reported.and(restore.report(verdict, plan.record.restored.as_ref()).await);
        }
        match reported {
            _ if operator.writer.is_dry_run() => IN_DRY_RUN,
            Ok(()) => next,
            Err(error) => {
                tracing::debug!("{}: cannot write the status: {error}", self.key);
                AFTER_FAILURE
            }
        }
    }

    /// Says why there is no plan. What the status said of the members stays, as the last that was known.
    async fn give_up(&mut self, reason: Reason, restores: &mut [super::restore::Open<'_>]) -> Action {
        let fields = json!({"reason": reason.message});
        let mut reported = self.report(None, fields, vec![status::ready(&reason)]).await;
        for restore in restores {
            reported =
                reported.and(restore.report(&Why::Obstructed.because(format!("the cluster: {reason}")), None).await);
        }
        if reason.why == Why::InvalidSpec && reported.is_ok() { Action::AwaitChange } else { AFTER_FAILURE }
    }

    /// Puts what fails into the plan's state. `None` if the object has changed since it was read.
    async fn carry_out(&mut self, seen: &Seen, plan: &mut Plan) -> Option<Action> {
        let has_new_record = plan.record != seen.picture.record;
        let failed = |step: &Step, why| Why::StepFailed.because(format!("cannot {step}: {why}"));
        if has_new_record {
            let step = Step::Record(Box::new(plan.record.clone()));
            match self.perform(seen, &step).await {
                Ok(()) => {}
                Err(Failure::Expected(_)) => return None,
                Err(Failure::Real(why)) => {
                    (plan.state, plan.restores) = (failed(&step, why), [].into());
                    // The status must not name members that the record does not.
                    plan.members.retain(|name, _| seen.picture.record.seats.contains_key(name));
                    return Some(AFTER_FAILURE);
                }
            }
        }
        let mut trouble = None;
        for step in &plan.chores {
            if let Err(Failure::Real(why)) = self.perform(seen, step).await {
                trouble = trouble.or(Some(failed(step, why)));
            }
        }
        for step in &plan.steps {
            match self.perform(seen, step).await {
                Ok(()) => continue,
                Err(Failure::Expected(why)) if matches!(step, Step::Etcd { .. }) && !plan.state.is_good() => {
                    plan.state.message += &format!(" ({why})");
                }
                Err(Failure::Expected(_)) => {}
                Err(Failure::Real(why)) => trouble = Some(failed(step, why)),
            }
            break;
        }
        let reference = self.key.reference(self.object.uid());
        for (reason, message) in plan.news.iter().filter(|_| !self.operator.writer.is_dry_run()) {
            self.operator.events.inform(&reference, reason, message).await;
        }
        let has_acted = has_new_record || !plan.chores.is_empty() || !plan.steps.is_empty();
        Some(match trouble {
            Some(reason) => {
                plan.state = reason;
                AFTER_FAILURE
            }
            None if has_acted => Action::backoff(Duration::from_millis(10), plan.recheck),
            None => Action::Requeue(plan.recheck),
        })
    }

    async fn report_cluster(
        &mut self,
        see: &Picture,
        plan: &Plan,
    ) -> std::result::Result<(), stanchion_control::write::RequestError> {
        let Plan { record, state, .. } = plan;
        // A name here means "it once had data" to an operator that has lost its record.
        let has_joined = |name: &&String| {
            record.seats.get(*name).is_some_and(|seat| !matches!(seat.stage, Stage::Founding | Stage::Joining))
        };
        let named = |wanted: bool| {
            plan.members.iter().filter(move |(_, healthy)| **healthy == wanted).map(|(name, _)| name).filter(has_joined)
        };
        let (ready, unready): (Vec<_>, Vec<_>) = (named(true).collect(), named(false).collect());
        let size = ready.len() + unready.len();
        let versions: BTreeSet<_> =
            ready.iter().chain(&unready).filter_map(|name| Some(&record.seats.get(*name)?.version)).collect();
        let target = Some(&see.spec.version).filter(|wanted| versions.iter().any(|version| version != wanted));
        self.operator.set_gauge(HEALTHY, &self.key, None, ready.len());

        let quorum = Why::Healthy.because("a quorum of members serves");
        let mut findings: Vec<Finding> = vec![
            status::ready(state),
            ("Available", plan.has_quorum, if plan.has_quorum { quorum } else { state.clone() }),
        ];
        if size != see.spec.size && plan.has_quorum {
            let why = if size < see.spec.size { Why::AddingMember } else { Why::RemovingMember };
            findings.push(("Scaling", true, why.because(format!("from {size} to {} members", see.spec.size))));
        }
        findings.extend(target.map(|target| match &plan.upgrade_obstacle {
            Some(obstacle) => ("Upgrading", false, Why::Paused.because(obstacle)),
            None => ("Upgrading", true, Why::RestartingMember.because(format!("to {target}"))),
        }));
        findings.extend(match (&record.restore, &record.restored) {
            (Some(_), _) => Some(("Recovering", true, Why::Restoring.because("a restored member is being prepared"))),
            (None, Some(restored)) if restored.is_complete => {
                Some(("Recovering", false, Why::Succeeded.because(restored)))
            }
            (None, restored) => {
                restored.as_ref().map(|restored| ("Recovering", true, Why::Restoring.because(restored)))
            }
        });
        let backups = status::conditions(self.status().get(backup::SECTION).unwrap_or(&json!({})));
        findings.extend(condition::find(&backups, READY).filter(|_| see.spec.backup.is_some()).map(|last| {
            // The backup's own turn has raised the alarm.
            (
                "BackedUp",
                last.is_true(),
                if last.is_true() { Why::Succeeded.because("") } else { Why::BackingUp.because(&last.message) },
            )
        }));
        let robust = if plan.warnings.is_empty() {
            Why::Healthy.because("")
        } else {
            Why::Fragile.because(plan.warnings.join("; "))
        };
        findings.extend([status::supported(&see.spec.unsupported), ("Robust", plan.warnings.is_empty(), robust)]);

        let fields = json!({
            // Never `Failed`, which would make the old operator forget the cluster if it came back.
            "phase": if record.cluster_id.is_some() || size > 0 { "Running" } else { "Creating" },
            "reason": state.why.is_trouble().then_some(&state.message),
            "controlPaused": see.spec.paused,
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
        self.report(None, fields, findings).await
    }
}
