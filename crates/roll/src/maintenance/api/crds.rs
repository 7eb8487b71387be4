//! The CustomResourceDefinitions.

use serde_json::Value;

const DEFINITIONS: &str = include_str!("../../../crds/maintenance.yaml");

/// Of MaintenancePolicy, NodeReboot and Plan.
pub fn all() -> Vec<Value> {
    serde_saphyr::from_multiple(DEFINITIONS).unwrap_or_default()
}

pub fn of_kind(kind: &str) -> Option<Value> {
    all().into_iter().find(|crd| crd.pointer("/spec/names/kind").is_some_and(|name| name == kind))
}

#[cfg(test)]
mod tests {
    use crate::api::policy;
    use crate::maintenance::api::{reboot, upgrade};

    #[test]
    fn each_kind_has_its_definition() {
        for (kind, plural) in
            [(policy::KIND, policy::PLURAL), (reboot::KIND, reboot::PLURAL), (upgrade::KIND, upgrade::PLURAL)]
        {
            assert_eq!(super::of_kind(kind).unwrap()["spec"]["names"]["plural"], plural);
        }
    }
}
