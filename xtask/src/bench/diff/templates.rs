//! Templates of any size, made of etcd members: an address, a volume, a launch configuration and a group each.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

const RESOURCES_A_MEMBER: usize = 4;

/// What the members are called, and the image that they boot.
pub type Version = (&'static str, &'static str);

pub fn generated(resources: usize, (stem, image): Version) -> Value {
    let members = (0..resources / RESOURCES_A_MEMBER).flat_map(|index| member(&format!("{stem}{index}"), index, image));
    json!({"AWSTemplateFormatVersion": "2010-09-09", "Resources": members.collect::<Map<_, _>>()})
}

/// Each member exists only in production, and only if a parameter of its own switches it on.
pub fn with_conditions(resources: usize, (stem, image): Version) -> Value {
    let environment = json!({"Type": "String", "Default": "dev", "AllowedValues": ["dev", "prod"]});
    let (mut parameters, mut conditions, mut members) =
        (Map::from_iter([("Env".to_owned(), environment)]), Map::new(), Map::new());
    for index in 0..resources / RESOURCES_A_MEMBER {
        let (switch, condition) = (format!("Use{index}"), format!("Has{index}"));
        let tests =
            [("Env", "prod"), (&switch, "yes")].map(|(name, value)| json!({"Fn::Equals": [{"Ref": name}, value]}));
        parameters.insert(switch, json!({"Type": "String", "Default": "no"}));
        conditions.insert(condition.clone(), json!({"Fn::And": tests}));
        for (id, mut resource) in member(&format!("{stem}{index}"), index, image) {
            resource.as_object_mut().into_iter().for_each(|it| _ = it.insert("Condition".to_owned(), json!(condition)));
            members.insert(id, resource);
        }
    }
    json!({"Parameters": parameters, "Conditions": conditions, "Resources": members})
}

/// The sample stack with its one member, `Etcd0`, many times over.
pub fn copied(sample: &Value, resources: usize, (stem, image): Version) -> Result<Value> {
    let all = sample.get("Resources").and_then(Value::as_object).context("the sample has no resources")?;
    let (member, mut copies): (Map<_, _>, Map<_, _>) =
        all.clone().into_iter().partition(|(id, _)| id.starts_with("Etcd0"));
    let member = Value::Object(member).to_string().replace("ami-00000000000000000", image);
    for index in 0..resources / RESOURCES_A_MEMBER {
        let copy = member.replace("Etcd0", &format!("{stem}{index}")).replace("INDEX=0", &format!("INDEX={index}"));
        copies.extend(serde_json::from_str::<Map<_, _>>(&copy)?);
    }
    Ok(json!({"Parameters": sample.get("Parameters"), "Resources": copies}))
}

fn member(id: &str, index: usize, image: &str) -> [(String, Value); RESOURCES_A_MEMBER] {
    let [address, volume, launch] = ["EIP", "EBS", "LC"].map(|suffix| format!("{id}{suffix}"));
    let host = json!({"Fn::Join": ["-", ["ec2", {"Fn::Join": ["-", {"Fn::Split": [".", {"Ref": address}]}]}]]});
    let tags = |keys: &[&str]| {
        keys.iter().map(|key| json!({"Key": key, "Value": format!("{key}-{index}")})).collect::<Vec<_>>()
    };
    let settings =
        (0..24).flat_map(|n| [json!(format!("SETTING_{n}='")), json!(format!("/etc/etcd/value-{n}")), json!("'\n")]);
    let environment: Vec<Value> =
        [json!("ENDPOINT='https://"), host.clone(), json!(":2379'\n")].into_iter().chain(settings).collect();
    let script: String =
        (0..24).map(|n| format!("systemctl enable --now --no-block prepare-step-{n}.service\n")).collect();
    let mut volume_tags = tags(&["Name", "index", "member"]);
    volume_tags.push(json!({"Key": "hostname", "Value": host}));
    volume_tags.push(json!({"Key": "allocation", "Value": {"Fn::GetAtt": [address, "AllocationId"]}}));
    let group = json!({
        "Type": "AWS::AutoScaling::AutoScalingGroup",
        "DependsOn": [address, volume],
        "Properties": {
            "LaunchConfigurationName": {"Ref": launch},
            "MinSize": "1",
            "MaxSize": "1",
            "HealthCheckGracePeriod": 600,
            "Tags": tags(&["Name", "cluster", "role", "version", "owner"]),
            "VPCZoneIdentifier": [{"Fn::ImportValue": format!("subnet-{}", index % 3)}],
        },
        "CreationPolicy": {"ResourceSignal": {"Count": "1", "Timeout": "PT15M"}},
        "UpdatePolicy": {"AutoScalingRollingUpdate": {"MinInstancesInService": "0", "MaxBatchSize": "1", "PauseTime": "PT15M"}},
        "Metadata": {"AWS::CloudFormation::Init": {"config": {"files": {"/etc/etcd/environment": {"content": {"Fn::Join": ["", environment]}}}}}},
    });
    let launch_properties = json!({
        "ImageId": image,
        "InstanceType": "m5.large",
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": "40", "VolumeType": "gp2"}}],
        "SecurityGroups": [{"Fn::ImportValue": {"Fn::Sub": "${AWS::StackName}-members"}}],
        "UserData": {"Fn::Base64": {"Fn::Join": ["\n", ["#!/bin/bash", format!("INDEX={index}"), {"Fn::Sub": "STACK=${AWS::StackName}"}, script]]}},
    });
    let volume_properties =
        json!({"AvailabilityZone": "eu-west-1a", "Size": "40", "VolumeType": "gp2", "Tags": volume_tags});
    [
        (id.to_owned(), group),
        (address, json!({"Type": "AWS::EC2::EIP", "Properties": {"Domain": "vpc"}})),
        (volume, json!({"Type": "AWS::EC2::Volume", "Properties": volume_properties})),
        (launch, json!({"Type": "AWS::AutoScaling::LaunchConfiguration", "Properties": launch_properties})),
    ]
}
