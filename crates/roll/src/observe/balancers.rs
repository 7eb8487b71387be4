//! Reads load balancers: those of the groups, those of Services and Ingresses, and the API's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use stanchion_aws::{self as aws, Client, LoadBalancer, TagFilter, TargetState};
use tokio::time::Instant;

use crate::kops;
use crate::picture::{Balancer, Cluster, InstanceId, Picture, Registration};

const CONCURRENT_CALLS: usize = 4;
/// Controllers add and remove target groups only when their objects change.
const LISTING_LIFETIME: Duration = Duration::from_mins(1);

type Registrations = BTreeMap<Balancer, BTreeMap<InstanceId, Registration>>;

/// A balancer that was deleted, though something still names it, is left out.
pub async fn registrations(client: &Client, balancers: BTreeSet<aws::Balancer>) -> aws::Result<Registrations> {
    let read = |balancer: aws::Balancer| async move {
        match client.target_health(&balancer).await {
            Ok(targets) => Ok(Some((our_balancer(balancer), by_instance(targets)))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    };
    let found: Vec<_> = stream::iter(balancers).map(read).buffer_unordered(CONCURRENT_CALLS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// Finds the load balancers of Services and Ingresses in the cloud, by the addresses in their status.
#[derive(Default)]
pub struct NodeBalancers(Option<(Instant, Vec<LoadBalancer>)>);

impl NodeBalancers {
    pub async fn add_to(&mut self, picture: &mut Picture, cluster: &Cluster, client: &Client) -> aws::Result<()> {
        let addresses: BTreeSet<_> = cluster.node_balancers().iter().flat_map(|balancer| balancer.addresses).collect();
        if addresses.is_empty() {
            return Ok(());
        }
        if self.0.as_ref().is_none_or(|(listed, _)| listed.elapsed() > LISTING_LIFETIME) {
            let listing = match client.load_balancers().await {
                // The roll then waits for a fixed time, as it does outside AWS.
                Err(error) if error.is_denied() => Vec::new(),
                listing => listing?,
            };
            self.0 = Some((Instant::now(), listing));
        }
        let mut wanted = BTreeSet::new();
        for address in addresses {
            let mut listed = self.0.iter().flat_map(|(_, listing)| listing);
            let Some(found) = listed.find(|balancer| balancer.dns_name.eq_ignore_ascii_case(address)) else { continue };
            wanted.extend(found.instance_targets.iter().cloned());
            let targets = found.instance_targets.iter().cloned().map(our_balancer).collect();
            picture.balancers_by_address.insert(address.clone(), targets);
        }
        picture.balancers.extend(registrations(client, wanted).await?);
        Ok(())
    }
}

/// The DNS name of the load balancer in front of the API servers. kops begins its name with `api`; users may attach
/// others to the same groups.
pub async fn api_address(client: &Client, cluster: &kops::Cluster) -> aws::Result<Option<String>> {
    let groups = client.groups_tagged(TagFilter::KeyValue("KubernetesCluster", &cluster.name)).await?;
    let serves_api = |asg: &&aws::Group| {
        cluster.groups.iter().any(|group| group.role.serves_api() && group.auto_scaling_group == asg.name)
    };
    let attached: BTreeSet<_> = groups.iter().filter(serves_api).flat_map(aws::Group::balancers).collect();
    let mut balancers = client.load_balancers().await?;
    balancers.retain(|balancer| balancer.instance_targets.iter().any(|target| attached.contains(target)));
    Ok(balancers.into_iter().min_by_key(|balancer| !balancer.name.starts_with("api")).map(|it| it.dns_name))
}

/// An instance that is registered on several ports counts by the one that gets the most traffic.
fn by_instance(targets: Vec<aws::TargetHealth>) -> BTreeMap<InstanceId, Registration> {
    let mut registrations = BTreeMap::new();
    for health in targets {
        let registration = match health.state {
            TargetState::Healthy | TargetState::Unknown => Registration::Healthy,
            TargetState::Initial | TargetState::Unhealthy | TargetState::Unused => Registration::Unhealthy,
            TargetState::Draining => Registration::Draining,
        };
        let known = registrations.entry(InstanceId::new(health.target.id)).or_insert(registration);
        *known = registration.max(*known);
    }
    registrations
}

pub fn our_balancer(balancer: aws::Balancer) -> Balancer {
    match balancer {
        aws::Balancer::Classic(name) => Balancer::Classic(name),
        aws::Balancer::TargetGroup(arn) => Balancer::TargetGroup(arn),
    }
}

pub fn aws_balancer(balancer: &Balancer) -> aws::Balancer {
    match balancer.clone() {
        Balancer::Classic(name) => aws::Balancer::Classic(name),
        Balancer::TargetGroup(arn) => aws::Balancer::TargetGroup(arn),
    }
}
