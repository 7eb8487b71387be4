//! Lists the pods of copies that are not healthy, to find the cause. Pods are not watched.

use std::time::Duration;

use stanchion_control::queue::{Action, WorkItem};

use super::ClusterSync;
use crate::api::Key;
use crate::observe::pods;
use crate::plan::copy::Diagnosis;

const WORKERS: usize = 2;
/// A pod can begin to fail without any change to its workload's status.
const POLL: Action = Action::backoff(Duration::from_secs(1), Duration::from_secs(15));

impl ClusterSync {
    pub(super) async fn serve_diagnoses(&self) {
        let name = format!("fed/{}/pods", self.state.spec.target.qualified());
        self.copies.undiagnosed.serve(&name, WORKERS, &self.context.telemetry, |item| self.diagnose(item)).await;
    }

    async fn diagnose(&self, WorkItem { key, .. }: WorkItem<Key>) -> Action {
        let Self { context, state, member, copies, .. } = self;
        let copy = copies.cache.get(&key);
        let Some((copy, selector)) = copy.as_ref().and_then(|copy| Some((copy, copy.pod_selector.as_deref()?))) else {
            copies.diagnoses.lock().remove(&key);
            return Action::AwaitChange;
        };
        // A list that fails says nothing new.
        let cause = pods::cause(member, key.namespace(), selector).await;
        let cause = cause.or_else(|| copies.pod_cause(&key, copy)).unwrap_or_default();
        let diagnosis = Diagnosis { copy: copy.uid.clone(), generation: copy.generation, cause };
        let previous = copies.diagnoses.lock().insert(key.clone(), diagnosis.clone());
        if previous != Some(diagnosis) {
            state.enqueue_status(&key);
            context.rollouts.note_copy(key.namespace(), member.name());
        }
        POLL
    }
}
