//! Moves a floating IP, and waits until it has arrived.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::client::parse;
use crate::model::text;
use crate::{Client, Error, ErrorKind, FloatingIp, FloatingIpId, Result, ServerId};

/// The slowest poll is at half the pace at which the quota refills.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(SLOWEST_POLL)
    .without_max_times();
const ACTION_TIMEOUT: Duration = Duration::from_secs(20);
/// After this, an assignment that is stuck holds up no other: Hetzner answers `locked` if it must.
const SERVER_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

impl Client {
    /// Routes the address to `server`, wherever it was. It is never unassigned first, since a failure of the second
    /// step would strand it. After an error other than [`ErrorKind::RateLimited`] it may have moved all the same.
    pub async fn assign(&self, floating_ip: FloatingIpId, server: ServerId) -> Result<()> {
        let lock = Arc::clone(self.server_locks.lock().entry(server).or_default());
        let _guard = timeout(SERVER_LOCK_TIMEOUT, lock.lock()).await;

        let (path, body) = (format!("floating_ips/{}/actions/assign", floating_ip.0), json!({"server": server.0}));
        let attempt = || async {
            self.check_move_permit()?;
            self.send(self.post(&path, &body)).await
        };
        let outcome = match self.retrying(attempt).await {
            Ok(reply) => self.await_action(parse(&reply)).await,
            Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Refused) => Err(error),
            Err(error) => return Err(error),
        };
        // Reading the address back decides: `floating_ip_assigned`, or a lost reply, can hide a success.
        match self.read_holder(floating_ip).await {
            Ok(holder) if holder == Some(server) => Ok(()),
            Ok(_) if outcome.is_ok() => {
                Err(Error::bad_reply("says that the action succeeded, but the address is elsewhere"))
            }
            _ => outcome,
        }
    }

    /// The server that the address is assigned to now, if any.
    pub async fn holder(&self, floating_ip: FloatingIpId) -> Result<Option<ServerId>> {
        self.retrying(|| self.read_holder(floating_ip)).await
    }

    async fn read_holder(&self, floating_ip: FloatingIpId) -> Result<Option<ServerId>> {
        let reply = self.send(self.get(&format!("floating_ips/{}", floating_ip.0), &[])).await?;
        let address = parse(&reply).get("floating_ip").and_then(FloatingIp::decode);
        Ok(address.ok_or_else(|| Error::bad_reply("lacks its floating IP"))?.server)
    }

    pub(crate) async fn await_action(&self, mut reply: Value) -> Result<()> {
        let id =
            reply.pointer("/action/id").and_then(Value::as_i64).ok_or_else(|| Error::bad_reply("lacks its action"))?;
        let (deadline, mut pauses) = (Instant::now() + ACTION_TIMEOUT, POLLS.build());
        loop {
            let field = |name| text(&reply, &format!("/action/{name}")).unwrap_or_default();
            match field("status").as_str() {
                "success" => return Ok(()),
                "error" => {
                    return Err(Error::ActionFailed { id, code: field("error/code"), message: field("error/message") });
                }
                _ if Instant::now() >= deadline => return Err(Error::ActionTimedOut { id, after: ACTION_TIMEOUT }),
                _ => sleep(pauses.next().unwrap_or(SLOWEST_POLL)).await,
            }
            match self.send(self.get(&format!("actions/{id}"), &[])).await {
                Ok(body) => reply = parse(&body),
                Err(error) if error.is_worth_retrying() => tracing::debug!("action {id}: {error}"),
                Err(error) => return Err(error),
            }
        }
    }
}
