//! Credentials, fetched once and renewed before they expire: a roll outlasts an assumed role's hour.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use tokio::sync::Mutex;

use crate::ErrorKind;

const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(30);
/// Long enough for a `credential_process` that waits for a hardware key.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const NONE_FOUND: &str = "no AWS credentials found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

pub(crate) struct CredentialCache {
    provider: Option<SharedCredentialsProvider>,
    held: Mutex<Option<Held>>,
}

struct Held {
    credentials: Credentials,
    asked_at: SystemTime,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct NoCredentials {
    pub kind: ErrorKind,
    pub message: &'static str,
    #[source]
    pub cause: Option<CredentialsError>,
}

impl CredentialCache {
    pub fn new(provider: Option<SharedCredentialsProvider>) -> Arc<Self> {
        Arc::new(Self { provider, held: Mutex::new(None) })
    }

    pub async fn get(&self) -> Result<Credentials, NoCredentials> {
        self.get_at(SystemTime::now()).await
    }

    /// Drops credentials that AWS has called expired.
    pub async fn forget(&self) {
        *self.held.lock().await = None;
    }

    async fn get_at(&self, now: SystemTime) -> Result<Credentials, NoCredentials> {
        let mut held = self.held.lock().await;
        let credentials = match held.as_ref().filter(|held| held.valid_at(now)) {
            Some(old) if old.valid_at(now + RENEW_AHEAD) || now < old.asked_at + RENEW_AT_MOST_EVERY => {
                return Ok(old.credentials.clone());
            }
            Some(old) => self.fetch().await.unwrap_or_else(|_| old.credentials.clone()),
            None => self.fetch().await?,
        };
        *held = Some(Held { credentials: credentials.clone(), asked_at: now });
        Ok(credentials)
    }

    async fn fetch(&self) -> Result<Credentials, NoCredentials> {
        let none_found = || NoCredentials { kind: ErrorKind::Denied, message: NONE_FOUND, cause: None };
        let provider = self.provider.as_ref().ok_or_else(none_found)?;
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, provider.provide_credentials()).await;
        fetched.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(FETCH_TIMEOUT))).map_err(|error| {
            let kind = match error {
                CredentialsError::CredentialsNotLoaded(_) => return none_found(),
                CredentialsError::ProviderTimedOut(_) => ErrorKind::Transient,
                _ => ErrorKind::Denied,
            };
            NoCredentials { kind, message: "cannot get AWS credentials", cause: Some(error) }
        })
    }
}

impl Held {
    fn valid_at(&self, time: SystemTime) -> bool {
        self.credentials.expiry().is_none_or(|expiry| time < expiry)
    }
}

impl fmt::Debug for CredentialCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<credentials>")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use aws_credential_types::credential_fn::provide_credentials_fn;

    use super::*;

    fn minute(n: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(60 * n)
    }

    #[tokio::test]
    async fn credentials_are_renewed_early_and_kept_while_renewal_fails() {
        // Key N expires after N hours, and there is no third.
        let issued = AtomicU64::new(1);
        let provider = provide_credentials_fn(move || {
            let n = issued.fetch_add(1, Ordering::Relaxed);
            std::future::ready(match n {
                1 | 2 => Ok(Credentials::new(n.to_string(), "secret", None, Some(minute(60 * n)), "test")),
                _ => Err(CredentialsError::provider_error("the session has ended")),
            })
        });
        let cache = CredentialCache::new(Some(SharedCredentialsProvider::new(provider)));

        for (now, key) in [(0, "1"), (50, "1"), (56, "2"), (118, "2")] {
            assert_eq!(cache.get_at(minute(now)).await.unwrap().access_key_id(), key, "minute {now}");
        }
        let error = cache.get_at(minute(121)).await.unwrap_err();
        assert!(format!("{:?}", error.cause).contains("the session has ended"), "{error:?}");
    }
}
