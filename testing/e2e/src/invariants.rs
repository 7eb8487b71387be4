//! What must hold at every moment, checked four times a second straight at the servers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::Value;
use stanchion_etcd_client::Status;
use stanchion_lab::etcd_fixture::EtcdCluster;
use tokio::time::sleep;

use crate::{ADDRESS, Fixture};

const PERIOD: Duration = Duration::from_millis(250);
/// A member that is gone never answers, and one that is starved of processor time answers late.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct InvariantChecker<'a> {
    fixture: &'a Fixture,
    min_voters: usize,
    allows_releases: bool,
    last_leader: Option<String>,
    violations: BTreeSet<String>,
}

/// An etcd member that votes and answers.
struct Voter {
    node: String,
    status: Status,
}

impl<'a> InvariantChecker<'a> {
    pub fn new(fixture: &'a Fixture, min_voters: usize) -> Self {
        Self { fixture, min_voters, allows_releases: false, last_leader: None, violations: BTreeSet::new() }
    }

    /// For a drain with no spare node, where the member that the operator has released is evicted with the other pods.
    pub fn allowing_releases(self) -> Self {
        Self { allows_releases: true, ..self }
    }

    /// Returns the outcome of the work, and the invariants that were violated meanwhile.
    pub async fn during<T>(mut self, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<String>)> {
        let outcome = tokio::select! {
            outcome = work => outcome?,
            Err(error) = self.check_repeatedly() => return Err(error.context("the invariants cannot be checked")),
        };
        Ok((outcome, self.violations.into_iter().collect()))
    }

    async fn check_repeatedly(&mut self) -> Result<std::convert::Infallible> {
        loop {
            // In this order: what is on a node after its drain was seen was there during the drain too.
            let (draining, mut voters) = (self.fixture.draining_nodes(), self.voters().await?);
            if healthy(&voters).len() < self.min_voters {
                // Members answer at different instants, so one look can miss both the old member and the new.
                voters = self.voters().await?;
            }
            let released = if self.allows_releases { self.released_members().await? } else { BTreeSet::new() };
            self.check_etcd(&voters, &draining, &released);
            let holder = self.fixture.east.cloud().address_holder(ADDRESS);
            if let Some(holder) = holder.filter(|holder| draining.contains(holder)) {
                self.violations.insert(format!("{holder} was drained while it had the address"));
            }
            sleep(PERIOD).await;
        }
    }

    fn check_etcd(
        &mut self,
        voters: &BTreeMap<String, Voter>,
        draining: &BTreeSet<String>,
        released: &BTreeSet<String>,
    ) {
        if healthy(voters).len() < self.min_voters {
            self.violations.insert(format!("etcd was down to the healthy members {:?}", healthy(voters)));
        }
        for (name, Voter { node, .. }) in
            voters.iter().filter(|(name, voter)| draining.contains(&voter.node) && !released.contains(*name))
        {
            self.violations.insert(format!("{node} was drained under the etcd member {name}"));
        }
        if let Some(leader) = self.last_leader.take_if(|leader| !voters.contains_key(leader)) {
            self.violations.insert(format!("the etcd member {leader} went without handing over its leadership"));
        }
        // In the midst of a hand-over, nobody leads.
        if let Some((name, _)) = voters.iter().find(|(_, voter)| voter.status.is_leader()) {
            self.last_leader = Some(name.clone());
        }
    }

    async fn released_members(&self) -> Result<BTreeSet<String>> {
        let object = self.fixture.etcd.api().get(&self.fixture.etcd.name).await?;
        let record: Value =
            serde_json::from_str(object.annotations().get("etcd.stanchion.dev/record").context("no record")?)?;
        let members = record.get("seats").and_then(Value::as_object).context("the record has no members")?;
        Ok(members
            .iter()
            .filter(|(_, it)| it.pointer("/release/Granted").is_some())
            .map(|(name, _)| name.clone())
            .collect())
    }

    async fn voters(&self) -> Result<BTreeMap<String, Voter>> {
        let pods = self.fixture.etcd.pod_api().list(&ListParams::default().labels("app=etcd")).await?;
        let answers = pods.iter().map(async |pod| {
            let client = EtcdCluster::connect(pod, None).ok()?.with_deadline(STATUS_TIMEOUT);
            let status = client.status().await.ok().filter(|status| !status.is_learner)?;
            Some((pod.name_any(), Voter { node: pod.spec.as_ref()?.node_name.clone()?, status }))
        });
        Ok(join_all(answers).await.into_iter().flatten().collect())
    }
}

/// Those that know their leader.
fn healthy(voters: &BTreeMap<String, Voter>) -> Vec<&String> {
    voters.iter().filter(|(_, voter)| voter.status.leader.is_some()).map(|(name, _)| name).collect()
}
