//! Auto Scaling's actions.

use super::request::{Paging, filtered};
use super::{Request, Xml, unknown_action};
use crate::aws::world::{ACCOUNT, Group, Outcome, Refusal, World};
use crate::aws::{BalancerKind, GroupSpec, Instance, Lifecycle, Origin, Source, TemplateSpec};

const GROUPS: Paging = Paging { parameter: "MaxRecords", allowed: 1..=100, default: 50 };
const WARM_INSTANCES: Paging = Paging { parameter: "MaxRecords", allowed: 1..=50, default: 50 };
const ACTIVITIES: Paging = Paging { parameter: "MaxRecords", allowed: 1..=100, default: 100 };

pub(super) fn perform(world: &mut World, request: &Request) -> Outcome<Xml> {
    let group = || request.required::<String>("AutoScalingGroupName");
    let ids = |most| request.bounded_list("InstanceIds.member.#", 1..=most);
    match request.action() {
        "DescribeAutoScalingGroups" => return describe_groups(world, request),
        "DescribeWarmPool" => return describe_warm_pool(world, request, &group()?),
        "DescribeScalingActivities" => return describe_activities(world, request, &group()?),
        "DetachInstances" => world.detach(&group()?, &ids(20)?, request.required("ShouldDecrementDesiredCapacity")?),
        "AttachInstances" => world.attach(&group()?, &ids(20)?),
        "SetDesiredCapacity" => world.set_desired(&group()?, request.required("DesiredCapacity")?),
        "CreateOrUpdateTags" => set_tag(world, request, Some(request.required("Tags.member.1.Value")?)),
        "DeleteTags" => set_tag(world, request, None),
        _ => Err(unknown_action(request)),
    }
    .map(|()| Xml::new())
}

/// One tag a call, which is all that the client sends.
fn set_tag(world: &mut World, request: &Request, value: Option<String>) -> Outcome {
    if value.as_ref().is_some_and(|value| value.chars().count() > 256) {
        return Err(Refusal::new("ValidationError", "A tag's value must have at most 256 characters."));
    }
    let key: String = request.required("Tags.member.1.Key")?;
    let tags = &mut world.group_mut(&request.required::<String>("Tags.member.1.ResourceId")?)?.own_tags;
    tags.remove(&key);
    tags.extend(value.map(|value| (key, value)));
    Ok(())
}

fn describe_groups(world: &World, request: &Request) -> Outcome<Xml> {
    let filters = request.filters("Filters.member", "Values.member", 5)?;
    let matching = filtered(world.groups.iter(), &filters, |filter, (_, group)| filter.accepts_tags(&group.spec.tags))?;
    let (groups, token) = request.page(&GROUPS, world.page_limit, matching)?;
    let groups = groups.into_iter().map(|group| group_xml(world, group));
    Ok(Xml::new().members("AutoScalingGroups", groups).optional("NextToken", token))
}

fn describe_warm_pool(world: &World, request: &Request, group: &str) -> Outcome<Xml> {
    let configuration = world.group(group)?.spec.warm_pool.map(warm_pool_xml);
    let warm = world.members(group).filter(|(_, lifecycle)| lifecycle.is_warm());
    let by_age = warm.map(|member| (format!("{:010}", member.0.serial), member));
    let (members, token) = request.page(&WARM_INSTANCES, world.page_limit, by_age)?;
    Ok(Xml::new()
        .optional_child("WarmPoolConfiguration", configuration)
        .members("Instances", members.into_iter().map(member_xml))
        .optional("NextToken", token))
}

fn describe_activities(world: &World, request: &Request, group: &str) -> Outcome<Xml> {
    let newest_first = world.group(group)?.activities.iter().enumerate().rev();
    let keyed = newest_first.map(|(n, activity)| (format!("{:020}", usize::MAX - n), activity));
    let (activities, token) = request.page(&ACTIVITIES, world.page_limit, keyed)?;
    let activities = activities.into_iter().map(|activity| {
        Xml::new()
            .text("AutoScalingGroupName", group)
            .text("Description", &activity.description)
            .text("StartTime", format_args!("{:.3}", activity.at))
            .text("StatusCode", if activity.failure.is_some() { "Failed" } else { "Successful" })
            .optional("StatusMessage", activity.failure.as_ref())
            .text("Progress", 100)
    });
    Ok(Xml::new().members("Activities", activities).optional("NextToken", token))
}

