//! How a namespace's FederatedNamespace bears on the objects in it.

use std::sync::Arc;

use super::SyncState;
use super::placement::{Deletion, NamespacePlacement};
use super::staging::{PolicyView, Staging};
use crate::api::Scope;
use crate::api::federated::Federated;
use crate::api::type_config::TypeSpec;

/// What is known of one namespace's FederatedNamespace and RolloutPolicies.
pub struct NamespaceView {
    /// Of the cache of FederatedNamespaces. `None` if their type is not enabled.
    pub cache: Option<SyncState>,
    pub is_propagated: bool,
    pub object: Option<Arc<Federated>>,
    pub deletion: Deletion,
    pub scope: Scope,
    pub policies: PolicyView,
    /// That of the FederatedNamespace.
    pub staging: Staging,
}

impl NamespaceView {
    pub fn placement(&self, types: &TypeSpec) -> NamespacePlacement<'_> {
        let is_optional = self.scope == Scope::Namespaced;
        match (&self.cache, &self.object) {
            _ if !types.target.is_namespaced() => NamespacePlacement::NotNeeded,
            (Some(SyncState::Starting), _) => NamespacePlacement::Starting,
            (Some(SyncState::Live), Some(object)) if !object.meta.is_deleting() => NamespacePlacement::Found(object),
            (cache, _) if is_optional && cache.as_ref().is_none_or(SyncState::is_known) => {
                NamespacePlacement::NotNeeded
            }
            (Some(SyncState::Live), Some(object))
                if self.is_propagated && object.has_sync_finalizer() && !object.orphans() =>
            {
                match self.deletion {
                    Deletion::Unchecked => NamespacePlacement::Starting,
                    Deletion::Alone | Deletion::WithNamespace => NamespacePlacement::Deleting,
                    Deletion::WithCrd => NamespacePlacement::Missing,
                }
            }
            (Some(SyncState::Live), _) => NamespacePlacement::Missing,
            (Some(SyncState::Failed(_)), _) => {
                NamespacePlacement::Unknown("FederatedNamespaces cannot be watched: see their FederatedTypeConfig")
            }
            (None, _) => {
                NamespacePlacement::Unknown("the type namespaces is not enabled: run `stanchion fed enable namespaces`")
            }
        }
    }
}
