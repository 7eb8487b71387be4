//! What etcd, the controllers and the pools have in common: a group, and what it launches.

use std::collections::BTreeMap;

use super::{Projection, edit, set_literal};
use crate::kube_aws::settings::{Nodes, Subnet, Volume};
use crate::value::Value;

const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
const DEFAULT_INSTANCE_TYPE: &str = "t2.medium";
const DEFAULT_VOLUME_SIZE: u32 = 30;
const DEFAULT_VOLUME_TYPE: &str = "gp2";
const FINGERPRINT: &str = "# s3-part-fingerprint: ";
/// kube-aws sets these itself.
const BUILT_IN_TAGS: [&str; 3] = ["kube-aws:", "kubernetes.io/", "k8s.io/"];
const SUSPENDED: [&str; 5] =
    ["HealthCheck", "ReplaceUnhealthy", "AZRebalance", "AlarmNotification", "ScheduledActions"];

impl Projection<'_> {
    /// The controllers or a pool.
    pub(super) fn scaled_group(
        &mut self,
        template: &mut Value,
        id: &str,
        nodes: &Nodes,
        ami: Option<&str>,
        renewal: Option<String>,
    ) {
        if !template.at(&["Resources", id, "Type"]).is(GROUP) {
            let name = if nodes.name.is_empty() { id } else { &nodes.name };
            let text = format!("The settings of {name} are not compared: it is not an Auto Scaling group.");
            return self.leave_out(&format!("group:{name}"), text);
        }
        let sizes = &nodes.auto_scaling_group;
        let least = sizes.min_size.or(nodes.count).unwrap_or(1);
        let most = sizes.max_size.filter(|most| *most > 0).unwrap_or(least);
        edit(template, id, |group| {
            let is = |group: &Value, key, size: u32| group.at(&["Properties", key]).is(&size.to_string());
            let is_resized = !is(group, "MinSize", least) || !is(group, "MaxSize", most);
            set_literal(group, &["Properties", "MinSize"], Some(least));
            set_literal(group, &["Properties", "MaxSize"], Some(most));
            if is_resized && !group.get("CreationPolicy").is_null() {
                set_literal(group, &["CreationPolicy", "ResourceSignal", "Count"], Some(least));
            }
            let in_service =
                sizes.rolling_update_min_instances_in_service.or(is_resized.then(|| most.saturating_sub(1)));
            if in_service.is_some() && !group.at(&["UpdatePolicy", "AutoScalingRollingUpdate"]).is_null() {
                set_literal(group, &["UpdatePolicy", "AutoScalingRollingUpdate", "MinInstancesInService"], in_service);
            }
        });
        let renewals = Vec::from_iter(renewal);
        self.group(template, id, nodes, &self.settings.subnets_of(nodes), ami, &renewals);
    }

    /// A group with its launch configuration or launch template.
    pub(super) fn group(
        &self,
        template: &mut Value,
        id: &str,
        nodes: &Nodes,
        subnets: &[&Subnet],
        ami: Option<&str>,
        renewals: &[String],
    ) {
        edit(template, id, |group| {
            set_own_tags(group, &nodes.instance_tags, &[("PropagateAtLaunch", "true")]);
            if !subnets.is_empty() {
                group.set(
                    &["Properties", "VPCZoneIdentifier"],
                    Value::list(subnets.iter().map(|subnet| reference(subnet))),
                );
            }
            if self.upgrade.is_some_and(|release| release.names_members_by_version()) {
                suspend_processes_while_rolling(group);
            }
        });
        for (suffix, path) in [("LC", &["Properties"][..]), ("LT", &["Properties", "LaunchTemplateData"])] {
            edit(template, &format!("{id}{suffix}"), |resource| {
                let mut launch = resource.at(path).clone();
                set_literal(
                    &mut launch,
                    &["InstanceType"],
                    Some(nodes.instance_type.as_deref().unwrap_or(DEFAULT_INSTANCE_TYPE)),
                );
                set_literal(&mut launch, &["KeyName"], nodes.key_name.as_ref().or(self.settings.key_name.as_ref()));
                if ami.is_some() {
                    set_literal(&mut launch, &["ImageId"], ami);
                }
                set_root_volume(&mut launch, &nodes.root_volume);
                renew_user_data(&mut launch, &[&self.renewals[..], renewals].concat());
                resource.set(path, launch);
            });
        }
    }
}

