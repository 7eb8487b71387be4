//! What the clusters of one lab share: a network, a folder in memory and a cgroup.
//!
//! | Addresses | Belong to |
//! |---|---|
//! | 10.77.0.x | the lab itself: [`Lab::ADDRESS`], then one for each cluster |
//! | 10.77.1.x | nodes |
//! | 10.77.x.y | the etcd volumes of cluster x, which move from master to master |
//! | 10.78.x.y | the pods of node x |
//! | 10.96.x.y | Services, as seen from nodes and pods |

use std::collections::VecDeque;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::sandbox::cgroup::Cgroup;

pub(crate) const ROOT: &str = "/run/lab";
pub(crate) const LOGS: &str = "/run/lab/logs";
pub(crate) const IMAGES: &str = "/run/lab/images.tar";

/// The lab that this process is inside of. Get one from [`crate::test`] or [`crate::run`].
#[derive(Clone)]
pub struct Lab(Arc<Shared>);

struct Shared {
    cgroup: Cgroup,
    own_addresses: Mutex<std::ops::RangeInclusive<u8>>,
    /// Longest unused first, so that an address seldom returns while something remembers it.
    node_numbers: Mutex<VecDeque<u8>>,
}

impl Lab {
    /// Where the test's own servers listen if nodes and pods must reach them.
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

    pub(crate) async fn set_up(cgroup: Cgroup) -> Result<Self> {
        // Otherwise a hundred processes get the share of one, and a build beside the lab starves them.
        cgroup.weigh(if crate::requirements::in_side_lane() { 3 } else { 8 })?;
        // Balancers, load and the program under test should not queue behind booting nodes.
        let own = cgroup.child("own");
        own.create()?;
        own.weigh(4)?;
        own.join()?;

        fs::create_dir_all(LOGS)?;
        ip(&[
            "link set lo up",
            // Left to itself, a bridge changes its hardware address as ports come and go.
            "link add lab address 02:77:00:00:00:01 type bridge",
            &format!("address add {}/16 dev lab", Self::ADDRESS),
            "link set lab up",
        ])
        .await?;
        for (setting, value) in
            [("ip_forward", "1"), ("conf/all/send_redirects", "0"), ("conf/lab/send_redirects", "0")]
        {
            fs::write(Path::new("/proc/sys/net/ipv4").join(setting), value)?;
        }
        crate::image::write_archive(Path::new(IMAGES))?;
        let shared =
            Shared { cgroup, own_addresses: Mutex::new(2..=254), node_numbers: Mutex::new((1..=254).collect()) };
        Ok(Self(Arc::new(shared)))
    }

    /// A folder that goes with the lab. Nodes see it under the same path.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = Path::new(ROOT).join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Starts a server that logs with the rest of the lab, and is killed when the child is dropped.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Child> {
        let log = File::create(Path::new(LOGS).join(format!("{name}.log")))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
        command.spawn().with_context(|| format!("starting {name}"))
    }

    /// What the server that was last spawned under this name has printed so far.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(Path::new(LOGS).join(format!("{name}.log"))).unwrap_or_default()
    }

    /// One more address of the lab itself, for servers that need fixed ports.
    pub async fn add_address(&self) -> Result<Ipv4Addr> {
        let number = self.0.own_addresses.lock().await.next().context("the lab is out of addresses")?;
        let address = Ipv4Addr::new(10, 77, 0, number);
        ip(&[&format!("address add {address}/16 dev lab")]).await?;
        Ok(address)
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.0.cgroup
    }

    pub(crate) async fn take_node_number(&self) -> Result<u8> {
        self.0.node_numbers.lock().await.pop_front().context("the lab is out of node addresses")
    }

    pub(crate) async fn return_node_number(&self, number: u8) {
        self.0.node_numbers.lock().await.push_back(number);
    }
}

/// Runs `ip` with each line of arguments in turn.
pub(crate) async fn ip(lines: &[&str]) -> Result<()> {
    let lines: Vec<String> = lines.iter().map(|&line| line.to_owned()).collect();
    let run = |line: &String| crate::process::output(std::process::Command::new("ip").args(line.split(' '))).map(drop);
    tokio::task::spawn_blocking(move || lines.iter().try_for_each(run)).await?
}
