//! The writes to AWS.

use stanchion_aws::{Capacity, Client, Result, Target, TargetState};

use crate::api::keys::DETACHED_FROM;
use crate::observe::aws_balancer;
use crate::picture::{Balancer, CloudGroupName, InstanceId};

/// The tag goes first: it is all that ties a detached instance to its group.
pub async fn detach(cloud: &Client, group: &CloudGroupName, instance: &InstanceId, shrink: bool) -> Result<()> {
    cloud.create_tags(&[instance], &[(DETACHED_FROM, group.as_str())]).await?;
    cloud.detach_instances(group.as_str(), &[instance], if shrink { Capacity::Decrement } else { Capacity::Keep }).await
}

pub async fn remove_detach_tag(cloud: &Client, instance: &InstanceId) -> Result<()> {
    unless_gone(cloud.delete_tags(&[instance], &[DETACHED_FROM]).await)
}

/// An instance can be a target on several ports, and each has to be named.
pub async fn deregister(cloud: &Client, balancer: &Balancer, instance: &InstanceId) -> Result<()> {
    let balancer = aws_balancer(balancer);
    let targets = cloud.target_health(&balancer).await?.into_iter();
    let registered =
        targets.filter(|health| health.target.id == instance.as_str() && health.state != TargetState::Draining);
    match registered.map(|health| health.target).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        targets => unless_gone(cloud.deregister_targets(&balancer, targets).await),
    }
}

pub async fn register(cloud: &Client, balancer: &Balancer, instance: &InstanceId) -> Result<()> {
    cloud.register_targets(&aws_balancer(balancer), &[Target::instance(instance.as_str())]).await
}

/// Through EC2, which unlike Auto Scaling also terminates a detached instance.
pub async fn terminate(cloud: &Client, instance: &InstanceId) -> Result<()> {
    unless_gone(cloud.terminate_instances(&[instance]).await)
}

pub fn unless_gone(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
