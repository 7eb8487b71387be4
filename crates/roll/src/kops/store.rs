//! The files of a state store, wherever it is. Every call has a deadline, and a failed read is never taken for a
//! missing file.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use stanchion_input::Document;

use super::bucket::Bucket;
use super::disk::Disk;
use super::error::BackendError;
use super::file::{File, Listing, Version};
use super::{Cluster, Error, Location};

const DEADLINE: Duration = Duration::from_secs(30);
const CONCURRENT_READS: usize = 16;

#[derive(Clone)]
enum Backend {
    Bucket(Bucket),
    Disk(Disk),
}

#[derive(Clone)]
pub struct StateStore {
    url: Arc<str>,
    backend: Backend,
    deadline: Duration,
}

impl StateStore {
    /// `aws` is used only for a store on S3.
    pub async fn open(location: &Location, aws: &stanchion_aws::Settings) -> Result<Self, Error> {
        let url = location.to_string();
        let backend = match location {
            Location::Disk(root) => Backend::Disk(Disk::new(root)),
            Location::S3 { bucket, prefix } => {
                let opened = with_timeout(DEADLINE, Bucket::open(aws, bucket, prefix)).await;
                Backend::Bucket(opened.map_err(|failure| failure.during("open", url.clone()))?)
            }
        };
        Ok(Self { url: url.into(), backend, deadline: DEADLINE })
    }

    /// Changes the time allowed for each call from 30 s.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn folder(&self, cluster: &str) -> Result<ClusterFolder, Error> {
        if !is_path_segment(cluster) {
            return Err(Error::InvalidName(cluster.to_owned()));
        }
        Ok(ClusterFolder { store: self.clone(), cluster: cluster.to_owned() })
    }

    /// The folders that hold a `config`, sorted.
    pub async fn cluster_names(&self) -> Result<Vec<String>, Error> {
        let with_config = |name: String| async move {
            let is_cluster = self.list(&name).await?.files.iter().any(|file| file == "config");
            Ok::<_, Error>(is_cluster.then_some(name))
        };
        let folders = stream::iter(self.list("").await?.folders);
        let names: Vec<_> = folders.map(with_config).buffered(CONCURRENT_READS).try_collect().await?;
        Ok(names.into_iter().flatten().collect())
    }

    async fn list(&self, path: &str) -> Result<Listing, Error> {
        let listing = match &self.backend {
            Backend::Bucket(bucket) => self.call("list", path, bucket.list(path)).await,
            Backend::Disk(disk) => self.call("list", path, disk.list(path)).await,
        }?;
        // Editors, file managers and our own writes leave hidden files behind.
        let tidy = |mut names: Vec<String>| {
            names.retain(|name| !name.starts_with('.'));
            names.sort();
            names
        };
        Ok(Listing { files: tidy(listing.files), folders: tidy(listing.folders) })
    }

    async fn call<T>(
        &self,
        action: &'static str,
        path: &str,
        call: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, Error> {
        with_timeout(self.deadline, call)
            .await
            .map_err(|failure| failure.during(action, format!("{}/{path}", self.url)))
    }
}

/// One cluster's part of the store. Paths are relative to it.
///
/// `kops delete cluster` refuses to run while the folder holds a file that it does not know, so delete ours after use.
#[derive(Clone)]
pub struct ClusterFolder {
    store: StateStore,
    cluster: String,
}

impl ClusterFolder {
    /// Reads the Cluster and all its InstanceGroups. One unreadable group fails it all: it could be a control plane's.
    pub async fn load(&self) -> Result<Cluster, Error> {
        let Some(config) = self.document("config").await? else {
            let known = self.store.cluster_names().await?;
            return Err(Error::UnknownCluster { name: self.cluster.clone(), store: self.store.url.to_string(), known });
        };
        let read_group = |name: String| async move {
            let path = format!("instancegroup/{name}");
            let vanished =
                || BackendError::Transient("it was listed, but is gone".into()).during("read", self.url(&path));
            Ok::<_, Error>((self.document(&path).await?.ok_or_else(vanished)?, Some(name)))
        };
        let names = stream::iter(self.list("instancegroup").await?);
        let groups: Vec<_> = names.map(read_group).buffered(CONCURRENT_READS).try_collect().await?;
        Cluster::read(&config, Some(&self.cluster), &groups)
    }

