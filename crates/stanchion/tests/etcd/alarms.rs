//! etcd's alarms.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use stanchion_lab::wait;

use crate::fixture::*;

pub async fn a_corrupt_member_is_replaced_and_a_full_database_is_cleared(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    let mut pod = on_volumes();
    pod["etcdEnv"] = json!([{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "8000000"}]);
    etcd.create(json!({"size": 3, "version": "3.5.16", "pod": pod, "maintenance": {"compact": false}})).await?;
    etcd.until_healthy().await?;

    // The alarm that etcd's own periodic check raises.
    let pods = etcd.pods().await?;
    let (id, ip) =
        (etcd.members().await?[0].status().await?.member, pods[0].status.clone().and_then(|status| status.pod_ip));
    let alarm = json!({"action": "ACTIVATE", "memberID": id.0.to_string(), "alarm": "CORRUPT"});
    let request =
        reqwest::Client::new().post(format!("http://{}:2379/v3/maintenance/alarm", ip.context("no address")?));
    request.body(alarm.to_string()).timeout(wait::DEFAULT_TIMEOUT).send().await?.error_for_status()?;
    until_renewed(&etcd, &pods[..1]).await?;
    assert!(names(&etcd.claims().await?).contains(&names(&pods)[0]), "the corrupt member's volume was not kept");
    etcd.put("after-corruption", b"").await?;

    let member = &etcd.members().await?[0];
    // At first, defragmenting may free enough.
    wait::until("the database to fill for good", || async {
        let written = member.put("big", &[0; 900_000]).await;
        ensure!(written.is_err_and(|error| error.to_string().contains("space exceeded")));
        ensure!(message(&etcd.status().await?, "Ready").contains("spec.maintenance.compact"));
        Ok(())
    })
    .await?;
    fixture.cli("status").await?.says("NOSPACE on example-")?;
    etcd.change(json!({"maintenance": {"compact": null, "keepRevisions": 1}})).await?;
    etcd.until_healthy().await?;
    etcd.put("after-nospace", b"").await?;
    for member in etcd.members().await? {
        assert!(member.status().await?.database_bytes < 7_200_000 && member.alarms().await?.is_empty());
    }

    // By default, a database that is full of history heals by itself. These writes are three times the quota.
    etcd.change(json!({"maintenance": null})).await?;
    etcd.until_healthy().await?;
    for _ in 0..27 {
        etcd.put("big", &[0; 900_000]).await?;
    }
    assert_eq!(etcd.keys().await?, ["after-corruption", "after-nospace", "big"]);
    Ok(())
}
