//! Runs a command that may lose its own connection, as ssh does when it reboots the machine at its other end.

use std::time::Duration;

use stanchion_input::go::format_duration;
use tokio::time::{Instant, sleep};

use super::command::{Command, CommandError};
use crate::Error;
use crate::observe::{Connection, Decode};
use crate::picture::Node;
use crate::reason::Reason;
use crate::step::Step;

/// ssh's exit status for its own errors.
const CONNECTION_LOST: i32 = 255;
const POLL: Duration = Duration::from_secs(2);

/// We cannot know what a failed command has done, so a person decides whether it runs again.
pub async fn run(
    command: &Command,
    connection: &Connection,
    step: &Step,
    group: &str,
    node: &Node,
    after_reboot: Option<Duration>,
) -> Result<(), Error> {
    let hung = async {
        let Some(limit) = after_reboot else { return std::future::pending().await };
        until_back_for(connection, node, limit).await;
        let (node, limit) = (&node.name, format_duration(limit));
        tracing::warn!("node {node} has been back for {limit}, so its command is ended; --done-when reboot would wait");
    };
    let result = tokio::select! {
        result = command.run(group, node) => result,
        () = hung => Ok(()),
    };
    result.map_err(|error| {
        let reason = Reason::Failed { what: step.to_string(), error: error.to_string() };
        match error {
            CommandError::Failed(status) if status.code() == Some(CONNECTION_LOST) => Error::Disconnected(reason),
            _ => Error::Fatal(reason),
        }
    })
}

/// The command's own timeout bounds this. The API may be down with the node, so errors only mean "not yet".
async fn until_back_for(connection: &Connection, before: &Node, limit: Duration) {
    let mut since = Instant::now();
    loop {
        sleep(POLL).await;
        let node = connection.get(&format!("/api/v1/nodes/{}", before.name)).await.ok().flatten();
        let node = node.as_ref().map(Node::decode);
        if !node.is_some_and(|node| node.is_ready() && node.incarnation() != before.incarnation()) {
            since = Instant::now();
        } else if since.elapsed() >= limit {
            return;
        }
    }
}
