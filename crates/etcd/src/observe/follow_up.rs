//! The questions to members that only some situations raise.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use stanchion_etcd_client::AlarmKind;

use super::Connection;
use crate::picture::Picture;
use crate::version::Change;

pub(super) async fn follow_up(picture: &mut Picture, connections: &BTreeMap<String, Connection>) {
    let alarms: Vec<_> =
        picture.probes.values().flatten().flat_map(|probe| &probe.alarms).map(|alarm| alarm.kind).collect();
    let is_full = alarms.contains(&AlarmKind::NoSpace);
    // Compaction by age is planned from the record. A full database keeps no history at all.
    let keep = picture
        .spec
        .keep_revisions
        .map(i64::from)
        .or(is_full.then_some(0))
        .filter(|_| picture.compacts(&picture.record));
    let limit = picture.compaction_limit();
    let (spec, record) = (&picture.spec, &picture.record);
    let asks_authentication =
        record.oldest.as_ref().is_some_and(|oldest| Change::depends_on_authentication(oldest, &spec.version));
    let healthy = picture.probes.iter_mut().filter_map(|(name, probe)| {
        Some((&connections.get(name)?.client, probe.as_mut().ok().filter(|probe| probe.is_healthy)?))
    });
    let alarms = &alarms;
    join_all(healthy.map(|(client, probe)| async move {
        if alarms.contains(&AlarmKind::Corrupt) {
            probe.hash = client.with_deadline(Duration::from_mins(1)).hash().await.ok();
        }
        if probe.status.is_leader() && asks_authentication {
            probe.has_authentication = client.has_authentication().await.ok();
        }
        if let Some(keep) = keep.filter(|_| probe.status.is_leader()) {
            // Twice what is kept may build up first, unless space has run out.
            let cut = (probe.status.revision - keep).min(limit);
            let oldest = if is_full { cut - 1 } else { cut - keep };
            probe.compact_to = (oldest > 0 && client.has_revision(oldest).await == Ok(true)).then_some(cut);
        }
    }))
    .await;
}
