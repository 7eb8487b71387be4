//! The region's load balancers, by the DNS names that clients know them by.

use crate::query::Query;
use crate::xml::Element;
use crate::{Balancer, Client, Result, Service};

const A_PAGE: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadBalancer {
    pub name: String,
    pub dns_name: String,
    /// Where its instances are registered: itself if it is classic, or else its target groups of type `instance`.
    pub instance_targets: Vec<Balancer>,
}

impl Client {
    /// Classic, application and network load balancers alike.
    pub async fn load_balancers(&self) -> Result<Vec<LoadBalancer>> {
        let query = |service, action| Query::new(service, action).with("PageSize", A_PAGE);
        let named = |entry: &Element, instance_targets| LoadBalancer {
            name: entry.text("LoadBalancerName"),
            dns_name: entry.text("DNSName"),
            instance_targets,
        };
        let classic = |entry: &Element| named(entry, vec![Balancer::Classic(entry.text("LoadBalancerName"))]);
        let modern = |entry: &Element| (entry.text("LoadBalancerArn"), named(entry, Vec::new()));
        let target_group = |entry: &Element| {
            let users: Vec<_> = entry.list("LoadBalancerArns").map(|arn| arn.text("")).collect();
            (entry.text("TargetType") == "instance").then(|| (entry.text("TargetGroupArn"), users))
        };
        let (mut all, modern, target_groups) = tokio::try_join!(
            self.list(query(Service::ClassicElb, "DescribeLoadBalancers"), "LoadBalancerDescriptions", classic),
            self.list(query(Service::ElbV2, "DescribeLoadBalancers"), "LoadBalancers", modern),
            self.list(query(Service::ElbV2, "DescribeTargetGroups"), "TargetGroups", target_group),
        )?;
        for (arn, balancer) in modern {
            let own = target_groups.iter().flatten().filter(|(_, users)| users.contains(&arn));
            let instance_targets = own.map(|(arn, _)| Balancer::TargetGroup(arn.clone())).collect();
            all.push(LoadBalancer { instance_targets, ..balancer });
        }
        Ok(all)
    }
}
