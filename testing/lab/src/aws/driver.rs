//! Runs the account's delayed steps when they are due, and powers machines on and off.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::task::JoinSet;
use tokio::time::{timeout, timeout_at};

use super::Cloud;
use super::world::Switch;

const SWITCH_TIMEOUT: Duration = Duration::from_secs(300);
const IDLE: Duration = Duration::from_secs(60);

pub(super) async fn run(cloud: Arc<Cloud>) {
    let alarm = cloud.world().alarm.clone();
    let mut switching = JoinSet::new();
    loop {
        for switch in cloud.world().advance(Instant::now()) {
            switching.spawn(throw(cloud.clone(), switch));
        }
        while switching.try_join_next().is_some() {}
        let next = cloud.world().next_step_at().unwrap_or_else(|| Instant::now() + IDLE);
        let _ = timeout_at(next.into(), alarm.notified()).await;
    }
}

async fn throw(cloud: Arc<Cloud>, switch: Switch) {
    match switch {
        Switch::On(launch) => {
            let outcome = bounded(cloud.machines.power_on(&launch)).await;
            cloud.world().powered_on(&launch.instance_id, outcome);
        }
        Switch::Off(id) => {
            let outcome = bounded(cloud.machines.power_off(&id)).await;
            cloud.world().powered_off(&id, outcome);
        }
    }
}

async fn bounded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(SWITCH_TIMEOUT, work).await.unwrap_or_else(|_| Err(anyhow!("the machine took over {SWITCH_TIMEOUT:?}")))
}