fn group_xml(world: &World, group: &Group) -> Xml {
    let (spec, name) = (&group.spec, &group.spec.name);
    let arn = format!("arn:aws:autoscaling:{}:{ACCOUNT}:autoScalingGroup:0:autoScalingGroupName/{name}", world.region);
    let balancers = |kind| {
        let all = spec.balancers.iter().filter_map(|name| world.balancer(name).ok());
        all.filter(move |balancer| balancer.spec.kind == kind).map(|balancer| Xml::value(&balancer.key))
    };
    let tags = spec.tags.iter().chain(&group.own_tags).map(|(key, value)| {
        let propagates = spec.tags.contains_key(key);
        Xml::new().text("ResourceId", name).text("Key", key).text("Value", value).text("PropagateAtLaunch", propagates)
    });
    Xml::new()
        .text("AutoScalingGroupName", name)
        .text("AutoScalingGroupARN", arn)
        .then(source_xml(world, spec))
        .text("MinSize", spec.min)
        .text("MaxSize", spec.max)
        .text("DesiredCapacity", spec.desired)
        .members("AvailabilityZones", spec.zones.iter().map(Xml::value))
        .members("LoadBalancerNames", balancers(BalancerKind::Classic))
        .members("TargetGroupARNs", balancers(BalancerKind::TargetGroup))
        .text("HealthCheckType", &spec.health_check_type)
        .members("Instances", world.members(name).filter(|(_, lifecycle)| !lifecycle.is_warm()).map(member_xml))
        .members("SuspendedProcesses", spec.suspended.iter().map(|process| Xml::new().text("ProcessName", process)))
        .optional("Status", spec.status.as_ref())
        .members("Tags", tags)
        .optional_child("WarmPoolConfiguration", spec.warm_pool.map(warm_pool_xml))
}

fn source_xml(world: &World, group: &GroupSpec) -> Xml {
    let template = |spec: &TemplateSpec| {
        Xml::new()
            .optional("LaunchTemplateId", world.catalog.templates.get(&spec.name).map(|template| &template.id))
            .text("LaunchTemplateName", &spec.name)
            .optional("Version", Some(&spec.version).filter(|version| !version.is_empty()))
    };
    match &group.source {
        Source::Configuration(name) => Xml::new().text("LaunchConfigurationName", name),
        Source::Template(spec) => Xml::new().child("LaunchTemplate", template(spec)),
        Source::Mixed(spec, overrides) => {
            let overrides = overrides.iter().map(|entry| {
                Xml::new()
                    .text("InstanceType", &entry.instance_type)
                    .optional("ImageId", group.images.get(&entry.instance_type))
                    .optional("WeightedCapacity", entry.weight)
                    .optional_child("LaunchTemplateSpecification", entry.template.as_ref().map(template))
            });
            let policy =
                Xml::new().child("LaunchTemplateSpecification", template(spec)).members("Overrides", overrides);
            Xml::new().child("MixedInstancesPolicy", Xml::new().child("LaunchTemplate", policy))
        }
    }
}

fn member_xml((instance, lifecycle): (&Instance, Lifecycle)) -> Xml {
    let origin = match &instance.launch.origin {
        _ if instance.attached => Xml::new(),
        Origin::Configuration(name) => Xml::new().text("LaunchConfigurationName", name),
        Origin::Template { id, name, version } => Xml::new().child(
            "LaunchTemplate",
            Xml::new().text("LaunchTemplateId", id).text("LaunchTemplateName", name).text("Version", version),
        ),
    };
    Xml::new()
        .text("InstanceId", instance.id())
        .text("InstanceType", &instance.launch.instance_type)
        .text("AvailabilityZone", &instance.launch.zone)
        .text("LifecycleState", lifecycle.name())
        .text("HealthStatus", if instance.unhealthy { "Unhealthy" } else { "Healthy" })
        .then(origin)
        .optional("WeightedCapacity", instance.weight)
}

fn warm_pool_xml(size: u32) -> Xml {
    Xml::new().text("MinSize", size).text("PoolState", "Stopped")
}
