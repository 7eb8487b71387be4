//! Runs a continuous EtcdBackup, and reports on it.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use serde_json::{Value, json};
use stanchion_control::queue::Action;
use stanchion_control::write::{DEADLINE, with_timeout};

use super::status::{LAG, LAST_BACKUP};
use super::{Reconcile, backup};
use crate::Result;
use crate::api::{BackupSpec, Moment, Source};
use crate::history::{Access, Archive, Follower, MOST_LAG, Progress};
use crate::manifest::merged;
use crate::observe::{Connection, open_store};
use crate::reason::condition::{CAUGHT_UP, PRUNED};
use crate::reason::{Reason, ReasonCode};
use crate::snapshot::V2_KEYS_ARE_LEFT_OUT;

const POLL: Duration = Duration::from_millis(500);
/// How often the status follows the revision. A change of a condition is written at once.
const BETWEEN_REPORTS: Duration = Duration::from_secs(10);
const AGAIN: Action = Action::Requeue(Duration::ZERO);

struct OfBackup<'a> {
    reconcile: Reconcile<'a>,
    spec: &'a BackupSpec,
}

impl Access for OfBackup<'_> {
    async fn members(&self) -> Result<Vec<Connection>> {
        self.reconcile.members(self.spec).await
    }

    async fn archive(&self) -> Result<Archive> {
        let Reconcile { operator, key, .. } = &self.reconcile;
        let location = &self.spec.schedule.location;
        Archive::in_store(&open_store(&operator.client, &key.namespace, &operator.settings.grants, location).await?)
    }
}

