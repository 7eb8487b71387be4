//! Keeps one kind of object current: by a watch where the role allows one, and otherwise by polling.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ListParams};
use kube::runtime::watcher::{self, Event};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use crate::paging;
use crate::write::RequestError;

const POLL: Duration = Duration::from_secs(1);
const POLL_WHEN_FORBIDDEN: Duration = Duration::from_secs(15);
const PAGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Whole objects are in memory a page at a time.
const PAGE: u32 = 100;
/// The server ends each watch after this long, so one whose server has died is noticed.
const WATCH_SECONDS: u32 = 10;

pub struct ListWatcher<K, T> {
    pub api: Api<K>,
    pub labels: Option<String>,
    /// Cuts an object down to what we keep of it.
    pub keep: fn(&K) -> T,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static, T> ListWatcher<K, T> {
    /// Reports all the objects, by name, after each change. It never returns.
    pub async fn run(self, may_watch: impl Fn() -> bool, report: impl Fn(Result<&BTreeMap<String, T>, RequestError>)) {
        loop {
            let started = Instant::now();
            let pause = match self.list().await {
                Ok(objects) => {
                    report(Ok(&objects));
                    if may_watch()
                        && let Err(error) = self.watch(&report).await
                    {
                        tracing::debug!("a watch ended: {error}");
                    }
                    POLL
                }
                Err(error) => {
                    let pause = if error.code() == Some(403) { POLL_WHEN_FORBIDDEN } else { POLL };
                    report(Err(error));
                    pause
                }
            };
            sleep_until(started + pause).await;
        }
    }

    pub async fn list(&self) -> Result<BTreeMap<String, T>, RequestError> {
        let mut objects = BTreeMap::new();
        let params = ListParams { label_selector: self.labels.clone(), ..ListParams::default() }.limit(PAGE);
        let keep = |object: K| drop(objects.insert(object.name_any(), (self.keep)(&object)));
        paging::for_each(&self.api, params, PAGE_TIMEOUT, keep).await?;
        Ok(objects)
    }

    async fn watch(&self, report: &impl Fn(Result<&BTreeMap<String, T>, RequestError>)) -> Result<(), watcher::Error> {
        let config = watcher::Config { label_selector: self.labels.clone(), ..watcher::Config::default() };
        let mut events = watcher::watcher(self.api.clone(), config.page_size(PAGE).timeout(WATCH_SECONDS)).boxed();
        let (mut objects, mut is_whole) = (BTreeMap::new(), false);
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => (objects, is_whole) = (BTreeMap::new(), false),
                Event::InitDone => is_whole = true,
                Event::InitApply(object) | Event::Apply(object) => {
                    objects.insert(object.name_any(), (self.keep)(&object));
                }
                Event::Delete(object) => drop(objects.remove(&object.name_any())),
            }
            if is_whole {
                report(Ok(&objects));
            }
        }
        Ok(())
    }
}
