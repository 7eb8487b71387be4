//! How a read or a write of a roll can fail.

use crate::reason::Reason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is retried until `--validation-timeout`. A write may have taken effect.
    #[error("{0}")]
    Transient(Box<dyn std::error::Error + Send + Sync>),
    /// The user's command lost its connection, as ssh does in a reboot. It has failed unless the node reboots.
    #[error("{0}")]
    Disconnected(Reason),
    /// It stops the roll at once.
    #[error("{0}")]
    Fatal(Reason),
}

impl Error {
    /// During a roll every error of a client is transient: even a denial may be a token that is about to be renewed.
    pub fn transient(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Transient(cause.into())
    }
}

impl From<stanchion_aws::Error> for Error {
    fn from(error: stanchion_aws::Error) -> Self {
        Self::transient(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::transient(error)
    }
}
