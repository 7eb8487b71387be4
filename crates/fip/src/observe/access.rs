//! What our role allows beyond the get and list that hcloud-fip-controller's did.

use std::time::Duration;

use stanchion_control::access::can_i;
use stanchion_control::write::{RequestError, with_timeout};
use tokio::sync::watch;

const TIMEOUT: Duration = Duration::from_secs(5);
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
    /// Used until the API server has answered. Every feature is tried, and each copes with a refusal.
    pub const ASSUMED: Self =
        Self { watch_nodes: true, patch_nodes: true, list_pods: true, watch_pods: true, create_events: true };

    fn limitations(self) -> Vec<&'static str> {
        let limitations = [
            (self.watch_nodes, "without `watch` on nodes, they are polled every second"),
            (self.patch_nodes, "without `patch` on nodes, they get no label, and no hold to make a drain wait"),
            (self.list_pods, "without `list` on pods, any Ready node with no NoSchedule taint may get an address"),
            (self.watch_pods || !self.list_pods, "without `watch` on pods, they are polled every second"),
            (self.create_events, "without `create` on events, moves are only logged"),
        ];
        limitations.into_iter().filter(|(is_allowed, _)| !is_allowed).map(|(_, limitation)| limitation).collect()
    }
}

/// Keeps `access` current, and says what is lacking when that changes.
pub async fn follow(client: kube::Client, namespace: String, access: watch::Sender<Access>) {
    loop {
        let answer = with_timeout(TIMEOUT, ask(&client, &namespace)).await;
        if let Ok(now) = answer
            && access.send_replace(now) != now
        {
            match now.limitations().as_slice() {
                [] => tracing::info!("the role now allows every feature"),
                limitations => {
                    tracing::warn!("failover works, but the role limits the rest: {}", limitations.join("; "))
                }
            }
        }
        tokio::time::sleep(if answer.is_ok() { RECHECK } else { TIMEOUT }).await;
    }
}

async fn ask(client: &kube::Client, namespace: &str) -> Result<Access, RequestError> {
    let may = async |verb, group, resource, namespace| can_i(client, verb, group, resource, namespace).await;
    Ok(Access {
        watch_nodes: may("watch", "", "nodes", None).await?,
        patch_nodes: may("patch", "", "nodes", None).await?,
        list_pods: may("list", "", "pods", Some(namespace)).await?,
        watch_pods: may("watch", "", "pods", Some(namespace)).await?,
        // A node's Events are kept in the default namespace.
        create_events: may("create", "", "events", Some("default")).await?
            || may("create", "events.k8s.io", "events", Some("default")).await?,
    })
}
