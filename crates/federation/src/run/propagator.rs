//! One type on the host: its CRDs, the watch on its objects, and what each object needs before its copies are touched.

use std::sync::Arc;

use stanchion_control::error_chain;
use stanchion_control::queue::{Action, Priority, WorkItem};
use stanchion_control::task::Task;
use stanchion_control::write::RequestError;
use tokio::time::{sleep, timeout};

use super::context::{Context, TypeState};
use super::controller::{CRD_CHECK, RETRY};
use super::status_writer;
use crate::act::install::{self, Existing};
use crate::api::crd::Crd;
use crate::api::federated::Federated;
use crate::api::status::{Problem, Reason, UnreadyReason};
use crate::api::type_config::TypeSpec;
use crate::api::{Key, SYNC_FINALIZER};
use crate::client::{CONFLICT, NOT_FOUND};
use crate::observe::{Change, deletion};
use crate::plan::placement::Deletion;
use crate::plan::type_config::is_propagated;

pub fn start(context: &Arc<Context>, spec: &TypeSpec) -> (Arc<TypeState>, Task) {
    let state = Arc::new(TypeState::new(spec.clone(), is_propagated(spec, &context.settings)));
    let propagator = Propagator { context: Arc::clone(context), state: Arc::clone(&state) };
    (state, Task::spawn(async move { propagator.run().await }))
}

struct Propagator {
    context: Arc<Context>,
    state: Arc<TypeState>,
}

impl Propagator {
    async fn run(&self) {
        let Self { context, state } = self;
        let mut is_installed = self.install_crds().await;
        let keep_crds = async {
            loop {
                sleep(RETRY / 2).await;
                let _ = timeout(if is_installed { CRD_CHECK } else { RETRY * 5 }, state.crd_outdated.notified()).await;
                is_installed = self.install_crds().await;
                self.recheck_deletions().await;
            }
        };
        let query = context.in_scope(&state.spec.federated);
        let name = format!("fed/{}/finalizers", state.spec.target.qualified());
        tokio::join!(
            keep_crds,
            state.objects.follow(&context.host, &query, |change| self.on_change(change)),
            state.intake.serve(&name, context.settings.workers, &context.telemetry, |item| self.intake(item)),
            status_writer::run(context, state),
        );
    }

    async fn install_crds(&self) -> bool {
        let Self { context, state } = self;
        let error = install::crds(&context.host, &Crd::of_type(&state.spec), Existing::Upgrade).await.err();
        *state.crd_problem.lock() =
            error.as_ref().map(|error| Problem::new(UnreadyReason::CRDFailed, error_chain(error)));
        context.type_statuses.push(state.spec.key(&context.options.namespace), Priority::Resync);
        error.is_none()
    }

    fn on_change(&self, change: Change<Federated>) {
        let Self { context, state } = self;
        let Change::Object { key, old, new } = change else {
            context.type_statuses.push(state.spec.key(&context.options.namespace), Priority::Resync);
            context.changed.notify_one();
            if state.spec.is_namespace() {
                context.resync(None);
            }
            state.objects.keys().iter().for_each(|key| state.enqueue(key, Priority::Resync));
            state.members.read().values().for_each(|copies| copies.resync_copies(&state.spec));
            context.rollouts.resync(None);
            return context.preferences.resync(None);
        };
        let priority = match (old, new) {
            (Some(old), Some(new)) if is_same_request(old, new) => {
                let has_changed = old.meta.resource_version != new.meta.resource_version;
                // A Job's next step depends on the record in the status.
                if old.has_sync_finalizer() != new.has_sync_finalizer() || has_changed && state.spec.is_job() {
                    state.enqueue(key, Priority::Resync);
                } else if has_changed && state.is_propagated {
                    state.enqueue_status(key);
                }
                return;
            }
            (None, _) => Priority::New,
            (Some(_), _) => Priority::Edited,
        };
        if new.is_none() {
            state.deletions.remove(key);
            state.intake_problems.remove(key);
        }
        if state.is_propagated {
            state.status_priorities.lock().insert(key.clone(), priority);
        }
        state.enqueue(key, priority);
        context.preferences.enqueue(key);
        context.rollouts.resync(Some(key.namespace()));
        if state.spec.is_namespace() {
            context.resync(Some(key.namespace()));
        }
    }

    async fn intake(&self, WorkItem { key, priority, .. }: WorkItem<Key>) -> Action {
        let state = &self.state;
        let _room = self.context.host.reserve(state.size_of(&key)).await;
        if let Some(object) = state.objects.get(&key) {
            let (outcome, reason, what) = if object.meta.is_deleting() {
                let what = "cannot tell whether its CRD or its namespace is being deleted too";
                (self.check_deletion(&object).await, Reason::ComputePlacementFailed, what)
            } else {
                let what = "cannot add the finalizer, which comes before any copy";
                (self.add_finalizer(&object).await, Reason::FinalizerFailed, what)
            };
            let error = outcome.as_ref().err().filter(|error| ![CONFLICT, NOT_FOUND].contains(&error.code()));
            state.intake_problems.set(&object, error.map(|error| Problem::new(reason, format!("{what}: {error}"))));
            if outcome.is_err() {
                state.enqueue_status(&key);
                return Action::RETRY;
            }
        }
        state.enqueue_copies(&key, priority);
        state.enqueue_status(&key);
        Action::AwaitChange
    }

    async fn add_finalizer(&self, object: &Federated) -> Result<(), RequestError> {
        let Self { context, state } = self;
        if state.lacks_finalizer(object) {
            let reply = context.host.set_finalizer(&state.spec.federated, &object.meta, SYNC_FINALIZER, true).await?;
            if reply.is_some() {
                context.status_throttle.note_write();
            }
            state.objects.offer_reply(reply);
        }
        Ok(())
    }

    async fn check_deletion(&self, object: &Federated) -> Result<(), RequestError> {
        let Self { context, state } = self;
        if !state.has_unchecked_deletion(object) {
            return Ok(());
        }
        let deletion = deletion::check(&context.host, &state.spec.federated, &object.meta.namespace).await?;
        if deletion == Deletion::WithCrd {
            let object = state.spec.federated.describe(&object.meta.key());
            tracing::info!("{object} is being deleted with its CRD, so its copies stay");
        }
        state.deletions.set(object, Some(deletion));
        context.rollouts.resync(Some(&object.meta.namespace));
        if state.spec.is_namespace() {
            context.resync(Some(&object.meta.namespace));
        }
        Ok(())
    }

    /// A deletion that is paused would hold up a later deletion of the CRD.
    async fn recheck_deletions(&self) {
        let Self { context, state } = self;
        let keys = state.deletions.keys();
        if !keys.is_empty() && deletion::is_crd_deleting(&context.host, &state.spec.federated).await == Ok(true) {
            for key in keys {
                state.deletions.remove(&key);
                state.enqueue(&key, Priority::Resync);
            }
        }
    }
}

/// Whether the user asks for the same. Beginning a deletion raises the generation too.
fn is_same_request(old: &Federated, new: &Federated) -> bool {
    let (old, new) = (&old.meta, &new.meta);
    (&old.uid, old.generation, &old.annotations, &old.labels)
        == (&new.uid, new.generation, &new.annotations, &new.labels)
}
