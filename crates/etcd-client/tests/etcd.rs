//! The client against real etcd.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use stanchion_etcd_client::{Alarm, AlarmKind, Client, Error, MemberId, Status, Tls};
use stanchion_lab::etcd::Etcd;
use stanchion_lab::pki::Authority;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait;

const DEADLINE: Duration = Duration::from_secs(30);

fn tls(authority: &Authority) -> Tls {
    let identity = authority.issue("client", None, &[]).unwrap();
    Tls {
        ca: authority.identity.certificate.clone(),
        certificate: identity.certificate,
        key: identity.key,
        server_name: Some(Etcd::SERVER_NAME.to_owned()),
    }
}

async fn healthy_client(url: &str, tls: &Tls) -> Result<Client> {
    let client = Client::new(url, Some(tls), DEADLINE)?;
    wait::until("a healthy member", || async { Ok(client.check_health().await?) }).await?;
    Ok(client)
}

/// Waits until all members name the same leader in the same term.
async fn agreed_statuses(clients: &[Client]) -> Result<Vec<Status>> {
    wait::until("the members to agree on a leader", || async {
        let mut statuses = Vec::new();
        for client in clients {
            statuses.push(client.status().await?);
        }
        let leader = statuses.iter().find(|status| status.is_leader()).context("no member leads")?;
        let agrees = |status: &Status| (status.leader, status.raft_term) == (leader.leader, leader.raft_term);
        ensure!(statuses.iter().all(agrees), "{statuses:?}");
        Ok(statuses)
    })
    .await
}

/// Checks what `move_leader` refuses and does. Returns the indices of the old leader, the new one and the third member.
///
/// A starved machine can cause an election at any time. The Raft term shows that, and such an attempt is repeated.
async fn hand_over(clients: &[Client]) -> Result<[usize; 3]> {
    for _ in 0..10 {
        let before = agreed_statuses(clients).await?;
        let old = before.iter().position(Status::is_leader).context("no leader")?;
        let (new, third, term) = ((old + 1) % 3, (old + 2) % 3, before[old].raft_term);

        let from_follower = clients[third].move_leader(before[new].member).await;
        let to_stranger = clients[old].move_leader(MemberId(1)).await;
        if agreed_statuses(clients).await?[old].raft_term != term {
            continue;
        }
        assert_eq!(from_follower, Err(Error::NotLeader));
        assert!(matches!(to_stranger, Err(Error::Refused(_))), "{to_stranger:?}");

        let moved = clients[old].move_leader(before[new].member).await;
        let after = agreed_statuses(clients).await?.swap_remove(old);
        // A hand-over takes one term. Raft gives it up if the new leader does not answer within an election timeout.
        if after.raft_term > term + u64::from(moved.is_ok()) || moved.as_ref().is_err_and(Error::is_transient) {
            continue;
        }
        moved?;
        assert_eq!(after.leader, Some(before[new].member));
        return Ok([old, new, third]);
    }
    bail!("every attempt was disturbed by an election")
}

#[tokio::test]
async fn three_members_hand_over_leadership_and_are_healthy_only_with_a_quorum() -> Result<()> {
    let authority = Authority::new("etcd-ca")?;
    // Long enough that a busy machine seldom causes an election.
    let Some(mut etcd) = Etcd::start(3, &authority, &["--election-timeout=3000"]).await? else { return Ok(()) };
    let mut clients = Vec::new();
    for member in 0..3 {
        clients.push(healthy_client(&etcd.url(member), &tls(&authority)).await?);
    }
    let statuses = agreed_statuses(&clients).await?;

    let mut members = clients[2].members().await?;
    members.sort_by_key(|member| member.name.clone());
    assert_eq!(members.len(), 3);
    for ((index, member), status) in (0..).zip(&members).zip(&statuses) {
        assert_eq!((member.id, &member.name, member.is_learner), (status.member, &format!("m{index}"), false));
        assert_eq!((member.client_urls.clone(), member.peer_urls.len()), (vec![etcd.url(index)], 1));
        assert_eq!(status.cluster_id, statuses[0].cluster_id);
        assert!(status.version.starts_with("3.") && status.database_bytes > 0 && status.revision == 1, "{status:?}");
        assert!(status.raft_term > 0 && status.raft_applied_index.is_some_and(|applied| applied >= 3), "{status:?}");
    }
    assert_eq!(wait::until("the alarms", || async { Ok(clients[0].alarms().await?) }).await?, []);

    let [old, new, third] = hand_over(&clients).await?;

    etcd.kill(old as u8);
    let dead = clients[old].status().await.unwrap_err();
    assert!(dead.is_transient(), "{dead:?}");
    wait::until("two members to be healthy", || async { Ok(clients[new].check_health().await?) }).await?;

    etcd.kill(third as u8);
    wait::until("the last member to say that it has no leader", || async {
        let health = clients[new].check_health().await;
        assert!(health.as_ref().is_err_and(Error::is_transient), "{health:?}");
        ensure!(health == Err(Error::Unavailable("etcdserver: no leader".into())), "{health:?}");
        Ok(())
    })
    .await?;
    assert_eq!((clients[new].status().await?.leader, clients[new].members().await?.len()), (None, 3));
    Ok(())
}

