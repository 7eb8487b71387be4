//! Adds the floating IPs to an interface of this replica's node. Hetzner only routes them there.
//!
//! Every node gets every address ahead of time, so a move needs nothing from the node, and neither does a restart of
//! this process: the addresses stay when it ends.

#[cfg(target_os = "linux")]
mod netlink;

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::{RequestError, Writer};
use tokio::sync::watch;

use crate::record::Record;

/// A network manager that restarts drops the addresses that it does not know.
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Add,
    Remove,
}

/// Never returns. Of the addresses that are no longer managed, it removes those that this process added.
pub async fn maintain(interface: &str, mut record: watch::Receiver<Record>, writer: &Writer, telemetry: &Telemetry) {
    let mut added = BTreeSet::new();
    loop {
        let wanted: BTreeSet<IpAddr> =
            record.borrow_and_update().addresses.iter().flat_map(|status| &status.hosts).copied().collect();
        let stale: Vec<_> = added.difference(&wanted).map(|&ip| (Change::Remove, ip)).collect();
        let mut error_text = None;
        for (change, ip) in wanted.iter().map(|&ip| (Change::Add, ip)).chain(stale) {
            let (verb, what) = match change {
                Change::Add => ("add", format!("{ip} to {interface}")),
                Change::Remove => ("remove", format!("{ip} from {interface}")),
            };
            if writer.is_dry_run() {
                let _ = writer.write("node", verb, what, async { Ok::<_, RequestError>(()) }).await;
                continue;
            }
            match apply(interface, change, ip) {
                Ok(has_changed) => {
                    if has_changed {
                        tracing::info!("this node: {verb} {what}");
                    }
                    match change {
                        Change::Add => added.extend(has_changed.then_some(ip)),
                        Change::Remove => drop(added.remove(&ip)),
                    }
                }
                Err(error) => {
                    let needs = "configure_interface needs hostNetwork, root with NET_ADMIN, and the interface's name";
                    error_text.get_or_insert(format!("cannot {verb} {what}: {error}; {needs}"));
                }
            }
        }
        telemetry.set_not_ready("interface", error_text);
        let _ = tokio::time::timeout(RECHECK, record.changed()).await;
    }
}

/// Returns whether anything changed.
#[cfg(target_os = "linux")]
fn apply(interface: &str, change: Change, ip: IpAddr) -> io::Result<bool> {
    let sent = match change {
        Change::Add => netlink::add(interface, ip),
        Change::Remove => netlink::remove(interface, ip),
    };
    match sent {
        Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::AddrNotAvailable) => {
            Ok(false)
        }
        sent => sent.map(|()| true),
    }
}

#[cfg(not(target_os = "linux"))]
fn apply(_: &str, _: Change, _: IpAddr) -> io::Result<bool> {
    Err(io::Error::other("only Linux is supported"))
}
