//! The crate's error: a message for the person on call, and the error that caused it.

use std::fmt::{self, Display};
use std::sync::Arc;

use stanchion_control::error_chain;

/// The message already includes the cause's, without any credentials that it quotes. So the cause is not also offered
/// as [`std::error::Error::source`]; [`Error::cause_of_type`] returns it.
#[derive(Clone)]
pub struct Error {
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error that no other caused, such as an invalid field.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), cause: None }
    }

    pub fn caused_by(message: impl Display, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: message.to_string(), cause: Some(Arc::new(cause)) }
    }

    /// For a cause whose own message says enough.
    pub fn from_cause(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::caused_by(cause.to_string(), cause)
    }

    /// The nearest cause that has this type.
    pub fn cause_of_type<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let cause = self.cause.as_deref()?;
        cause.downcast_ref().or_else(|| cause.downcast_ref::<Self>()?.cause_of_type())
    }

    /// Whether etcd answered, and refused our credentials. Such a member is running.
    pub fn is_access_denied(&self) -> bool {
        self.cause_of_type().is_some_and(stanchion_etcd_client::Error::is_access_denied)
    }
}

impl From<stanchion_etcd_client::Error> for Error {
    fn from(cause: stanchion_etcd_client::Error) -> Self {
        Self::from_cause(cause)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Leaves out the cause, whose fields may quote credentials.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&self.message).finish()
    }
}

impl std::error::Error for Error {}

pub trait Context<T> {
    /// Puts what was being attempted before the cause.
    fn context(self, attempt: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for std::result::Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T> {
        self.map_err(|cause| Error::caused_by(format!("{attempt}: {}", error_chain(&cause)), cause))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_found_through_any_number_of_contexts() {
        let denied: std::result::Result<(), _> = Err(stanchion_etcd_client::Error::Denied("no role".into()));
        let error = denied.context("cannot read").context("cannot back up").unwrap_err();
        assert_eq!(error.to_string(), "cannot back up: cannot read: etcd denied the request: no role");
        assert!(error.is_access_denied() && !Error::new("etcd denied the request").is_access_denied());
    }
}
