//! `stanchion etcd backup --follow`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use stanchion_control::task::{Task, termination};
use stanchion_control::telemetry::Telemetry;
use stanchion_etcd::api::{Cadence, Retention};
use stanchion_etcd::history::{Access, Archive, Follower, MOST_LAG, Options};
use stanchion_etcd::observe::Connection;
use stanchion_etcd::run::LAG;
use stanchion_etcd::snapshot::V2_KEYS_ARE_LEFT_OUT;
use stanchion_input::go::parse_duration;

use super::store::Place;
use super::target::Target;
use crate::controller::parse_listen_address;
use crate::{logging, terminal};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(next_help_heading = "Continuous backup")]
pub struct FollowFlags {
    /// Keep running, and save every revision to the destination, which is then a folder
    #[arg(long, conflicts_with = "data_dir")]
    pub follow: bool,
    /// When to take snapshots, as a cron schedule in UTC. Default: an hour after the last, if anything has changed
    #[arg(long, value_name = "CRON", requires = "follow")]
    schedule: Option<Cadence>,
    /// How long every revision stays restorable. Default: for ever, or 24h beside another --keep flag
    #[arg(long, value_name = "DURATION", requires = "follow", value_parser = parse_window)]
    keep_every_revision: Option<u32>,
    /// Keep the newest snapshot of this many hours
    #[arg(long, value_name = "COUNT", requires = "follow")]
    keep_hourly: Option<usize>,
    /// The same for days
    #[arg(long, value_name = "COUNT", requires = "follow")]
    keep_daily: Option<usize>,
    /// The same for weeks
    #[arg(long, value_name = "COUNT", requires = "follow")]
    keep_weekly: Option<usize>,
    /// Where to serve /metrics, and /readyz, which fails while the backup is behind
    #[arg(long, value_name = "[HOST]:PORT", requires = "follow", value_parser = parse_listen_address)]
    listen_addr: Option<SocketAddr>,
}

fn parse_window(text: &str) -> Result<u32> {
    let seconds = u32::try_from(parse_duration(text)?.as_secs()).ok();
    seconds.filter(|seconds| *seconds > 0).context("write at least a second, and at most a hundred years")
}

struct FromFlags<'a> {
    target: &'a Target<'a>,
    place: &'a Place,
}

fn as_etcd_error(error: anyhow::Error) -> stanchion_etcd::Error {
    stanchion_etcd::Error::new(stanchion_control::error_chain(error.as_ref()))
}

impl Access for FromFlags<'_> {
    async fn members(&self) -> stanchion_etcd::Result<Vec<Connection>> {
        self.target.members_in_quorum().await.map_err(as_etcd_error)
    }

    async fn archive(&self) -> stanchion_etcd::Result<Archive> {
        self.place.archive(self.target.api).await.map_err(as_etcd_error)
    }
}

/// It ends at once if the flags lead nowhere. Once it has begun, it outlasts any failure.
pub async fn run(target: &Target<'_>, place: &Place, flags: FollowFlags, options: Options) -> Result<()> {
    logging::init(0);
    let stop = termination().context("cannot listen for signals")?;
    let retention = Retention {
        last: 0,
        hourly: flags.keep_hourly.unwrap_or(0),
        daily: flags.keep_daily.unwrap_or(0),
        weekly: flags.keep_weekly.unwrap_or(0),
        every_revision_in_second: flags.keep_every_revision.unwrap_or(0),
    };
    let options =
        Options { retention: retention.if_set(), cadence: flags.schedule.unwrap_or(options.cadence), ..options };
    let telemetry = Telemetry::default();
    let _listener = match flags.listen_addr {
        Some(address) => {
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!("serving /healthz, /readyz and /metrics on {}", listener.local_addr()?);
            Some(Task::spawn(telemetry.clone().serve(listener)))
        }
        None => None,
    };

    let follower = Follower::new(target.to_string(), FromFlags { target, place }, options);
    tokio::select! {
        never = follower.run() => match never {},
        failed = report(&follower, target, &telemetry) => return failed,
        () = async { stop.await; follower.until_caught_up(MOST_LAG).await } => {}
    }
    let progress = follower.progress();
    ensure!(
        progress.is_restorable(),
        "stopped before a snapshot was complete, so the latest revisions cannot be restored"
    );
    terminal::result(format_args!("Stopped. The backup has every revision up to {}.", progress.revision));
    Ok(())
}

/// Returns only if the backup never begins.
async fn report(follower: &Follower<FromFlags<'_>>, target: &Target<'_>, telemetry: &Telemetry) -> Result<()> {
    let (mut has_begun, mut was_behind) = (false, false);
    loop {
        let (progress, lag) = (follower.progress(), follower.lag());
        let is_behind = lag > MOST_LAG;
        let obstacle = progress.obstacle().filter(|_| progress.history.is_none()).or(progress.snapshot_error.as_ref());
        if let Some(error) = obstacle.filter(|_| !has_begun && is_behind) {
            bail!("{error}");
        }
        if let Some(snapshot) = progress.snapshot.as_ref().filter(|_| !has_begun && progress.is_restorable()) {
            has_begun = true;
            tracing::info!("{target}: saving every revision after {}", progress.revision);
            if snapshot.lacks_v2_keys {
                tracing::warn!("{target}: {V2_KEYS_ARE_LEFT_OUT}; move them to v3, or add --ignore-v2-keys");
            }
        }
        if std::mem::replace(&mut was_behind, is_behind && has_begun) && !is_behind {
            tracing::info!("{target}: the backup has caught up, at revision {}", progress.revision);
        }
        let labels = vec![("kind", "command".to_owned()), ("name", target.to_string())];
        telemetry.set_gauge(LAG.0, LAG.1, [(labels, lag.as_secs().try_into().unwrap_or(usize::MAX))]);
        // This also logs it.
        let unready = is_behind.then_some(if has_begun { "the backup is behind" } else { "there is no snapshot yet" });
        telemetry.set_not_ready("backup", unready.map(|why| format!("{target}: {why}")));
        tokio::time::sleep(POLL).await;
    }
}
