//! Stops the member on this node for good, with no help from the kubelet.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::POLL;
use crate::error::fail;
use crate::snapshot::data_dir::{DataDir, SET_ASIDE};
use crate::{Context, Result};

const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// etcd locks its database for as long as it runs.
pub(super) fn is_in_use(data: &DataDir) -> bool {
    File::open(data.database()).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Stops the member that uses this data, and keeps the kubelet from starting it again. Returns where the data now is.
pub async fn set_aside(data: &DataDir) -> Result<PathBuf> {
    let kept = DataDir { member: data.member.with_file_name(SET_ASIDE) };
    // With a file in the folder's place, etcd can neither rejoin nor found an empty cluster.
    let note = format!("stanchion etcd recover moved this member's data to {SET_ASIDE}.\n");
    let moved =
        fs::rename(&data.member, &kept.member).and_then(|()| fs::write(kept.member.with_file_name("member"), note));
    moved.context(format_args!("cannot move {}", data.member.display()))?;
    for is_forced in [false, true] {
        signal_etcd_on(&kept.database(), is_forced);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline {
            if !is_in_use(&kept) {
                return Ok(kept.member);
            }
            tokio::time::sleep(POLL).await;
        }
    }
    fail!("cannot stop the etcd that uses {}: stop it with crictl, and run this again", kept.member.display())
}

#[cfg(target_os = "linux")]
fn signal_etcd_on(database: &Path, is_forced: bool) {
    use std::os::unix::fs::MetadataExt;

    use nix::sys::signal::{Signal, kill};

    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let Some(database) = identity(database) else { return };
    for process in entries("/proc".as_ref()) {
        let is_etcd = fs::read_to_string(process.path().join("comm")).is_ok_and(|name| name.trim() == "etcd");
        if let Some(id) = process.file_name().to_str().and_then(|id| id.parse().ok()).filter(|_| is_etcd)
            && entries(&process.path().join("fd")).any(|open| identity(&open.path()) == Some(database))
        {
            let _ = kill(nix::unistd::Pid::from_raw(id), if is_forced { Signal::SIGKILL } else { Signal::SIGTERM });
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn signal_etcd_on(_: &Path, _: bool) {}
