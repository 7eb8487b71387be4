//! The HTTP client for Prometheus, release channels and webhooks.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, Response, Url};
use stanchion_control::error_chain;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_BODY: usize = 16 << 20;

static CLIENT: LazyLock<Result<Client, WebError>> = LazyLock::new(|| {
    let builder = Client::builder().user_agent(concat!("stanchion/", env!("CARGO_PKG_VERSION")));
    // A pooled connection may lead to a pod that a drain has just removed.
    Ok(builder.redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0).timeout(TIMEOUT).build()?)
});

/// No message quotes the URL, which may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WebError {
    #[error("{0}")]
    Request(String),
    #[error("it answered HTTP {0}")]
    Status(http::StatusCode),
    #[error("its answer is longer than {} MiB", LONGEST_BODY >> 20)]
    TooLong,
}

impl From<reqwest::Error> for WebError {
    fn from(error: reqwest::Error) -> Self {
        Self::Request(error_chain(&error.without_url()))
    }
}

pub fn request(method: Method, url: Url) -> Result<RequestBuilder, WebError> {
    Ok(CLIENT.as_ref().map_err(Clone::clone)?.request(method, url))
}

pub async fn body(mut response: Response) -> Result<Vec<u8>, WebError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > LONGEST_BODY {
            return Err(WebError::TooLong);
        }
    }
    Ok(body)
}
