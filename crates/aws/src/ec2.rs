//! EC2 instances, their tags and launch templates.
//!
//! EC2's reads trail its writes: a new instance or tag may be missing from the next listing.

use crate::query::Query;
use crate::xml::Element;
use crate::{Client, Result, Service, Tags};

const INSTANCES_A_PAGE: usize = 1_000;
const TEMPLATES_A_PAGE: usize = 200;
const VALUES_A_FILTER: usize = 200;
/// EC2 takes 1,000, and advises fewer.
const WRITES_A_CALL: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    /// `pending`, `running`, `stopping`, `stopped`, `shutting-down` or `terminated`.
    pub state: String,
    pub instance_type: String,
    pub image_id: Option<String>,
    pub zone: String,
    pub private_ip: Option<String>,
    pub private_dns_name: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaunchTemplate {
    pub id: String,
    pub name: String,
    pub default_version: Option<u64>,
    pub latest_version: Option<u64>,
}

/// Matches instances with any of the values; several filters must all match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

impl Filter {
    pub fn new(name: &str, values: &[impl AsRef<str>]) -> Self {
        Self { name: name.to_owned(), values: values.iter().map(|value| value.as_ref().to_owned()).collect() }
    }
}

impl Client {
    /// Includes instances terminated within about the last hour.
    pub async fn instances(&self, filters: &[Filter]) -> Result<Vec<Instance>> {
        if filters.iter().any(|filter| filter.values.is_empty()) {
            return Ok(Vec::new());
        }
        let query = Query::new(Service::Ec2, "DescribeInstances").with("MaxResults", INSTANCES_A_PAGE);
        let query = filters.iter().zip(1..).fold(query, |query, (filter, n)| {
            query.with(format!("Filter.{n}.Name"), &filter.name).with_list(&format!("Filter.{n}.Value"), &filter.values)
        });
        let decode = |reservation: &Element| reservation.list("instancesSet").map(Instance::decode).collect::<Vec<_>>();
        Ok(self.list(query, "reservationSet", decode).await?.into_iter().flatten().collect())
    }

    /// Instances that do not exist are left out.
    pub async fn instances_by_id(&self, ids: &[impl AsRef<str>]) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for ids in ids.chunks(VALUES_A_FILTER) {
            instances.extend(self.instances(&[Filter::new("instance-id", ids)]).await?);
        }
        Ok(instances)
    }

    /// Templates that do not exist are left out.
    pub async fn launch_templates_by_id(&self, ids: &[impl AsRef<str>]) -> Result<Vec<LaunchTemplate>> {
        self.launch_templates("LaunchTemplateId", ids, |template| &template.id).await
    }

    /// Templates that do not exist are left out.
    pub async fn launch_templates_by_name(&self, names: &[impl AsRef<str>]) -> Result<Vec<LaunchTemplate>> {
        self.launch_templates("LaunchTemplateName", names, |template| &template.name).await
    }

    async fn launch_templates(
        &self,
        parameter: &str,
        wanted: &[impl AsRef<str>],
        key: fn(&LaunchTemplate) -> &str,
    ) -> Result<Vec<LaunchTemplate>> {
        let query = Query::new(Service::Ec2, "DescribeLaunchTemplates");
        let mut wanted: Vec<&str> = wanted.iter().map(AsRef::as_ref).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut templates = Vec::new();
        for batch in wanted.chunks(TEMPLATES_A_PAGE) {
            match self.list(query.clone().with_list(parameter, batch), "launchTemplates", LaunchTemplate::decode).await
            {
                Ok(found) => templates.extend(found),
                // One deleted template fails the whole request, and must not hide the other groups' templates.
                Err(error) if error.is_not_found() => {
                    let everything = query.with("MaxResults", TEMPLATES_A_PAGE);
                    templates = self.list(everything, "launchTemplates", LaunchTemplate::decode).await?;
                    templates.retain(|template| wanted.binary_search(&key(template)).is_ok());
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(templates)
    }

    pub async fn create_tags(&self, ids: &[impl AsRef<str>], tags: &[(&str, &str)]) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let query = tags.iter().zip(1..).fold(Query::new(Service::Ec2, "CreateTags"), |query, ((key, value), n)| {
            query.with(format!("Tag.{n}.Key"), key).with(format!("Tag.{n}.Value"), value)
        });
        self.write_in_batches(query, "ResourceId", ids, WRITES_A_CALL).await
    }

    /// Deletes the tags with these keys, whatever their values.
    pub async fn delete_tags(&self, ids: &[impl AsRef<str>], keys: &[&str]) -> Result<()> {
        // To EC2, a request without keys means all tags.
        if keys.is_empty() {
            return Ok(());
        }
        let query = Query::new(Service::Ec2, "DeleteTags");
        let query = keys.iter().zip(1..).fold(query, |query, (key, n)| query.with(format!("Tag.{n}.Key"), key));
        self.write_in_batches(query, "ResourceId", ids, WRITES_A_CALL).await
    }

    /// One unknown id is a not-found error, and then no instance of that request is terminated.
    pub async fn terminate_instances(&self, ids: &[impl AsRef<str>]) -> Result<()> {
        self.write_in_batches(Query::new(Service::Ec2, "TerminateInstances"), "InstanceId", ids, WRITES_A_CALL).await
    }
}

impl Instance {
    fn decode(instance: &Element) -> Self {
        Self {
            id: instance.text("instanceId"),
            state: instance.text("instanceState/name"),
            instance_type: instance.text("instanceType"),
            image_id: instance.optional("imageId"),
            zone: instance.text("placement/availabilityZone"),
            private_ip: instance.optional("privateIpAddress"),
            private_dns_name: instance.optional("privateDnsName"),
            tags: instance.list("tagSet").map(|tag| (tag.verbatim("key"), tag.verbatim("value"))).collect(),
        }
    }
}

impl LaunchTemplate {
    fn decode(template: &Element) -> Self {
        Self {
            id: template.text("launchTemplateId"),
            name: template.text("launchTemplateName"),
            default_version: template.parsed("defaultVersionNumber"),
            latest_version: template.parsed("latestVersionNumber"),
        }
    }
}
