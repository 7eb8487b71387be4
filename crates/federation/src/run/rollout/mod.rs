//! The rollouts: one queue of policies. A record is stored before any copy follows it.

mod reconcile;
mod selection;
mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stanchion_control::queue::Priority;
use tokio::time::sleep;

use super::context::Context;
use super::controller::RETRY;
use crate::api::rollout::RolloutPolicy;
use crate::api::{Key, kind};
use crate::client::FORBIDDEN;
use crate::observe::{Change, revisions};
use crate::plan::SyncState;
use crate::plan::staging::Stored;
use reconcile::Rollout;

const WORKERS: usize = 16;
/// KubeFed's roles do not allow the list, and may stay as they are for good.
const RETRY_FORBIDDEN: Duration = Duration::from_secs(15);

pub async fn run(context: Arc<Context>) {
    let (context, rollouts) = (&*context, &context.rollouts);
    let on_change = |change: Change<RolloutPolicy>| match change {
        Change::Object { old: Some(old), new: Some(new), key }
            if (&old.meta.uid, old.meta.generation) == (&new.meta.uid, new.meta.generation) =>
        {
            rollouts.queue.push(key.clone(), Priority::New);
        }
        Change::Object { key, .. } => context.resync(Some(key.namespace())),
        Change::Everything => context.resync(None),
    };
    let idle = Mutex::new(HashMap::<Key, Rollout>::new());
    let reconcile = async |key: Key| {
        let rollout = idle.lock().remove(&key);
        let mut rollout = rollout.unwrap_or_else(|| Rollout::new(key.clone()));
        let action = rollout.reconcile(context).await;
        if rollouts.records.read().contains_key(&key) {
            idle.lock().insert(key, rollout);
        }
        action
    };
    let query = context.in_scope(&kind::ROLLOUT_POLICY);
    tokio::join!(
        list_records(context),
        rollouts.policies.follow(&context.host, &query, on_change),
        rollouts.queue.serve("fed/rollouts", WORKERS, &context.telemetry, |item| reconcile(item.key)),
    );
}

async fn list_records(context: &Context) {
    let rollouts = &context.rollouts;
    loop {
        let state = match revisions::list(&context.host, &context.options.namespace).await {
            Ok(names) => {
                let mut records = rollouts.records.write();
                names.into_keys().for_each(|policy| _ = records.entry(policy).or_insert(Stored::Loading));
                SyncState::Live
            }
            Err(error) => SyncState::Failed(error),
        };
        let previous = std::mem::replace(&mut *rollouts.listing.write(), state.clone());
        if previous != state {
            context.resync(None);
        }
        let SyncState::Failed(error) = state else { return };
        sleep(if error.code() == FORBIDDEN { RETRY_FORBIDDEN } else { RETRY }).await;
    }
}
