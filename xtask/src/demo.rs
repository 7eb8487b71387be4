//! `cargo xtask demo`: one maintenance that involves all five jobs, under the failures that crashed the old tools.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stanchion_e2e::{ADDRESS, Fixture, Maintenance, NAME};
use stanchion_fault_injection::FaultInjector;
use stanchion_lab::tools::{self, Tool};
use stanchion_roll::api::Role;
use stanchion_roll::api::options::Options;
use stanchion_roll::picture::Source;
use stanchion_roll::run::Outcome;
use stanchion_roll_sim::{Cluster, Simulation};

use crate::cargo::{self, Profile};

/// Of the simulated roll's writes: one in the middle of a drain.
const FATAL_WRITE: usize = 18;
const KEPT_AT_MOST: Duration = Duration::from_hours(12);

#[derive(clap::Args)]
pub struct Arguments {
    /// Leave the clusters up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub fn run(Arguments { keep }: Arguments) -> Result<()> {
    if let Some(reason) = stanchion_lab::unavailable().filter(|_| !stanchion_lab::is_inside()) {
        ensure!(!stanchion_lab::requirements::in_ci(), "the lab {reason}, and CI=true forbids the simulator");
        println!("The lab {reason}, so this demo rolls the SIMULATOR.");
        println!(
            "Left out: real kubelets, the stand-in AWS, the stanchion binary, the other jobs and real requests.\n"
        );
        return stanchion_fault_injection::run("the demo", simulated());
    }
    let binary = cargo::stanchion(Profile::Debug)?;
    stanchion_e2e::install()?;
    stanchion_lab::run(async |lab| {
        let started = Instant::now();
        println!("==> Starting two federated clusters of real kubelets, on a stand-in AWS");
        let fixture = Fixture::start(&lab, &binary).await?;
        println!(
            "==> East runs two services at {ADDRESS}, one with a single replica, and three etcd members under a writer"
        );
        let measured = Maintenance::new(&fixture, |line| println!("{line}")).perform().await?;
        println!("==> Measured by the lab, {:.0?} after the start\n{measured}", started.elapsed());
        measured.require_clean()?;
        if keep { stay_up(&fixture, &binary).await } else { Ok(()) }
    })
}

/// The lab has a network of its own, so a script leads into it.
async fn stay_up(fixture: &Fixture, binary: &Path) -> Result<()> {
    let (script, kubectl) = (tools::cache()?.join("demo-shell"), tools::path(Tool::Kubectl)?);
    // Past the story's proxies, which carry no port-forward.
    let mut command = fixture.east.command("");
    command.env("KUBECONFIG", fixture.east.kubernetes().kubeconfig());
    let variables = command.as_std().get_envs().filter(|(name, _)| *name != "PATH");
    let variables = variables.filter_map(|(name, value)| Some(format!("'{}={}'", name.display(), value?.display())));
    let folders = [binary, &kubectl].map(|program| program.with_file_name("").display().to_string());
    // Inside, this process has another ID. Outside, it is found as a member of its network namespace.
    let namespace = fs::read_link("/proc/self/ns/net")?.display().to_string().replace(|c: char| !c.is_numeric(), "");
    let enter = format!(
        "nsenter --target \"$(lsns --noheadings --output PID --type net {namespace} | head -n 1 | tr -d ' ')\""
    );
    let (variables, path) = (variables.collect::<Vec<_>>().join(" "), folders.join(":"));
    fs::write(
        &script,
        format!("exec {enter} --net --mount env -i {variables} 'PATH={path}:/usr/bin:/bin' bash \"$@\"\n"),
    )?;

    println!("\n==> The clusters stay up until Ctrl-C. In another terminal, as root:\n");
    println!("    sh {}", script.display());
    println!("    stanchion status");
    println!("    stanchion etcd status store");
    println!("    kubectl scale etcd/store --replicas 1");
    println!("    stanchion rolling-update cluster {NAME} --force");
    println!("    curl {ADDRESS}");
    tokio::time::sleep(KEPT_AT_MOST).await;
    Ok(())
}

async fn simulated() -> Result<()> {
    let cluster = Cluster::new(Source::Kops)
        .pool("nodes", Role::Node, 4, |pool| pool.balancer = Some("web".into()))
        .deployment("web", 4, |web| web.min_available = Some(3));
    let simulation = Simulation::new(cluster.outdated(), FaultInjector::killing_after(FATAL_WRITE));
    let report = simulation.roll(&Options::default()).await;

    let cluster = simulation.cluster();
    cluster.log.iter().for_each(|(second, step)| println!("{second:>4}s  {step}"));
    let (old, left) = (cluster.old.len(), cluster.survivors().len());
    println!(
        "\nSIMULATED: {} of {old} nodes replaced; kills: {}; harm: {:?}",
        old - left,
        report.restarts,
        cluster.harm
    );
    ensure!(report.outcome == Outcome::Done && left == 0 && cluster.harm.is_empty(), "the roll was not clean");
    Ok(())
}
