//! Files from the field, read in place.

use std::collections::BTreeSet;

use stanchion_lab::requirements;

use crate::program::*;

#[test]
fn the_objects_without_a_spec_are_caught() {
    let Some(folder) = requirements::samples("federation") else { return };
    let (code, printed) = run(&folder, &["no-spec.yaml"], b"");
    let errors: Vec<_> = printed.lines().filter(|line| line.contains(": error: ")).collect();
    assert_eq!((code, errors.len()), (1, 2), "{printed}");
    assert!(errors[0].starts_with("no-spec.yaml:16: error: FederatedConfigMap shop/no-spec: spec: it is missing"));
    assert!(errors[1].starts_with("no-spec.yaml:24: error: FederatedSecret shop/no-spec: spec: it is missing"));
}

#[test]
fn only_the_samples_that_cannot_work_as_they_are_have_errors() {
    let Some(folder) = requirements::samples("") else { return };
    let report = report_on(&folder, ".", b"");
    let errors = report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error");
    let files: BTreeSet<_> = errors.map(|it| it["file"].as_str().unwrap().trim_start_matches("./")).collect();
    let expected = [
        // Part of a file, and a repeated key.
        "diff/cluster-fragment.yaml",
        "etcd/discovery-early--etcd-cluster.yaml",
        // Blanks to fill in.
        "etcd/coreos-0.7.0--restore_cr.yaml",
        "etcd/coreos-final--backup_cr.yaml",
        "etcd/coreos-final--periodic_backup_cr.yaml",
        "etcd/coreos-final--restore_cr.yaml",
        "etcd/tectonic--migrate-etcd-cluster-pv-backup.json",
        "etcd/tectonic-2017--migrate-etcd-cluster.json",
        "fip/config/tutorial-hcloudFloatingIPs.json",
        // Older groups.
        "federation/kubefed-rc2-federateddeployment.yaml",
        "federation/kubefed-v0010-federateddeployment.yaml",
        "federation/openshift-federatedingress.yaml",
        "federation/openshift-federatedpvc.yaml",
        "federation/openshift-federatedscc.yaml",
        "federation/no-spec.yaml",
    ];
    assert_eq!(files, expected.into());
}