impl Reconcile<'_> {
    /// Returns when the object has changed, or is no longer ours.
    pub(super) async fn follow(&mut self) -> Action {
        let spec = BackupSpec::read(&self.key, &self.object.data).ok();
        let Some(spec) =
            spec.filter(|it| it.schedule.is_continuous && self.object.metadata.deletion_timestamp.is_none())
        else {
            return Action::AwaitChange;
        };
        match self.executor().may_begin("save", format!("every revision to {}", spec.schedule.location)).await {
            Ok(true) => {}
            Ok(false) => return Action::AwaitChange,
            Err(_) => return Action::RETRY,
        }
        let access = OfBackup { reconcile: self.clone(), spec: &spec };
        let follower = Follower::new(self.key.to_string(), access, (&spec.schedule).into());
        follower.note_verification(self.is_verifying(), self.has_failed_verification());
        let (operator, key) = (self.operator, self.key.clone());
        let keep_gauges = async {
            loop {
                operator.set_gauge(LAG, &key, None, follower.lag().as_secs().try_into().unwrap_or(usize::MAX));
                if let Some(time) = follower.progress().complete_until {
                    operator.set_gauge(LAST_BACKUP, &key, None, time.as_second().try_into().unwrap_or(0));
                }
                tokio::time::sleep(POLL).await;
            }
        };
        let (watched, permit) = (self.clone(), self.permit.clone());
        let next = tokio::select! {
            never = follower.run() => match never {},
            next = keep_gauges => next,
            next = self.keep_reporting(&follower, &spec) => next,
            () = watched.until_changed(|| permit.is_valid()) => AGAIN,
        };
        operator.drop_gauge(LAG, &key);
        next
    }

    /// A generation may be no more than a write of the status, so the spec itself is compared.
    async fn until_changed(&self, is_permitted: impl Fn() -> bool) {
        let (operator, mut seen) = (self.operator, None);
        while is_permitted() {
            let cached = Some(operator.cache.generation(&self.key));
            if cached != seen {
                match with_timeout(DEADLINE, self.key.api(&operator.client).get_opt(&self.key.name)).await {
                    Ok(Some(it))
                        if (it.uid(), it.data.get("spec")) == (self.object.uid(), self.object.data.get("spec"))
                            && it.metadata.deletion_timestamp.is_none()
                            && operator.settings.covers(&it) =>
                    {
                        seen = cached;
                    }
                    Ok(_) => return,
                    // A backup matters most while the API server is down.
                    Err(_) => {}
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn keep_reporting(&mut self, follower: &Follower<OfBackup<'_>>, spec: &BackupSpec) -> Action {
        let (started, mut last) = (Instant::now(), None);
        loop {
            tokio::time::sleep(POLL).await;
            let (progress, lag) = (follower.progress(), follower.lag());
            // Until the store has been read, the status of the operator before us is the better one.
            if progress.history.is_none() && started.elapsed() < MOST_LAG {
                continue;
            }
            let (ready, caught_up) = (ready(&progress, lag), caught_up(&progress, lag));
            let codes = (ready.code, caught_up.code);
            let interval = if self.is_verifying() { backup::WHILE_VERIFYING } else { BETWEEN_REPORTS };
            if last.is_some_and(|(before, at): (_, Instant)| before == codes && at.elapsed() < interval) {
                continue;
            }
            last = Some((codes, Instant::now()));

            let mut updates = vec![(CAUGHT_UP, caught_up.is_good(), caught_up)];
            let pruned = progress.pruning.clone().map(|pruning| match pruning {
                Ok(kept) => ReasonCode::Succeeded.because(kept),
                Err(error) => ReasonCode::PruningFailed.because(error),
            });
            let pruned =
                pruned.or_else(|| backup::last_pruning(&self.status()).filter(|_| spec.schedule.retention.is_some()));
            updates.extend(pruned.map(|reason| (PRUNED, reason.is_good(), reason)));
            let fields = merged(json!({"succeeded": ready.is_good()}), fields(&progress, spec));
            let newest = progress.history.filter(|_| progress.is_restorable() && ready.is_good()).map(|history| {
                Source::History { location: spec.schedule.location.join(history), moment: Moment::Latest }
            });
            let _ = self.report_backup(spec, newest, fields, ready, updates).await;
            follower.note_verification(self.is_verifying(), self.has_failed_verification());
        }
    }
}

fn fields(progress: &Progress, spec: &BackupSpec) -> Value {
    json!(progress.history.map(|history| {
        let position = json!({
            "clusterID": history.cluster,
            "etcdRevision": progress.revision,
            "etcdVersion": progress.etcd_version,
            "location": spec.schedule.location.join(history).to_string(),
        });
        let success = progress.snapshot.as_ref().filter(|_| progress.is_restorable()).map(|snapshot| {
            let time = progress.written_by.map(|time| format!("{time:.0}"));
            json!({"lastSuccessDate": time, "bytes": snapshot.bytes})
        });
        merged(position, json!(success))
    }))
}

fn ready(progress: &Progress, lag: Duration) -> Reason {
    let failure = progress.obstacle().filter(|_| lag > MOST_LAG).or(progress.snapshot_error.as_ref());
    match (failure, &progress.snapshot) {
        (Some(error), _) => ReasonCode::BackupFailed.because(error),
        _ if !progress.is_restorable() => {
            ReasonCode::BackingUp.because("waiting for a snapshot that the history leads on from")
        }
        (None, Some(snapshot)) if snapshot.lacks_v2_keys => ReasonCode::BackupFailed.because(format!(
            "only the v3 keys are saved: {V2_KEYS_ARE_LEFT_OUT}; move them to v3, or set ignoreV2Keys to true"
        )),
        (None, _) => ReasonCode::Succeeded.because("every revision is being saved"),
    }
}

fn caught_up(progress: &Progress, lag: Duration) -> Reason {
    match progress.complete_until {
        _ if !progress.is_restorable() => ReasonCode::BackingUp.because("waiting for a snapshot"),
        _ if lag <= MOST_LAG => {
            ReasonCode::Succeeded.because(format!("the store is at most {} s behind the cluster", MOST_LAG.as_secs()))
        }
        Some(time) => ReasonCode::BackupLagging.because(format!("writes since {time:.0} may not be in the store")),
        None => {
            ReasonCode::BackupLagging.because(format!("revisions after {} may not be in the store", progress.revision))
        }
    }
}
