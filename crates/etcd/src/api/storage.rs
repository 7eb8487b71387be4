//! Where backups are kept, in each of the ways that specs have spelled it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stanchion_input::given;

use super::{Cadence, Retention, object_name};
use crate::error::fail;
use crate::snapshot::Recipients;
use crate::{Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cloud {
    S3,
    #[serde(rename = "GCS")]
    Gcs,
    #[serde(rename = "ABS")]
    Azure,
}

impl Cloud {
    const SCHEMES: [(Self, &str); 3] = [(Self::S3, "s3://"), (Self::Gcs, "gs://"), (Self::Azure, "az://")];

    /// The cloud that a URL's scheme names, and the rest of the URL.
    pub(super) fn of_url(url: &str) -> Option<(Self, &str)> {
        Self::SCHEMES.iter().find_map(|(cloud, scheme)| Some((*cloud, url.strip_prefix(scheme)?)))
    }

    /// Its block in a spec, and the field there that names the Secret.
    pub fn fields(self) -> (&'static str, &'static str) {
        match self {
            Self::S3 => ("s3", "awsSecret"),
            Self::Gcs => ("gcs", "gcpSecret"),
            Self::Azure => ("abs", "absSecret"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub cloud: Cloud,
    pub bucket: String,
    /// The object, how the names of a series of objects begin, or the folder of a continuous backup.
    pub key: String,
    /// Without one, the credentials are the process's own, which an object may use only under a grant.
    pub secret: Option<String>,
    pub endpoint: Option<String>,
    /// The Secret with the keys that decrypt what is there.
    #[serde(default, rename = "identitySecret", skip_serializing_if = "Option::is_none")]
    pub identity_secret: Option<String>,
}

impl Location {
    /// Something in this folder.
    pub fn join(&self, name: impl fmt::Display) -> Self {
        Self { key: format!("{}/{name}", self.key), ..self.clone() }
    }

    /// As [`FromStr`], for a URL that may end with a slash.
    pub fn of_folder(url: &str) -> Result<Self> {
        url.trim_end_matches('/').parse()
    }

    /// A process's own credentials go only to the endpoint that its own settings name.
    pub fn check_endpoint(&self) -> Result<()> {
        if self.endpoint.is_some() && self.secret.is_none() {
            fail!("an endpoint needs a Secret with credentials for it: set {}", self.cloud.fields().1);
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = Cloud::SCHEMES.iter().find(|(cloud, _)| *cloud == self.cloud).map_or("", |(_, scheme)| scheme);
        write!(f, "{scheme}{}/{}", self.bucket, self.key)
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let (cloud, path) =
            Cloud::of_url(url).context(format_args!("{url:?} does not begin with s3://, gs:// or az://"))?;
        let (bucket, key) = split_path(path).context(format_args!("{url:?} names no object: add BUCKET/KEY"))?;
        Ok(Self { cloud, bucket, key, secret: None, endpoint: None, identity_secret: None })
    }
}

fn split_path(path: &str) -> Option<(String, String)> {
    let (bucket, key) = path.split_once('/').filter(|(bucket, key)| !bucket.is_empty() && !key.is_empty())?;
    (!key.ends_with('/')).then(|| (bucket.to_owned(), key.to_owned()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub location: Location,
    /// Objects get their revision and time appended to the key.
    pub is_series: bool,
    /// The key is the folder of a history, and the cadence is that of its snapshots.
    pub is_continuous: bool,
    /// `None` for one backup only, or for a continuous one's default.
    pub cadence: Option<Cadence>,
    /// `None` keeps them all.
    pub retention: Option<Retention>,
    pub recipients: Recipients,
    /// How often the newest backup is restored to see that it can be.
    pub verification: Option<Cadence>,
    pub timeout: Duration,
    /// A backup succeeds although it lacks the keys of etcd's v2 store.
    pub ignores_v2_keys: bool,
}

impl Schedule {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);

    /// One backup, under exactly this name.
    pub fn once(location: Location) -> Self {
        Self {
            location,
            is_series: false,
            is_continuous: false,
            cadence: None,
            retention: None,
            recipients: Recipients::default(),
            verification: None,
            timeout: Self::DEFAULT_TIMEOUT,
            ignores_v2_keys: false,
        }
    }
}

/// The `s3`, `abs` or `gcs` block of any kind and release.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Block {
    path: Option<String>,
    #[serde(alias = "s3Bucket", alias = "absContainer")]
    pub bucket: Option<String>,
    prefix: Option<String>,
    #[serde(alias = "awsSecret", alias = "absSecret", alias = "gcpSecret")]
    pub secret: Option<String>,
    endpoint: Option<String>,
    /// Requests are always in path style.
    force_path_style: Option<bool>,
}

impl Block {
    /// Whether it leaves the choice of the server and the folder to the operator.
    pub fn is_in_bucket(&self, bucket: Option<&String>) -> bool {
        let is_unset = |field: &Option<String>| given(field.clone()).is_none();
        is_unset(&self.endpoint) && is_unset(&self.path) && bucket.is_some() && self.bucket.as_ref() == bucket
    }
}

/// The blocks of one spec, under the field `parent`.
pub(super) struct Blocks<'a> {
    pub parent: &'a str,
    pub s3: Option<Block>,
    pub abs: Option<Block>,
    pub gcs: Option<Block>,
}

impl Blocks<'_> {
    /// Lets the path end with a slash.
    pub fn naming_a_folder(mut self) -> Self {
        for block in [&mut self.s3, &mut self.abs, &mut self.gcs].into_iter().flatten() {
            block.path = block.path.as_ref().map(|path| path.trim_end_matches('/').to_owned());
        }
        self
    }

    /// The store that `storage_type` picks, or the only one given. Early releases named a bucket and no path, and kept
    /// each cluster's backups in a folder of its own: `series` is that cluster's namespace and name.
    pub fn locate(self, storage_type: Option<String>, series: Option<(&str, &str)>) -> Result<(Location, bool)> {
        let Self { parent, s3, abs, gcs } = self;
        let blocks = [(Cloud::S3, s3), (Cloud::Azure, abs), (Cloud::Gcs, gcs)];
        let mut blocks: Vec<_> = blocks.into_iter().filter_map(|(cloud, block)| Some((cloud, block?))).collect();
        if let Some(chosen) = given(storage_type) {
            if !["s3", "abs", "gcs"].contains(&chosen.to_lowercase().as_str()) {
                fail!("{parent}: storage type {chosen} is not supported: use S3, GCS or ABS");
            }
            blocks.retain(|(cloud, _)| cloud.fields().0.eq_ignore_ascii_case(&chosen));
        }
        let Ok([(cloud, block)]) = <[_; 1]>::try_from(blocks) else {
            fail!("{parent}: give the one block, s3, gcs or abs, that the storage type names");
        };

        let (name, secret_field) = cloud.fields();
        let field = format!("{parent}.{name}");
        let (bucket, key, is_series) = match (given(block.path), given(block.bucket), series) {
            (Some(path), ..) => {
                let (bucket, key) =
                    split_path(&path).context(format_args!("{field}.path: {path:?} is not BUCKET/KEY"))?;
                (bucket, key, false)
            }
            (None, Some(bucket), Some((namespace, cluster))) => {
                let prefix = given(block.prefix).unwrap_or_default();
                let key = format!("{}/v1/{namespace}/{cluster}/etcd.backup", prefix.trim_matches('/'));
                (bucket, key.trim_start_matches('/').to_owned(), true)
            }
            _ => fail!("{field}.path: this field is required: write BUCKET/KEY"),
        };
        let secret = object_name(&format!("{field}.{secret_field}"), block.secret)?;
        if cloud == Cloud::S3 && block.force_path_style == Some(false) {
            tracing::debug!("{field}.forcePathStyle: requests name the bucket in their path all the same");
        }
        let with_scheme =
            |endpoint: String| if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") };
        let endpoint = given(block.endpoint).map(with_scheme);
        Ok((Location { cloud, bucket, key, secret, endpoint, identity_secret: None }, is_series))
    }
}

/// Zero means "not set" in every field that counts seconds.
pub(super) fn seconds(count: Option<u32>) -> Option<Duration> {
    count.filter(|&count| count > 0).map(|count| Duration::from_secs(count.into()))
}
