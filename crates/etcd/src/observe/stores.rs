//! Opens and lists the stores that hold backups.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use stanchion_control::write::DEADLINE;

use crate::api::{Grants, Location, Schedule};
use crate::picture::{Backup, Picture};
use crate::snapshot::Store;
use crate::tls::require_secret;
use crate::{Context, Result};

/// On behalf of an object in `namespace`.
pub async fn open_store(client: &Client, namespace: &str, _grants: &Grants, location: &Location) -> Result<Store> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    match &location.secret {
        Some(name) => Store::open(location, Some(&require_secret(&secrets, name).await?)).await,
        None => Store::open(location, None).await,
    }
}

/// The newest backup in any of the cluster's series.
pub(super) async fn newest_backup(client: &Client, grants: &Grants, picture: &Picture) -> Result<Option<Backup>> {
    let newest = async |schedule: &Schedule| {
        let listing =
            async { open_store(client, &picture.key.namespace, grants, &schedule.location).await?.series(true).await };
        let listed = tokio::time::timeout(DEADLINE, listing).await;
        Ok(listed.context(format_args!("cannot list {}*", schedule.location))??.pop())
    };
    let found: Vec<_> = join_all(picture.backups.iter().map(newest)).await.into_iter().collect::<Result<_>>()?;
    Ok(found.into_iter().flatten().max_by_key(|backup| backup.taken))
}
