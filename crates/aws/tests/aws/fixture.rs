use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use stanchion_aws::{Client, Group, RetryPolicy, Settings, TagFilter};
use stanchion_lab::aws::{Event, FakeAws, GroupSpec, Machines, NoMachines, Options, Source, Throttle};
use stanchion_lab::wait::{self, DEFAULT_TIMEOUT};

pub const ATTEMPTS: u32 = 3;

pub struct Account {
    pub cloud: FakeAws,
    pub client: Client,
}

pub const CLUSTERS: TagFilter<'_> = TagFilter::Key("cluster");

pub fn unthrottled() -> Options {
    Options { throttle: Throttle { burst: u32::MAX, per_second: 0 }, ..Options::default() }
}

/// Few attempts with no pause to speak of.
pub fn quick_retries() -> RetryPolicy {
    RetryPolicy { attempts: ATTEMPTS, first_pause: Duration::from_millis(1), ..RetryPolicy::default() }
}

pub fn quick_client(settings: Settings) -> Client {
    Client::new(&settings.with_retry_policy(quick_retries())).unwrap()
}

/// The group `nodes`, of the template `nodes`, with room to grow and shrink.
pub fn nodes(size: u32) -> GroupSpec {
    GroupSpec { min: 0, max: size + 10, ..GroupSpec::new("nodes", size, Source::latest("nodes")) }
        .tagged("cluster", "ours")
}

impl Account {
    /// Holds only the template `nodes`.
    pub fn empty(options: Options) -> Self {
        Self::of(Arc::new(NoMachines::default()), options)
    }

    pub fn of(machines: Arc<dyn Machines>, options: Options) -> Self {
        let cloud = FakeAws::start(machines, options).unwrap();
        cloud.create_template("nodes", "first").unwrap();
        Self { client: quick_client(cloud.settings()), cloud }
    }

    pub async fn with(group: GroupSpec) -> Self {
        let account = Self::empty(unthrottled());
        account.add(group).await;
        account
    }

    pub async fn add(&self, group: GroupSpec) {
        self.cloud.create_group(group).unwrap();
        self.settle().await;
    }

    pub async fn settle(&self) {
        self.cloud.settle(DEFAULT_TIMEOUT).await.unwrap();
    }

    pub async fn group(&self) -> Group {
        self.client.groups_tagged(TagFilter::KeyValue("cluster", "ours")).await.unwrap().remove(0)
    }

    /// The members of `nodes`, oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.cloud.members("nodes").iter().map(|instance| instance.id().to_owned()).collect()
    }

    pub fn events(&self, id: &str) -> Vec<Event> {
        self.cloud.journal().into_iter().filter(|entry| entry.instance_id == id).map(|entry| entry.event).collect()
    }

    pub async fn wait_for(&self, id: &str, event: Event) {
        eventually(&format!("{event:?}"), async || self.events(id).contains(&event)).await;
    }
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let attempt = || async {
        ensure!(holds().await, "not yet");
        Ok(())
    };
    wait::until(what, attempt).await.unwrap();
}
