//! kops's InstanceGroups that Karpenter launches. They have no Auto Scaling group.
//!
//! Up to version 1.33 kops gives each a launch template, turns Karpenter's own check for drift off, and rolls the
//! instances of older versions. Later versions make no template, and leave drift to Karpenter.

use stanchion_aws::{self as aws, Client, Filter, LaunchTemplate};

use super::aws::{InstancesById, state};
use crate::picture::{Cause, Group, Instance, InstanceId, Outdated, Picture};

const GROUP_TAG: &str = "kops.k8s.io/instancegroup";

/// `machines` has the roll's targets already, and gets the groups' other instances.
pub async fn add_groups(
    client: &Client,
    cluster: &str,
    groups: Vec<Group>,
    picture: &mut Picture,
    machines: &mut InstancesById,
) -> aws::Result<()> {
    let names: Vec<_> = groups.iter().map(|group| group.name.as_str()).collect();
    let filters = [Filter::new(&format!("tag:{GROUP_TAG}"), &names), Filter::new("tag:KubernetesCluster", &[cluster])];
    let template_names: Vec<_> = groups.iter().map(|group| &group.cloud_name).collect();
    let (found, templates) =
        tokio::try_join!(client.instances(&filters), client.launch_templates_by_name(&template_names))?;
    machines.extend(found.into_iter().map(|machine| (machine.id.clone(), machine)));

    for mut group in groups {
        let Some(template) = templates.iter().find(|template| template.name == group.cloud_name.as_str()) else {
            let why = "kops made no launch template for it, so Karpenter replaces its outdated nodes";
            picture.left_out.insert(group.name, why.to_owned());
            continue;
        };
        let members = machines.values().filter(|machine| machine.tags.get(GROUP_TAG) == Some(&group.name));
        group.instances = members.filter_map(|machine| instance(machine, template)).collect();
        group.instances.sort_by(|a, b| a.id.cmp(&b.id));
        group.configuration = format!("{}:{}", template.id, template.latest_version.unwrap_or_default());
        picture.groups.push(group);
    }
    Ok(())
}

/// An instance from one of Karpenter's own templates is never outdated by kops's, which an upgrade leaves behind.
fn instance(machine: &aws::Instance, template: &LaunchTemplate) -> Option<Instance> {
    let is_of_template = machine.tags.get("aws:ec2launchtemplate:id") == Some(&template.id);
    let version = machine.tags.get("aws:ec2launchtemplate:version").and_then(|version| version.parse::<u64>().ok());
    let versions = version.zip(template.latest_version).filter(|(has, latest)| is_of_template && has < latest);
    Some(Instance {
        id: InstanceId::new(&machine.id),
        state: state("InService", Some(&machine.state))?,
        weight: 1,
        drift: versions.map(|(has, latest)| Outdated {
            cause: Cause::TemplateVersion,
            detail: format!("has template version {has}, the group has {latest}"),
        }),
        detach_tag: false,
        node: None,
    })
}
