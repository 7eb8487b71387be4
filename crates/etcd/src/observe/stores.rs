//! Opens and lists the stores that hold backups.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use stanchion_control::write::DEADLINE;

use crate::api::{Grants, Location, Schedule, Source};
use crate::picture::{Backup, Picture};
use crate::snapshot::Store;
use crate::tls::require_secret;
use crate::{Context, Result};

/// On behalf of an object in `namespace`.
pub async fn open_store(client: &Client, namespace: &str, grants: &Grants, location: &Location) -> Result<Store> {
    grants.check_store(namespace, location)?;
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    match &location.secret {
        Some(name) => Store::open(location, Some(&require_secret(&secrets, name).await?)).await,
        None => Store::open(location, None).await,
    }
}

/// A restore's pod reads its source with its node's credentials if the source has no Secret, which needs a grant.
pub fn check_restore_sources(grants: &Grants, picture: &mut Picture) -> Result<()> {
    let check = |location: &Location| grants.check_store(&picture.key.namespace, location);
    // The record is an annotation, which the cluster's owner may write too.
    picture
        .record
        .restore
        .take_if(|restore| restore.source.as_ref().and_then(Source::location).is_some_and(|it| check(it).is_err()));
    // Without its source, a new cluster would start empty. One that runs has no more use for it.
    let runs = picture.record.cluster_id.is_some() || picture.pods.values().any(|pod| pod.metadata.in_cluster);
    picture.spec.restore.take_if(|series| runs && check(series).is_err());
    picture.spec.restore.as_ref().map_or(Ok(()), check).context("spec.restore")
}

/// The newest backup, in any of the cluster's series, that is known to be of this very cluster.
pub(super) async fn newest_backup(client: &Client, grants: &Grants, picture: &Picture) -> Result<Option<Backup>> {
    let Some(cluster) = picture.record.cluster_id else { return Ok(None) };
    let restored_from = picture.record.restored.as_ref().map(|restored| restored.origin.as_str());
    let newest = async |schedule: &Schedule| {
        let listing = async {
            open_store(client, &picture.key.namespace, grants, &schedule.location)
                .await?
                .newest_of(cluster, restored_from)
                .await
        };
        let listed = tokio::time::timeout(DEADLINE, listing).await;
        listed.context(format_args!("cannot list {}*", schedule.location))?
    };
    let found: Vec<_> = join_all(picture.backups.iter().map(newest)).await.into_iter().collect::<Result<_>>()?;
    Ok(found.into_iter().flatten().max_by_key(|backup| backup.taken))
}