#[tokio::test]
async fn a_full_member_has_an_alarm() -> Result<()> {
    let authority = Authority::new("etcd-ca")?;
    let Some(etcd) = Etcd::start(1, &authority, &["--quota-backend-bytes=1"]).await? else { return Ok(()) };
    let client = healthy_client(&etcd.url(0), &tls(&authority)).await?;

    let folder = tempfile::tempdir()?;
    authority.issue("writer", None, &[])?.write(folder.path(), "writer")?;
    let mut put = Command::new(tools::path(Tool::Etcdctl)?);
    put.current_dir(&folder).args(["--endpoints", &etcd.url(0), "--insecure-skip-tls-verify"]);
    put.args(["--cert=writer.crt", "--key=writer.key", "--dial-timeout=30s", "--command-timeout=30s", "put", "a", "b"]);
    let refusal = stanchion_lab::process::output(&mut put).unwrap_err().to_string();
    assert!(refusal.contains("database space exceeded"), "{refusal}");

    let status = client.status().await?;
    assert_eq!(client.alarms().await?, [Alarm { member: status.member, kind: AlarmKind::NoSpace }]);
    assert!(status.errors.concat().contains("NOSPACE"), "{status:?}");
    Ok(())
}

#[tokio::test]
async fn both_ends_check_certificates() -> Result<()> {
    let authority = Authority::new("etcd-ca")?;
    let Some(etcd) = Etcd::start(1, &authority, &[]).await? else { return Ok(()) };
    let (ours, theirs) = (tls(&authority), tls(&Authority::new("other-ca")?));
    healthy_client(&etcd.url(0), &ours).await?;

    for (tls, cause) in [
        (Tls { server_name: None, ..ours.clone() }, "not valid for name"),
        (Tls { ca: theirs.ca.clone(), ..ours.clone() }, "UnknownIssuer"),
        (Tls { ca: ours.ca.clone(), ..theirs }, "received fatal alert"),
    ] {
        let refused = Client::new(&etcd.url(0), Some(&tls), DEADLINE)?.status().await;
        assert!(
            matches!(&refused, Err(Error::CertificateRejected(why)) if why.to_string().contains(cause)),
            "{refused:?}"
        );
        assert!(refused.is_err_and(|error| error.is_access_denied() && !error.follows_consensus()));
    }
    Ok(())
}

#[tokio::test]
async fn a_silent_member_costs_only_the_deadline() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let deadline = Duration::from_millis(100);
    let client = Client::new(&format!("http://{}", listener.local_addr()?), None, deadline)?;
    assert_eq!(client.check_health().await, Err(Error::TimedOut(deadline)));
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_refused_before_connecting_and_keys_are_never_shown() {
    let garbage = Tls { ca: "x".into(), certificate: "y".into(), key: "hunter2".into(), server_name: None };
    for (url, tls) in
        [("127.0.0.1:1", None), ("", None), ("https://127.0.0.1:1", None), ("http://127.0.0.1:1", Some(&garbage))]
    {
        assert!(matches!(Client::new(url, tls, DEADLINE), Err(Error::InvalidEndpoint { .. })), "{url}");
    }
    let error = Client::new("https://127.0.0.1:1", Some(&garbage), DEADLINE).err().unwrap();
    assert!(matches!(error, Error::InvalidTls(_)), "{error:?}");
    assert!(!format!("{garbage:?} {error:?}").contains("hunter2"));
}
