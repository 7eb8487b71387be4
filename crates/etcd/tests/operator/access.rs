//! etcd's authentication, on every version that the tests have.

use std::path::Path;

use anyhow::Result;
use stanchion_etcd::observe::{Connection, probe_member};
use stanchion_etcd::snapshot::{self, Verified};
use stanchion_etcd::tls::ClientCredentials;
use stanchion_etcd_client::Login;
use stanchion_lab::etcd_fixture::VERSIONS;
use stanchion_lab::requirements;

use crate::local_etcd::LocalEtcd;

/// Whether the probe says that the member runs and refuses us.
async fn is_refused(connection: &Connection) -> bool {
    match probe_member(connection).await {
        Ok(probe) => {
            assert!(probe.is_healthy, "{probe:?}");
            probe.access_denied.is_some()
        }
        Err(error) => {
            assert!(error.is_access_denied(), "{error}");
            true
        }
    }
}

async fn log_in(program: &Path, can_check_role: bool) -> Result<()> {
    let data = tempfile::tempdir()?;
    let mut etcd = LocalEtcd::start(program, data.path(), &[]).await?;
    let connect = |login: Option<(&str, &str)>| {
        let login = login.map(|(user, password)| Login::new(user, password));
        Connection::to_url(&etcd.url, &ClientCredentials { tls: None, login }).unwrap()
    };
    let (nobody, root) = (connect(None), connect(Some(("root", "se:cret"))));
    let (mistaken, reader) = (connect(Some(("root", "hunter2"))), connect(Some(("reader", "read"))));
    assert!(!is_refused(&nobody).await && !is_refused(&mistaken).await, "authentication is still off");

    for words in [
        "user add root:se:cret",
        "role add root",
        "user grant-role root root",
        "user add reader:read",
        "role add reader",
        "role grant-permission reader read a z",
        "user grant-role reader reader",
        "auth enable",
    ] {
        etcd.etcdctl(3, words)?;
    }
    assert!(is_refused(&nobody).await && is_refused(&mistaken).await && !is_refused(&root).await);
    assert_eq!(is_refused(&reader).await, can_check_role);
    assert!(nobody.client.has_authentication().await? && root.client.has_authentication().await?);
    let denial = snapshot::from_member(&mistaken.client).await.err().unwrap();
    assert!(denial.is_access_denied() && !format!("{denial:?}").contains("hunter2"), "{denial}");

    let index = root.client.status().await?.raft_index;
    root.client.check_health().await?;
    Verified::new(snapshot::from_member(&root.client).await?).read_to_end().await?;
    assert_eq!(root.client.status().await?.raft_index, index, "it logged in again");

    // The member forgets its tokens, unless its log brings them back.
    etcd.restart().await?;
    root.client.put("key", b"").await?;
    etcd.etcdctl(3, "--user root:se:cret auth disable")?;
    assert!(!is_refused(&root).await);
    Ok(())
}

#[tokio::test]
async fn a_member_that_needs_a_user_refuses_until_it_gets_roots_password() -> Result<()> {
    for tool in VERSIONS {
        let Some(program) = requirements::tool(tool)? else { return Ok(()) };
        log_in(&program, !tool.version().starts_with("3.1.")).await.map_err(|error| error.context(tool.version()))?;
    }
    Ok(())
}
