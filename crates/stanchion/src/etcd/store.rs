//! The flags that say where backups are, how to read them, and which moment of them is wanted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::Api;
use stanchion_etcd::api::{Location, Moment};
use stanchion_etcd::history::Archive;
use stanchion_etcd::observe::regular_backups_of;
use stanchion_etcd::record::Record;
use stanchion_etcd::snapshot::{self, Identities, Store};
use stanchion_etcd::tls::{SecretData, require_secret};
use stanchion_input::go::parse_duration;

use super::target::{ApiFlags, Found};

#[derive(Default, clap::Args)]
pub struct StoreFlags {
    /// The Secret with the store's credentials, as in an EtcdBackup
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// The store's endpoint, if not its cloud's
    #[arg(long, value_name = "URL")]
    store_endpoint: Option<String>,
}

#[derive(Default, clap::Args)]
pub struct KeyFlags {
    /// A file with an age secret key, for an encrypted backup. The key stays on this machine
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// The Secret with such a file
    #[arg(long, value_name = "NAME", conflicts_with = "identity")]
    identity_secret: Option<String>,
}

impl KeyFlags {
    pub fn is_given(&self) -> bool {
        !self.identity.is_empty() || self.identity_secret.is_some()
    }
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct MomentFlags {
    /// The time to go back to: 2026-01-05T12:00:00Z, "15m ago", or latest
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_time: Option<Moment>,
    /// The revision to go back to
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
}

impl MomentFlags {
    pub fn moment(&self) -> Option<Moment> {
        self.to_time.or(self.to_revision.map(Moment::Revision))
    }
}

fn parse_time(text: &str) -> Result<Moment> {
    match text.trim().strip_suffix("ago") {
        Some(span) => Ok(Moment::Time(Timestamp::now().checked_sub(parse_duration(span.trim())?)?)),
        None => Ok(Moment::parse_time(text)?),
    }
}

/// A file or a folder, on this machine or in a bucket.
#[derive(Clone)]
pub enum Place {
    Disk(PathBuf),
    Bucket(Location),
}

impl StoreFlags {
    pub fn place(&self, text: &str, keys: &KeyFlags) -> Result<Place> {
        let Self { secret, store_endpoint } = self;
        if text.contains("://") {
            let with_scheme = |url: &String| if url.contains("://") { url.clone() } else { format!("https://{url}") };
            let (secret, endpoint) = (secret.clone(), store_endpoint.as_ref().map(with_scheme));
            let identity_secret = keys.identity_secret.clone();
            return Ok(Place::Bucket(Location { secret, endpoint, identity_secret, ..Location::of_folder(text)? }));
        }
        ensure!(!text.is_empty(), "the path is empty");
        ensure!(
            secret.is_none() && store_endpoint.is_none(),
            "--secret and --store-endpoint are for a source in a bucket, and {text} is a file"
        );
        Ok(Place::Disk(text.into()))
    }

