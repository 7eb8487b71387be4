//! What our role allows beyond the get and list that hcloud-fip-controller's did.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{Api, PostParams};
use stanchion_control::write::{RequestError, with_timeout};
use tokio::sync::watch;

const PATIENCE: Duration = Duration::from_secs(5);
/// A role that is widened takes effect without a restart.
const RECHECK: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub watch_nodes: bool,
    pub patch_nodes: bool,
    pub list_pods: bool,
    pub watch_pods: bool,
    pub create_events: bool,
}

impl Access {
    /// Until the API server has said: everything is tried, and everything copes with a refusal.
    pub const ASSUMED: Self =
        Self { watch_nodes: true, patch_nodes: true, list_pods: true, watch_pods: true, create_events: true };

    fn costs(self) -> Vec<&'static str> {
        let costs = [
            (self.watch_nodes, "without `watch` on nodes, they are polled every second"),
            (self.patch_nodes, "without `patch` on nodes, they get no label, and no hold to make a drain wait"),
            (self.list_pods, "without `list` on pods, any Ready node with no NoSchedule taint may get an address"),
            (self.watch_pods || !self.list_pods, "without `watch` on pods, they are polled every second"),
            (self.create_events, "without `create` on events, moves are only logged"),
        ];
        costs.into_iter().filter(|(is_allowed, _)| !is_allowed).map(|(_, cost)| cost).collect()
    }
}

/// Keeps `access` current, and says what is lacking when that changes.
pub async fn follow(client: kube::Client, namespace: String, access: watch::Sender<Access>) {
    loop {
        let answer = with_timeout(PATIENCE, ask(&client, &namespace)).await;
        if let Ok(now) = answer
            && access.send_replace(now) != now
        {
            match now.costs().as_slice() {
                [] => tracing::info!("the role now allows every feature"),
                costs => tracing::warn!("failover works, but the role limits the rest: {}", costs.join("; ")),
            }
        }
        tokio::time::sleep(if answer.is_ok() { RECHECK } else { PATIENCE }).await;
    }
}

async fn ask(client: &kube::Client, namespace: &str) -> Result<Access, RequestError> {
    let may = async |verb: &str, group: &str, resource: &str, namespace: &str| {
        let [verb, group, resource, namespace] = [verb, group, resource, namespace].map(|it| Some(it.to_owned()));
        let resource_attributes = Some(ResourceAttributes { verb, group, resource, namespace, ..Default::default() });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
        Ok::<_, RequestError>(review.status.is_some_and(|status| status.allowed))
    };
    Ok(Access {
        watch_nodes: may("watch", "", "nodes", "").await?,
        patch_nodes: may("patch", "", "nodes", "").await?,
        list_pods: may("list", "", "pods", namespace).await?,
        watch_pods: may("watch", "", "pods", namespace).await?,
        // A node's Events are kept in the default namespace.
        create_events: may("create", "", "events", "default").await?
            || may("create", "events.k8s.io", "events", "default").await?,
    })
}
