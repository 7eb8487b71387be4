//! Real templates. Each expectation was reviewed against the textual difference of its pair.

use serde_json::{Value, json};
use stanchion_diff::Report;
use stanchion_fault_injection::mutation::pointers;
use stanchion_lab::requirements;

use crate::properties::{damaged, survives, with};
use crate::support::*;

fn sample(old: &str, new: &str) -> Option<Report> {
    let folder = requirements::samples("diff")?;
    Some(diff_paths(&folder.join(old), &folder.join(new)))
}

fn pair(name: &str) -> Option<Report> {
    sample(&format!("pairs/{name}.before.yaml"), &format!("pairs/{name}.after.yaml"))
}

#[test]
fn the_etcd_pair_has_four_renames_and_loses_the_volume() {
    let Some(report) = sample("etcd-deployed.json", "etcd-renamed.json") else { return };
    assert_eq!(verdicts(&report), ETCD_RENAMED);
    assert!(report.resources().all(|(_, it)| it.changes.is_empty()));
    assert_says(&report, &["so the new members start empty", "Removed exports ${AWS::StackName}-Etcd0EIP"]);
}

#[test]
fn the_upgrade_to_0_15_renames_etcd_with_a_migration_and_rolls_everything() {
    let Some(report) = sample("kube-aws-exported/v0.14.3/exported", "kube-aws-exported/v0.15.0/exported/stacks") else {
        return;
    };
    let counts = report.counts();
    assert_eq!((counts.renamed, counts.data_loss, counts.rolls, counts.create, counts.delete), (4, 1, 4, 0, 0));
    assert!(!report.stacks.iter().find(|stack| stack.name == "network").unwrap().has_changes());
    let sections =
        "worker-app-stack, worker-app-userdata-instance-script, worker-app-userdata-instance, worker-app-userdata-s3";
    assert_says(
        &report,
        &[
            "carries kube-aws's etcd migration",
            "Keys outside /registry",
            sections,
            "+ --cloud-provider=external",
            "/opt/bin/etcdadm:",
        ],
    );
    assert!(!in_every_format(&report).contains("H4sI"));
}

#[test]
fn each_export_equals_itself() {
    for release in ["kube-aws-exported/v0.14.3", "kube-aws-exported/v0.15.0"] {
        let Some(report) = sample(release, &format!("{release}/exported/stacks/staging/stack.json")) else { return };
        assert_eq!((report.stacks.len(), text(&report).as_str()), (6, "No changes.\n"));
    }
}

#[test]
fn eks_requote_is_no_change() {
    pair("eks-requote").iter().for_each(assert_equal);
}

#[test]
fn eks_lc_to_lt_rolls_the_group() {
    let Some(report) = pair("eks-lc-to-lt") else { return };
    assert_eq!(verdicts(&report), ["update NodeGroup rolls", "delete NodeLaunchConfig", "create NodeLaunchTemplate"]);
}

#[test]
fn eks_update_policy_rolls_nothing() {
    let Some(report) = pair("eks-update-policy") else { return };
    assert_eq!(verdicts(&report), ["update NodeGroup"]);
    assert_says(&report, &["PauseTime: PT0S -> PT5M"]);
}

#[test]
fn bastion_iam_drops_a_path_which_replaces_the_role_and_rolls_the_host() {
    let Some(report) = pair("bastion-iam") else { return };
    let expected = [
        "update AutoScalingGroup rolls",
        "update IAMPolicySSHAccess",
        "replace IAMRole",
        "replace InstanceProfile",
        "replace LaunchConfiguration",
    ];
    assert_eq!(verdicts(&report), expected);
    assert_says(
        &report,
        &["- IAMRole Attach arn:aws:iam::aws:policy/service-role/AmazonEC2RoleforSSM", "+ IAMRole Allow ec2messages:*"],
    );
    // The third row attaches the policies that a new parameter may name. The trust policy is only respelled.
    assert_eq!(report.stacks[0].permissions.len(), 3);
}

#[test]
fn rds_secrets_changes_the_database_only_when_a_secret_is_named() {
    let Some(folder) = requirements::samples("diff/pairs") else { return };
    let [old, new] = ["before", "after"]
        .map(|side| std::fs::read_to_string(folder.join(format!("rds-secrets.{side}.yaml"))).unwrap());
    let without = try_diff(&old, &new, &with_parameter("ParentSecretStack", "")).unwrap();
    assert!(without.has_changes() && verdicts(&without).is_empty());
    assert_says(&without, &["switch off the edits to DBInstance, SecretTargetAttachment"]);
    assert_says(&diff(&old, &new), &["created if ParentSecretStack is not \"\""]);
    let with_secret = try_diff(&old, &new, &with_parameter("ParentSecretStack", "vault")).unwrap();
    assert_eq!(verdicts(&with_secret), ["update DBInstance", "create SecretTargetAttachment"]);
}

#[test]
fn vpc_ipv6_may_replace_the_subnets_and_pairs_two_renamed_entries() {
    let Some(report) = pair("vpc-ipv6") else { return };
    let counts = report.counts();
    assert_eq!((counts.create, counts.replace, counts.may_replace, counts.update, counts.delete), (10, 2, 12, 0, 0));
    for way in ["In", "Out"] {
        let entry = resource(&report, &format!("NetworkAclEntry{way}PrivateAllowAll"));
        assert_eq!((entry.deployed_id(), entry.ambiguous), (&*format!("NetworkAclEntry{way}PrivateAllowVPC"), false));
    }
}

#[test]
fn vpc_json_to_yaml_changes_no_resource_but_adds_exports() {
    let Some(report) = sample("pairs/vpc-json-to-yaml.before.json", "pairs/vpc-json-to-yaml.after.yaml") else {
        return;
    };
    assert!(verdicts(&report).is_empty());
    assert_says(&report, &["+ Outputs.VPC.Export.Name: ${AWS::StackName}-VPC"]);
}

#[test]
fn json_and_yaml_twins_are_equal_but_for_the_one_that_upstream_let_drift() {
    let twins = |name: &str| sample(&format!("templates/{name}.json"), &format!("templates/{name}.yaml"));
    ["AutoScalingMultiAZWithNotifications", "fn-foreach-ddb", "macro-count"]
        .into_iter()
        .filter_map(twins)
        .for_each(|report| assert_equal(&report));
    let Some(drifted) = twins("AutoScalingRollingUpdates") else { return };
    assert_eq!(verdicts(&drifted), ["delete LaunchConfig", "create LaunchTemplate", "update WebServerGroup rolls"]);
}

#[test]
fn every_value_of_the_etcd_stack_is_watched_and_damage_is_survived() {
    let Some(file) = requirements::samples("diff/etcd-deployed.json") else { return };
    let template: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    for (index, pointer) in pointers(&template).iter().enumerate() {
        if index % 8 == 0 {
            let variants = damaged(&template, pointer);
            survives(&template, &variants[index / 8 % variants.len()]);
        }
        if template.pointer(pointer).unwrap().is_string() && pointer != "/AWSTemplateFormatVersion" {
            assert!(
                diff(&template.to_string(), &with(&template, pointer, json!("Other")).to_string()).has_changes(),
                "{pointer}"
            );
        }
    }
}
