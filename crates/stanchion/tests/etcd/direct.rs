//! The commands without an API server, against a real etcd on loopback.

use std::time::Duration;

use anyhow::Result;
use stanchion_etcd_client::Client;
use stanchion_lab::tools::Tool;
use stanchion_lab::{program, requirements, wait};
use tokio::process::Command;

use crate::fixture::STANCHION;

#[tokio::test]
async fn backup_and_recover_leave_nothing_behind_in_silence() -> Result<()> {
    let Some(etcd) = requirements::tool(Tool::Etcd)? else { return Ok(()) };
    let (home, address) = (tempfile::tempdir()?, format!("127.{}.{}.1", fastrand::u8(1..255), fastrand::u8(..)));
    let (url, peer_url) = (format!("http://{address}:23790"), format!("http://{address}:23800"));
    let start = async |data: &str| {
        let mut command = Command::new(&etcd);
        command.args(["--enable-v2", "--data-dir", data, "--listen-peer-urls", &peer_url]).current_dir(&home);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        let process = command.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn()?;
        let client = Client::new(&url, None, Duration::from_secs(30))?;
        wait::until("etcd", || async { Ok(client.check_health().await?) }).await?;
        anyhow::Ok(process)
    };
    let etcdctl = async |api: &str, words: &str| {
        let mut command = Command::new(etcd.with_file_name("etcdctl"));
        let timeout = if api == "2" { "--timeout=30s" } else { "--command-timeout=30s" };
        command.env("ETCDCTL_API", api).args(["--endpoints", &url, timeout]).args(words.split(' '));
        program::run(&mut command).await?.succeeded()
    };
    let stanchion =
        async |words: &str| program::run(&mut program::command(STANCHION, &format!("etcd {words}"), home.path())).await;
    let backup = format!("backup --endpoints {url} saved.db");
    let recover = format!("recover a --image etcd:v3.4.16 --manifest-dir . --address {address} --data-dir first");

    let mut first = start("first").await?;
    etcdctl("3", "put key value").await?;
    etcdctl("2", "set /old value").await?;
    stanchion(&backup).await?.fails_with("saved.db has only the v3 keys")?;
    for words in ["user add root:hunter2", "user grant-role root root", "auth enable"] {
        etcdctl("3", words).await?;
    }
    stanchion(&backup).await?.fails_with("refuse the certificate or the user")?;
    stanchion(&format!("{backup} --user root:wrong")).await?.fails_with("authentication failed")?;
    stanchion(&format!("{backup} --user root:hunter2 --ignore-v2-keys")).await?.says("Saved revision 2")?;
    stanchion(&recover).await?.fails_with("is in a quorum")?;

    first.kill().await?;
    stanchion(&recover).await?.fails_with("add --ignore-v2-keys")?;
    stanchion(&format!("{recover} --ignore-v2-keys")).await?.says("at revision 2")?;
    let under_small_quota = format!("{recover} --ignore-v2-keys --env ETCD_QUOTA_BACKEND_BYTES=4096");
    stanchion(&under_small_quota).await?.fails_with("no room for writes")?;

    let _empty = start("second").await?;
    stanchion(&backup).await?.fails_with("saved.db holds revision 2")
}