    /// Where `path` is, for messages.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{}/{path}", self.store.url, self.cluster)
    }

    /// `None` only if the store is there and the file is not.
    pub async fn read(&self, path: &str) -> Result<Option<File>, Error> {
        let path = &self.locate(path)?;
        match &self.store.backend {
            Backend::Bucket(bucket) => self.store.call("read", path, bucket.read(path)).await,
            Backend::Disk(disk) => self.store.call("read", path, disk.read(path)).await,
        }
    }

    /// The names of the files directly inside `folder`, sorted, without hidden ones.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        Ok(self.store.list(&self.locate(folder)?).await?.files)
    }

    /// Fails with [`Error::Conflict`] if the file exists.
    pub async fn create(&self, path: &str, bytes: Vec<u8>) -> Result<Version, Error> {
        self.write(path, bytes, None).await
    }

    /// Fails with [`Error::Conflict`] if the file has changed or is gone.
    pub async fn replace(&self, path: &str, bytes: Vec<u8>, version: &Version) -> Result<Version, Error> {
        self.write(path, bytes, Some(version)).await
    }

    /// Folders and AWS's own S3 have them.
    pub fn may_lack_conditional_writes(&self) -> bool {
        matches!(&self.store.backend, Backend::Bucket(bucket) if bucket.has_custom_endpoint())
    }

    /// Writes without a condition, for a store that has none.
    pub async fn overwrite(&self, path: &str, bytes: Vec<u8>) -> Result<Version, Error> {
        match &self.store.backend {
            Backend::Bucket(bucket) => {
                let path = &self.locate(path)?;
                self.store.call("write", path, bucket.put(path, &bytes, object_store::PutMode::Overwrite)).await
            }
            Backend::Disk(_) => self.write(path, bytes, self.read(path).await?.map(|file| file.version).as_ref()).await,
        }
    }

    /// Fails with [`Error::Conflict`] if the file has changed; one that is gone already is a success.
    ///
    /// On S3 the check and the deletion are two requests, so only a writer that holds a lock on the file should delete.
    pub async fn delete(&self, path: &str, version: &Version) -> Result<(), Error> {
        let path = &self.locate(path)?;
        match &self.store.backend {
            Backend::Bucket(bucket) => self.store.call("delete", path, bucket.delete(path, version)).await,
            Backend::Disk(disk) => self.store.call("delete", path, disk.delete(path, version)).await,
        }
    }

    /// The one object that kops keeps in each file.
    pub(super) async fn document(&self, path: &str) -> Result<Option<Document>, Error> {
        let Some(file) = self.read(path).await? else { return Ok(None) };
        let url = self.url(path);
        match <[Document; 1]>::try_from(stanchion_input::parse(&url, &file.bytes)?) {
            Ok([document]) => Ok(Some(document)),
            Err(documents) => {
                let message = format!("expected one object, found {}: restore the file", documents.len());
                Err(stanchion_input::Error::in_file(&url, message).into())
            }
        }
    }

    async fn write(&self, path: &str, bytes: Vec<u8>, over: Option<&Version>) -> Result<Version, Error> {
        let path = &self.locate(path)?;
        match &self.store.backend {
            Backend::Bucket(bucket) => self.store.call("write", path, bucket.write(path, bytes, over)).await,
            Backend::Disk(disk) => self.store.call("write", path, disk.write(path, bytes, over)).await,
        }
    }

    fn locate(&self, path: &str) -> Result<String, Error> {
        if !path.split('/').all(is_path_segment) {
            return Err(Error::InvalidName(path.to_owned()));
        }
        Ok(format!("{}/{path}", self.cluster))
    }
}

fn is_path_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|character: char| character == '/' || character.is_control())
}

async fn with_timeout<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, BackendError>>,
) -> Result<T, BackendError> {
    let timed_out = |_| Err(BackendError::Transient(format!("no answer within {deadline:?}")));
    tokio::time::timeout(deadline, call).await.unwrap_or_else(timed_out)
}
