//! Memory and the Lease, with objects near the size that a server allows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::federation::Controller;
use tokio::time::sleep;

use super::fixture::{Fixture, name};
use crate::bench::{Scorecard, peak_memory};

const OBJECTS: usize = 200;
const BYTES: usize = 900 << 10;
const TIME_LIMIT: Duration = Duration::from_mins(20);
/// For this long the controller must have had nothing queued.
const IDLE: Duration = Duration::from_secs(10);
const LEASE_LOST: &str = "could not renew the Lease";

pub async fn measure(fixture: &Fixture, scorecard: &mut Scorecard) -> Result<()> {
    let namespace = fixture.new_namespace().await?;
    let federated = |kind: &str, name: &str, template: Value| {
        let spec = json!({"placement": {"clusterSelector": {}}, "template": template});
        let metadata = json!({"namespace": namespace, "name": name});
        json!({"apiVersion": "types.kubefed.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    fixture.host.create(&federated("FederatedNamespace", &namespace, json!({}))).await?;
    for index in 0..OBJECTS {
        let kind = if index % 2 == 0 { "FederatedConfigMap" } else { "FederatedSecret" };
        // Each is different, and is valid base64.
        let payload = format!("{index:04}").repeat(BYTES / 4);
        fixture.host.create(&federated(kind, &name(index), json!({"data": {"payload": payload}}))).await?;
    }

    let size = (OBJECTS * BYTES) as f64 / f64::from(1 << 20);
    let most = size * 1.3 + 64.0;
    scorecard.note("200 objects of 900 KiB", format_args!("{size:.0} MiB"));
    for (log, when) in [("large-first", "while they propagate"), ("large-restarted", "after a restart")] {
        let mut controller = fixture.federation.start(log, "")?;
        until_idle(&controller).await.with_context(|| controller.log())?;
        let peak = peak_memory(controller.child.id().context("it has ended")?)?;
        let losses = controller.log().matches(LEASE_LOST).count();
        let target = format!("at most {most:.0} MiB");
        scorecard.check(&format!("  peak memory {when}"), format_args!("{peak:.1} MiB"), &target, peak <= most);
        scorecard.check("  losses of the Lease", losses, "0", losses == 0);
        controller.stop().await?;
    }
    Ok(())
}

/// Until every object is reported as propagated and the queues have stayed empty.
async fn until_idle(controller: &Controller) -> Result<()> {
    let is_idle = async || {
        let mut propagated = 0.0;
        for kind in ["configmaps", "secrets"] {
            propagated +=
                controller.metric(&format!(r#"stanchion_fed_objects{{type="{kind}",reason="Propagated"}}"#)).await?;
        }
        anyhow::Ok(propagated == OBJECTS as f64 && controller.metric("stanchion_fed_queued").await? == 0.0)
    };
    let (started, mut busy) = (Instant::now(), Instant::now());
    while busy.elapsed() < IDLE {
        ensure!(started.elapsed() < TIME_LIMIT, "the controller is still busy after {TIME_LIMIT:?}");
        sleep(Duration::from_secs(1)).await;
        if !is_idle().await.unwrap_or(false) {
            busy = Instant::now();
        }
    }
    Ok(())
}
