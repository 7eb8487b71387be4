//! Executes one step. An object that is already gone, or already as the step wants it, is a success.

mod aws;
mod command;
mod etcd;
pub mod kubernetes;
mod pods;
mod reboot;

pub use aws::unless_gone;
pub use command::Command;

use crate::Error;
use crate::observe::{Connection, Prober};
use crate::picture::Picture;
use crate::reason::Reason;
use crate::step::Step;

/// The clients that this kind of roll has. The planner asks only for steps that they can execute.
pub struct Executor<'a> {
    pub picture: &'a Picture,
    pub cloud: Option<&'a stanchion_aws::Client>,
    pub connection: Option<&'a Connection>,
    pub prober: Option<&'a Prober>,
    pub command: Option<&'a Command>,
}

impl Executor<'_> {
    pub async fn execute(&self, step: &Step) -> Result<(), Error> {
        let error = "this kind of roll has no client for it";
        let lacking = || Error::Fatal(Reason::Failed { what: step.to_string(), error: error.to_owned() });
        let (cloud, connection) = (self.cloud.ok_or_else(lacking), self.connection.ok_or_else(lacking));
        let cluster = self.picture.cluster.as_ref();
        match step {
            Step::ChangeNode { node, uid, change } => kubernetes::change_node(connection?, node, uid, *change).await?,
            Step::DeleteNode { node, uid } => kubernetes::delete_node(connection?, node, uid).await?,
            Step::Evict { namespace, pod, uid, eviction } => {
                let version = cluster.and_then(|cluster| cluster.version);
                pods::evict(connection?, version, namespace, pod, uid, *eviction).await?;
            }
            Step::SurgePod { namespace, pod, uid } => pods::set_surged(connection?, namespace, pod, uid, true).await?,
            Step::ReturnPod { namespace, pod, uid } => {
                pods::set_surged(connection?, namespace, pod, uid, false).await?
            }
            Step::MarkRevision { node, uid, revision } => {
                kubernetes::mark_revision(connection?, node, uid, revision).await?;
            }
            Step::MoveEtcdLeader { cluster, from, to_member, .. } => {
                etcd::move_leader(self.prober.ok_or_else(lacking)?, self.picture, cluster, from, *to_member).await?;
            }
            Step::Grow { cloud_group, desired } => {
                cloud?.set_desired_capacity(cloud_group.as_str(), u32::try_from(*desired).unwrap_or(u32::MAX)).await?
            }
            Step::Detach { cloud_group, instance, shrink } => {
                aws::detach(cloud?, cloud_group, instance, *shrink).await?
            }
            Step::Attach { cloud_group, instance } => {
                cloud?.attach_instances(cloud_group.as_str(), &[instance]).await?
            }
            Step::RemoveDetachTag { instance } => aws::remove_detach_tag(cloud?, instance).await?,
            Step::Deregister { instance, balancer } => aws::deregister(cloud?, balancer, instance).await?,
            Step::Register { instance, balancer } => aws::register(cloud?, balancer, instance).await?,
            Step::Terminate { instance } => aws::terminate(cloud?, instance).await?,
            Step::RunCommand { group, node, after_reboot } => {
                let node = cluster.and_then(|cluster| cluster.nodes.get(node)).ok_or_else(lacking)?;
                reboot::run(self.command.ok_or_else(lacking)?, connection?, step, group, node, *after_reboot).await?;
            }
            Step::Maintain { change } => crate::maintenance::act::apply(connection?, change).await?,
        }
        Ok(())
    }
}
