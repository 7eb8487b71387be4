//! Concurrent writes to an etcd cluster, and the proof that none that was acknowledged is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use stanchion_etcd_client::{Client, Error};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::EtcdCluster;
use crate::{pod_is_ready, wait};

/// Writes a new key at a fixed rate, to each Ready member in turn. No write waits for another, and none is retried.
pub struct WriteChecker {
    cluster: EtcdCluster,
    acknowledged: Arc<Mutex<Vec<(String, Instant)>>>,
    writer: JoinSet<()>,
}

#[derive(Debug)]
pub struct Writes {
    pub acknowledged: usize,
    /// The keys of those that some member lacks.
    pub lost: BTreeSet<String>,
    pub longest_gap: Duration,
}

impl WriteChecker {
    pub async fn start(cluster: &EtcdCluster, per_second: u32) -> Result<Self> {
        let (acknowledged, tls, mut writer) = (Arc::new(Mutex::new(Vec::new())), cluster.tls().await?, JoinSet::new());
        let pods = watcher(cluster.pod_api(), watcher::Config::default().labels(&cluster.selector()));
        let (log, run) = (Arc::clone(&acknowledged), fastrand::u32(..));
        writer.spawn(async move {
            let (mut pods, mut ticks) = (pin!(pods.default_backoff()), tokio::time::interval(Duration::from_secs(1) / per_second));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            let (mut members, mut writes) = (BTreeMap::<String, Client>::new(), JoinSet::new());
            for number in 0.. {
                tokio::select! {
                    Some(Ok(event)) = pods.next() => match event {
                        watcher::Event::Apply(pod) | watcher::Event::InitApply(pod) | watcher::Event::Delete(pod) => {
                            members.remove(&pod.name_any());
                            let serves = pod_is_ready(&pod) && pod.metadata.deletion_timestamp.is_none();
                            let client = serves.then(|| EtcdCluster::connect(&pod, tls.as_ref()).ok()).flatten();
                            members.extend(client.map(|client| (pod.name_any(), client)));
                        }
                        watcher::Event::Init | watcher::Event::InitDone => {}
                    },
                    _ = ticks.tick() => {
                        while writes.try_join_next().is_some() {}
                        let Some(member) = members.values().nth(number % members.len().max(1)).cloned() else { continue };
                        let (key, log) = (format!("_ledger/{run}/{number}"), Arc::clone(&log));
                        writes.spawn(async move {
                            if member.put(&key, b"").await.is_ok() {
                                log.lock().await.push((key, Instant::now()));
                            }
                        });
                    }
                }
            }
        });
        let write_checker = Self { cluster: cluster.clone(), acknowledged, writer };
        write_checker.until_more().await?;
        Ok(write_checker)
    }

    /// Waits until another write has been acknowledged.
    pub async fn until_more(&self) -> Result<()> {
        let before = self.acknowledged.lock().await.len();
        wait::until("a write to be acknowledged", || async {
            ensure!(self.acknowledged.lock().await.len() > before, "{before} have been so far");
            Ok(())
        })
        .await
    }

    /// Stops writing, and requires that every member has every acknowledged write and the same hash.
    pub async fn verify(self) -> Result<Writes> {
        let writes = self.audit().await?;
        let Writes { acknowledged, lost, .. } = &writes;
        ensure!(lost.is_empty(), "{} of {acknowledged} acknowledged writes are lost: {lost:?}", lost.len());
        Ok(writes)
    }

    /// The same, but it only counts what is lost.
    pub async fn audit(mut self) -> Result<Writes> {
        self.until_more().await?;
        self.writer.shutdown().await;
        let acknowledged = self.acknowledged.lock().await;
        let lists = wait::until("every member's keys", || async {
            let members = self.cluster.members().await?;
            ensure!(!members.is_empty(), "there is no member");
            Ok(try_join_all(members.iter().map(|member| member.keys("_ledger/", "_ledger0"))).await?)
        });
        let mut lost = BTreeSet::new();
        for keys in lists.await? {
            let keys: BTreeSet<_> = keys.into_iter().collect();
            lost.extend(acknowledged.iter().map(|(key, _)| key).filter(|key| !keys.contains(*key)).cloned());
        }
        wait::until("the members to agree on their hash", || async {
            match try_join_all(self.cluster.members().await?.iter().map(Client::hash)).await {
                // Before 3.3 there is no such hash.
                Err(Error::Unsupported) => {}
                hashes => ensure!(hashes.clone()?.array_windows().all(|[one, other]| one == other), "{hashes:?}"),
            }
            Ok(())
        })
        .await?;
        let gaps = acknowledged.array_windows().map(|[(_, earlier), (_, later)]| *later - *earlier);
        Ok(Writes { acknowledged: acknowledged.len(), lost, longest_gap: gaps.max().unwrap_or_default() })
    }
}
