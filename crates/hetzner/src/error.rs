//! What went wrong with a call, and what the caller can do about it.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::DEFAULT_ENDPOINT;

/// The code decides, not the HTTP status: `maintenance` comes with a 403, and `service_error` with a 422.
const TRANSIENT_CODES: [&str; 8] = [
    "conflict",
    "locked",
    "maintenance",
    "resource_unavailable",
    "robot_unavailable",
    "service_error",
    "timeout",
    "unavailable",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Hetzner's endpoint must be a URL like {DEFAULT_ENDPOINT}")]
    InvalidEndpoint,
    #[error("the Hetzner API token has a line break or control character in it")]
    InvalidToken,
    #[error("cannot set up HTTPS: {}", innermost(.0))]
    Https(#[source] reqwest::Error),
    #[error("no longer the leader")]
    NotPermitted,
    #[error("Hetzner's API does not answer: {}", innermost(.0))]
    Unanswered(#[source] reqwest::Error),
    #[error(transparent)]
    Api(ApiError),
    /// With what is wrong with it, as the rest of a sentence.
    #[error("Hetzner's reply {0}")]
    BadReply(String),
    #[error("Hetzner's action {id} failed: {message} ({code})")]
    ActionFailed { id: i64, code: String, message: String },
    #[error("Hetzner's action {id} has not ended after {after:?}")]
    ActionTimedOut { id: i64, after: Duration },
    #[error("an action is running on the server {server}")]
    Locked { server: i64 },
    #[error("the server {server} is not attached to the address's network")]
    NotInNetwork { server: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A lock, a conflict, maintenance, a server error, a broken connection or a damaged reply. It may pass by itself.
    Transient,
    /// The project's requests are used up, and this one had no effect. One more is allowed each second.
    RateLimited,
    /// The token is wrong, or may not write.
    Denied,
    /// Refused for another reason, or the settings are unusable.
    Refused,
    /// The client's permit has ended, so nothing was sent.
    NotPermitted,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidEndpoint | Self::InvalidToken | Self::Https(_) | Self::NotInNetwork { .. } => {
                ErrorKind::Refused
            }
            Self::Locked { .. } => ErrorKind::Transient,
            Self::NotPermitted => ErrorKind::NotPermitted,
            Self::Api(error) => error.kind(),
            Self::Unanswered(_) | Self::BadReply(_) | Self::ActionFailed { .. } | Self::ActionTimedOut { .. } => {
                ErrorKind::Transient
            }
        }
    }

    pub(crate) fn bad_reply(what: &str) -> Self {
        Self::BadReply(what.to_owned())
    }

    pub(crate) fn is_worth_retrying(&self) -> bool {
        matches!(self.kind(), ErrorKind::Transient | ErrorKind::RateLimited)
    }
}

/// A reply whose HTTP status is not one of success.
#[derive(Debug, thiserror::Error)]
pub struct ApiError {
    pub status: u16,
    /// Empty if the reply has none.
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub(crate) fn from_reply(status: u16, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |name| body.get("error")?.get(name)?.as_str();
        let (code, message) = (field("code").unwrap_or_default(), field("message").unwrap_or("no message"));
        Self { status, code: code.to_owned(), message: message.to_owned() }
    }

    fn kind(&self) -> ErrorKind {
        match (self.status, self.code.as_str()) {
            (_, "resource_locked" | "protected" | "resource_limit_exceeded") => ErrorKind::Refused,
            (_, code) if TRANSIENT_CODES.contains(&code) => ErrorKind::Transient,
            (429, _) | (_, "rate_limit_exceeded") => ErrorKind::RateLimited,
            (401, _) | (_, "unauthorized" | "token_readonly" | "forbidden") => ErrorKind::Denied,
            // A 403 without a code comes from a proxy or a firewall, and says nothing about the token.
            (403, "") | (408 | 409 | 423 | 500.., _) => ErrorKind::Transient,
            _ => ErrorKind::Refused,
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, code, message } = self;
        let said = format!("{message} (HTTP {})", format!("{status} {code}").trim());
        if self.kind() == ErrorKind::Denied {
            write!(f, "Hetzner refuses the API token: {said}; set HCLOUD_API_TOKEN to one that may read and write")
        } else {
            write!(f, "Hetzner answers: {said}")
        }
    }
}

/// The outer errors say only that a request failed.
fn innermost(error: &reqwest::Error) -> &dyn std::error::Error {
    let error: &dyn std::error::Error = error;
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}
