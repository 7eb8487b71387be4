//! Saves snapshots to a store.

use jiff::Timestamp;

use super::Executor;
use crate::api::{Location, Schedule};
use crate::observe::{Connection, Observation, open_store};
use crate::snapshot::{self, Store};
use crate::{Context, Result};

pub(crate) struct Taken {
    pub location: Location,
    pub status: stanchion_etcd_client::Status,
    pub at: Timestamp,
    pub bytes: u64,
}

pub(crate) async fn take(member: &stanchion_etcd_client::Client, store: &Store, schedule: &Schedule) -> Result<Taken> {
    let status = member.status().await.context("cannot ask for the revision")?;
    let at = Timestamp::from_second(Timestamp::now().as_second()).context("cannot tell the time")?;
    let location =
        if schedule.is_series { store.next_in_series(status.revision, at) } else { schedule.location.clone() };
    let bytes = store.upload(snapshot::from_member(member).await?, &location, schedule.timeout).await?;
    Ok(Taken { location, status, at, bytes })
}

impl Executor<'_> {
    pub(super) async fn back_up_before_upgrade(
        &self,
        _observation: &Observation,
        member: &Connection,
        schedule: &Schedule,
    ) -> Result<()> {
        let store = open_store(self.client, &self.key.namespace, self.grants, &schedule.location).await?;
        let taken = take(&member.client, &store, schedule).await?;
        tracing::info!("{}: saved {} ahead of the upgrade", self.key, taken.location);
        Ok(())
    }
}
