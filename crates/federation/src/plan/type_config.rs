//! Which FederatedTypeConfigs are served, and what their status says.

use std::sync::Arc;

use jiff::Timestamp;
use stanchion_control::condition::{Condition, READY};

use super::SyncState;
use crate::api::Scope;
use crate::api::config::{Settings, Switch};
use crate::api::status::{Problem, UnreadyReason};
use crate::api::type_config::{TypeConfig, TypeSpec, TypeStatus};

/// The spec, or why the type is not served. `all` is every config, in the order of their names.
pub fn usable<'a>(
    config: &'a TypeConfig,
    all: &[Arc<TypeConfig>],
    scope: Scope,
) -> Result<&'a TypeSpec, Problem<UnreadyReason>> {
    let spec = config.spec.as_ref().map_err(|invalid| Problem::new(UnreadyReason::InvalidSpec, invalid))?;
    if config.meta.is_deleting() {
        return Err(Problem::new(UnreadyReason::Deleting, "it is being deleted"));
    }
    if scope == Scope::Namespaced && !spec.federated.is_namespaced() {
        let message = "an installation whose scope is Namespaced serves only namespaced types";
        return Err(Problem::new(UnreadyReason::OutOfScope, message));
    }
    let has_same_kind = |other: &TypeConfig| other.spec.as_ref().is_ok_and(|other| other.federated.is(&spec.federated));
    match all.iter().find(|other| has_same_kind(other)) {
        Some(first) if first.meta.name != config.meta.name => {
            let message = format!("{} has the same federatedType: delete one of the two", first.meta.name);
            Err(Problem::new(UnreadyReason::Conflict, message))
        }
        _ => Ok(spec),
    }
}

/// If not, its objects are only watched, since FederatedNamespaces still place other objects.
pub fn is_propagated(spec: &TypeSpec, settings: &Settings) -> bool {
    let is_in_scope = settings.scope == Scope::Cluster || spec.target.is_namespaced();
    spec.propagation == Switch::Enabled && settings.propagates && is_in_scope
}

/// How a type that is served is doing.
pub struct ServedType {
    pub is_propagated: bool,
    /// Why its CRDs could not be installed.
    pub crd_problem: Option<Problem<UnreadyReason>>,
    pub objects: SyncState,
}

/// `None` until the type's objects have been listed.
pub fn status(
    config: &TypeConfig,
    served: Result<ServedType, Problem<UnreadyReason>>,
    now: Timestamp,
) -> Option<TypeStatus> {
    let propagates = served.as_ref().is_ok_and(|served| served.is_propagated);
    let ready = match served {
        Err(problem) | Ok(ServedType { crd_problem: Some(problem), .. }) => problem.condition(),
        Ok(ServedType { objects: SyncState::Failed(error), .. }) => {
            Problem::new(UnreadyReason::WatchFailed, error).condition()
        }
        Ok(ServedType { objects: SyncState::Starting, .. }) => return None,
        Ok(_) => Condition::new(READY, true, if propagates { "Propagating" } else { "PropagationDisabled" }, ""),
    };
    Some(TypeStatus {
        observed_generation: config.meta.generation,
        propagation_controller: propagates.into(),
        status_controller: (propagates && config.spec.as_ref().is_ok_and(TypeSpec::collects_status)).into(),
        conditions: vec![ready.with_times_from(&config.status.conditions, now)],
    })
}
