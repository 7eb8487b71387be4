//! Moves an alias IP between the servers of a private network.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::client::parse;
use crate::{Client, Error, NetworkId, Result, Server, ServerId};

impl Client {
    /// Takes the address off `from`, and then puts it on `to`, since no two servers may have it. After an error it may
    /// be on either, or on none. The servers keep their other aliases.
    pub async fn move_alias(&self, network: NetworkId, ip: IpAddr, from: Option<ServerId>, to: ServerId) -> Result<()> {
        let has_begun = AtomicBool::new(false);
        if let Some(from) = from.filter(|&from| from != to) {
            // It is taken off only if it has somewhere to go.
            let target = self.retrying(|| self.server(to)).await?;
            aliases(target.as_ref(), network)?.ok_or(Error::NotInNetwork { server: to.0 })?;
            self.set_alias(from, network, ip, false, &has_begun).await?;
        }
        self.set_alias(to, network, ip, true, &has_begun).await
    }

    /// The server that has the alias now, if any.
    pub async fn alias_holder(&self, network: NetworkId, ip: IpAddr) -> Result<Option<ServerId>> {
        Ok(self.servers().await?.into_iter().find(|server| server.has_alias(network, ip)).map(|server| server.id))
    }

    /// The call replaces the server's whole list, so each attempt reads the list first, and ours take turns.
    async fn set_alias(
        &self,
        server: ServerId,
        network: NetworkId,
        ip: IpAddr,
        is_wanted: bool,
        has_begun: &AtomicBool,
    ) -> Result<()> {
        let lock = Arc::clone(self.server_locks.lock().entry(server).or_default());
        let _guard = lock.lock().await;
        let attempt = || async {
            let found = self.server(server).await?;
            // The list that is read during an action may be about to change.
            if found.as_ref().and_then(Server::decode).is_some_and(|server| server.locked) {
                return Err(Error::Locked { server: server.0 });
            }
            let Some(mut aliases) = aliases(found.as_ref(), network)? else {
                return if is_wanted { Err(Error::NotInNetwork { server: server.0 }) } else { Ok(None) };
            };
            if aliases.contains(&ip) == is_wanted {
                return Ok(None);
            }
            // An address that may have been taken off must not be left on no server.
            if !(is_wanted && has_begun.load(Ordering::Relaxed)) {
                self.check_move_permit()?;
            }
            has_begun.fetch_or(!is_wanted, Ordering::Relaxed);
            aliases.retain(|&alias| alias != ip);
            aliases.extend(is_wanted.then_some(ip));
            let path = format!("servers/{}/actions/change_alias_ips", server.0);
            self.send(self.post(&path, &json!({"network": network.0, "alias_ips": aliases}))).await.map(Some)
        };
        match self.retrying(attempt).await? {
            Some(reply) => self.await_action(parse(&reply)).await,
            None => Ok(()),
        }
    }

    /// `None` if it has been deleted.
    async fn server(&self, server: ServerId) -> Result<Option<Value>> {
        match self.send(self.get(&format!("servers/{}", server.0), &[])).await {
            Err(Error::Api(error)) if error.code == "not_found" => Ok(None),
            reply => Ok(Some(parse(&reply?).get("server").cloned().unwrap_or_default())),
        }
    }
}

/// `None` if the server is gone, or is not in the network. A list that cannot be read whole is an error, since writing
/// it back would lose the rest.
fn aliases(server: Option<&Value>, network: NetworkId) -> Result<Option<Vec<IpAddr>>> {
    let Some(server) = server else { return Ok(None) };
    let unreadable = || Error::bad_reply("lacks the server's alias IPs");
    let networks = server.get("private_net").and_then(Value::as_array).ok_or_else(unreadable)?;
    let ours = networks.iter().find(|it| it.get("network").and_then(Value::as_i64) == Some(network.0));
    let read = |entry: &Value| serde_json::from_value(entry.get("alias_ips")?.clone()).ok();
    ours.map(|entry| read(entry).ok_or_else(unreadable)).transpose()
}
