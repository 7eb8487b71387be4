//! The operator's memory while it streams a large snapshot to a real S3 server and reads it back.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_etcd_client::Client;
use stanchion_lab::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use stanchion_lab::etcd_fixture::EtcdFixture;
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait;
use tokio::process::Command;

use crate::bench::{Scorecard, peak_memory};

const MEBIBYTES: u64 = 1024;
const URL: &str = "http://127.0.0.1:2379";

pub async fn measure(fixture: &EtcdFixture, scorecard: &mut Scorecard) -> Result<()> {
    let (server, folder) = (S3Server::start().await?, fixture.lab.folder("large")?);
    server.create_bucket("backups").await?;
    let mut etcd = Command::new(tools::path(Tool::NewEtcd)?);
    etcd.arg("--data-dir").arg(&folder).args(["--listen-client-urls", URL, "--advertise-client-urls", URL]);
    let (mut etcd, client) = (fixture.lab.spawn("large", &mut etcd)?, Client::new(URL, None, Duration::from_mins(1))?);
    wait::until("etcd", || async { Ok(client.check_health().await?) }).await?;
    let value = vec![7; 1 << 20];
    for number in 0..MEBIBYTES {
        client.put(&format!("key-{number}"), &value).await?;
    }

    let credentials =
        format!("[default]\naws_access_key_id={ACCESS_KEY_ID}\naws_secret_access_key={SECRET_ACCESS_KEY}");
    let metadata = json!({"name": "aws", "namespace": "default"});
    fixture.cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"credentials": credentials}}).to_string()).await?;
    let (operator, backup) = (
        fixture.operator("snapshot", "--grant-endpoint default=127.0.0.1:2379")?,
        super::etcd(fixture, "").sibling("EtcdBackup", "large"),
    );
    backup.create(json!({"etcdEndpoints": [URL], "s3": {"path": "backups/large", "awsSecret": "aws", "endpoint": server.endpoint()}})).await?;
    let started = Instant::now();
    let bytes = backup.until_reason("Succeeded", "").await?.get("bytes").and_then(Value::as_u64).unwrap_or(0);
    ensure!(bytes >= MEBIBYTES << 20, "the snapshot has only {bytes} bytes");

    let memory = peak_memory(operator.id().context("the operator has ended")?)?;
    scorecard
        .note(&format!("A {} MiB snapshot, to S3 and back", bytes >> 20), format_args!("{:.1?}", started.elapsed()));
    scorecard.check("  the operator's peak memory", format_args!("{memory:.1} MiB"), "100 MiB", memory < 100.0);
    backup.delete().await?;
    etcd.kill().await?;
    std::fs::remove_dir_all(folder)?;
    super::stop(operator).await
}
