//! A state store in a folder. A version is a hash of the content.
//!
//! Writers take an OS lock on the file's folder, which leaves nothing behind and ends with its process. They rename a
//! finished file into place, so readers need no lock.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use stanchion_input::MAX_BYTES;

use super::error::BackendError;
use super::file::{File, Listing, Version, too_large};

const LOCK_POLL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct Disk {
    root: PathBuf,
}

impl Disk {
    pub(super) fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<File>, BackendError> {
        self.blocking(path, read).await
    }

    pub(super) async fn list(&self, path: &str) -> Result<Listing, BackendError> {
        self.blocking(path, |folder| {
            let mut listing = Listing::default();
            for entry in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                let names = if entry.path().is_dir() { &mut listing.folders } else { &mut listing.files };
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
            Ok(listing)
        })
        .await
    }

    pub(super) async fn write(
        &self,
        path: &str,
        bytes: Vec<u8>,
        over: Option<&Version>,
    ) -> Result<Version, BackendError> {
        let expected = over.cloned();
        let folder = self.lock_folder_of(path).await?;
        self.blocking(path, move |path| {
            if read(path)?.map(|file| file.version) != expected {
                return Err(BackendError::Conflict);
            }
            let draft = path.with_file_name(".stanchion-draft");
            let mut file = fs::File::create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)?;
            folder.sync_all()?;
            Ok(version_of(&bytes))
        })
        .await
    }

    pub(super) async fn delete(&self, path: &str, expected: &Version) -> Result<(), BackendError> {
        let expected = expected.clone();
        let folder = self.lock_folder_of(path).await?;
        self.blocking(path, move |path| match read(path)? {
            Some(file) if file.version != expected => Err(BackendError::Conflict),
            Some(_) => Ok(fs::remove_file(path).and_then(|()| folder.sync_all())?),
            None => Ok(()),
        })
        .await
    }

    /// Polls, so that the caller's deadline can end the wait: a blocked thread would write long after it.
    async fn lock_folder_of(&self, path: &str) -> Result<fs::File, BackendError> {
        let open = |path: &Path| {
            let folder = path.parent().unwrap_or(path);
            fs::create_dir_all(folder)?;
            Ok(fs::File::open(folder)?)
        };
        let folder = self.blocking(path, open).await?;
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }

    /// Checks the root first: if it is mistyped or not mounted, a missing file says nothing.
    async fn blocking<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Path) -> Result<T, BackendError> + Send + 'static,
    ) -> Result<T, BackendError> {
        let (root, path) = (self.root.clone(), self.root.join(path));
        let task = tokio::task::spawn_blocking(move || match unless_absent(fs::metadata(&root))? {
            Some(metadata) if metadata.is_dir() => work(&path),
            _ => Err(BackendError::Permanent(format!("there is no folder {}: check --state", root.display()))),
        });
        task.await.unwrap_or_else(|error| Err(BackendError::Transient(error.to_string())))
    }
}

fn read(path: &Path) -> Result<Option<File>, BackendError> {
    let Some(file) = unless_absent(fs::File::open(path))? else { return Ok(None) };
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(too_large());
    }
    Ok(Some(File { version: version_of(&bytes), bytes }))
}

fn version_of(bytes: &[u8]) -> Version {
    Version(BASE64_STANDARD.encode(Sha256::digest(bytes)))
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl From<io::Error> for BackendError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::Interrupted
            | ErrorKind::TimedOut
            | ErrorKind::ResourceBusy
            | ErrorKind::StaleNetworkFileHandle => Self::Transient(error.to_string()),
            _ => Self::Permanent(error.to_string()),
        }
    }
}
