//! Whether a member's claim can become what the spec now asks for, so that the member need not be replaced.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::picture::Fit;

pub(super) fn is_default(class: &StorageClass) -> bool {
    class.annotations().iter().any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
}

pub(super) fn fit(claim: &PersistentVolumeClaim, wanted: &PersistentVolumeClaimSpec, classes: &[StorageClass]) -> Fit {
    let Some(present) = &claim.spec else { return Fit::Other };
    let class = classes.iter().find(|class| Some(class.name_any()) == present.storage_class_name);
    let has_class = match &wanted.storage_class_name {
        Some(name) => present.storage_class_name.as_ref() == Some(name),
        None => class.is_some_and(is_default),
    };
    let is_bound = claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound");
    let can_grow = is_bound && class.is_some_and(|class| class.allow_volume_expansion == Some(true));
    match size(present).zip(size(wanted)) {
        _ if !has_class || without_size_and_class(present) != without_size_and_class(wanted) => Fit::Other,
        Some((present, wanted)) if present == wanted => Fit::Same,
        Some((present, wanted)) if present < wanted && can_grow => Fit::Smaller,
        _ => Fit::Other,
    }
}

/// With the defaults that the operator and the API server fill in.
fn without_size_and_class(spec: &PersistentVolumeClaimSpec) -> PersistentVolumeClaimSpec {
    let mut modes = spec.access_modes.clone().unwrap_or_default();
    modes.retain(|mode| mode != "ReadWriteOnce");
    PersistentVolumeClaimSpec {
        access_modes: Some(modes),
        volume_mode: spec.volume_mode.clone().filter(|mode| mode != "Filesystem"),
        resources: None,
        storage_class_name: None,
        volume_name: None,
        ..spec.clone()
    }
}

/// In bytes. The API server writes `1.5Gi` back as `1536Mi`.
fn size(spec: &PersistentVolumeClaimSpec) -> Option<f64> {
    let text = &spec.resources.as_ref()?.requests.as_ref()?.get("storage")?.0;
    let units = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi"]).map(|(power, unit)| (unit, 1024_f64.powi(power)));
    let mut units = units.chain((1..).zip(["k", "M", "G", "T", "P"]).map(|(power, unit)| (unit, 1000_f64.powi(power))));
    let (number, factor) =
        units.find_map(|(unit, factor)| Some((text.strip_suffix(unit)?, factor))).unwrap_or((text, 1.0));
    number.parse::<f64>().ok().map(|number| (number * factor).round())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::manifest::merged;

    #[test]
    fn only_a_larger_size_in_a_class_that_allows_it_is_reached_in_place() {
        let fit_of = |size: &str, more: Value, expands: bool| {
            let sized = |size| json!({"resources": {"requests": {"storage": size}}});
            let filled_in = json!({"storageClassName": "a", "volumeMode": "Filesystem", "volumeName": "pv", "accessModes": ["ReadWriteOnce"]});
            let claim = json!({"spec": merged(sized("1536Mi"), filled_in), "status": {"phase": "Bound"}});
            let metadata = json!({"name": "a", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
            let class = json!({"metadata": metadata, "provisioner": "", "allowVolumeExpansion": expands});
            fit(
                &from_value(claim).unwrap(),
                &from_value(merged(sized(size), more)).unwrap(),
                &[from_value(class).unwrap()],
            )
        };
        assert_eq!(fit_of("1.5Gi", json!({}), false), Fit::Same);
        assert_eq!(fit_of("2G", json!({"storageClassName": "a"}), true), Fit::Smaller);
        assert_eq!(fit_of("2G", json!({}), false), Fit::Other);
        assert_eq!(fit_of("1.5G", json!({}), true), Fit::Other);
        assert_eq!(fit_of("2Gi", json!({"storageClassName": "b"}), true), Fit::Other);
        assert_eq!(fit_of("2Gi", json!({"accessModes": ["ReadWriteMany"]}), true), Fit::Other);
    }
}
