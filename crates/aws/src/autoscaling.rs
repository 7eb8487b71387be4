//! Auto Scaling groups and their members.

use crate::client::entries_of;
use crate::query::Query;
use crate::xml::Element;
use crate::{Balancer, Client, Result, Service, Tags};

const GROUPS_A_PAGE: usize = 100;
const WARM_INSTANCES_A_PAGE: usize = 50;
const MOVES_A_CALL: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// Set only while the group is being deleted.
    pub status: Option<String>,
    pub min_size: Option<u32>,
    pub desired_capacity: Option<u32>,
    pub max_size: Option<u32>,
    pub zones: Vec<String>,
    pub tags: Tags,
    pub launch_configuration: Option<String>,
    pub launch_template: Option<TemplateRef>,
    pub mixed_policy: Option<MixedPolicy>,
    pub classic_balancers: Vec<String>,
    pub target_groups: Vec<String>,
    /// Whether it replaces a member that its balancers do not call healthy.
    pub uses_balancer_health: bool,
    pub suspended_processes: Vec<String>,
    pub has_warm_pool: bool,
    /// Without the warm pool's.
    pub instances: Vec<Member>,
}

/// A launch template as a group or a member names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TemplateRef {
    pub id: Option<String>,
    pub name: Option<String>,
    /// A number, `$Latest` or `$Default`. None means the default.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MixedPolicy {
    pub launch_template: Option<TemplateRef>,
    pub overrides: Vec<Override>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Override {
    /// None when types are chosen by their attributes.
    pub instance_type: Option<String>,
    /// In place of the template's.
    pub image_id: Option<String>,
    pub launch_template: Option<TemplateRef>,
    pub weighted_capacity: Option<u32>,
}

/// An instance as its group or warm pool sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    /// `Pending`, `InService`, `Detaching`, `Terminating:Wait`, `Warmed:Stopped` and so on.
    pub lifecycle_state: String,
    /// `Healthy` or `Unhealthy`.
    pub health: String,
    pub launch_configuration: Option<String>,
    pub launch_template: Option<TemplateRef>,
    pub weighted_capacity: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// `InProgress`, `Successful`, `Failed`, `Cancelled` and so on.
    pub status_code: String,
    pub status_message: Option<String>,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagFilter<'a> {
    Key(&'a str),
    KeyValue(&'a str, &'a str),
}

/// What detaching does to a group's desired capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    /// The group launches replacements.
    Keep,
    Decrement,
}

impl Client {
    pub async fn groups_tagged(&self, filter: TagFilter<'_>) -> Result<Vec<Group>> {
        let (name, value) = match filter {
            TagFilter::Key(key) => ("tag-key".to_owned(), key),
            TagFilter::KeyValue(key, value) => (format!("tag:{key}"), value),
        };
        let query = Query::new(Service::AutoScaling, "DescribeAutoScalingGroups").with("MaxRecords", GROUPS_A_PAGE);
        let query = query.with("Filters.member.1.Name", name).with("Filters.member.1.Values.member.1", value);
        self.list(query, "AutoScalingGroups", Group::decode).await
    }

    pub async fn warm_pool(&self, group: &str) -> Result<Vec<Member>> {
        let query = on_group("DescribeWarmPool", group).with("MaxRecords", WARM_INSTANCES_A_PAGE);
        self.list(query, "Instances", Member::decode).await
    }

    /// The latest `count` (at most 100), newest first.
    pub async fn scaling_activities(&self, group: &str, count: u8) -> Result<Vec<Activity>> {
        let query = on_group("DescribeScalingActivities", group).with("MaxRecords", count.clamp(1, 100));
        let reply = self.call(&query).await?;
        Ok(entries_of(&query, &reply, "Activities")?.map(Activity::decode).collect())
    }

    /// Also takes the instances out of the group's balancers. Not retried once it may have taken effect.
    pub async fn detach_instances(&self, group: &str, ids: &[impl AsRef<str>], capacity: Capacity) -> Result<()> {
        let query = on_group("DetachInstances", group).unrepeatable();
        let query = query.with("ShouldDecrementDesiredCapacity", capacity == Capacity::Decrement);
        self.write_in_batches(query, "InstanceIds.member", ids, MOVES_A_CALL).await
    }

    /// Raises the desired capacity by as many. Not retried once it may have taken effect.
    pub async fn attach_instances(&self, group: &str, ids: &[impl AsRef<str>]) -> Result<()> {
        let query = on_group("AttachInstances", group).unrepeatable();
        self.write_in_batches(query, "InstanceIds.member", ids, MOVES_A_CALL).await
    }

