//! `rotate-token`. The host has a valid token after every step.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::membership::{Account, OWNER_OF_TOKEN, issue_token};
use super::{Error, Federation, Result};
use crate::api::config::{self, KubeFedConfig, Settings};
use crate::api::{Key, Meta, Scope, kind};
use crate::client::ApiClient;
use crate::observe::Query;

impl Federation {
    /// Gives the host a new token for its account in the member, and revokes the others. `announce` is told how long
    /// the controller gets to change over.
    pub async fn rotate_token(
        &self,
        (name, host_name): (&str, &str),
        member: &ApiClient,
        announce: impl FnOnce(Duration),
    ) -> Result<()> {
        let account = Account::new(&self.namespace, name, host_name)?.service_account;
        let secret = self.cluster(name).await?.spec?.secret;
        if member.get(&kind::SERVICE_ACCOUNT, &account).await.map_err(Error::Member)?.is_none() {
            return Err(Error::NoAccount(account));
        }
        let query = Query { metadata_only: true, ..Query::new(&kind::SECRET, account.namespace()) };
        let mut old = member.list(&query, Meta::of).await.map_err(Error::Member)?;
        old.retain(|secret| secret.annotations.get(OWNER_OF_TOKEN).is_some_and(|owner| owner == account.name()));

        let new = self.key(&format!("{}-token-{}", account.name(), Timestamp::now().as_millisecond()));
        let data = issue_token(member, &account, &new).await.map_err(Error::Member)?;
        self.host.upsert(&kind::SECRET, &self.key(&secret), json!({"data": {"token": data.get("token")}})).await?;
        if !self.host.writer().is_dry_run() {
            // The controller reads the Secret at each probe.
            let stored = self.host.get(&kind::CONFIG, &self.key(config::NAME)).await?;
            let stored = stored.and_then(|json| KubeFedConfig::parse(&json).spec.ok());
            let check = stored.map_or_else(|| Settings::defaults(Scope::Cluster), Ok)?.health;
            let pause = check.period * 2;
            announce(pause);
            sleep(pause).await;
        }
        for key in old.iter().map(|secret| Key::new(account.namespace(), &secret.name)) {
            member.delete_by_name(&kind::SECRET, &key).await.map_err(Error::Member)?;
        }
        Ok(())
    }
}
