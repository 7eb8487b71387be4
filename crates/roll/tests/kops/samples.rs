//! Manifests from the field, read in place.

use std::path::Path;

use stanchion_lab::requirements;
use stanchion_roll::api::Role;
use stanchion_roll::kops::{Cluster, Error, Manager};

/// Each file's region, whether it has placeholder DNS, its members of `main`, and its groups.
const ON_AWS: [(&str, &str, bool, usize, usize); 16] = [
    ("2i2c-farallon", "us-east-2", false, 1, 4),
    ("kops-1.11-no-apiversion", "us-test-1", true, 1, 2),
    ("kops-1.11-v1alpha1-ha", "us-test-1", true, 3, 4),
    ("kops-1.11-v1alpha2-privatecalico", "us-test-1", true, 1, 3),
    ("kops-apiservernodes", "us-test-1", true, 1, 3),
    ("kops-bastionadditional-user-data", "us-test-1", true, 1, 3),
    ("kops-complex", "us-test-1", true, 1, 2),
    ("kops-externallb", "us-test-1", true, 1, 2),
    ("kops-ha", "us-test-1", true, 3, 4),
    ("kops-karpenter", "us-test-1", true, 1, 4),
    ("kops-minimal-dns-none", "us-test-1", false, 1, 2),
    ("kops-minimal-longclustername", "us-test-1", true, 1, 2),
    ("kops-minimal-warmpool", "us-test-1", true, 1, 2),
    ("kops-mixed-instances-spot", "us-test-1", true, 3, 4),
    ("kops-v1alpha3-aws", "us-test-1", false, 1, 2),
    ("twelve-nodes", "us-east-1", true, 3, 8),
];

fn load(samples: &Path, name: &str) -> Result<Cluster, Error> {
    let documents = stanchion_input::read_file(&samples.join(format!("{name}.yaml")))?;
    let of_kind = |kind| documents.iter().filter(move |document| document.kind() == Some(kind));
    let groups: Vec<_> = of_kind("InstanceGroup").map(|group| (group.clone(), None)).collect();
    Cluster::read(of_kind("Cluster").next().unwrap(), None, &groups)
}

#[test]
fn every_aws_manifest_loads() {
    let Some(samples) = requirements::samples("roll") else { return };
    for expected @ (name, ..) in ON_AWS {
        let cluster = load(&samples, name).unwrap();
        let members = cluster.etcd_clusters[0].members.len();
        assert_eq!((name, &*cluster.region, cluster.uses_placeholder_dns, members, cluster.groups.len()), expected);
        assert_eq!(cluster.api_host, format!("api.{}", cluster.name));
        assert_eq!(cluster.api_port, if name == "kops-complex" { 8443 } else { 443 });

        let control_plane = cluster.groups.iter().filter(|group| group.role == Role::ControlPlane);
        let control_plane: Vec<_> = control_plane.map(|group| &group.name).collect();
        assert_eq!(cluster.etcd_clusters.iter().map(|etcd| &etcd.name).collect::<Vec<_>>(), ["main", "events"]);
        for etcd in &cluster.etcd_clusters {
            let hosts: Vec<_> = etcd.members.iter().map(|member| &member.instance_group).collect();
            assert_eq!(hosts, control_plane, "{name}");
        }
    }
}

#[test]
fn groups_have_the_values_of_their_manifests() {
    let Some(samples) = requirements::samples("roll") else { return };
    let group = |file, name: &str| load(&samples, file).unwrap().groups.into_iter().find(|it| it.name == name).unwrap();

    let nodes = group("twelve-nodes", "nodes");
    assert_eq!((nodes.min_size, nodes.max_size, &*nodes.machine_type), (Some(1), Some(6), "m5.xlarge"));
    assert_eq!(nodes.subnets, ["us-east-1a", "us-east-1b", "us-east-1c"]);
    assert_eq!(nodes.auto_scaling_group, "nodes.staging.example.com");

    let karpenter = group("kops-karpenter", "karpenter-nodes-default");
    assert_eq!((karpenter.manager, karpenter.min_size, &*karpenter.machine_type), (Manager::Karpenter, None, ""));
    assert_eq!(group("kops-1.11-no-apiversion", "nodes").subnets, ["us-test-1a"]);
    assert_eq!(group("kops-bastionadditional-user-data", "bastion").role, Role::Bastion);
    assert_eq!(
        group("kops-apiservernodes", "apiserver").auto_scaling_group,
        "apiserver.apiservers.minimal.example.com"
    );

    let long = load(&samples, "kops-minimal-longclustername").unwrap();
    assert_eq!(long.groups[0].auto_scaling_group, format!("master-us-test-1a.masters.{}", long.name));
}

#[test]
fn other_clouds_are_pointed_to_replace_with() {
    let Some(samples) = requirements::samples("roll") else { return };
    for (name, cloud) in [("kops-minimal-hetzner", "hetzner"), ("kops-v1alpha3-azure", "azure")] {
        let message = load(&samples, name).unwrap_err().to_string();
        assert!(message.contains(&format!("runs on {cloud}")) && message.contains("--replace-with"), "{message}");
    }
}
