//! An Elastic IP that carries traffic: the lab routes it to whichever instance has it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::KopsCluster;
use super::machines::log_failure;
use crate::aws::FakeAws;
use crate::lab::ip;

const POLL: Duration = Duration::from_millis(10);

/// The route follows the address until this is dropped.
pub struct RoutedAddress {
    reroutes: Arc<Mutex<Vec<(Timestamp, Timestamp)>>>,
    _router: JoinSet<()>,
}

impl RoutedAddress {
    /// The route changed once between each pair of times.
    pub async fn reroutes(&self) -> Vec<(Timestamp, Timestamp)> {
        self.reroutes.lock().await.clone()
    }
}

impl KopsCluster {
    /// Allocates an address, with no instance. Unlike AWS, the lab does not translate it, so a Service must list it
    /// among its `externalIPs`.
    pub fn allocate_routed_address(&self, address: Ipv4Addr) -> RoutedAddress {
        self.cloud.allocate_address(address, &[], None);
        let (reroutes, mut router) = (Arc::default(), JoinSet::new());
        router.spawn(log_failure(follow(self.cloud.clone(), address, Arc::clone(&reroutes))));
        RoutedAddress { reroutes, _router: router }
    }
}

async fn follow(cloud: FakeAws, address: Ipv4Addr, reroutes: Arc<Mutex<Vec<(Timestamp, Timestamp)>>>) -> Result<()> {
    let mut routed = None;
    loop {
        tokio::time::sleep(POLL).await;
        let Some(holder) = cloud.address_holder(address).filter(|holder| routed.as_ref() != Some(holder)) else {
            continue;
        };
        let (gateway, before) = (cloud.instance(&holder)?.address.context("it never ran")?.ip, Timestamp::now());
        ip(&[&format!("route replace {address} via {gateway}")]).await?;
        reroutes.lock().await.push((before, Timestamp::now()));
        routed = Some(holder);
    }
}