    /// The folder of the cluster's continuous EtcdBackup, with what the flags add to it. `None` if it has none.
    pub async fn place_of_own_history(
        &self,
        cluster: &Found,
        moment: Option<Moment>,
        keys: &KeyFlags,
    ) -> Result<Option<Place>> {
        let histories = regular_backups_of(&cluster.client, &cluster.key).await?.histories;
        let Some((mut own, history)) = histories.into_iter().next() else { return Ok(None) };
        // The folder may hold an earlier cluster's history too, in which the same number means something else.
        if let Some(Moment::Revision(_)) = moment {
            let history = history.filter(|history| Some(history.cluster) == Record::of(&cluster.object).cluster_id);
            own =
                own.join(history.with_context(|| format!("{own} has no history of this cluster yet: give a source"))?);
        }
        // Whoever wrote the object must not have this user's own credentials sent to an endpoint.
        own.check_endpoint()?;
        Ok(Some(Place::Bucket(Location {
            secret: self.secret.clone().or(own.secret),
            endpoint: self.store_endpoint.clone().or(own.endpoint),
            identity_secret: keys.identity_secret.clone().or(own.identity_secret),
            ..own
        })))
    }
}

async fn read_secret(api: &ApiFlags, name: &str) -> Result<SecretData> {
    ensure!(stanchion_input::is_plain_name(name), "write a Secret's name, in lower-case letters, digits, - and .");
    let (client, namespace) = api.client_and_namespace().await?;
    Ok(require_secret(&Api::namespaced(client, &namespace), name).await?)
}

/// Without a Secret, it uses this process's own credentials.
pub async fn open(location: &Location, api: &ApiFlags) -> Result<Store> {
    let secret = match &location.secret {
        Some(name) => Some(read_secret(api, name).await?),
        None => None,
    };
    Ok(Store::open_for_user(location, secret.as_ref()).await?)
}

impl Place {
    pub async fn archive(&self, api: &ApiFlags) -> Result<Archive> {
        Ok(match self {
            Self::Disk(path) if path.is_file() => {
                bail!("{} is a file, and a continuous backup is a folder", path.display())
            }
            Self::Disk(path) => Archive::on_disk(path)?,
            Self::Bucket(location) => Archive::in_store(&open(location, api).await?)?,
        })
    }

    pub fn ensure_exists(&self) -> Result<()> {
        match self {
            Self::Disk(path) => path.metadata().map(drop).with_context(|| format!("cannot open {}", path.display())),
            Self::Bucket(_) => Ok(()),
        }
    }

    /// The keys that the flags name, or else those of its EtcdBackup.
    pub async fn identities(&self, keys: &KeyFlags, api: &ApiFlags) -> Result<Identities> {
        let own = if let Self::Bucket(location) = self { location.identity_secret.as_ref() } else { None };
        let read = |path: &PathBuf| anyhow::Ok((path.display().to_string(), stanchion_input::read_bytes(path)?));
        Ok(Identities::parse(&match keys.identity_secret.as_ref().or(own).filter(|_| keys.identity.is_empty()) {
            Some(name) => read_secret(api, name).await?,
            None => keys.identity.iter().map(read).collect::<Result<_>>()?,
        })?)
    }

    /// For one snapshot. It is checked and decrypted on its way. Returns whether it is known to lack keys of the v2 store.
    pub async fn fetch(&self, identities: &Identities, api: &ApiFlags, to: &Path) -> Result<bool> {
        const IS_HISTORY: &str = "is a continuous backup: add --to-revision, or --to-time with a time or `latest`";
        match self {
            Self::Disk(path) if path.is_dir() => bail!("{} is a folder, so it {IS_HISTORY}", path.display()),
            Self::Disk(path) => {
                let file = std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
                let saved = async { snapshot::save(identities.decrypt(file)?, to).await };
                saved.await.map(|_| false).with_context(|| path.display().to_string())
            }
            Self::Bucket(location) => {
                let store = open(location, api).await?;
                let provenance = store.provenance(location).await?;
                if provenance.is_none() && !Archive::in_store(&store)?.ids().await?.is_empty() {
                    bail!("{location} {IS_HISTORY}");
                }
                snapshot::save_decrypted(store.download(location).await?, identities, to).await?;
                Ok(provenance.is_some_and(|it| it.lacks_v2_keys))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_its_zone_or_is_counted_from_now() {
        let noon = Moment::Time("2026-01-05T12:00:00Z".parse().unwrap());
        for text in ["2026-01-05T12:00:00Z", " 2026-01-05 13:00+01:00\n", "2026-01-05t12:00:00.000z"] {
            assert_eq!(parse_time(text).unwrap(), noon, "{text}");
        }
        for text in ["2026-01-05T12:00:00", "2026-01-05", "12:00", "", "yesterday", "ago", "15 ago", "-5m ago"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
        let Moment::Time(then) = parse_time("1h30m ago").unwrap() else { panic!("it is no time") };
        assert!((90..100).contains(&Timestamp::now().duration_since(then).as_mins()));
    }
}
