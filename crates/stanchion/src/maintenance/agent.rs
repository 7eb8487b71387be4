//! `maintenance agent`

use anyhow::{Context, Result, ensure};
use stanchion_input::{given, is_plain_name};
use stanchion_roll::maintenance::agent::{Agent, READ_TIMEOUT};

use super::Arguments;
use crate::controller::connect;

pub async fn run(Arguments { common, flags }: Arguments) -> Result<()> {
    let node =
        given(flags.agent.node_id.as_deref()).context("name the agent's node with --node-id or KURED_NODE_ID")?;
    ensure!(is_plain_name(&node), "--node-id: {node:?} is not a node's name; write it as `kubectl get nodes` does");
    let (host, period) = flags.agent.host()?;
    let process = common.start().await?;
    process.telemetry.set_starting("agent", true);
    let mut config = common.cluster.config()?;
    config.read_timeout = Some(READ_TIMEOUT);
    let agent =
        Agent { node, host, period, telemetry: process.telemetry.clone(), writer: process.writer_without_lease() };
    process.unless_stopped(agent.run(connect(config)?)).await.map_or(Ok(()), |error| Err(error.into()))
}
