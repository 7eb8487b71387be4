//! Failover by the Lease alone, as hcloud-fip-controller did it through 0.3: whoever leads takes the address.
//!
//! This takes a lapsed Lease at once, where client-go waits for its next poll, so it flatters the old tool.

use std::time::Duration;

use anyhow::{Context, Result};
use stanchion_control::lease::{KubernetesLease, Lock, Timing};
use stanchion_control::task::Task;
use stanchion_hetzner::{Backoff, Client};
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN};
use stanchion_lab::{Cluster, wait};

/// A leader that has the address, and a standby.
pub struct Baseline {
    pub cloud: FakeHetzner,
    leader: Option<Task>,
    _standby: Task,
}

impl Baseline {
    pub async fn start(cluster: &Cluster, number: u8) -> Result<Self> {
        let cloud = FakeHetzner::start(Options::default()).await?;
        let address = cloud.add_floating_ip(FloatingIp::new([203, 0, 113, number]), None).await?;
        let client = Client::new(&cloud.endpoint(), TOKEN, Backoff::default())?;
        let [duration, deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        let timing = Timing::new(duration, Some(deadline), Some(retry))?;
        let lease = KubernetesLease::new(cluster.client(), "fip-controller", &format!("baseline-{number}"));
        let replica = |name: &'static str| {
            let (server, lease, client) = (cloud.add_server(Server::new(name, 1)), lease.clone(), client.clone());
            Task::spawn(async move {
                loop {
                    if let Ok(_held) = Lock::acquire(lease.clone(), name, timing, wait::DEFAULT_TIMEOUT).await {
                        let _ = client.assign(address.into(), server.into()).await;
                        return std::future::pending().await;
                    }
                }
            })
        };
        let leader = replica("leader");
        wait::until("the baseline's leader", || async { cloud.holder(address).context("it has no address") }).await?;
        Ok(Self { _standby: replica("standby"), leader: Some(leader), cloud })
    }

    /// Its renewals end, and the Lease is not released.
    pub fn kill_leader(&mut self) {
        self.leader = None;
    }
}
