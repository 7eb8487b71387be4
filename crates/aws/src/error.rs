//! What went wrong with a call, and what the caller can do about it.

use std::fmt;
use std::sync::Arc;

use crate::Service;

/// Its text is complete, and ends with that of its `source`.
#[derive(Clone, Debug)]
pub struct Error {
    pub service: Service,
    /// AWS's name for the call; empty if the fault is in the settings.
    pub action: &'static str,
    pub kind: ErrorKind,
    /// AWS's error code, if AWS answered with one.
    pub code: Option<String>,
    pub message: String,
    /// The request may have taken effect: read the current state before repeating a write.
    pub outcome_unknown: bool,
    pub(crate) cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Throttling, a server error, a broken connection, a timeout or a damaged reply. It may pass by itself.
    Transient,
    /// Credentials are missing, expired or wrong, or lack the permission.
    Denied,
    /// The group, instance, template, balancer or bucket does not exist, or is not a member.
    NotFound,
    /// AWS refused the request for another reason, or the settings are unusable.
    Invalid,
}

impl Error {
    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }

    /// AWS turned the request away because too many were sent, so it had no effect.
    pub fn is_throttled(&self) -> bool {
        !self.outcome_unknown && self.code.as_deref().is_some_and(|code| THROTTLED.contains(&code))
    }

    pub fn is_denied(&self) -> bool {
        self.kind == ErrorKind::Denied
    }

    pub fn is_not_found(&self) -> bool {
        self.kind == ErrorKind::NotFound
    }

    pub(crate) fn new(service: Service, action: &'static str, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { service, action, kind, code: None, message: message.into(), outcome_unknown: false, cause: None }
    }

    pub(crate) fn caused_by(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(cause.into().into()), ..self }
    }

    pub(crate) fn in_settings(service: Service, message: impl Into<String>) -> Self {
        Self::new(service, "", ErrorKind::Invalid, message)
    }

    pub(crate) fn has_expired_credentials(&self) -> bool {
        self.code.as_deref().is_some_and(|code| EXPIRED.contains(&code))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action {
            "" => write!(f, "AWS settings: ")?,
            action => write!(f, "{} {action}: ", self.service)?,
        }
        if let Some(code) = &self.code {
            write!(f, "{code}: ")?;
        }
        f.write_str(&self.message)?;
        // Libraries keep the useful part at the end of the chain.
        let mut causes = std::iter::successors(std::error::Error::source(self), |cause| cause.source());
        causes
            .try_for_each(|cause| write!(f, ": {}", cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

const THROTTLED: [&str; 6] = [
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "EC2ThrottledException",
];
const BUSY: [&str; 4] =
    ["ResourceContention", "ScalingActivityInProgress", "RequestTimeout", "PriorRequestNotComplete"];
// EC2 says `RequestExpired` where the others say `ExpiredToken`.
const EXPIRED: [&str; 3] = ["ExpiredToken", "ExpiredTokenException", "RequestExpired"];
const DENIED: [&str; 8] = [
    "AccessDenied",
    "AccessDeniedException",
    "AuthFailure",
    "InvalidClientTokenId",
    "MissingAuthenticationToken",
    "OptInRequired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
];

/// Whether AWS turned the request away unread. EC2 does so with a 503, which otherwise leaves the outcome open.
pub(crate) fn is_throttling(status: u16, code: &str) -> bool {
    status == 429 || THROTTLED.contains(&code)
}

pub(crate) fn classify(status: u16, code: &str, message: &str) -> ErrorKind {
    // Auto Scaling has one code for every bad request, so only the message tells.
    let missing_in_auto_scaling =
        code == "ValidationError" && (message.contains("not found") || message.contains("not part of"));
    // AWS always gives a code, so this comes from a proxy or a firewall, and says nothing about the credentials.
    let is_from_proxy = status == 403 && code.is_empty();
    if is_throttling(status, code) || BUSY.contains(&code) || is_from_proxy || status >= 500 || status == 408 {
        ErrorKind::Transient
    } else if matches!(status, 401 | 403) || DENIED.contains(&code) || EXPIRED.contains(&code) {
        ErrorKind::Denied
    } else if code.contains("NotFound")
        || matches!(code, "InvalidTarget" | "InvalidInstance")
        || missing_in_auto_scaling
    {
        ErrorKind::NotFound
    } else {
        ErrorKind::Invalid
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_403_is_a_denial_only_if_its_code_says_so() {
        let kinds = ["UnauthorizedOperation", "RequestLimitExceeded", ""].map(|code| classify(403, code, ""));
        assert_eq!(kinds, [ErrorKind::Denied, ErrorKind::Transient, ErrorKind::Transient]);
    }
}
