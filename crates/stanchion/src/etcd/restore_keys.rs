//! `stanchion etcd restore-keys`

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use stanchion_control::task::termination;
use stanchion_etcd::api::Moment;
use stanchion_etcd::history::restore_keys::{
    Comparison, Difference, Item, Keys, compare, keys_in_cluster, keys_in_snapshot, keys_in_state, write,
};
use stanchion_etcd::{history, snapshot};
use stanchion_etcd_client::{Client, Error as EtcdError};

use super::store::{KeyFlags, MomentFlags, Place, StoreFlags};
use super::target::{ApiFlags, DirectFlags, Target};
use crate::{logging, terminal};

const DEADLINE: Duration = Duration::from_mins(1);
/// Of each kind, unless all are asked for.
const KEYS_SHOWN: usize = 20;
const ABOUT_KUBERNETES: &str = "These are Kubernetes objects, and no admission or validation sees them. Controllers act on them \
    at once: the garbage collector deletes an object whose owner is gone, a namespace that is gone does not come back with its \
    objects, a revived pod runs again, a Job may run again, and a Service's address or a claim's volume may belong to another by now.";

#[derive(clap::Args)]
#[command(mut_arg("data_dir", |flag| flag.hide(true)))]
pub struct Arguments {
    /// The cluster, unless --endpoints is given
    name: Option<String>,
    /// A continuous backup or a snapshot. Default: the revisions that the cluster still has, then its continuous EtcdBackup
    source: Option<String>,
    /// The keys that begin with this
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    prefix: String,
    #[command(flatten)]
    moment: MomentFlags,
    /// Also put back the keys that have another value now
    #[arg(long)]
    overwrite: bool,
    /// Also delete the keys that did not exist then
    #[arg(long)]
    delete: bool,
    /// Allow writes to Kubernetes's own keys, under /registry/
    #[arg(long)]
    allow_kubernetes: bool,
    /// List every key, and not only the first of each kind
    #[arg(long)]
    list_all: bool,
    /// Do it. Otherwise only say what would be done
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    direct: DirectFlags,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    logging::init(0);
    // So that the temporary files go too.
    let interrupted = termination().context("cannot listen for signals")?;
    tokio::select! {
        outcome = arguments.restore() => outcome,
        () = interrupted => bail!("interrupted: run the command again to see what is left to do"),
    }
}

impl Arguments {
    async fn restore(&self) -> Result<()> {
        ensure!(self.direct.data_dir.is_none(), "keys are restored into a running cluster: leave out --data-dir");
        let (name, source) = match (self.name.as_deref(), self.source.as_deref(), self.direct.endpoints.is_empty()) {
            (Some(_), Some(_), false) => bail!("give either the cluster's name or --endpoints"),
            (source, _, false) => (None, source),
            (None, _, true) => bail!("give the cluster's name, or --endpoints"),
            (name, source, true) => (name, source),
        };
        let target = Target { name, api: &self.api, direct: &self.direct };
        let members = target.members_in_quorum().await?;
        let client = members.first().context("no member is in a quorum")?.client.with_deadline(DEADLINE);
        let (then, origin) = match source {
            Some(source) => self.read_backup(&self.store.place(source, &self.keys)?).await?,
            None => self.read_own_history(&target, &client).await?,
        };
        let count = then.len();
        let comparison = compare(&client, self.prefix.as_bytes(), then).await?;

        let wanted: Vec<_> = comparison.items.iter().filter(|item| self.acts_on(item.difference)).collect();
        let mut preview = format!("Keys under {:?} {origin}: {count}\n{}", self.prefix, self.preview(&comparison));
        let is_kubernetes = wanted.iter().any(|item| item.is_kubernetes_object());
        preview.extend(is_kubernetes.then(|| format!("\n{}\n", textwrap::fill(ABOUT_KUBERNETES, 100))));
        let flags = if is_kubernetes && !self.allow_kubernetes { "--yes and --allow-kubernetes" } else { "--yes" };
        if wanted.is_empty() || !self.yes {
            let advice = if wanted.is_empty() {
                "There is nothing to write.".to_owned()
            } else {
                format!("Nothing was changed. Add {flags} to go ahead.")
            };
            terminal::result(format_args!("{preview}\n{advice}"));
            return Ok(());
        }
        terminal::note(preview);
        ensure!(!is_kubernetes || self.allow_kubernetes, "nothing was changed: these writes need --allow-kubernetes");

        let left = write(&client, &wanted).await?;
        terminal::result(format_args!("Wrote {} of {} keys.", wanted.len() - left.len(), wanted.len()));
        ensure!(left.is_empty(), "these changed meanwhile, and were left as they are:\n{}", self.list(&left));
        Ok(())
    }

