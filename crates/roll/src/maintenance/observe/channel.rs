//! The channels of Plans: URLs that redirect to their latest version.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use reqwest::Url;
use tokio::sync::Notify;

use crate::maintenance::api::upgrade::{PlanSpec, VersionSource, checked_version};
use crate::observe::polled::{Answer, Polled};
use crate::observe::web::{self, WebError};

const INTERVAL: Duration = Duration::from_mins(15);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(30);

/// A version, or why there is none.
type Latest = Result<String, String>;

pub struct Channels(Polled<Url, Latest>);

impl Channels {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self(Polled::new(changed))
    }

    /// It waits only for a new channel, whose Plan could otherwise begin with the version of its former one.
    pub async fn refresh(&mut self, plans: impl Iterator<Item = &PlanSpec>) {
        let urls =
            plans.filter_map(|spec| if let VersionSource::Channel(url) = &spec.source { Some(url) } else { None });
        let urls: Vec<_> = urls.collect();
        self.0.retain(|url| urls.contains(&url));
        for url in urls {
            let is_fresh = |answer: &Answer<Latest>| {
                answer.asked.elapsed() < if answer.value.is_ok() { INTERVAL } else { INTERVAL_AFTER_FAILURE }
            };
            self.0.refresh(url, is_fresh, || latest(url.clone()));
        }
        self.0.first_answers(web::TIMEOUT).await;
    }

    pub fn version(&self, url: &Url) -> Latest {
        self.0.latest(url).map_or_else(|| Err("it has not answered".to_owned()), |answer| answer.value)
    }
}

/// As in system-upgrade-controller, a URL that does not answer 302 names the version itself.
async fn latest(channel: Url) -> Latest {
    let ask = async { Ok::<_, WebError>(web::request(Method::GET, channel.clone())?.send().await?) };
    let response = ask.await.map_err(|error| error.to_string())?;
    let release = match response.status().as_u16() {
        302 => {
            let location = response.headers().get(http::header::LOCATION).and_then(|value| value.to_str().ok());
            location.and_then(|location| channel.join(location).ok()).ok_or("it redirects to no URL")?
        }
        200..400 => channel,
        _ => return Err(WebError::Status(response.status()).to_string()),
    };
    let last = release.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    checked_version(&percent_encoding::percent_decode_str(last).decode_utf8_lossy())
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;
    use http::StatusCode;

    use super::*;

    #[tokio::test]
    async fn the_version_is_the_end_of_where_the_channel_redirects_to() {
        #[allow(deprecated, reason = "the binary does the same")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let to = |location: &'static str| get(async move || (StatusCode::FOUND, [("location", location)]));
        let routes = Router::new().route("/stable", to("/tag/v1.33.4%2Bk3s1")).route("/odd", to("/a%20b"));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = |path| format!("http://{}/{path}", listener.local_addr().unwrap()).parse().unwrap();
        let [stable, odd, absent] = ["stable", "odd", "absent?token=hunter2"].map(url);
        tokio::spawn(axum::serve(listener, routes).into_future());
        assert_eq!(latest(stable).await.unwrap(), "v1.33.4-k3s1");
        assert!(latest(odd).await.unwrap_err().contains("is no version"));
        assert_eq!(latest(absent).await.unwrap_err(), "it answered HTTP 404 Not Found");
    }
}
