//! A failure, in words for the person on call. Nothing branches on these, so they have no variants.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

pub trait Context<T> {
    /// Puts what was being attempted before the cause.
    fn context(self, attempt: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for std::result::Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("{attempt}: {}", stanchion_control::error_chain(&cause))))
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, absence: impl Display) -> Result<T> {
        self.ok_or_else(|| Error::new(absence))
    }
}

/// Returns an [`Error`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)))
    };
}
pub(crate) use fail;