    fn acts_on(&self, difference: Difference) -> bool {
        match difference {
            Difference::Missing => true,
            Difference::Changed => self.overwrite,
            Difference::Added => self.delete,
            Difference::LeaseEnded => false,
        }
    }

    /// With where they are from, in words.
    async fn read_backup(&self, place: &Place) -> Result<(Keys, String)> {
        place.ensure_exists()?;
        let (prefix, scratch) = (self.prefix.as_bytes(), snapshot::private_folder(&std::env::temp_dir())?);
        let identities = place.identities(&self.keys, &self.api).await?;
        let Some(moment) = self.moment.moment() else {
            let file = scratch.path().join("snapshot.db");
            place.fetch(&identities, &self.api, &file).await?;
            let revision = snapshot::Database::open(&file)?.revision()?;
            return Ok((keys_in_snapshot(&file, prefix)?, format!("at revision {revision}, from the snapshot")));
        };
        let state =
            history::load(&place.archive(&self.api).await?, moment, &identities, prefix, scratch.path()).await?;
        Ok((keys_in_state(&state, prefix)?, format!("at revision {}, from {}", state.revision, state.origin)))
    }

    async fn read_own_history(&self, target: &Target<'_>, client: &Client) -> Result<(Keys, String)> {
        let obstacle = match self.moment.moment().context("give --to-revision or --to-time")? {
            Moment::Revision(revision) => {
                let present = client.revision().await?;
                ensure!(revision <= present, "the cluster is only at revision {present}");
                match keys_in_cluster(client, self.prefix.as_bytes(), revision).await {
                    Err(EtcdError::Compacted) => format!("the cluster has compacted revision {revision}"),
                    keys => return Ok((keys?, format!("at revision {revision}, from the cluster itself"))),
                }
            }
            Moment::Time(_) | Moment::Latest => {
                "etcd keeps no times, so without a backup it needs --to-revision".to_owned()
            }
        };
        let own = match target.name {
            Some(name) => {
                self.store
                    .place_of_own_history(&self.api.cluster(name).await?, self.moment.moment(), &self.keys)
                    .await?
            }
            None => None,
        };
        self.read_backup(&own.with_context(|| format!("{obstacle}: name a backup as the source"))?).await
    }

    fn preview(&self, Comparison { items, unchanged }: &Comparison) -> String {
        let kinds = [
            (Difference::Missing, "To be put back, since they are missing", ""),
            (
                Difference::Changed,
                "To be overwritten, since they have changed",
                "Left alone without --overwrite, since they have changed",
            ),
            (Difference::Added, "To be deleted, since they are new", "Left alone without --delete, since they are new"),
            (Difference::LeaseEnded, "", "Skipped, since their leases have ended"),
        ];
        let section = |(difference, if_acted_on, if_left)| {
            let items: Vec<_> = items.iter().filter(|item| item.difference == difference).collect();
            let heading = if self.acts_on(difference) { if_acted_on } else { if_left };
            (!items.is_empty()).then(|| format!("{heading}: {}\n{}\n", items.len(), self.list(&items)))
        };
        format!("The same now: {unchanged}\n{}", kinds.into_iter().filter_map(section).collect::<String>())
    }

    /// Values are never shown, since they may be secret.
    fn list(&self, items: &[&Item]) -> String {
        let mut keys: Vec<_> = items.iter().map(|item| &item.entry.key).collect();
        keys.sort();
        let shown = if self.list_all { keys.len() } else { keys.len().min(KEYS_SHOWN) };
        let readable = |key: &Vec<u8>| {
            str::from_utf8(key).map_or_else(|_| key.escape_ascii().to_string(), |it| it.escape_debug().to_string())
        };
        let lines = keys.iter().take(shown).map(|key| format!("  {}", readable(key)));
        let rest = (shown < keys.len()).then(|| format!("  and {} more, which --list-all shows", keys.len() - shown));
        lines.chain(rest).collect::<Vec<_>>().join("\n")
    }
}
