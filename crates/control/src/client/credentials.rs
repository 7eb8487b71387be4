//! What a client shows to the server, and how long it may be used before it is fetched again.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use super::context::{data_or_file, read};
use super::{ClientError, oidc, plugin};

/// Kubernetes replaces a pod's token and CA in place, and so do tools that renew certificates.
pub(super) const REREAD_FILES_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// Keeps a token from expiring on its way to the server.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(10);

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub renew_at: Option<Timestamp>,
}

/// A client certificate with its issuers, and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub certificates: Vec<u8>,
    pub key: Vec<u8>,
}

impl Credentials {
    /// A plugin is run only for a user who has no other credentials.
    pub fn fetch(user: &AuthInfo) -> Result<Self, ClientError> {
        let (authorization, identity) = (authorization(user)?, identity(user)?);
        match (&user.auth_provider, &user.exec) {
            (Some(provider), _) if authorization.is_none() => Ok(Self { identity, ..oidc::credentials(provider)? }),
            (_, Some(exec)) if authorization.is_none() && identity.is_none() => plugin::run(exec),
            _ => {
                let has_files = user.token_file.is_some() || user.client_certificate.is_some();
                let renew_at = Timestamp::now().checked_add(REREAD_FILES_AFTER).ok().filter(|_| has_files);
                Ok(Self { authorization, identity, renew_at })
            }
        }
    }
}

/// Early if there is still time for that: a plugin with a cache gives the same answer until it has expired.
pub(super) fn renewal_time(expiry: Timestamp) -> Timestamp {
    expiry.checked_sub(RENEW_AHEAD).ok().filter(|early| *early > Timestamp::now()).unwrap_or(expiry)
}

fn authorization(user: &AuthInfo) -> Result<Option<HeaderValue>, ClientError> {
    let from_file = user.token_file.as_ref().map(|file| read("tokenFile", file.as_ref()));
    match (from_file, &user.token, &user.username) {
        (Some(Ok(token)), ..) if !token.trim_ascii().is_empty() => {
            bearer(&String::from_utf8_lossy(token.trim_ascii())).map(Some)
        }
        (_, Some(token), _) => bearer(token.expose_secret().trim()).map(Some),
        (Some(read), ..) => Err(read.err().unwrap_or(ClientError::InvalidToken)),
        (None, None, Some(name)) => {
            Ok(basic(name, user.password.as_ref().map(ExposeSecret::expose_secret).unwrap_or_default()))
        }
        (None, None, None) => Ok(None),
    }
}

fn identity(user: &AuthInfo) -> Result<Option<Identity>, ClientError> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let Some(certificates) = data_or_file("client-certificate", data, file)? else { return Ok(None) };
    let (data, file) = (user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref());
    Ok(Some(Identity { certificates, key: data_or_file("client-key", data, file)?.ok_or(ClientError::NoKey)? }))
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, ClientError> {
    secret_header(&format!("Bearer {token}")).ok_or(ClientError::InvalidToken)
}

pub(super) fn basic(name: &str, password: &str) -> Option<HeaderValue> {
    secret_header(&format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
}

fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