/// How a node stack names a subnet.
pub fn reference(subnet: &Subnet) -> Value {
    let import = |name: Value| Value::map([("Fn::ImportValue", name)]);
    match (&subnet.id, &subnet.id_from_stack_output) {
        (Some(id), _) => id.as_str().into(),
        (_, Some(export)) => import(export.as_str().into()),
        _ => import(Value::map([("Fn::Sub", format!("${{NetworkStackName}}-{}", subnet.logical_id()).into())])),
    }
}

/// Replaces the tags that are not kube-aws's own.
pub fn set_own_tags(resource: &mut Value, tags: &BTreeMap<String, String>, extra: &[(&str, &str)]) {
    let is_kept = |tag: &&Value| {
        tag.get("Key").text().is_none_or(|key| {
            !tags.contains_key(key)
                && ((key == "Name" && !extra.is_empty()) || BUILT_IN_TAGS.iter().any(|prefix| key.starts_with(prefix)))
        })
    };
    let own = tags.iter().map(|(key, value)| {
        Value::map(
            [("Key", &**key), ("Value", value)].iter().chain(extra).map(|(name, text)| (*name, Value::from(*text))),
        )
    });
    let deployed = resource.at(&["Properties", "Tags"]);
    if matches!(deployed, Value::List(_)) || (deployed.is_null() && !tags.is_empty()) {
        let all = Value::list(own.chain(deployed.items().iter().filter(is_kept).cloned()));
        resource.set(&["Properties", "Tags"], all);
    }
}

/// `size` is what the size is called there.
pub fn set_volume(properties: &mut Value, size: &str, volume: &Volume) {
    set_literal(properties, &[size], Some(volume.size.unwrap_or(DEFAULT_VOLUME_SIZE)));
    set_literal(properties, &["VolumeType"], Some(volume.r#type.as_deref().unwrap_or(DEFAULT_VOLUME_TYPE)));
    set_literal(properties, &["Iops"], (volume.iops > 0).then_some(volume.iops));
}

fn set_root_volume(launch: &mut Value, volume: &Volume) {
    let mut devices = launch.get("BlockDeviceMappings").items().to_vec();
    let Some(root) = devices.iter_mut().find(|device| device.get("DeviceName").is("/dev/xvda")) else { return };
    let mut ebs = root.get("Ebs").clone();
    set_volume(&mut ebs, "VolumeSize", volume);
    root.set(&["Ebs"], ebs);
    launch.set(&["BlockDeviceMappings"], Value::list(devices));
}

/// The new text cannot be rendered here, but that its fingerprint changes is certain, and that is what rolls nodes.
fn renew_user_data(launch: &mut Value, renewals: &[String]) {
    if renewals.is_empty() {
        return;
    }
    let line = Value::from(format!("{FINGERPRINT}(a new one, because {})", renewals.join(" and ")));
    let deployed = launch.get("UserData");
    let renewed = deployed.rewritten(&mut |value| value.text()?.starts_with(FINGERPRINT).then(|| line.clone()));
    let renewed = if renewed == *deployed { Value::map([("Fn::Base64", line)]) } else { renewed };
    launch.set(&["UserData"], renewed);
}

/// As every group does from kube-aws 0.15 on.
fn suspend_processes_while_rolling(group: &mut Value) {
    let rolling = group.at(&["UpdatePolicy", "AutoScalingRollingUpdate"]);
    if !rolling.is_null() && rolling.get("SuspendProcesses").is_null() {
        group.set(
            &["UpdatePolicy", "AutoScalingRollingUpdate", "SuspendProcesses"],
            Value::list(SUSPENDED.map(Value::from)),
        );
        group
            .set(&["UpdatePolicy", "AutoScalingScheduledAction", "IgnoreUnmodifiedGroupSizeProperties"], "true".into());
    }
}