    pub async fn set_desired_capacity(&self, group: &str, capacity: u32) -> Result<()> {
        self.call(&on_group("SetDesiredCapacity", group).with("DesiredCapacity", capacity)).await.map(drop)
    }

    /// `None` deletes the tag. It is not passed on to instances.
    pub async fn set_group_tag(&self, group: &str, key: &str, value: Option<&str>) -> Result<()> {
        let action = if value.is_some() { "CreateOrUpdateTags" } else { "DeleteTags" };
        let tag = [("ResourceType", "auto-scaling-group"), ("ResourceId", group), ("Key", key)];
        let fields = tag
            .into_iter()
            .chain(value.into_iter().flat_map(|value| [("Value", value), ("PropagateAtLaunch", "false")]));
        let query = fields.fold(Query::new(Service::AutoScaling, action), |query, (name, value)| {
            query.with(format!("Tags.member.1.{name}"), value)
        });
        self.call(&query).await.map(drop)
    }
}

fn on_group(action: &'static str, group: &str) -> Query {
    Query::new(Service::AutoScaling, action).with("AutoScalingGroupName", group)
}

impl Group {
    pub fn balancers(&self) -> impl Iterator<Item = Balancer> {
        let classic = self.classic_balancers.iter().cloned().map(Balancer::Classic);
        classic.chain(self.target_groups.iter().cloned().map(Balancer::TargetGroup))
    }

    fn decode(group: &Element) -> Self {
        let texts = |list, field| group.list(list).filter_map(|entry| entry.optional(field)).collect();
        Self {
            name: group.text("AutoScalingGroupName"),
            status: group.optional("Status"),
            min_size: group.parsed("MinSize"),
            desired_capacity: group.parsed("DesiredCapacity"),
            max_size: group.parsed("MaxSize"),
            zones: texts("AvailabilityZones", ""),
            tags: group.list("Tags").map(|tag| (tag.verbatim("Key"), tag.verbatim("Value"))).collect(),
            launch_configuration: group.optional("LaunchConfigurationName"),
            launch_template: group.at("LaunchTemplate").and_then(TemplateRef::decode),
            mixed_policy: group.at("MixedInstancesPolicy/LaunchTemplate").map(MixedPolicy::decode),
            classic_balancers: texts("LoadBalancerNames", ""),
            target_groups: texts("TargetGroupARNs", ""),
            uses_balancer_health: group.text("HealthCheckType").split(',').any(|check| check.trim() == "ELB"),
            suspended_processes: texts("SuspendedProcesses", "ProcessName"),
            has_warm_pool: group.at("WarmPoolConfiguration").is_some(),
            instances: group.list("Instances").map(Member::decode).collect(),
        }
    }
}

impl TemplateRef {
    fn decode(template: &Element) -> Option<Self> {
        let (id, name) = (template.optional("LaunchTemplateId"), template.optional("LaunchTemplateName"));
        (id.is_some() || name.is_some()).then(|| Self { id, name, version: template.optional("Version") })
    }
}

impl MixedPolicy {
    fn decode(policy: &Element) -> Self {
        let template = |parent: &Element| parent.at("LaunchTemplateSpecification").and_then(TemplateRef::decode);
        let overrides = policy.list("Overrides").map(|entry| Override {
            instance_type: entry.optional("InstanceType"),
            image_id: entry.optional("ImageId"),
            launch_template: template(entry),
            weighted_capacity: entry.parsed("WeightedCapacity"),
        });
        Self { launch_template: template(policy), overrides: overrides.collect() }
    }
}

impl Member {
    fn decode(member: &Element) -> Self {
        Self {
            id: member.text("InstanceId"),
            instance_type: member.text("InstanceType"),
            zone: member.text("AvailabilityZone"),
            lifecycle_state: member.text("LifecycleState"),
            health: member.text("HealthStatus"),
            launch_configuration: member.optional("LaunchConfigurationName"),
            launch_template: member.at("LaunchTemplate").and_then(TemplateRef::decode),
            weighted_capacity: member.parsed("WeightedCapacity"),
        }
    }
}

impl Activity {
    fn decode(activity: &Element) -> Self {
        Self {
            status_code: activity.text("StatusCode"),
            status_message: activity.optional("StatusMessage"),
            description: activity.text("Description"),
        }
    }
}
