//! What both kinds of state store return.

use super::error::BackendError;

/// Identifies a file's content, for a conditional write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub(super) String);

/// It has no `Debug`, since it may hold keys.
pub struct File {
    pub bytes: Vec<u8>,
    pub version: Version,
}

/// The names directly inside a folder.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<String>,
    pub(super) folders: Vec<String>,
}

pub(super) fn too_large() -> BackendError {
    BackendError::Permanent(format!("it is larger than {} MiB", stanchion_input::MAX_BYTES >> 20))
}
