//! `maintenance run`, and `release maintenance`.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use stanchion_control::lease::{KubernetesLease, Timing};
use stanchion_control::telemetry::Telemetry;
use stanchion_input::given;
use stanchion_roll::api::keys::LEASE_NAMESPACE;
use stanchion_roll::maintenance::api::keys::LEASE;
use stanchion_roll::maintenance::api::settings::Settings;
use stanchion_roll::maintenance::run::dry_run::{self, DryRun};
use stanchion_roll::maintenance::run::live::{JOB, Live, Notifier, Target, install};
use stanchion_roll::maintenance::run::{Controller, release as put_back};
use stanchion_roll::run::live::Access;
use tokio::sync::Mutex;

use super::{Arguments, Flags, status};
use crate::controller::{KubeFlags, Process, is_in_pod, writer};
use crate::{logging, roll, terminal};

const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(Arguments { common, flags }: Arguments) -> Result<()> {
    // A mistake in the flags is said before anything else.
    flags.settings().and(flags.webhook())?;
    if common.dry_run {
        logging::init(common.verbosity);
        return print_dry_run(&flags, &common.cluster).await;
    }
    let process = common.start().await?;
    serve(&flags, &common.cluster, &process, &common.cluster.client().await?).await
}

/// Runs until the process is told to stop.
pub async fn serve(flags: &Flags, cluster: &KubeFlags, process: &Process, client: &Client) -> Result<()> {
    let (telemetry, installer) = (&process.telemetry, process.writer_without_lease());
    if installer.is_dry_run() {
        print_dry_run(flags, cluster).await?;
        process.stop().await;
        return Ok(());
    }
    telemetry.set_starting(JOB, true);
    let (settings, target) = (Settings { own_pod: own_pod(client), ..flags.settings()? }, target(flags, cluster)?);
    let notifier = flags.webhook()?.map(Notifier::start);
    let Some(installed) = process.unless_stopped(install(client, &installer)).await else { return Ok(()) };
    installed.context("cannot install the CRDs")?;
    telemetry.set_starting(JOB, false);

    // The leader frees the cluster's lock before its own Lease, so that its successor need not wait for either.
    let working = Mutex::new(());
    let stop = async {
        process.stop().await;
        drop(working.lock().await);
    };
    let work = async |writer| {
        let _working = working.lock().await;
        match Live::open(target.clone(), &settings, telemetry.clone(), writer, notifier.as_ref()).await {
            Ok(live) => {
                let mut controller = Controller::new(live, &settings);
                process.unless_stopped(controller.run()).await;
                controller.release().await;
            }
            Err(error) => {
                tracing::error!("{error}");
                process.unless_stopped(tokio::time::sleep(AFTER_FAILURE)).await;
            }
        }
    };
    let lease = KubernetesLease::new(client.clone(), LEASE_NAMESPACE, LEASE);
    stanchion_control::leader::lead(JOB, lease, Timing::TEN_SECONDS, telemetry, stop, work).await;
    if let Some(notifier) = notifier {
        notifier.finish().await;
    }
    anyhow::ensure!(process.is_stopping(), "the controller cannot reach the cluster");
    Ok(())
}

fn own_pod(client: &Client) -> Option<(String, String)> {
    let name = ["POD_NAME", "HOSTNAME"].iter().find_map(|variable| given(std::env::var(variable).ok()));
    Some((client.default_namespace().to_owned(), name.filter(|_| is_in_pod())?))
}

fn target(flags: &Flags, cluster: &KubeFlags) -> Result<Target> {
    // The roll would go on to the pod's service account where the kubeconfig is broken.
    cluster.config()?;
    let kubeconfig = cluster.kubeconfig.clone().filter(|path| !path.as_os_str().is_empty());
    let access = Access { kubeconfig, context: given(cluster.context.as_deref()), ..Access::default() };
    Ok(Target { access, probes: flags.control_plane.probe_settings()? })
}

/// For a command that holds no Lease, and sends no notice.
async fn open(flags: &Flags, cluster: &KubeFlags, settings: &Settings, is_dry_run: bool) -> Result<Live<'static>> {
    let telemetry = Telemetry::default();
    Ok(Live::open(target(flags, cluster)?, settings, telemetry.clone(), writer(is_dry_run, &telemetry), None).await?)
}

pub async fn survey(flags: &Flags, cluster: &KubeFlags) -> Result<DryRun> {
    let settings = flags.settings()?;
    Ok(dry_run::survey(&mut open(flags, cluster, &settings, true).await?, &settings).await?)
}

async fn print_dry_run(flags: &Flags, cluster: &KubeFlags) -> Result<()> {
    let DryRun { report, preview, changes } = survey(flags, cluster).await?;
    let mut parts = vec![status::render(&report)];
    let order = roll::preview::instances(&preview);
    parts.extend((!order.is_empty()).then(|| format!("To take out, in this order:\n  {}", order.join("\n  "))));
    let writes: Vec<_> = changes.iter().map(|change| format!("{JOB}: would {change}")).collect();
    parts.extend((!writes.is_empty()).then(|| writes.join("\n")));
    terminal::result(parts.join("\n\n"));
    Ok(())
}

/// Puts the nodes that a stopped controller has left out of service back, and removes its record.
pub async fn release(cluster: &KubeFlags, is_dry_run: bool) -> Result<()> {
    let (flags, settings) = (Flags::from_variables()?, Settings::default());
    let nodes = put_back::run(open(&flags, cluster, &settings, is_dry_run).await?, is_dry_run).await?;
    if nodes.is_empty() {
        terminal::result(format_args!("{JOB}: nothing is left to release"));
    }
    for node in nodes {
        terminal::result(format_args!(
            "{JOB}: {} node {node} back into service",
            if is_dry_run { "would put" } else { "put" }
        ));
    }
    Ok(())
}
