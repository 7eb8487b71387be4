//! The status of the kinds that have few objects.

use serde::Serialize;
use stanchion_control::condition::{Condition, READY, find};

use super::Controller;
use crate::api::cluster::ClusterStatus;
use crate::api::config::ReadyStatus;
use crate::api::dns::RecordStatus;
use crate::api::preference::PreferenceStatus;
use crate::api::type_config::TypeStatus;
use crate::api::{Kind, Object};
use crate::server::Written;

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

impl Controller {
    /// Writes nothing if the object has that status. A new reason not to be Ready also gets an Event.
    pub(super) async fn write_status<S, T: Conditions>(
        &self,
        kind: &Kind,
        object: &Object<S, T>,
        status: &T,
    ) -> Written {
        if object.status == *status {
            return Ok(None);
        }
        let reply = self.host.set_status(kind, &object.meta, status).await.inspect_err(|error| {
            tracing::warn!("cannot update the status of {}: {error}", kind.describe(&object.meta.key()));
        })?;
        let is_news = |ready: &&Condition| object.status.ready().is_none_or(|old| old.reason != ready.reason);
        if let Some(ready) = status.ready().filter(|ready| !ready.is_true()).filter(is_news) {
            self.events.warn(&kind.reference(&object.meta), &ready.reason, &ready.message).await;
        }
        Ok(reply)
    }
}
