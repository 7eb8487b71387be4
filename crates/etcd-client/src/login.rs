//! A user of etcd's authentication, and the token that a member gave it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tonic::metadata::AsciiMetadataValue;

use crate::wire::AuthenticateRequest;

/// Clones share the token, since each login costs the member a password hash and an entry in its log.
///
/// Use one value for one member only. etcd holds a call back until it has applied the log entry that issued the token.
#[derive(Clone)]
pub struct Login {
    user: String,
    password: String,
    token: Arc<Mutex<Option<AsciiMetadataValue>>>,
}

impl Login {
    pub fn new(user: &str, password: &str) -> Self {
        Self { user: user.to_owned(), password: password.to_owned(), token: Arc::default() }
    }

    /// The same user with no token yet, for another member.
    pub fn without_token(&self) -> Self {
        Self::new(&self.user, &self.password)
    }

    pub(crate) fn request(&self) -> AuthenticateRequest {
        AuthenticateRequest { name: self.user.clone(), password: self.password.clone() }
    }

    pub(crate) fn token(&self) -> Option<AsciiMetadataValue> {
        self.token.lock().clone()
    }

    pub(crate) fn set_token(&self, token: Option<&str>) {
        let mut token: Option<AsciiMetadataValue> = token.and_then(|token| token.parse().ok());
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        *self.token.lock() = token;
    }
}

/// Compares the user and the password.
impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user && self.password == other.password
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}
