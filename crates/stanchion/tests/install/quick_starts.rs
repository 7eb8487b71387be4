//! The commands at the top of each controller's page, and a few more, run as they are written. The CRDs are there
//! already: each job's own tests show that it creates them.

use anyhow::{Context, Result, ensure};
use stanchion_lab::hetzner::TOKEN;
use stanchion_lab::program::{Program, contains};
use stanchion_lab::{manual, wait};

use crate::fixture::Fixture;

pub async fn work_as_written(fixture: &Fixture) -> Result<()> {
    fixture.run("kubectl -n old delete deployment etcd-operator --cascade=foreground").await?;
    tokio::try_join!(etcd(fixture), federation(fixture), floating_ips(fixture), holds(fixture)).map(drop)
}

/// Leaves the first line running, as in a terminal of its own. Returns that, and what the other lines print.
async fn in_two_terminals(fixture: &Fixture, page: &str, heading: &str) -> Result<(Program, String)> {
    let mut lines = manual::lines(page, heading)?;
    let controller = Program::spawn(&mut fixture.machine.shell(&format!("exec {}", lines.remove(0)))?)?;
    Ok((controller, fixture.run(&lines.join("\n")).await?))
}

/// The rollback has left the CRDs without their subresources, which `kubectl scale` needs.
async fn etcd(fixture: &Fixture) -> Result<()> {
    let (_operator, printed) = in_two_terminals(fixture, "etcd", "The etcd operator").await?;
    for words in ["example created", "condition met", "example scaled", "Quorum:"] {
        contains(&printed, words)?;
    }
    Ok(())
}

async fn federation(fixture: &Fixture) -> Result<()> {
    fixture.run("stanchion fed unjoin east").await?;
    // A host may be a member too.
    fixture.run("kubectl config set-context west --cluster host --user host").await?;
    let (_controller, printed) = in_two_terminals(fixture, "federation", "Federation").await?;
    contains(&printed, "Cluster west has joined")?;
    wait::until("the example's copy", || fixture.member.get("configmaps/storefront/web")).await.map(drop)
}

async fn floating_ips(fixture: &Fixture) -> Result<()> {
    // As in a namespace that has only just been made.
    fixture.run("kubectl label namespace fip-controller pod-security.kubernetes.io/enforce-").await?;
    fixture.run("kubectl -n fip-controller delete secret stanchion-fip").await?;
    let mut lines = manual::lines("floating-ips", "Floating IPs")?;
    // The namespace is there from the chart's installation.
    lines.retain(|line| !line.starts_with("kubectl create namespace"));
    let status = lines.pop().context("no lines")?;
    let stand_in = format!("{TOKEN} --from-literal HCLOUD_ENDPOINT={}", fixture.cloud.endpoint());
    fixture.run(&lines.join("\n").replace("...", &stand_in)).await?;
    wait::until("the address to be healthy", || async {
        let printed = fixture.run(&status).await?;
        ensure!(printed.lines().any(|row| row.starts_with("203.0.113.10") && row.contains("Healthy")), "{printed}");
        Ok(())
    })
    .await
}

async fn holds(fixture: &Fixture) -> Result<()> {
    let hold = async || {
        anyhow::Ok(fixture.host.get("nodes//b").await?["metadata"]["annotations"]["hold.stanchion.dev/batch"].clone())
    };
    let lines = manual::lines("operations", "Cordons and holds")?;
    fixture.run(&lines[0].replace("node-1", "b")).await?;
    assert_eq!(hold().await?, "a job runs until Friday");
    fixture.run(&lines[1].replace("node-1", "b")).await?;
    assert!(hold().await?.is_null());
    Ok(())
}
