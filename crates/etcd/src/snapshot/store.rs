//! Snapshots in S3, GCS or Azure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::path::Path;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider,
    WriteMultipart,
};
use stanchion_aws::{Patience, Service, Settings};

use super::{Pieces, Verified};
use crate::api::{Cloud, Location};
use crate::error::fail;
use crate::picture::Backup;
use crate::tls::SecretData;
use crate::{Context, Error, Result};

/// With two parts on their way and one filling, this is what an upload keeps in memory. It allows 80 GiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
const ATTEMPTS: u32 = 4;
/// As the old operator wrote it, in UTC.
const TIME_IN_NAME: &str = "%Y-%m-%d-%H:%M:%S";

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    location: Location,
}

impl Store {
    /// `secret` is the content of the location's Secret, if it has one.
    pub async fn open(location: &Location, secret: Option<&SecretData>) -> Result<Self> {
        let fields: BTreeMap<&str, String> = secret
            .into_iter()
            .flatten()
            .map(|(name, bytes)| (name.as_str(), String::from_utf8_lossy(bytes).trim().to_owned()))
            .collect();
        let fields = secret.map(|_| &fields);
        let objects = match location.cloud {
            Cloud::S3 => s3(location, fields).await,
            Cloud::Gcs => gcs(location, fields),
            Cloud::Azure => azure(location, fields),
        };
        Ok(Self { objects: objects.context(format_args!("cannot open {location}"))?, location: location.clone() })
    }

    fn at(&self, key: String) -> Location {
        Location { key, ..self.location.clone() }
    }

    pub fn next_in_series(&self, revision: i64, now: Timestamp) -> Location {
        self.at(format!("{}_v{revision}_{}", self.location.key, now.strftime(TIME_IN_NAME)))
    }

    /// The object appears only if the snapshot is whole, and counts only if it reads back whole. Returns its length.
    pub async fn upload(&self, pieces: impl Pieces + Send, to: &Location, timeout: Duration) -> Result<u64> {
        let (path, failed) = (path_of(to)?, format!("cannot write {to}"));
        let deadline = tokio::time::Instant::now() + timeout;
        let upload = self.objects.put_multipart(&path).await.context(&failed)?;
        let (mut upload, mut pieces) = (WriteMultipart::new_with_chunk_size(upload, PART_BYTES), Verified::new(pieces));
        let copy = async {
            while let Some(piece) = pieces.next_piece().await? {
                upload.wait_for_capacity(PARTS_AT_ONCE).await.context(&failed)?;
                upload.write(&piece);
            }
            Ok(())
        };
        let too_slow = |_| Err(Error::new(format_args!("{failed} within {}s: raise the timeout", timeout.as_secs())));
        if let Err(error) = tokio::time::timeout_at(deadline, copy).await.unwrap_or_else(too_slow) {
            // Parts that are left behind are paid for.
            let _ = upload.abort().await;
            return Err(error);
        }
        upload.finish().await.context(&failed)?;
        let failed = format!("cannot verify {to}");
        let mut stored = Verified::new(self.download(to).await.context(&failed)?);
        let read_back = stored.read_to_end().await;
        // One that could not be read may be good, and the only one.
        if read_back.is_err() && stored.is_at_end {
            let _ = self.objects.delete(&path).await;
        }
        read_back.context(failed)
    }

    /// In ranges, so that each has its own deadline and retries.
    pub async fn download(&self, from: &Location) -> Result<impl Pieces + use<>> {
        let meta = match self.objects.head(&path_of(from)?).await {
            Err(object_store::Error::NotFound { .. }) => fail!("{from} does not exist"),
            other => other.context(format_args!("cannot read {from}"))?,
        };
        Ok(Download { objects: Arc::clone(&self.objects), meta, done: 0 })
    }

    /// The backups of the series, oldest first: by time, since a restore can lower revisions and `100` sorts before
    /// `99`. With `foreign`, also those that early releases of the old operator left in the folder.
    pub async fn series(&self, foreign: bool) -> Result<Vec<Backup>> {
        let folder = self.location.key.rsplit_once('/').map(|(folder, _)| Path::parse(folder));
        let folder = folder.transpose().context("that is not a valid key")?;
        let listing = self.objects.list_with_delimiter(folder.as_ref()).await;
        let objects = listing.context(format_args!("cannot list {}*", self.location))?.objects;
        let backup = |object: &ObjectMeta| {
            let key = object.location.to_string();
            let (revision, taken) = stamp(&self.location.key, &key).or_else(|| {
                let (_, revision) = key.strip_suffix("_etcd.backup").filter(|_| foreign)?.rsplit_once('_')?;
                Some((
                    i64::from_str_radix(revision, 16).ok()?,
                    Timestamp::from_second(object.last_modified.timestamp()).ok()?,
                ))
            })?;
            Some(Backup { location: self.at(key), revision, taken })
        };
        let mut backups: Vec<_> = objects.iter().filter_map(backup).collect();
        backups.sort_by_key(|backup| (backup.taken, backup.revision));
        Ok(backups)
    }

    /// Deletes all but the newest `keep`, and never `latest`, whatever the clocks said. Returns how many are left.
    pub async fn prune(&self, keep: usize, latest: &Location) -> Result<usize> {
        let mut older = self.series(false).await?;
        older.retain(|backup| backup.location != *latest);
        let surplus = older.len().saturating_sub(keep.saturating_sub(1));
        for Backup { location, .. } in older.iter().take(surplus) {
            self.objects.delete(&path_of(location)?).await.context(format_args!("cannot delete {location}"))?;
        }
        Ok(older.len() - surplus + 1)
    }
}

