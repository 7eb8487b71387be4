//! `rolling-update cluster`: the preview, then the roll, then how it ended.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use stanchion_control::retry_transient;
use stanchion_roll::Error;
use stanchion_roll::api::options::Options;
use stanchion_roll::plan::Preview;
use stanchion_roll::reason::Reason;
use stanchion_roll::record::Record;
use stanchion_roll::run::live::{GroupSource, LiveEnvironment, ObserveError, Setup};
use stanchion_roll::run::{self, Outcome};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::cluster_flags::check_groups_exist;
use super::live_view::wrapped_for;
use super::preview;
use super::progress::Console;
use super::update_flags::UpdateFlags;
use crate::logging;
use crate::terminal::{self, Format};

/// As in kops.
const EXIT_DECLINED: u8 = 3;
const PEEK_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(flags: UpdateFlags) -> anyhow::Result<ExitCode> {
    logging::init(flags.cluster.verbosity);
    let options = flags.options()?;
    let mut environment = open(&flags).await?;
    let record =
        retry_transient(async || environment.peek().await, |error| matches!(error, Error::Transient(_))).await?;
    let mut console = Console::new(flags.output, flags.cluster.verbosity);

    // The AWS client retries by itself.
    let is_of_kubernetes = |error: &ObserveError| matches!(error, ObserveError::Kubernetes { .. });
    let look = async || {
        let mut picture = environment.picture(&record).await?;
        environment.add_policies(&mut picture, true).await.map(|()| picture)
    };
    match retry_transient(look, is_of_kubernetes).await {
        // An unfinished roll may have taken the only API server down; the roll waits for it.
        Err(error) if flags.yes && !record.is_empty() => tracing::warn!("no preview: {error}"),
        Err(error) => return Err(error.into()),
        Ok(mut picture) => {
            check_groups_exist(&options.selection, &picture)?;
            let mut preview = Preview::of(&picture, &record, &options)?;
            if preview.wants_probes() && !options.abort {
                environment.add_probes(&mut picture).await?;
                preview = Preview::of(&picture, &record, &options)?;
            }
            let rolls = flags.yes && preview.is_required();
            match flags.output {
                _ if options.abort => {}
                Format::Json if flags.yes => console.preview(&preview),
                Format::Json => terminal::result(serde_json::to_string_pretty(&preview)?),
                Format::Table => terminal::result(wrapped_for(std::io::stdout(), &preview::render(&preview, rolls))),
            }
            if !rolls && !options.abort {
                if flags.yes && flags.output == Format::Json {
                    console.finish(&Outcome::Done, &options);
                }
                return Ok(ExitCode::SUCCESS);
            }
        }
    }

    let outcome = run::run(&mut environment, &mut console, &options, interrupts()?).await;
    console.finish(&outcome, &options);
    let refused = matches!(&outcome, Outcome::Stopped(stop) if matches!(stop.reasons[..], [Reason::Locked { .. } | Reason::InMaintenance { .. }]));
    if outcome != Outcome::Done && !refused {
        print_how_to_resume(&mut environment, &options).await;
    }
    Ok(match outcome {
        Outcome::Done => ExitCode::SUCCESS,
        Outcome::Declined => ExitCode::from(EXIT_DECLINED),
        Outcome::Interrupted | Outcome::Stopped(_) => ExitCode::FAILURE,
    })
}

/// A plain `--abort` means the cloud's roll if there is a state store. Otherwise the nodes may have one, or be all
/// that there is.
async fn open(flags: &UpdateFlags) -> anyhow::Result<LiveEnvironment> {
    let setup = flags.setup();
    let has_state_store = matches!(setup, Ok(Setup { group_source: GroupSource::Kops { .. }, .. }));
    let of_cloud = async { Ok(LiveEnvironment::open(setup?).await?) };
    let Some(of_nodes) = flags.setup_for_plain_abort()?.filter(|_| !has_state_store) else { return of_cloud.await };
    let of_nodes = LiveEnvironment::open(of_nodes).await?;
    let record = retry_transient(async || of_nodes.peek().await, |error| matches!(error, Error::Transient(_))).await?;
    if !record.is_empty() {
        return Ok(of_nodes);
    }
    of_cloud.await.context("the nodes have no unfinished roll of --replace-with, and the cloud cannot be asked for one")
}

async fn print_how_to_resume(environment: &mut LiveEnvironment, options: &Options) {
    if tokio::time::timeout(PEEK_TIMEOUT, environment.peek())
        .await
        .is_ok_and(|record| record.is_ok_and(|it| it.is_empty()))
    {
        return;
    }
    let look = async {
        let record: Record = environment.peek().await.ok()?;
        let preview = Preview::of(
            &environment.picture(&record).await.ok()?,
            &record,
            &Options { force: false, ..options.clone() },
        )
        .ok()?;
        Some(format!(
            "Instances still to replace: {}. Nodes with the roll's marks: {}.",
            preview.instances.len(),
            preview.marked_nodes
        ))
    };
    if let Ok(Some(state)) = tokio::time::timeout(PEEK_TIMEOUT, look).await {
        terminal::note(state);
    }
    terminal::note(
        "Run the same command to go on, from any machine, or add --abort to remove the roll's cordons, taints and tags.",
    );
}

/// Turns true at the first Ctrl-C or SIGTERM. The second ends the process, which a roll survives too.
fn interrupts() -> std::io::Result<watch::Receiver<bool>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (sender, receiver) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if sender.send_replace(true) {
                crate::footer::erase();
                std::process::exit(1);
            }
            terminal::note("Stopping once the steps under way are done; interrupt again to stop at once.");
        }
    });
    Ok(receiver)
}
