//! What went wrong with a call, and what the caller can do about it.

use serde_json::Value;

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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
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
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn bad_reply(what: &str) -> Self {
        Self::new(ErrorKind::Transient, format!("Hetzner's reply {what}"))
    }

    pub(crate) fn unanswered(error: reqwest::Error) -> Self {
        let error: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::new(ErrorKind::Transient, format!("Hetzner's API does not answer: {cause}"))
    }

    pub(crate) fn from_reply(status: u16, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |name| body.get("error")?.get(name)?.as_str();
        let code = field("code").unwrap_or_default();
        let kind = match (status, code) {
            (_, "resource_locked" | "protected" | "resource_limit_exceeded") => ErrorKind::Refused,
            _ if TRANSIENT_CODES.contains(&code) => ErrorKind::Transient,
            (429, _) | (_, "rate_limit_exceeded") => ErrorKind::RateLimited,
            (401, _) | (_, "unauthorized" | "token_readonly" | "forbidden") => ErrorKind::Denied,
            // A 403 without a code comes from a proxy or a firewall, and says nothing about the token.
            (403, "") | (408 | 409 | 423 | 500.., _) => ErrorKind::Transient,
            _ => ErrorKind::Refused,
        };
        let said = format!("{} (HTTP {})", field("message").unwrap_or("no message"), format!("{status} {code}").trim());
        match kind {
            ErrorKind::Denied => Self::new(
                kind,
                format!("Hetzner refuses the API token: {said}; set HCLOUD_API_TOKEN to one that may read and write"),
            ),
            _ => Self::new(kind, format!("Hetzner answers: {said}")),
        }
    }

    pub(crate) fn is_worth_retrying(&self) -> bool {
        matches!(self.kind, ErrorKind::Transient | ErrorKind::RateLimited)
    }
}
