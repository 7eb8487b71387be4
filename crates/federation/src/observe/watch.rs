//! Keeps a [`Cache`] up to date.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use kube::core::{Request, Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use stanchion_control::Backoff;
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cache::{Cache, Change, Identity, Objects};
use super::read::Query;
use crate::client::{ApiClient, parse, yield_if_large};

/// The server ends each watch after this long. One that stays silent for longer has lost its connection.
const WATCH_SECONDS: u32 = 240;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(4));
/// Between two watches, in case a proxy ends each at once.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// A live cache tolerates this many failures in a row, so that a restarting server does not rewrite every status.
const TOLERATED_FAILURES: u32 = 4;
const EXPIRED: Option<u16> = Some(410);

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default)]
struct Progress {
    /// Where to resume, if the cache is complete up to there.
    version: Option<String>,
    /// The version of a list whose watch was refused. Listing again is pointless until a watch is accepted.
    unwatched: Option<String>,
    failures: u32,
}

impl<T> Cache<T> {
    /// Lists and watches until dropped.
    pub async fn follow(&self, client: &ApiClient, query: &Query, announce: impl Fn(Change<T>)) {
        let mut progress = Progress::default();
        loop {
            let started = Instant::now();
            let Err(error) = self.watch_once(client, query, &mut progress, &announce).await else {
                progress.failures = 0;
                sleep_until(started + SHORTEST_INTERVAL).await;
                continue;
            };
            let is_tolerated = self.is_live() && progress.failures < TOLERATED_FAILURES;
            if error.code() == EXPIRED {
                (progress.version, progress.unwatched) = (None, None);
            } else if !is_tolerated {
                progress.version = None;
                if self.fail(error) {
                    announce(Change::Everything);
                }
            }
            sleep(BACKOFF.pause(progress.failures)).await;
            progress.failures = progress.failures.saturating_add(1);
        }
    }

    async fn watch_once(
        &self,
        client: &ApiClient,
        query: &Query,
        progress: &mut Progress,
        announce: &impl Fn(Change<T>),
    ) -> Result<(), RequestError> {
        let stream = match &progress.version {
            Some(version) => open(client, query, version).await?,
            None => {
                if let Some(version) = &progress.unwatched {
                    drop(open(client, query, version).await?);
                }
                let mut objects = Objects::new();
                let keep = |json: &str| {
                    let identity = Identity::of(json);
                    objects.insert(identity.key(), (identity.version(), self.read(json)));
                };
                let version = client.visit(query, keep).await?;
                let stream = open(client, query, progress.unwatched.insert(version.clone())).await?;
                self.take_list(objects, version.parse().unwrap_or(0));
                (progress.version, progress.unwatched) = (Some(version), None);
                announce(Change::Everything);
                stream
            }
        };

        let mut lines = std::pin::pin!(stream.lines());
        let silence = Duration::from_secs(WATCH_SECONDS.into()) + DEADLINE;
        // However the stream ends, opening the next shows whether anything is wrong.
        while let Ok(Some(Ok(line))) = timeout(silence, lines.next()).await {
            let Ok(event) = parse::<Event>(&line) else {
                progress.version = None;
                return Err(RequestError::Failed("the watch sent something that is not an event".into()));
            };
            let (json, identity) = (event.object.get(), Identity::of(event.object.get()));
            match event.kind {
                "ADDED" | "MODIFIED" => self.take_event(&identity, Some(json), announce),
                "DELETED" => self.take_event(&identity, None, announce),
                "BOOKMARK" => {}
                _ => {
                    progress.version = None;
                    return Err(kube::Error::Api(parse::<Status>(json)?.boxed()).into());
                }
            }
            (progress.version, progress.failures) = (Some(identity.resource_version), 0);
            yield_if_large(line.len()).await;
        }
        Ok(())
    }
}

async fn open(client: &ApiClient, query: &Query, version: &str) -> Result<impl AsyncBufRead + use<>, RequestError> {
    let (label_selector, field_selector) = (query.labels.clone(), query.fields.clone());
    let params = WatchParams { label_selector, field_selector, ..WatchParams::default() }.timeout(WATCH_SECONDS);
    let request = Request::new(query.kind.path(&query.namespace)).watch(&params, version);
    with_timeout(DEADLINE, client.client().request_stream(request.map_err(kube::Error::BuildRequest)?)).await
}
