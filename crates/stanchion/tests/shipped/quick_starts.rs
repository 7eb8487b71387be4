//! The commands at the top of each controller's page, and a few more, run as they are written. The CRDs are there
//! already: each job's own tests show that it creates them.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use stanchion_lab::hetzner::TOKEN;
use stanchion_lab::program::contains;
use stanchion_lab::{manual, wait};
use tokio::process::Child;

use crate::site::Site;

pub async fn work_as_written(site: &Site) -> Result<()> {
    site.run("kubectl -n old delete deployment etcd-operator --cascade=foreground").await?;
    tokio::try_join!(etcd(site), federation(site), floating_ips(site), holds_and_argo_cd(site)).map(drop)
}

/// Leaves the first line running, as in a terminal of its own. Returns that, and what the other lines print.
async fn in_two_terminals(site: &Site, page: &str, heading: &str) -> Result<(Child, String)> {
    let mut lines = manual::lines(page, heading)?;
    let controller = site.desk.shell(&format!("exec {}", lines.remove(0)))?.stdout(Stdio::null()).spawn()?;
    Ok((controller, site.run(&lines.join("\n")).await?))
}

/// The way back has left the CRDs without their subresources, which `kubectl scale` needs.
async fn etcd(site: &Site) -> Result<()> {
    let (_operator, printed) = in_two_terminals(site, "etcd", "The etcd operator").await?;
    for words in ["example created", "condition met", "example scaled", "Quorum:"] {
        contains(&printed, words)?;
    }
    Ok(())
}

async fn federation(site: &Site) -> Result<()> {
    site.run("stanchion fed unjoin east").await?;
    // A host may be a member too.
    site.run("kubectl config set-context west --cluster host --user host").await?;
    let (_controller, printed) = in_two_terminals(site, "federation", "Federation").await?;
    contains(&printed, "Cluster west has joined")?;
    wait::until("the example's copy", || site.member.get("configmaps/storefront/web")).await.map(drop)
}

async fn floating_ips(site: &Site) -> Result<()> {
    // As in a namespace that has only just been made.
    site.run("kubectl label namespace fip-controller pod-security.kubernetes.io/enforce-").await?;
    site.run("kubectl -n fip-controller delete secret stanchion-fip").await?;
    let mut lines = manual::lines("floating-ips", "Floating IPs")?;
    // The namespace is there from the chart's installation.
    lines.retain(|line| !line.starts_with("kubectl create namespace"));
    let status = lines.pop().context("no lines")?;
    let stand_in = format!("{TOKEN} --from-literal HCLOUD_ENDPOINT={}", site.cloud.endpoint());
    site.run(&lines.join("\n").replace("...", &stand_in)).await?;
    wait::until("the address to be guarded", || async {
        let printed = site.run(&status).await?;
        ensure!(printed.lines().any(|row| row.starts_with("203.0.113.10") && row.contains("Healthy")), "{printed}");
        Ok(())
    })
    .await
}

async fn holds_and_argo_cd(site: &Site) -> Result<()> {
    let hold = async || {
        anyhow::Ok(site.host.get("nodes//b").await?["metadata"]["annotations"]["hold.stanchion.dev/batch"].clone())
    };
    let lines = manual::lines("operations", "Cordons and holds")?;
    site.run(&lines[0].replace("node-1", "b")).await?;
    assert_eq!(hold().await?, "a job runs until Friday");
    site.run(&lines[1].replace("node-1", "b")).await?;
    assert!(hold().await?.is_null());

    site.run("kubectl create namespace argocd && kubectl -n argocd create configmap argocd-cm").await?;
    site.run(&manual::lines("monitoring", "Argo CD")?.concat()).await?;
    let patched = site.host.get("configmaps/argocd/argocd-cm").await?;
    contains(&patched["data"]["resource.customizations"].to_string(), "health.lua")
}
