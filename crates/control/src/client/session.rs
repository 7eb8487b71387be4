//! Sends requests with credentials that are current, over connections that were made with them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use kube::Config;
use kube::client::Body;
use tokio::sync::Mutex;
use tower::BoxError;

use super::context::read;
use super::credentials::{Credentials, REREAD_FILES_AFTER};
use super::transport::Transport;
use super::{ClientError, SkippedChecks, certificates_in};

/// Clones share one session.
#[derive(Clone)]
pub(super) struct Sessions {
    source: Arc<Source>,
    current: Arc<Mutex<Arc<Session>>>,
}

struct Source {
    config: Config,
    skipped: SkippedChecks,
}

struct Session {
    credentials: Credentials,
    authorities: Option<Vec<Vec<u8>>>,
    transport: Transport,
    is_refused: AtomicBool,
}

impl Sessions {
    pub fn open(config: Config, skipped: SkippedChecks) -> Result<Self, ClientError> {
        let source = Source { config, skipped };
        let first = source.session(None)?;
        Ok(Self { source: Arc::new(source), current: Arc::new(Mutex::new(Arc::new(first))) })
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let session = self.current().await?;
        if let Some(authorization) = &session.credentials.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
        }
        let response = session.transport.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            session.is_refused.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn current(&self) -> Result<Arc<Session>, BoxError> {
        let mut current = Arc::clone(&self.current).lock_owned().await;
        let is_due = current.credentials.renew_at.is_some_and(|time| time <= Timestamp::now());
        if !is_due && !current.is_refused.load(Ordering::Relaxed) {
            return Ok(Arc::clone(&current));
        }
        // The task keeps the lock, so a plugin that outlasts this request's deadline still serves the next one.
        let source = Arc::clone(&self.source);
        let renewal = tokio::task::spawn_blocking(move || {
            *current = Arc::new(source.renewed(&current)?);
            Ok::<_, ClientError>(Arc::clone(&current))
        });
        Ok(renewal.await??)
    }
}

impl Source {
    fn session(&self, previous: Option<&Session>) -> Result<Session, ClientError> {
        const AUTHORITY: &str = "certificate-authority";
        let mut credentials = Credentials::fetch(&self.config.auth_info)?;
        let authorities = match &self.config.root_cert_file {
            Some(file) => {
                credentials.renew_at = credentials.renew_at.or(Timestamp::now().checked_add(REREAD_FILES_AFTER).ok());
                Some(certificates_in(AUTHORITY, &read(AUTHORITY, file)?)?)
            }
            None => self.config.root_cert.clone(),
        };
        let is_alike =
            |old: &&Session| old.credentials.identity == credentials.identity && old.authorities == authorities;
        let transport = match previous.filter(is_alike) {
            Some(previous) => previous.transport.clone(),
            None => Transport::new(&self.config, authorities.as_deref(), credentials.identity.as_ref(), self.skipped)?,
        };
        Ok(Session { credentials, authorities, transport, is_refused: false.into() })
    }

    /// A file may be gone or half written, and then what it held stays in use. Other failures are reported.
    fn renewed(&self, old: &Session) -> Result<Session, ClientError> {
        let user = &self.config.auth_info;
        match self.session(Some(old)) {
            Err(error) if user.exec.is_none() && user.auth_provider.is_none() => {
                tracing::debug!("{error}; keeping the credentials that are in use");
                let renew_at = Timestamp::now().checked_add(REREAD_FILES_AFTER).ok();
                Ok(Session {
                    credentials: Credentials { renew_at, ..old.credentials.clone() },
                    authorities: old.authorities.clone(),
                    transport: old.transport.clone(),
                    is_refused: false.into(),
                })
            }
            session => session,
        }
    }
}
