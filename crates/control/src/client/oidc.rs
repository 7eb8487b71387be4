//! The `auth-provider` named `oidc`: an ID token, which is refreshed at its issuer when it has expired.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use jiff::Timestamp;
use kube::Config;
use kube::client::Body;
use kube::config::AuthProviderConfig;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::BoxError;

use super::context::data_or_file;
use super::credentials::{Credentials, basic, bearer, renewal_time};
use super::transport::Transport;
use super::{ClientError, SkippedChecks, certificates_in};

/// The key under which the loader notes the file that a provider's settings came from.
pub(super) const ORIGIN: &str = "origin";
pub(super) const AUTHORITY: &str = "idp-certificate-authority";
const DEADLINE: Duration = Duration::from_secs(30);

/// The latest tokens, by the refresh token in the settings. An issuer may accept each refresh token only once.
static REFRESHED: Mutex<BTreeMap<String, Tokens>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Deserialize)]
struct Tokens {
    id_token: String,
    #[serde(default)]
    refresh_token: String,
}

pub(super) fn credentials(provider: &AuthProviderConfig) -> Result<Credentials, ClientError> {
    if provider.name != "oidc" {
        return Err(ClientError::UnknownProvider(provider.name.clone()));
    }
    let given = |name| setting(provider, name).unwrap_or_default().to_owned();
    let given = Tokens { id_token: given("id-token"), refresh_token: given("refresh-token") };
    let mut refreshed = REFRESHED.lock();
    let mut tokens = refreshed.get(&given.refresh_token).unwrap_or(&given).clone();
    if expiry(&tokens.id_token).is_none_or(|expiry| renewal_time(expiry) <= Timestamp::now()) {
        let old = tokens;
        tokens = on_own_runtime(refresh(provider, &old.refresh_token)).map_err(ClientError::Refresh)?;
        if tokens.refresh_token.is_empty() {
            tokens.refresh_token.clone_from(&old.refresh_token);
        }
        refreshed.values_mut().filter(|it| it.refresh_token == old.refresh_token).for_each(|it| *it = tokens.clone());
        refreshed.insert(given.refresh_token, tokens.clone());
        if let Some(file) = provider.other.get(ORIGIN).and_then(|file| file.as_str())
            && let Err(error) = save(file.as_ref(), &old, &tokens)
        {
            tracing::warn!("cannot save the refreshed OIDC tokens in {file}, so you may have to log in again: {error}");
        }
    }
    let renew_at = expiry(&tokens.id_token).map(renewal_time);
    Ok(Credentials { authorization: Some(bearer(&tokens.id_token)?), identity: None, renew_at })
}

fn setting<'a>(provider: &'a AuthProviderConfig, name: &str) -> Option<&'a str> {
    provider.config.get(name).map(String::as_str)
}

fn expiry(id_token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(id_token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_f64()?;
    Timestamp::from_second(seconds as i64).ok()
}

/// The caller may be blocking the only thread of its runtime.
fn on_own_runtime(work: impl Future<Output = Result<Tokens, BoxError>> + Send) -> Result<Tokens, BoxError> {
    let run = || -> Result<Tokens, BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await })?
    };
    std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| "the request was cut short")?
}

async fn refresh(provider: &AuthProviderConfig, refresh_token: &str) -> Result<Tokens, BoxError> {
    #[derive(Deserialize)]
    struct Discovery {
        token_endpoint: String,
    }

    let issuer = setting(provider, "idp-issuer-url").filter(|_| !refresh_token.is_empty());
    let issuer = issuer.ok_or("there is no refresh-token or no idp-issuer-url")?.trim_end_matches('/');
    let data = setting(provider, "idp-certificate-authority-data");
    let authorities = data_or_file(AUTHORITY, data, setting(provider, AUTHORITY))?;
    let authorities = authorities.map(|pem| certificates_in(AUTHORITY, &pem)).transpose()?;
    let authorities = authorities.as_deref();
    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration")).body(Body::empty())?;
    let Discovery { token_endpoint } = ask(discovery, authorities).await?;

    let (id, secret) = (setting(provider, "client-id").unwrap_or_default(), setting(provider, "client-secret"));
    let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
    let post = |fields: &[(&str, &str)]| {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(grant).extend_pairs(fields).finish();
        let request = Request::post(&token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.body(Body::from(form.into_bytes()))
    };
    // Issuers differ in where they want the client's name and secret, and Go tries both places.
    let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let mut in_header = post(&[])?;
    in_header
        .headers_mut()
        .extend(basic(&escaped(id), &escaped(secret.unwrap_or_default())).map(|it| (AUTHORIZATION, it)));
    if let Ok(tokens) = ask(in_header, authorities).await {
        return Ok(tokens);
    }
    let fields: Vec<_> = [("client_id", id)].into_iter().chain(secret.map(|it| ("client_secret", it))).collect();
    ask(post(&fields)?, authorities).await
}

async fn ask<T: DeserializeOwned>(request: Request<Body>, authorities: Option<&[Vec<u8>]>) -> Result<T, BoxError> {
    let url: Uri = request.uri().clone();
    let transport = Transport::new(&Config::new(url.clone()), authorities, None, SkippedChecks::default())?;
    let (head, body) = transport.send(request).await?.into_parts();
    if head.status != StatusCode::OK {
        return Err(format!("{url} answered {}", head.status).into());
    }
    let body = axum::body::to_bytes(axum::body::Body::new(body), stanchion_input::MAX_BYTES).await?;
    Ok(serde_json::from_slice(&body).map_err(|_| format!("the reply of {url} is not what OIDC prescribes"))?)
}

/// Only the tokens change in the file. kubectl needs the new refresh token, since the old one may be spent.
fn save(file: &Path, old: &Tokens, new: &Tokens) -> io::Result<()> {
    if old.refresh_token == new.refresh_token {
        return Ok(());
    }
    let file = file.canonicalize()?;
    let mut text = std::fs::read_to_string(&file)?;
    for (old, new) in [(&old.id_token, &new.id_token), (&old.refresh_token, &new.refresh_token)] {
        if !new.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
            return Err(io::Error::other("a token has characters that would need quoting"));
        }
        if !old.is_empty() {
            text = text.replace(old, new);
        }
    }
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.as_file().set_permissions(file.metadata()?.permissions())?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(&file).map(drop)?)
}
