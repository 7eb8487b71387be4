//! The project's state, and the effect of an assignment.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use super::{Call, Fault, Move, Options, QUOTA, Shared};

const ZONE: &str = "eu-central";
/// Real IDs have outgrown 32 bits.
const FIRST_ID: i64 = 5_000_000_000;

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub status: &'static str,
    pub network_zone: &'static str,
    pub ipv4: Option<Ipv4Addr>,
    /// The first address of its /64.
    pub ipv6: Option<Ipv6Addr>,
    /// Its address in the project's one network.
    pub private_ip: Option<Ipv4Addr>,
    pub alias_ips: Vec<Ipv4Addr>,
    /// Where in the lab its floating IPs are routed to, one address a family. Without any it is only a record.
    pub gateways: Vec<IpAddr>,
}

impl Server {
    /// Running, with primary IPs of both families that end in `number`.
    pub fn new(name: &str, number: u8) -> Self {
        Self {
            name: name.to_owned(),
            status: "running",
            network_zone: ZONE,
            ipv4: Some(Ipv4Addr::new(198, 51, 100, number)),
            ipv6: Some(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, number.into(), 0, 0, 0, 0)),
            private_ip: None,
            alias_ips: Vec::new(),
            gateways: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct FloatingIp {
    /// For IPv6, the first address of its /64.
    pub ip: IpAddr,
    pub network_zone: &'static str,
    pub labels: BTreeMap<String, String>,
}

impl FloatingIp {
    pub fn new(ip: impl Into<IpAddr>) -> Self {
        Self { ip: ip.into(), network_zone: ZONE, labels: BTreeMap::new() }
    }

    #[must_use]
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(super) fn network(&self) -> String {
        if self.ip.is_ipv6() { format!("{}/64", self.ip) } else { self.ip.to_string() }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Change {
    /// With the floating IP's ID.
    Assign(i64),
    SetAliases(Vec<Ipv4Addr>),
}

pub(super) struct Action {
    pub change: Change,
    pub server: i64,
    pub started: Timestamp,
    /// When it ended, and why if it failed.
    pub ended: Option<(Timestamp, Option<String>)>,
}

pub(super) struct Project {
    pub options: Options,
    pub servers: BTreeMap<i64, Server>,
    /// Each with its server.
    pub floating_ips: BTreeMap<i64, (FloatingIp, Option<i64>)>,
    pub actions: BTreeMap<i64, Action>,
    pub quota: Quota,
    pub faults: Vec<(&'static str, Fault)>,
    pub calls: Vec<Call>,
    pub moves: Vec<Move>,
    last_id: i64,
}

impl Project {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            servers: BTreeMap::new(),
            floating_ips: BTreeMap::new(),
            actions: BTreeMap::new(),
            quota: Quota { full_at: Instant::now() },
            faults: Vec::new(),
            calls: Vec::new(),
            moves: Vec::new(),
            last_id: FIRST_ID,
        }
    }

    pub fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn is_locked(&self, id: i64) -> bool {
        let mut running = self.actions.values().filter(|action| action.ended.is_none());
        running.any(|action| action.server == id || action.change == Change::Assign(id))
    }
}

/// The quota refills by one request a second.
pub(super) struct Quota {
    full_at: Instant,
}

impl Quota {
    pub fn until_full(&self) -> Duration {
        self.full_at.saturating_duration_since(Instant::now())
    }

    pub fn remaining(&self) -> u64 {
        Duration::from_secs(QUOTA.into()).saturating_sub(self.until_full()).as_secs()
    }

    pub fn take(&mut self) -> bool {
        let granted = self.remaining() > 0;
        self.full_at = self.full_at.max(Instant::now()) + Duration::from_secs(granted.into());
        granted
    }

    pub fn exhaust(&mut self) {
        self.full_at = Instant::now() + Duration::from_secs(QUOTA.into());
    }
}

/// Runs the action with this ID to its end.
pub(super) async fn run_action(project: Shared, id: i64, doomed: bool) {
    let delay = project.lock().options.action;
    tokio::time::sleep(delay).await;
    let action = project.lock().actions.get(&id).map(|it| (it.change.clone(), it.server, it.started));
    let Some((change, server, started)) = action else { return };
    let before = Timestamp::now();
    let outcome = match &change {
        _ if doomed => Err(anyhow!("the action failed")),
        Change::Assign(floating_ip) => reroute(&project, *floating_ip, server).await,
        Change::SetAliases(aliases) => set_aliases(&project, server, aliases).await,
    };
    let (mut project, after) = (project.lock(), Timestamp::now());
    let failure = outcome.err().map(|error| format!("{error:#}"));
    if let (Change::Assign(floating_ip), None) = (change, &failure) {
        project.moves.push(Move { floating_ip, server, asked_at: started, rerouted: (before, after) });
    }
    project.actions.entry(id).and_modify(|action| action.ended = Some((after, failure)));
}

/// As at Hetzner this only routes: the machine answers if it has the address on an interface.
pub(super) async fn reroute(project: &Shared, floating_ip: i64, server: i64) -> Result<()> {
    let route = {
        let project = project.lock();
        let (address, _) = project.floating_ips.get(&floating_ip).context("no such floating IP")?;
        let gateways = &project.servers.get(&server).context("no such server")?.gateways;
        let gateway = gateways.iter().find(|gateway| gateway.is_ipv6() == address.ip.is_ipv6());
        gateway.map(|gateway| format!("route replace {} via {gateway}", address.network()))
    };
    if let Some(route) = route {
        ensure!(crate::is_inside(), "only a lab has routes to change");
        crate::lab::ip(&[&route]).await?;
    }
    project.lock().floating_ips.entry(floating_ip).and_modify(|(_, holder)| *holder = Some(server));
    Ok(())
}

/// An alias IP that no server has leads nowhere, and the sender is not told.
async fn set_aliases(project: &Shared, server: i64, aliases: &[Ipv4Addr]) -> Result<()> {
    let Server { alias_ips: before, gateways, .. } =
        project.lock().servers.get(&server).context("no such server")?.clone();
    if let Some(gateway) = gateways.iter().find(|gateway| gateway.is_ipv4()) {
        ensure!(crate::is_inside(), "only a lab has routes to change");
        let dropped = before.iter().filter(|ip| !aliases.contains(ip)).map(|ip| format!("route replace {ip} dev lab"));
        for route in dropped.chain(aliases.iter().map(|ip| format!("route replace {ip} via {gateway}"))) {
            crate::lab::ip(&[&route]).await?;
        }
    }
    project.lock().servers.entry(server).and_modify(|server| server.alias_ips = aliases.to_vec());
    Ok(())
}
