//! Moves a floating IP, and sees the move through.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::client::parse;
use crate::model::text;
use crate::{Client, Error, ErrorKind, FloatingIp, Result};

const FIRST_POLL: Duration = Duration::from_millis(250);
/// Half the pace at which the quota refills.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const ACTION_PATIENCE: Duration = Duration::from_secs(20);
/// After this, an assignment that is stuck holds up no other: Hetzner answers `locked` if it must.
const TURN_PATIENCE: Duration = Duration::from_secs(3);

impl Client {
    /// Routes the address to `server`, wherever it was. It is never unassigned first, since a failure of the second
    /// step would strand it. After an error other than [`ErrorKind::RateLimited`] it may have moved all the same.
    pub async fn assign(&self, floating_ip: i64, server: i64) -> Result<()> {
        let turn = Arc::clone(self.turns.lock().entry(server).or_default());
        let _turn = timeout(TURN_PATIENCE, turn.lock()).await;

        let (path, body) = (format!("floating_ips/{floating_ip}/actions/assign"), json!({"server": server}));
        let outcome = match self.retrying(|| self.send(self.post(&path, &body))).await {
            Ok(reply) => self.await_action(parse(&reply)).await,
            Err(error) if matches!(error.kind, ErrorKind::Transient | ErrorKind::Refused) => Err(error),
            Err(error) => return Err(error),
        };
        // The address has the last word: `floating_ip_assigned`, or a lost reply, can hide a success.
        match self.read_holder(floating_ip).await {
            Ok(holder) if holder == Some(server) => Ok(()),
            Ok(_) if outcome.is_ok() => {
                Err(Error::damaged("says that the action succeeded, but the address is elsewhere"))
            }
            _ => outcome,
        }
    }

    /// The server that the address is assigned to now, if any.
    pub async fn holder(&self, floating_ip: i64) -> Result<Option<i64>> {
        self.retrying(|| self.read_holder(floating_ip)).await
    }

    async fn read_holder(&self, floating_ip: i64) -> Result<Option<i64>> {
        let reply = self.send(self.get(&format!("floating_ips/{floating_ip}"), &[])).await?;
        let address = parse(&reply).get("floating_ip").and_then(FloatingIp::decode);
        Ok(address.ok_or_else(|| Error::damaged("lacks its floating IP"))?.server)
    }

    async fn await_action(&self, mut reply: Value) -> Result<()> {
        let id =
            reply.pointer("/action/id").and_then(Value::as_i64).ok_or_else(|| Error::damaged("lacks its action"))?;
        let (deadline, mut pause) = (Instant::now() + ACTION_PATIENCE, FIRST_POLL);
        loop {
            let field = |name| text(&reply, &format!("/action/{name}")).unwrap_or_default();
            let failed = |how| Err(Error::new(ErrorKind::Transient, format!("Hetzner's action {id} {how}")));
            match field("status").as_str() {
                "success" => return Ok(()),
                "error" => return failed(format!("failed: {} ({})", field("error/message"), field("error/code"))),
                _ if Instant::now() >= deadline => return failed(format!("has not ended after {ACTION_PATIENCE:?}")),
                _ => sleep(pause).await,
            }
            pause = SLOWEST_POLL.min(pause * 2);
            match self.send(self.get(&format!("actions/{id}"), &[])).await {
                Ok(body) => reply = parse(&body),
                Err(error) if error.is_worth_retrying() => tracing::debug!("action {id}: {error}"),
                Err(error) => return Err(error),
            }
        }
    }
}
