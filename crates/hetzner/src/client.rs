//! Sends requests, retries them, and follows their pages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Url};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{ApiError, Error, ErrorKind, FloatingIp, Network, Result, Server, ServerId};

pub const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A request that has no answer by then may still take effect.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that the API allows.
const PAGE_SIZE: u32 = 50;
const MAX_PAGES: u64 = 200;
const MAX_REPLY_BYTES: usize = 8 << 20;
/// The quota refills at this pace. `RateLimit-Reset` says when it will be full, which is not worth waiting for.
const REFILL: Duration = Duration::from_secs(1);
/// Below this, the project's remaining requests are better kept for assignments.
const RESERVE: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How often a call is tried, and the pauses in between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub first_pause: Duration,
    pub factor: f64,
    pub attempts: u32,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { first_pause: Duration::from_secs(1), factor: 1.2, attempts: 5 }
    }
}

impl Backoff {
    /// Bounded, so that no setting spends the quota at once or sleeps through an outage.
    fn pauses(self) -> impl Iterator<Item = Duration> {
        ExponentialBuilder::new()
            .with_min_delay(self.first_pause)
            .with_factor(self.factor as f32)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(self.attempts.saturating_sub(1) as usize)
            .build()
            .map(|pause| pause.max(SHORTEST_PAUSE))
    }
}

/// One project. Clones share connections and what is known of the quota. It has no `Debug`, since it holds the token.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    endpoint: Url,
    backoff: Backoff,
    permit: Arc<dyn Fn() -> bool + Send + Sync>,
    move_permit: Arc<dyn Fn() -> bool + Send + Sync>,
    remaining: Arc<AtomicU32>,
    /// By server. Hetzner runs one action on a server at a time.
    pub(crate) server_locks: Arc<Mutex<BTreeMap<ServerId, Arc<tokio::sync::Mutex<()>>>>>,
}

impl Client {
    pub fn new(endpoint: &str, token: &str, backoff: Backoff) -> Result<Self> {
        let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(Error::InvalidEndpoint)?;
        // A Secret made with `echo` ends in a newline.
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| Error::InvalidToken)?;
        bearer.set_sensitive(true);

        // An error only means that a provider is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("stanchion/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // A connection from before an address moved away may lead nowhere.
            .pool_idle_timeout(Duration::from_secs(5));
        if url.scheme() == "http" {
            // No root certificates are needed then, and a proxy would read the token.
            http = http.tls_certs_only([]).no_proxy();
        }
        Ok(Self {
            http: http.build().map_err(Error::Https)?,
            endpoint: url,
            backoff,
            permit: Arc::new(|| true),
            move_permit: Arc::new(|| true),
            remaining: Arc::new(AtomicU32::new(u32::MAX)),
            server_locks: Arc::default(),
        })
    }

    /// A client that asks `permit` just before each request.
    #[must_use]
    pub fn permitted_while(&self, permit: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self { permit, ..self.clone() }
    }

    /// A client that also asks `permit` just before each request that would begin a move.
    #[must_use]
    pub fn moving_while(&self, permit: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self { move_permit: permit, ..self.clone() }
    }

    pub(crate) fn check_move_permit(&self) -> Result<()> {
        if (self.move_permit)() { Ok(()) } else { Err(Error::NotPermitted) }
    }

    /// Whether the last reply said that the quota, which the whole project shares, is nearly spent.
    pub fn is_short_of_requests(&self) -> bool {
        self.remaining.load(Ordering::Relaxed) < RESERVE
    }

    /// One small request.
    pub async fn check_token(&self) -> Result<()> {
        self.send(self.get("floating_ips", &[("per_page", "1")])).await.map(drop)
    }

    pub async fn floating_ips(&self, label_selector: Option<&str>) -> Result<Vec<FloatingIp>> {
        self.list("floating_ips", label_selector, FloatingIp::decode).await
    }

    pub async fn servers(&self) -> Result<Vec<Server>> {
        self.list("servers", None, Server::decode).await
    }

    pub async fn networks(&self) -> Result<Vec<Network>> {
        self.list("networks", None, Network::decode).await
    }

    async fn list<T>(&self, name: &str, selector: Option<&str>, decode: fn(&Value) -> Option<T>) -> Result<Vec<T>> {
        let (mut found, mut page, size) = (Vec::new(), 1, PAGE_SIZE.to_string());
        loop {
            let number = page.to_string();
            let mut query = vec![("page", number.as_str()), ("per_page", &size)];
            query.extend(selector.map(|selector| ("label_selector", selector)));
            let body = self.retrying(|| self.send(self.get(name, &query))).await?;

            // Entries are parsed one by one: a whole page of servers as a tree takes megabytes.
            let reply: BTreeMap<String, &RawValue> = serde_json::from_slice(&body).unwrap_or_default();
            let entries = reply.get(name).and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
            for entry in entries.ok_or_else(|| Error::bad_reply(&format!("lacks its list of {name}")))? {
                match decode(&parse(entry.get().as_bytes())) {
                    Some(entry) => found.push(entry),
                    None => tracing::warn!("one of Hetzner's {name} cannot be read, and is left out"),
                }
            }
            let meta = reply.get("meta").map(|meta| parse(meta.get().as_bytes())).unwrap_or_default();
            match meta.pointer("/pagination/next_page").and_then(Value::as_u64) {
                None => return Ok(found),
                Some(next) if next > page && next <= MAX_PAGES => page = next,
                Some(next) => {
                    return Err(Error::bad_reply(&format!("leads from page {page} of {name} to page {next}")));
                }
            }
        }
    }

    pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let mut pauses = self.backoff.pauses();
        loop {
            let error = match attempt().await {
                Err(error) if error.is_worth_retrying() => error,
                result => return result,
            };
            let Some(pause) = pauses.next() else { return Err(error) };
            let pause = if error.kind() == ErrorKind::RateLimited { REFILL } else { pause };
            tracing::debug!("{error}; trying again in {pause:.1?}");
            tokio::time::sleep(pause).await;
        }
    }

    pub(crate) fn get(&self, path: &str, query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.url(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.http.get(url)
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.http.post(self.url(path)).header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{path}", self.endpoint.path().trim_end_matches('/')));
        url
    }

    /// The one place where a request goes out.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        if !(self.permit)() {
            return Err(Error::NotPermitted);
        }
        let mut response = request.send().await.map_err(Error::Unanswered)?;
        let remaining = response.headers().get("ratelimit-remaining");
        if let Some(remaining) = remaining.and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.remaining.store(remaining, Ordering::Relaxed);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(Error::Unanswered)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Error::bad_reply(&format!("is longer than {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        match response.status() {
            status if status.is_success() => Ok(body),
            status => Err(Error::Api(ApiError::from_reply(status.as_u16(), &body))),
        }
    }
}

pub(crate) fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_stay_within_bounds_whatever_the_settings() {
        let pauses = |first_pause, factor| {
            Backoff { first_pause, factor, attempts: 4 }.pauses().map(|pause| pause.as_millis()).collect::<Vec<_>>()
        };
        assert_eq!(pauses(Duration::from_secs(1), 2.0), [1000, 2000, 4000]);
        assert_eq!(pauses(Duration::from_nanos(1), 1.2), [50, 50, 50]);
        assert_eq!(pauses(Duration::from_secs(1), f64::MAX), [1000, 30_000, 30_000]);
    }
}
