//! Opens and lists the stores that hold backups.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use stanchion_control::write::DEADLINE;

use crate::api::{Grants, Location, Moment, Schedule, Source};
use crate::history::{Archive, Depth};
use crate::picture::{Backup, Picture};
use crate::record::{ClusterId, Restored};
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

/// The most advanced backup, in any of the cluster's series and histories, that is known to be of this very cluster.
pub(super) async fn newest_backup(client: &Client, grants: &Grants, picture: &Picture) -> Result<Option<Backup>> {
    let Some(cluster) = picture.record.cluster_id else { return Ok(None) };
    let restored = picture.record.restored.as_ref();
    let newest = async |schedule: &Schedule| {
        let listing = async {
            let store = open_store(client, &picture.key.namespace, grants, &schedule.location).await?;
            let in_series = store.newest_of(cluster, restored.map(|restored| restored.origin.as_str())).await?;
            let in_history = match schedule.is_continuous {
                true => newest_in_history(&store, &schedule.location, cluster, restored).await?,
                false => None,
            };
            Ok::<_, crate::Error>((in_series, in_history))
        };
        let listed = tokio::time::timeout(DEADLINE, listing).await;
        listed.context(format_args!("cannot list {}*", schedule.location))?
    };
    let found = join_all(picture.backups.iter().map(newest)).await;
    let (in_series, in_histories): (Vec<_>, Vec<_>) = found.into_iter().collect::<Result<_>>()?;
    let in_series = in_series.into_iter().flatten().max_by_key(|backup| backup.taken);
    let in_series =
        in_series.map(|backup| Backup { revision: backup.revision, source: Source::Object(backup.location) });
    // At one revision, the snapshot wins.
    Ok(in_histories.into_iter().flatten().chain(in_series).max_by_key(|backup| backup.revision))
}

/// A cluster that has just been restored may have no history of its own yet.
async fn newest_in_history(
    store: &Store,
    folder: &Location,
    cluster: ClusterId,
    restored: Option<&Restored>,
) -> Result<Option<Backup>> {
    let archive = Archive::in_store(store)?;
    let ids = archive.ids().await?;
    let backup = |id, revision| Backup {
        source: Source::History { location: folder.join(id), moment: Moment::Revision(revision) },
        revision,
    };
    for &id in ids.iter().rev().filter(|id| id.cluster == cluster) {
        if let Some(range) = archive.history(id, Depth::Recent).await?.ranges().pop() {
            return Ok(Some(backup(id, range.last_revision)));
        }
    }
    let origin = |restored: &Restored| ids.iter().find(|id| archive.name_of(**id) == restored.origin).copied();
    Ok(restored.and_then(|restored| Some(backup(origin(restored)?, restored.revision))))
}
