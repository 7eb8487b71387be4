//! Keeps to one member that is in a quorum, and reads the cluster's revision from it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_ok;
use jiff::Timestamp;
use stanchion_etcd_client::{Client, Status};

use super::{AFTER_FAILURE, Access, Follower};
use crate::error::fail;
use crate::observe::Connection;
use crate::record::ClusterId;
use crate::{Context, Result};

const READING_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than an election, and short enough to go on with another member within the lag that is allowed.
const READING_DEADLINE: Duration = Duration::from_secs(2);

impl<A: Access> Follower<A> {
    pub(super) async fn keep_member(&self) -> Infallible {
        let (mut known, mut cluster) = (Vec::new(), None);
        loop {
            let error = match self.choose_member(&mut known, cluster).await {
                Ok((member, status)) => {
                    cluster = Some(status.cluster_id);
                    self.progress.lock().etcd_version = status.version;
                    let Err(error) = self.keep_reading(member, ClusterId(status.cluster_id)).await;
                    tokio::time::sleep(AFTER_FAILURE / 5).await;
                    error
                }
                Err(error) => {
                    tokio::time::sleep(AFTER_FAILURE).await;
                    error
                }
            };
            self.member.send_if_modified(|member| member.take().is_some());
            self.note(|progress| &mut progress.member_error, Some(error));
        }
    }

    /// Those that are known come first: finding them again waits for any that is silent.
    async fn choose_member(
        &self,
        known: &mut Vec<Arc<Connection>>,
        cluster: Option<u64>,
    ) -> Result<(Arc<Connection>, Status)> {
        // Another cluster's pod may have been given a member's address.
        if let Some(found) = first_in_quorum(known).await.ok().filter(|(_, it)| Some(it.cluster_id) == cluster) {
            return Ok(found);
        }
        known.clear();
        known.extend(self.access.members().await?.into_iter().map(Arc::new));
        first_in_quorum(known).await
    }

    async fn keep_reading(&self, member: Arc<Connection>, cluster: ClusterId) -> Result<Infallible> {
        let client = member.client.with_deadline(READING_DEADLINE);
        loop {
            let asked = Timestamp::now();
            let (id, revision) = client.cluster_and_revision().await.context(&member.url)?;
            if id != cluster.0 {
                fail!("{} now belongs to cluster {}", member.url, ClusterId(id));
            }
            let continues = self.clock.lock().note(cluster, revision, asked, Timestamp::now());
            if !continues {
                self.progress.lock().leave_history();
            }
            self.update_lag();
            self.note(|progress| &mut progress.member_error, None);
            self.member.send_if_modified(|current| current.replace(Arc::clone(&member)).is_none());
            tokio::time::sleep(READING_INTERVAL).await;
        }
    }
}

async fn first_in_quorum(members: &[Arc<Connection>]) -> Result<(Arc<Connection>, Status)> {
    if members.is_empty() {
        fail!("the cluster has no member that answers");
    }
    let mut asking = Vec::new();
    for member in members {
        let member = Arc::clone(member);
        asking.push(Box::pin(async move {
            let status = current_status(&member.client).await.context(&member.url)?;
            Ok::<_, crate::Error>((member, status))
        }));
    }
    select_ok(asking).await.map(|(first, _)| first).context("no member is in a quorum")
}

/// The status of a member that has caught up with its quorum.
pub(super) async fn current_status(client: &Client) -> Result<Status> {
    client.revision().await?;
    Ok(client.status().await?)
}