fn stamp(series: &str, key: &str) -> Option<(i64, Timestamp)> {
    let (revision, time) = key.strip_prefix(series)?.strip_prefix("_v")?.split_once('_')?;
    let time = DateTime::strptime(TIME_IN_NAME, time).ok()?.to_zoned(TimeZone::UTC).ok()?;
    Some((revision.parse().ok()?, time.timestamp()))
}

fn path_of(location: &Location) -> Result<Path> {
    Path::parse(&location.key).context(format_args!("{location} is not a valid key"))
}

struct Download {
    objects: Arc<dyn ObjectStore>,
    meta: ObjectMeta,
    done: u64,
}

impl Pieces for Download {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let range = self.done..self.meta.size.min(self.done + PART_BYTES as u64);
        if range.is_empty() {
            return Ok(None);
        }
        self.done = range.end;
        let read = async {
            let reply = self.objects.get_opts(&self.meta.location, GetOptions::new().with_range(Some(range))).await?;
            let append = async |mut piece: Vec<u8>, bytes| {
                piece.extend_from_slice(AsRef::<[u8]>::as_ref(&bytes));
                Ok(piece)
            };
            reply.into_stream().try_fold(Vec::new(), append).await
        };
        read.await.map(Some).context(format_args!("cannot read {}", self.meta.location))
    }
}

type Fields<'a> = Option<&'a BTreeMap<&'a str, String>>;

async fn s3(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    // Only keys are taken from a Secret: a `credential_process` there would run in the operator.
    let context = |name| ["credentials", "config"].iter().find_map(|file| default_profile(secret?.get(file)?, name));
    let patience = Patience { request_timeout: REQUEST_TIMEOUT, attempts: ATTEMPTS, ..Patience::default() };
    // It is only where to ask for the bucket's own, and without one the instance's metadata would be asked first.
    let region = context("region").or_else(|| std::env::var("AWS_REGION").ok());
    let region = region.or_else(|| secret.map(|_| "us-east-1".to_owned()));
    let mut settings = Settings::from_env(region.as_deref()).await.with_patience(patience);
    if secret.is_some() {
        let key = context("aws_access_key_id").zip(context("aws_secret_access_key"));
        let (id, key) = key.context(
            "the Secret's `credentials` must have aws_access_key_id and aws_secret_access_key under [default]",
        )?;
        settings = settings.with_key(&id, &key, context("aws_session_token"));
    }
    if let Some(endpoint) = &location.endpoint {
        settings = settings.with_endpoint(Service::S3, endpoint);
    }
    stanchion_aws::s3_store(&settings, &location.bucket).await.map_err(Error::new)
}

fn default_profile(file: &str, context: &str) -> Option<String> {
    let lines = file.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let profile = lines.skip_while(|line| !["[default]", "[profile default]"].contains(line)).skip(1);
    let mut settings = profile.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(context)).map(|(_, value)| value.trim().to_owned())
}

fn options(location: &Location) -> (ClientOptions, RetryConfig) {
    let is_plain = location.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
    let client = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(is_plain);
    (client, RetryConfig { max_retries: ATTEMPTS as usize - 1, ..RetryConfig::default() })
}

fn gcs(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    let blank = GoogleCloudStorageBuilder::new();
    let mut builder = match secret.map(|fields| (fields.get("access-token"), fields.get("credentials.json"))) {
        None => GoogleCloudStorageBuilder::from_env(),
        Some((Some(token), _)) => {
            blank.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.clone() })))
        }
        Some((None, Some(key))) => blank.with_service_account_key(key),
        Some((None, None)) => fail!("the Secret must have access-token or credentials.json"),
    };
    if let Some(endpoint) = &location.endpoint {
        builder = builder.with_base_url(endpoint);
    }
    let (client, retry) = options(location);
    let store = builder.with_bucket_name(&location.bucket).with_client_options(client).with_retry(retry).build();
    Ok(Arc::new(store.map_err(Error::new)?))
}

fn azure(location: &Location, secret: Fields<'_>) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = MicrosoftAzureBuilder::from_env();
    if let Some(fields) = secret {
        let credentials = fields.get("storage-account").zip(fields.get("storage-key"));
        let (account, key) = credentials.context("the Secret must have storage-account and storage-key")?;
        let domain = match fields.get("cloud").map(|cloud| cloud.to_lowercase()).as_deref() {
            None | Some("" | "azurepubliccloud") => "core.windows.net",
            Some("azurechinacloud") => "core.chinacloudapi.cn",
            Some("azureusgovernmentcloud") => "core.usgovcloudapi.net",
            Some(_) => fail!("the Secret's cloud must be AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud"),
        };
        let endpoint = format!("https://{account}.blob.{domain}");
        builder = MicrosoftAzureBuilder::new().with_account(account).with_access_key(key).with_endpoint(endpoint);
    }
    if let Some(endpoint) = &location.endpoint {
        builder = builder.with_endpoint(endpoint.clone());
    }
    let (client, retry) = options(location);
    let store = builder.with_container_name(&location.bucket).with_client_options(client).with_retry(retry).build();
    Ok(Arc::new(store.map_err(Error::new)?))
}
