//! The questions to members that only some situations raise.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use stanchion_etcd_client::AlarmKind;

use super::Connection;
use crate::picture::Picture;

pub(super) async fn follow_up(picture: &mut Picture, connections: &BTreeMap<String, Connection>) {
    let alarms: Vec<_> =
        picture.probes.values().flatten().flat_map(|probe| &probe.alarms).map(|alarm| alarm.kind).collect();
    let (spec, record) = (&picture.spec, &picture.record);
    let leaves_3_4 = spec.version.minor == 5 && record.oldest.as_ref().is_some_and(|oldest| oldest.minor == 4);
    let healthy = picture.probes.iter_mut().filter_map(|(name, probe)| {
        Some((&connections.get(name)?.client, probe.as_mut().ok().filter(|probe| probe.is_healthy)?))
    });
    let alarms = &alarms;
    join_all(healthy.map(|(client, probe)| async move {
        if alarms.contains(&AlarmKind::Corrupt) {
            probe.hash = client.with_deadline(Duration::from_mins(1)).hash().await.ok();
        }
        if probe.status.is_leader() && leaves_3_4 {
            probe.has_authentication = client.has_authentication().await.ok();
        }
        if let Some(keep) = spec.keep_revisions.map(i64::from).filter(|_| probe.status.is_leader()) {
            // Twice what is kept may build up first, unless space has run out.
            let cut = probe.status.revision - keep;
            let oldest = if alarms.contains(&AlarmKind::NoSpace) { cut - 1 } else { cut - keep };
            probe.compact_to = (oldest > 0 && client.has_revision(oldest).await == Ok(true)).then_some(cut);
        }
    }))
    .await;
}
