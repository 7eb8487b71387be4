//! The status of the kinds that have few objects.

use serde::Serialize;
use stanchion_control::condition::{Condition, READY, find};
use stanchion_control::event::Events;

use super::WriteResult;
use crate::api::cluster::ClusterStatus;
use crate::api::config::ReadyStatus;
use crate::api::dns::RecordStatus;
use crate::api::preference::PreferenceStatus;
use crate::api::type_config::TypeStatus;
use crate::api::{Kind, Object};
use crate::client::ApiClient;

pub trait Conditions: Serialize + PartialEq {
    fn ready(&self) -> Option<&Condition>;
}

macro_rules! conditions {
    ($($status:ty),*) => {$(
        impl Conditions for $status {
            fn ready(&self) -> Option<&Condition> {
                find(&self.conditions, READY)
            }
        }
    )*};
}
conditions!(ClusterStatus, PreferenceStatus, ReadyStatus, RecordStatus, TypeStatus);

/// Writes nothing if the object has that status. A new reason not to be Ready also gets an Event.
pub async fn write<S, T: Conditions>(
    host: &ApiClient,
    events: &Events,
    kind: &Kind,
    object: &Object<S, T>,
    status: &T,
) -> WriteResult {
    if object.status == *status {
        return Ok(None);
    }
    let reply = host.set_status(kind, &object.meta, status).await.inspect_err(|error| {
        tracing::warn!("cannot update the status of {}: {error}", kind.describe(&object.meta.key()));
    })?;
    let is_new = |ready: &&Condition| object.status.ready().is_none_or(|old| old.reason != ready.reason);
    if let Some(ready) = status.ready().filter(|ready| !ready.is_true()).filter(is_new) {
        events.warn(&kind.reference(&object.meta), &ready.reason, &ready.message).await;
    }
    Ok(reply)
}
